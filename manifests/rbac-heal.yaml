# What mode heal needs besides rbac.yaml. Add this file to the resources in kustomization.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuwarden-heal
rules:
  # For drain.force, also allow delete on pods.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuwarden-heal
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuwarden-heal
subjects:
  - kind: ServiceAccount
    name: gpuwarden
    namespace: gpuwarden

apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuwarden
  namespace: gpuwarden
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuwarden
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Add patch for drain.annotate_pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuwarden
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuwarden
subjects:
  - kind: ServiceAccount
    name: gpuwarden
    namespace: gpuwarden
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuwarden
  namespace: gpuwarden
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuwarden
  namespace: gpuwarden
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpuwarden
subjects:
  - kind: ServiceAccount
    name: gpuwarden
    namespace: gpuwarden

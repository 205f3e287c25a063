apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpuwarden
resources:
  - namespace.yaml
  - rbac.yaml
  - daemonset.yaml
# The generated name carries a hash, so a change to the config rolls the pods.
configMapGenerator:
  - name: gpuwarden
    files:
      - config.yaml
# There is no public image: build one, push it, and name it here.
images:
  - name: gpuwarden
    newName: gpuwarden
    newTag: 0.1.0

# The daemon's account. Sandboxes run without one.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pinfold
  namespace: pinfold
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pinfold
  namespace: pinfold
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  # A WebSocket opens with `get`; newer clusters also ask for `create`.
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [get, create]
  # Only events say why a node cannot start a pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pinfold
  namespace: pinfold
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pinfold
subjects:
  - kind: ServiceAccount
    name: pinfold
    namespace: pinfold

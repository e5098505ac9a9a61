# No pod of the namespace sends or receives anything. The daemon comes through the API server, which no policy affects.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: pinfold
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# Each sandbox shows that it cannot reach a witness pod. With the witness open, only the sandbox's own egress rule
# can be what stops it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: open-witness
  namespace: pinfold
spec:
  podSelector:
    matchLabels:
      pinfold.dev/role: witness
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
      ports:
        - port: 47800

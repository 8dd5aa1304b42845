apiVersion: v1
kind: Namespace
metadata:
  name: kernelwatch
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Some clusters admit a critical pod only where a quota names its class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: critical-pods
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}

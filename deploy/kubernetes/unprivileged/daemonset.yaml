apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kernelwatch
  namespace: kernelwatch
spec:
  template:
    spec:
      containers:
        - name: collector
          securityContext:
            privileged: false
            capabilities:
              drop: [ALL]
              # SYS_RESOURCE stands in for the unit's LimitMEMLOCK, which a pod cannot set.
              add: [BPF, PERFMON, SYSLOG, SYS_PTRACE, DAC_READ_SEARCH, SYS_ADMIN, SYS_RESOURCE]
            # The runtimes' own profiles forbid looking at the host's processes.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}

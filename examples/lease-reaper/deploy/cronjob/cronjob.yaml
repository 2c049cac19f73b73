apiVersion: batch/v1
kind: CronJob
metadata:
  name: lease-reaper
  namespace: akash-services
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # Each retry would get its own --max-deletions.
      activeDeadlineSeconds: 1800
      template:
        spec:
          serviceAccountName: lease-reaper
          enableServiceLinks: false # A Service of this name would set LEASE_REAPER_* variables.
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: lease-reaper
              image: lease-reaper
              args: [--once]
              envFrom:
                - configMapRef: {name: lease-reaper}
              resources:
                requests: {cpu: 10m, memory: 64Mi}
                limits: {memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}

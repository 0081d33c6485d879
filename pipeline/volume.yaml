# The volume that holds the logs and the run's folder. The pipeline writes to it and TF Serving reads from it, so its
# storage class must allow ReadWriteMany and file locks, as NFSv4 does.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nextclick
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 50Gi

# Trains /runs/job.toml on three pods. It needs an image with `troupe`, a ReadWriteMany claim named runs with the job
# and its data, and certificates: troupe certs tls && kubectl create secret generic troupe-tls --from-file=tls
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  backoffLimit: 20
  template:
    spec:
      subdomain: train
      restartPolicy: OnFailure
      # The time to save a checkpoint after SIGTERM.
      terminationGracePeriodSeconds: 120
      containers:
        - name: troupe
          image: your-image-with-troupe
          workingDir: /runs
          command:
            - sh
            - -c
            # If another pod has taken over, it holds the folder's lock, and the first pod comes back as a worker.
            - |
              if [ "$JOB_COMPLETION_INDEX" = 0 ] && [ -d out ] && ! flock --nonblock out true; then
                exec troupe join "$SERVICE:7643" --out out
              fi
              exec troupe train job.toml --out out --resume
          env:
            - { name: WORLD_SIZE, value: "3" }
            - { name: MASTER_ADDR, value: train-0.train }
            - { name: SERVICE, value: train }
            - { name: TROUPE_TLS, value: /tls }
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            # Every pod listens at the same port, so the service's name reaches any of them.
            - { name: TROUPE_ADVERTISE, value: "$(POD_IP):7643" }
          resources:
            requests: { cpu: "4", memory: 4Gi }
            limits: { cpu: "4", memory: 4Gi }
          volumeMounts:
            - { name: runs, mountPath: /runs }
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - name: runs
          persistentVolumeClaim: { claimName: runs }
        - name: tls
          secret: { secretName: troupe-tls }

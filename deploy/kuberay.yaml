# A GPU head and autoscaled CPU workers, for KubeRay 1.6 or later. docs/cluster.md has the steps.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: foray-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: foray
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token, secretName: foray}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "2" # The learner uses the other CPUs.
      dashboard-host: 127.0.0.1 # KubeRay's default is 0.0.0.0.
    template:
      metadata: &metadata
        annotations: {ray.io/overwrite-container-cmd: "true"}
      spec:
        restartPolicy: Never
        securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        containers:
          - name: head
            image: &image foray-node # Replace with the name of the pushed image.
            # Pass the options that KubeRay generates to Foray's start script.
            command: &start [bash, -c, 'eval "exec deploy/node/start ${KUBERAY_GEN_RAY_START_CMD#ray start}"']
            env:
              - &password {name: FORAY_REDIS_PASSWORD_FILE, value: /run/secrets/foray/redis_password}
            resources:
              limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
            volumeMounts:
              - {name: runs, mountPath: /home/foray/foray-runs}
              - &secrets {name: secrets, mountPath: /run/secrets/foray, readOnly: true}
          - name: redis
            image: *image
            command: [deploy/node/redis-server]
            env: [*password]
            resources:
              limits: {cpu: 200m, memory: 512Mi}
            volumeMounts: [*secrets]
          - name: prometheus
            image: *image
            command: [deploy/node/prometheus]
            env:
              - {name: RAY_AUTH_TOKEN_PATH, value: /run/secrets/foray/auth_token}
            resources:
              limits: {cpu: 300m, memory: 2Gi}
            volumeMounts: [*secrets]
        volumes:
          - name: runs
            persistentVolumeClaim: {claimName: foray-runs}
          - name: secrets
            secret: {secretName: foray}
  workerGroupSpecs:
    - groupName: actors
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        metadata: *metadata
        spec:
          # For spot instances, add your cluster's nodeSelector and tolerations here.
          restartPolicy: Never
          securityContext: *user
          containers:
            - name: worker
              image: *image
              command: *start
              resources:
                limits: {cpu: "8", memory: 16Gi}

# A sweep as a RayJob, for KubeRay 1.6 or later. Fill in each CHANGE-ME, then:
#   kubectl create secret generic ray-token --from-literal=auth_token="$(openssl rand -hex 32)"
#   kubectl create secret generic sweep-storage --from-literal=AWS_ACCESS_KEY_ID=... \
#     --from-literal=AWS_SECRET_ACCESS_KEY=... --from-literal=AWS_REGION=...     # unless the pods have a role
#   kubectl create configmap sweep --from-file=sweep.yaml --from-file=task.py
#   kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
spec:
  entrypoint: python -m sweeps.run /sweep/sweep.yaml --output s3://CHANGE-ME/sweep
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # a new cluster resumes the sweep from the bucket
  submitterPodTemplate:
    metadata: &labelled
      labels: {app: ray-sweeps}
    spec:
      restartPolicy: Never
      containers:
        - name: ray
          image: &image CHANGE-ME/ray-sweeps  # built from cluster/Dockerfile
  rayClusterSpec:
    rayVersion: 2.61.0
    # The operator takes its own token from here, and gives it to every container.
    authOptions: {mode: token, secretName: ray-token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        metadata: *labelled
        spec:
          restartPolicy: Never  # as version 2 of the autoscaler needs
          containers:
            - &container
              name: ray
              image: *image
              envFrom: [{secretRef: {name: sweep-storage, optional: true}}]
              # The image's `all` would show a pod that asked for no GPU those of its machine.
              env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
              resources: {limits: {cpu: "2", memory: 8Gi}}
              volumeMounts: [{name: sweep, mountPath: /sweep}]
          volumes: &volumes [{name: sweep, configMap: {name: sweep}}]
    workerGroupSpecs:
      - groupName: cpu
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata: *labelled
          spec:
            restartPolicy: Never
            containers:
              - <<: *container
                resources: {limits: {cpu: "8", memory: 16Gi}}
            volumes: *volumes
      - groupName: gpu
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          metadata: *labelled
          spec:
            restartPolicy: Never
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - <<: *container
                env: []  # the device plugin names its GPUs
                resources: {limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}}
            volumes: *volumes
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray-sweeps
spec:
  podSelector: {matchLabels: {app: ray-sweeps}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app: ray-sweeps}}
        # The operator asks the head for the job's state. It has this label from Helm and from Kustomize alike.
        - namespaceSelector: {}
          podSelector: {matchLabels: {app.kubernetes.io/component: kuberay-operator}}

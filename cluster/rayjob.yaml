# A sweep as a KubeRay RayJob. Fill in each CHANGE-ME, then:
#   kubectl create secret generic ray-token --from-literal=token="$(openssl rand -hex 32)"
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
        - &container
          name: ray
          image: CHANGE-ME/ray-sweeps  # built from cluster/Dockerfile
          env: &token
            - {name: RAY_AUTH_MODE, value: token}
            - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: ray-token, key: token}}}
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions: {env: *token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        metadata: *labelled
        spec:
          containers:
            - <<: *container
              resources: {limits: {cpu: "2", memory: 8Gi}}
              volumeMounts: [{name: sweep, mountPath: /sweep}]
          volumes: [{name: sweep, configMap: {name: sweep}}]
    workerGroupSpecs:
      - groupName: cpu
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata: *labelled
          spec:
            containers:
              - <<: *container
                resources: {limits: {cpu: "8", memory: 16Gi}}
      - groupName: gpu
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          metadata: *labelled
          spec:
            containers:
              - <<: *container
                resources: {limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}}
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
        - namespaceSelector: {}
          podSelector: {matchLabels: {app.kubernetes.io/name: kuberay-operator}}

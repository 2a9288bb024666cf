# One fpray job on Kubernetes with KubeRay 1.5 or later: see docs/clusters.md.
#   kubectl create secret generic fpray --from-env-file=secrets.env    # HF_TOKEN, AWS_ACCESS_KEY_ID, ...
#   kubectl apply -f rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fpray
spec:
  # After a failure the same command runs again, and resumes.
  entrypoint: fpray run /fpray/jobs/llama-3.1.yaml --out s3://CHANGE-ME/runs/llama
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          containers:
            - name: head
              # This repository at /fpray, installed with `pip install "/fpray[cluster]"`.
              image: &image CHANGE-ME/fpray:0.2.0
              envFrom: [{secretRef: {name: fpray}}]
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env:
                  - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: fpray, key: HF_TOKEN}}}
                resources:
                  limits: {cpu: "4", memory: 48Gi, nvidia.com/gpu: 1}

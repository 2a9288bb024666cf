# One fpray job on Kubernetes with KubeRay 1.5.1 or later: see docs/clusters.md.
#   docker build --tag CHANGE-ME/fpray:CHANGE-ME . && docker push CHANGE-ME/fpray:CHANGE-ME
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
    autoscalerOptions: {version: v2}
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              # From this repository's Dockerfile.
              image: &image CHANGE-ME/fpray:CHANGE-ME
              envFrom: [{secretRef: {name: fpray}}]
              resources:
                limits: {cpu: "2", memory: 8Gi, ephemeral-storage: 20Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: worker
                image: *image
                env:
                  - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: fpray, key: HF_TOKEN, optional: true}}}
                # With credentials that can read the data, the workers read it themselves.
                envFrom: [{secretRef: {name: fpray-workers, optional: true}}]
                resources:
                  # The hub's cache takes 16 GB for Llama-3.1-8B, and 9 for each SAE.
                  limits: {cpu: "4", memory: 48Gi, ephemeral-storage: 80Gi, nvidia.com/gpu: 1}

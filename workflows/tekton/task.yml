# A Tekton task for generated tests. Tekton labels its pods with the task's name, so apply the egress policy first,
# from the reviewed branch:
#
#   contain-tests policy export --format cilium --namespace ci \
#     --selector tekton.dev/task=generated-tests | kubectl apply -f -
#
# Clone and install in an earlier task: the policy covers every step of this one. Give the TaskRun a pod template with
# `automountServiceAccountToken: false`, and a service account with no secrets.
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: generated-tests
  namespace: ci
spec:
  params:
    - name: image
      type: string
      description: An image with Python, pytest and the project's dependencies.
  workspaces:
    - name: source
      readOnly: true
  steps:
    - name: test
      image: $(params.image)
      workingDir: $(workspaces.source.path)
      command: [pytest, generated-tests/, -p, "no:cacheprovider"]
      timeout: 10m
      computeResources:
        limits: { cpu: "2", memory: 2Gi, ephemeral-storage: 2Gi }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }

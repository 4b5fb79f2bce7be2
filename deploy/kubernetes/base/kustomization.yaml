apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: callwarden
resources: [deployment.yaml, service.yaml, scaling.yaml, network-policy.yaml]
labels:
  - pairs: {app.kubernetes.io/name: callwarden}
images:
  - {name: callwarden, newName: my-callwarden, newTag: "1"}

# A node without AppArmor refuses a pod that names a profile.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - target: {kind: Deployment, name: callwarden}
    patch: |
      - {op: remove, path: /spec/template/spec/securityContext/appArmorProfile}

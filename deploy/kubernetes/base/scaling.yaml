apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: callwarden
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: callwarden}
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    scaleDown:  # Slowly, since a pod that stops cuts off its long calls.
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: callwarden
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: callwarden}

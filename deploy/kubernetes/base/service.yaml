apiVersion: v1
kind: Service
metadata:
  name: callwarden
spec:
  selector: {app.kubernetes.io/name: callwarden}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: https, port: 8080, targetPort: https}

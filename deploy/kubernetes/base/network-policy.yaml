apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: callwarden
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: callwarden}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {callwarden/client: "true"}
      ports: [{port: 50051}, {port: 8080}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 8080}]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # PostgreSQL in this namespace. For one elsewhere, add its address as an ipBlock.
    - to: [{podSelector: {}}]
      ports: [{port: 5432}]
    # Public HTTPS, for tools, issuers and channels. The service's proxy narrows it to each tool's grant.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: {cidr: "2000::/3"}
      ports: [{port: 443}]

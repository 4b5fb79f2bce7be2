apiVersion: apps/v1
kind: Deployment
metadata:
  name: callwarden
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: callwarden}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: callwarden}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/scheme: https
        prometheus.io/port: "8080"
    spec:
      hostUsers: false  # Kubernetes unmasks /proc only for a pod with its own user namespace.
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45  # The pause before stopping, shutdown_seconds, and time to record.
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: callwarden}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: Localhost, localhostProfile: callwarden.json}
        appArmorProfile: {type: Localhost, localhostProfile: callwarden-container}
      containers:
        - name: callwarden
          image: callwarden:0.2.0
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: https, containerPort: 8080}
          envFrom:
            - secretRef: {name: callwarden-tools, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            procMount: Unmasked  # The kernel mounts a jail's /proc only where no part of the outer one is covered.
          resources:
            requests: {cpu: "1", memory: 4Gi, ephemeral-storage: 1Gi}
            limits: {cpu: "2", memory: 4Gi, ephemeral-storage: 32Gi}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          # Not /readyz: a restart cures neither a lost database nor a broken rule.
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # Until the Service has stopped sending calls here.
          volumeMounts:
            - {name: node, mountPath: /workspace}
            - {name: tmp, mountPath: /tmp}
            - {name: secrets, mountPath: /etc/callwarden/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/callwarden/tls, readOnly: true}
      volumes:
        - name: node
          emptyDir: {}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
        - name: secrets
          secret: {secretName: callwarden, defaultMode: 288}  # 0440
        - name: tls
          secret: {secretName: callwarden-tls, defaultMode: 288}

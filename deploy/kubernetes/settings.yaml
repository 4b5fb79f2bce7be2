
state:
  postgres: {file: /etc/callwarden/secrets/database_url}
  key: {file: /etc/callwarden/secrets/state_key}
tls: {certificate: /etc/callwarden/tls/tls.crt, key: /etc/callwarden/tls/tls.key}
concurrency: {running: 6, running_per_tenant: 4}  # At 512 MB each, these fit the pod's 4 GiB.


state:
  postgres: {file: /etc/callwarden/secrets/database_url}
  key: {file: /etc/callwarden/secrets/state_key}
allow_plaintext: true  # Compose publishes the ports on loopback alone.
public_url: http://localhost:8080
concurrency: {running: 6, running_per_tenant: 4}  # At 512 MB each, these fit the container's 4 GB.

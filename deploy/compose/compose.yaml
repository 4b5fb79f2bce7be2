# Run ./prepare once, then: docker compose up --build --wait
name: callwarden

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges=true]
  logging: {driver: local}

services:
  callwarden:
    <<: *confined
    image: callwarden:0.2.0
    pull_policy: build
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    init: true
    security_opt:
      - no-new-privileges=true
      - seccomp=../profiles/seccomp.json
      - apparmor=callwarden-container
      # The kernel mounts a jail's /proc only where no part of the outer one is covered.
      - systempaths=unconfined
    ports:
      - 127.0.0.1:${CALLWARDEN_GRPC_PORT:-50051}:50051
      - 127.0.0.1:${CALLWARDEN_HTTP_PORT:-8080}:8080
    volumes:
      - type: bind
        source: ./workspace
        target: /source
        read_only: true
        bind: {create_host_path: false}
      - node:/workspace
    tmpfs: ["/tmp:size=256m"]
    env_file: [{path: secrets/tools.env, required: false}]
    secrets:
      - {source: database_url, target: /etc/callwarden/secrets/database_url}
      - {source: state_key, target: /etc/callwarden/secrets/state_key}
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection('127.0.0.1:8080'); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)
      interval: 10s
      timeout: 5s
      start_period: 60s
    stop_grace_period: 40s
    mem_limit: 4g
    pids_limit: 4096

  postgres:
    <<: *confined
    image: postgres:18.6
    user: postgres
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/admin_password
    secrets: [admin_password, database_password]
    volumes:
      - database:/var/lib/postgresql
      - ./database.sql:/docker-entrypoint-initdb.d/database.sql:ro
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    shm_size: 256m
    networks: [database]
    healthcheck:
      # By TCP, since the first start runs database.sql on a server that has only a Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 5s
      start_period: 60s

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ../monitoring:/etc/prometheus:ro
      - metrics:/prometheus

networks:
  database: {internal: true}

volumes:
  database:
  metrics:
  node:

secrets:
  admin_password: {file: secrets/admin_password}
  database_password: {file: secrets/database_password}
  database_url: {file: secrets/database_url}
  state_key: {file: secrets/state_key}

# From the checkout's root: docker build -f deploy/Dockerfile -t callwarden:0.2.0 .
FROM openpolicyagent/opa:1.17.0-static AS opa

FROM python:3.12.12-slim-bookworm AS build
WORKDIR /build
COPY README.md pyproject.toml requirements.lock ./
COPY deploy/install deploy/entrypoint deploy/
COPY analytics analytics
COPY executor executor
COPY policy policy
COPY sandbox sandbox
COPY rego policy/callwarden_policy/opa/rego
COPY examples/shop executor/callwarden/workspace/example_files
ARG EXTRAS=""
RUN sh deploy/install /opt/callwarden "$EXTRAS"

FROM python:3.12.12-slim-bookworm
# Debian withdraws a version when it fixes it, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libnl-route-3-200 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 callwarden \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /workspace callwarden \
    && install -d -o 10001 -g 10001 -m 700 /workspace \
    && install -d /source
COPY --from=build /opt/callwarden /opt/callwarden
COPY --from=opa /opa /opt/callwarden/bin/opa
ENV PATH=/opt/callwarden/bin:/usr/local/bin:/usr/bin:/bin \
    CALLWARDEN_LOG_FORMAT=json
USER 10001:10001
WORKDIR /workspace
VOLUME /workspace
EXPOSE 50051 8080
ENTRYPOINT ["sh", "/opt/callwarden/entrypoint", "/source"]
CMD ["serve", "--grpc", "0.0.0.0:50051", "--http", "0.0.0.0:8080"]

# The image with a workspace in it: docker build -f deploy/kubernetes/Dockerfile -t my-callwarden:1 WORKSPACE
FROM callwarden:0.2.0
COPY --chown=10001:10001 . /source

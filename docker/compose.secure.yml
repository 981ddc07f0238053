# Publishes the servers beyond loopback, with a token and TLS. Needs Compose 2.24.4 or later:
#   docker compose -f docker-compose.yml -f docker/compose.secure.yml up

x-secure: &secure
  environment:
    EINWIRE_ALLOW_ANONYMOUS: "false"
    EINWIRE_TOKEN_FILE: /run/secrets/token
    EINWIRE_TLS_CERT: /run/secrets/tls-cert
    EINWIRE_TLS_KEY: /run/secrets/tls-key
  secrets: [token, tls-cert, tls-key]

services:
  cpu:
    <<: *secure
    ports: !override ["${EINWIRE_PUBLISH:-0.0.0.0}:${EINWIRE_CPU_PORT:-50051}:50051"]
  cuda:
    <<: *secure
    ports: !override ["${EINWIRE_PUBLISH:-0.0.0.0}:${EINWIRE_CUDA_PORT:-50052}:50051"]
  rocm:
    <<: *secure
    ports: !override ["${EINWIRE_PUBLISH:-0.0.0.0}:${EINWIRE_ROCM_PORT:-50053}:50051"]
  cluster:
    <<: *secure
    ports: !override ["${EINWIRE_PUBLISH:-0.0.0.0}:${EINWIRE_CLUSTER_PORT:-50054}:50051"]

secrets:
  token:
    file: ${EINWIRE_TOKEN_FILE:?name the file that holds the token}
  tls-cert:
    file: ${EINWIRE_TLS_CERT:?name the PEM file of the certificate chain}
  tls-key:
    file: ${EINWIRE_TLS_KEY:?name the PEM file of the private key}

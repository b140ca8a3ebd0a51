# This file has not been run by the project's tests. It reads RPC_URL, PRIVATE_KEY and SALVE_TOKEN from `.env`, and
# needs a `salve.toml` beside it that names the approvers.
x-salve: &salve
  build: .
  init: true
  restart: unless-stopped
  depends_on: [redis]

services:
  server:
    <<: *salve
    ports: ["127.0.0.1:8000:8000"]
    environment:
      REDIS_URL: redis://redis:6379
      RPC_URL: ${RPC_URL:-}
      PRIVATE_KEY: ${PRIVATE_KEY:-}
      SALVE_TOKEN: ${SALVE_TOKEN:?set it to the output of `openssl rand -hex 32`}
    volumes: ["data:/data", "server-cache:/cache", "./salve.toml:/home/node/salve.toml:ro"]

  # Workers get no key, and share no volume with the server.
  worker:
    <<: *salve
    command: worker
    deploy: { replicas: 2 }
    stop_grace_period: 2m
    environment:
      REDIS_URL: redis://redis:6379
    volumes: ["worker-cache:/cache"]

  # It only carries work, so it keeps nothing on disk.
  redis:
    image: redis:7
    command: ["redis-server", "--save", ""]
    restart: unless-stopped

volumes:
  data:
  server-cache:
  worker-cache:

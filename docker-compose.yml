# Wheelyard on one server: `docker compose up --detach`. docs/how-to/deploy-for-a-team.md explains it.
# Redis and PostgreSQL listen only on Unix sockets in shared volumes, so they need no network and no password.

x-environment: &environment
  WHEELYARD_REDIS_URL: redis+socket:///run/redis/redis.sock
  WHEELYARD_SANDBOX: docker
  WHEELYARD_HEARTBEAT_FILE: /tmp/heartbeat
  WHEELYARD_PUBLISHED_ON: ${LISTEN_ON:-127.0.0.1:8000}
  # These come from your shell or from .env. Any other setting goes into a docker-compose.override.yml.
  WHEELYARD_ADMIN_TOKEN:
  WHEELYARD_ALLOWED_HOSTS:
  WHEELYARD_AUDIT_DAYS:
  WHEELYARD_DOWNLOAD_MIRRORS:
  WHEELYARD_COMPILER_CACHE_SIZE:
  WHEELYARD_CONDA_CHANNEL:
  WHEELYARD_DATABASE_URL:
  WHEELYARD_DEBIAN_MIRROR:
  WHEELYARD_FORGE_URLS:
  WHEELYARD_HOST_NAMES:
  WHEELYARD_KEEP_CACHES:
  WHEELYARD_KEEP_IMAGES:
  WHEELYARD_KEEP_LOGS:
  WHEELYARD_KEEP_MIRRORS:
  WHEELYARD_KEEP_WHEELS:
  WHEELYARD_OIDC_CLIENT_ID:
  WHEELYARD_OIDC_CLIENT_SECRET:
  WHEELYARD_OIDC_GROUPS_CLAIM:
  WHEELYARD_OIDC_ISSUER:
  WHEELYARD_OIDC_NAME_CLAIM:
  WHEELYARD_OIDC_ROLES:
  WHEELYARD_OIDC_SCOPES:
  WHEELYARD_OIDC_SESSION_HOURS:
  WHEELYARD_OPEN_READS:
  WHEELYARD_PUBLIC_URL:
  WHEELYARD_PYTHON_INDEX:
  WHEELYARD_UPSTREAM_INDEXES:
  WHEELYARD_PASS_ON_NAMES:
  WHEELYARD_CRATE_INDEX:
  WHEELYARD_S3_ENDPOINT:
  WHEELYARD_SECRET_KEY:
  WHEELYARD_SLOTS:
  WHEELYARD_STORAGE_URL:
  WHEELYARD_TRUSTED_PROXIES:
  AWS_ACCESS_KEY_ID:
  AWS_DEFAULT_REGION:
  AWS_SECRET_ACCESS_KEY:

x-service: &service
  image: ${SERVICE_IMAGE:-wheelyard-service}
  environment: *environment
  init: true
  security_opt: [no-new-privileges]
  logging: &logging
    driver: json-file
    options: { max-size: 10m, max-file: "5" }
  volumes:
    - data:/data
    - redis-socket:/run/redis
    - postgres-socket:/run/postgresql

x-after-migration: &after-migration
  restart: unless-stopped
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-worker: &worker
  <<: [*service, *after-migration]
  command: [worker]
  stop_grace_period: 30s
  # SELinux would deny a labelled container the engine's socket.
  security_opt: [no-new-privileges, "label=disable"]
  # A worker asks Docker for the host paths of these volumes, because its sandboxes' bind mounts resolve on the host.
  volumes:
    - data:/data
    - cache:/cache
    - redis-socket:/run/redis
    - postgres-socket:/run/postgresql
    - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
  healthcheck:
    test: [CMD-SHELL, 'test -n "$$(find /tmp/heartbeat -mmin -1)"']
    interval: 10s
    start_period: 1m

services:
  migrate:
    <<: *service
    # Builds the image that the api and the workers also use.
    build:
      context: .
      dockerfile: images/Dockerfile
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.13-slim}
        PIP_INDEX_URL:
    command: [migrate, --wait, "120"]
    cap_drop: [ALL]

  api:
    <<: [*service, *after-migration]
    cap_drop: [ALL]
    ports: ["${LISTEN_ON:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('localhost:8000'); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
      interval: 10s
      start_period: 1m

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    environment:
      <<: *environment
      WHEELYARD_GPU: "on"

  redis:
    image: ${REDIS_IMAGE:-redis:7-alpine}
    # Redis carries only wake-up messages, so persistence is off.
    command: [redis-server, --port, "0", --unixsocket, /data/redis.sock, --unixsocketperm, "777", --save, ""]
    network_mode: none
    restart: unless-stopped
    logging: *logging
    volumes: [redis-socket:/data]
    healthcheck:
      test: [CMD, redis-cli, -s, /data/redis.sock, ping]
      interval: 5s

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    profiles: [postgres]
    environment:
      POSTGRES_USER: wheelyard
      POSTGRES_HOST_AUTH_METHOD: trust
      # From version 18 on, the image's default is another folder, outside the volume.
      PGDATA: /var/lib/postgresql/data
    network_mode: none
    restart: unless-stopped
    logging: *logging
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-socket:/var/run/postgresql
    healthcheck:
      test: [CMD, pg_isready, --username, wheelyard]
      interval: 5s

volumes:
  data:
  cache:
  postgres:
  postgres-socket:
  redis-socket:

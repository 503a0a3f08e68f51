# A server and a CPU worker. docs/deploying.md says what goes in .env: there is no default secret.
# `docker compose logs web` shows the link that makes the admin account.

x-triga: &triga
  build: .
  init: true
  restart: unless-stopped

x-check: &check
  interval: 15s
  timeout: 20s
  start_period: 2m

x-common: &common
  TRIGA_LISTEN: 0.0.0.0
  TRIGA_WEB_HOST: web
  TRIGA_LOCAL_JOIN_TOKEN: ${TRIGA_LOCAL_JOIN_TOKEN:?put the output of `openssl rand -hex 32` in .env}

x-server: &server
  <<: *triga
  volumes: ["data:/data"]
  environment:
    <<: *common
    DATABASE_URL: postgresql://triga@postgres/triga
    PGPASSWORD: &password ${TRIGA_DATABASE_PASSWORD:?put the output of `openssl rand -hex 32` in .env}
    TRIGA_REDIS_HOST: redis
    TRIGA_TRUSTED_PROXIES: ${TRIGA_TRUSTED_PROXIES:-172.16.0.0/12}  # a proxy on the host comes from Docker's gateway
    # These are passed on if they are set.
    TRIGA_PUBLIC_URL:
    TRIGA_WEB_PROCESSES:
    TRIGA_KEEP_CHECKPOINTS_DAYS:
    TRIGA_ARTIFACTS_URL:
    AWS_ENDPOINT_URL:
    AWS_DEFAULT_REGION:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:

# A worker may run users' code, so it has neither the server's volume nor the database's password or network.
x-worker: &worker
  <<: *triga
  environment: *common
  healthcheck: {<<: *check, test: [CMD, triga, health, worker]}
  depends_on:
    web: {condition: service_healthy}
    controller: {condition: service_healthy}
  shm_size: 1gb
  stop_grace_period: 60s  # it saves a checkpoint of each run

x-after-stores: &after-stores
  networks: [default, database]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment: {POSTGRES_USER: triga, POSTGRES_PASSWORD: *password}
    volumes: ["postgres:/var/lib/postgresql"]
    networks: [database]
    healthcheck: {<<: *check, test: [CMD, pg_isready, --host=127.0.0.1, --username=triga]}
  redis:
    <<: *server
    command: [triga, serve, redis]
    ports: ["${TRIGA_PUBLISH_REDIS:-127.0.0.1}:18400:18400"]
    healthcheck: {<<: *check, test: [CMD, triga, health, redis]}
  web:
    <<: [*server, *after-stores]
    command: [triga, serve, web]
    ports: ["${TRIGA_PUBLISH_WEB:-127.0.0.1}:8400:8400"]
    healthcheck: {<<: *check, test: [CMD, triga, health, web]}
  controller:
    <<: [*server, *after-stores]
    command: [triga, serve, controller]
    healthcheck: {<<: *check, test: [CMD, triga, health, controller]}
  worker:
    <<: *worker
    command: [triga, serve, worker]
    hostname: worker
    cpuset: ${TRIGA_WORKER_CPUS:-}
    volumes: ["worker:/data"]
  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: [triga, serve, worker]
    hostname: gpu-worker
    cpuset: ${TRIGA_GPU_WORKER_CPUS:-}
    volumes: ["gpu-worker:/data"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, compute, utility]}]
  # Intel's emulator. For a board, add its devices and its maker's runtime in a docker-compose.override.yml.
  fpga-worker:
    <<: *worker
    profiles: [fpga]
    build: {context: ., args: {EXTRAS: fpga-emulator}}
    command: [triga, serve, worker, --fpga-emulator]
    hostname: fpga-worker
    cpuset: ${TRIGA_FPGA_WORKER_CPUS:-}
    volumes: ["fpga-worker:/data"]

networks:
  database: {internal: true}

volumes:
  postgres:
  data:
  worker:
  gpu-worker:
  fpga-worker:

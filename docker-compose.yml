# The four services of `triga up`, a container each. They generate their secrets in the shared volume.
# `docker compose logs web` shows the link that makes the admin account.

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  volumes: ["data:/data"]
  environment:
    TRIGA_LISTEN: 0.0.0.0
    TRIGA_REDIS_HOST: redis
    TRIGA_WEB_HOST: web

services:
  redis:
    <<: *service
    command: [triga, serve, redis]
  web:
    <<: *service
    command: [triga, serve, web]
    ports: ["127.0.0.1:8400:8400"]
    depends_on: [redis]
  controller:
    <<: *service
    command: [triga, serve, controller]
    depends_on: [redis]
  worker:
    <<: *service
    command: [triga, serve, worker]
    hostname: worker
    depends_on: [web, controller]
    stop_grace_period: 50s

volumes:
  data:

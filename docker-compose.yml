# The supervisor beside the example fleet: `docker compose up --build`. docs/how-to/deployment.md tells the rest.
name: roundsman

x-environment: &environment
  ROUNDSMAN_REDIS_URL: redis://redis:6379/0
  ROUNDSMAN_LOG_FORMAT: json
  ROUNDSMAN_NOTICES__WEBHOOKS: ${ROUNDSMAN_NOTICES__WEBHOOKS:-}
  ROUNDSMAN_NOTICES__APPRISE: ${ROUNDSMAN_NOTICES__APPRISE:-}

x-logging: &logging
  driver: json-file
  options: {max-size: 10m, max-file: "3"}

x-service: &service
  build: {context: ., dockerfile: ops/Dockerfile}
  environment: *environment
  depends_on:
    redis: {condition: service_healthy}
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: *logging

x-check: &check
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 30s

services:
  redis:
    image: redis:7.2-alpine
    command: [redis-server, /etc/redis/redis.conf, --dir, /data, --bind, 0.0.0.0, --port, "6379", --protected-mode, "no"]
    volumes:
      - ./ops/redis.conf:/etc/redis/redis.conf:ro
      - redis:/data
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    restart: unless-stopped
    logging: *logging
    healthcheck:
      <<: *check
      # While it loads its data Redis answers with an error, and redis-cli exits with 0 all the same.
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 2s

  beat:
    <<: *service
    command: [python, -m, workers.beat, --listen, "0.0.0.0:9808"]
    ports: ["127.0.0.1:9808:9808"]
    healthcheck:
      <<: *check
      test: [CMD, python, -m, workers.healthcheck, "9808", /readyz]

  jobs:
    <<: *service
    command: [python, -m, workers.jobs, --listen, "0.0.0.0:9809"]
    ports: ["127.0.0.1:9809:9809"]
    healthcheck:
      <<: *check
      test: [CMD, python, -m, workers.healthcheck, "9809", /readyz]

  reducer:
    <<: *service
    command: [python, -m, workers.reducer, --listen, "0.0.0.0:9810"]
    ports: ["127.0.0.1:9810:9810"]
    healthcheck:
      <<: *check
      test: [CMD, python, -m, workers.healthcheck, "9810", /readyz]

  dashboard:
    <<: *service
    command: [python, -m, workers.dashboard, --host, 0.0.0.0, --port, "8765", --flower, "http://localhost:5555"]
    environment:
      <<: *environment
      # Left unset, a token is made up and shown by `docker compose logs dashboard`.
      ROUNDSMAN_DASHBOARD_TOKEN: ${ROUNDSMAN_DASHBOARD_TOKEN:-}
    ports: ["127.0.0.1:8765:8765"]
    healthcheck:
      <<: *check
      test: [CMD, python, -m, workers.healthcheck, "8765", /healthz]

  flower:
    <<: *service
    command: [python, -m, workers.flower, --address=0.0.0.0, --port=5555]
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *check
      test: [CMD, python, -m, workers.healthcheck, "5555", /healthcheck]

  fleet:
    <<: *service
    command: [celery, -A, workers.example_fleet, worker, --concurrency=4, --task-events, --loglevel=INFO]
    # Time for running tasks to finish. What is still running after it is recovered as lost.
    stop_grace_period: 2m
    healthcheck:
      <<: *check
      test: [CMD-SHELL, "celery -A workers.example_fleet inspect ping --timeout 5 --destination celery@$$(hostname)"]
      interval: 30s
      timeout: 20s

volumes:
  redis:

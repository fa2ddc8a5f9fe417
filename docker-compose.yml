# `make cluster-up PROVIDER=compose` creates the secrets, sets the variables and starts this project.
name: foray

x-foray: &foray
  image: ${COMPOSE_PROJECT_NAME:-foray}-node
  pull_policy: never
  init: true
  restart: unless-stopped
  environment: &environment
    FORAY_LISTEN: 0.0.0.0
    FORAY_HEAD: head
    FORAY_REDIS_URL: redis://redis:6380
    FORAY_REDIS_PASSWORD_FILE: /run/secrets/redis_password
    RAY_AUTH_TOKEN_PATH: /run/secrets/ray_token
    RAY_PROMETHEUS_HOST: http://prometheus:9090
    RAY_GRAFANA_HOST: http://grafana:3000
    RAY_GRAFANA_IFRAME_HOST: http://127.0.0.1:3000

x-ray: &ray
  <<: *foray
  shm_size: 4gb # Ray's object store.
  secrets: [ray_token]

x-worker: &worker
  <<: *ray
  depends_on:
    head: {condition: service_healthy}

services:
  head:
    <<: *ray
    build:
      context: ${FORAY_SOURCE:-.}
      dockerfile: deploy/Dockerfile
    command: deploy/node/start --block --head --num-cpus=${FORAY_HEAD_CPUS:-2}
    healthcheck:
      test: [CMD, deploy/node/run, ray, health-check, "--address=127.0.0.1:6379"]
      interval: 10s
      start_period: 2m
    ports: ["127.0.0.1:8265:8265"]
    secrets: [ray_token, redis_password]
    volumes:
      - runs:/home/foray/foray-runs
      - ray-boards:/home/foray/.foray/services/ray-boards

  worker:
    <<: *worker
    command: deploy/node/start --block --address=head:6379 ${FORAY_WORKER_CPUS:+--num-cpus=$FORAY_WORKER_CPUS}
    deploy:
      replicas: ${FORAY_WORKERS:-2}

  # The learner is scheduled on any node that has a GPU.
  gpu:
    <<: *worker
    profiles: [gpu]
    command: deploy/node/start --block --address=head:6379 --num-cpus=0
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  redis:
    <<: *foray
    command: deploy/node/redis-server
    ports: ["127.0.0.1:6380:6380"]
    secrets: [redis_password]

  prometheus:
    <<: *foray
    command: deploy/node/prometheus
    ports: ["127.0.0.1:9090:9090"]
    secrets: [ray_token]
    volumes:
      - metrics:/home/foray/.foray/services/prometheus

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    entrypoint: /opt/foray/source/deploy/node/grafana
    environment:
      <<: *environment
      RAY_METRICS_GRAFANA_DASHBOARD_OUTPUT_DIR: /opt/foray/ray-boards
    # The head's image sets the owner of the shared volume, so the head must mount it first.
    depends_on: [head]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy:/opt/foray/source/deploy:ro
      - ray-boards:/opt/foray/ray-boards:ro

secrets:
  ray_token:
    file: ${HOME}/.foray/secrets/ray_token
  redis_password:
    file: ${HOME}/.foray/secrets/redis_password

volumes:
  runs:
  metrics:
  ray-boards:

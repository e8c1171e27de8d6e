# docs/deployment.md has the steps. Passwords and TRIMTAB_* settings go in .env.
name: trimtab

x-trimtab: &trimtab
  build:
    context: .
    dockerfile: docker/Dockerfile
  env_file: .env
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    TRIMTAB_DATABASE_URL: postgresql://trimtab@postgres:5432/trimtab
    TRIMTAB_REDIS_URL: redis://:${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}@redis:6379/0
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-with-model: &with-model
  <<: *trimtab
  volumes: ["weights:/weights"]
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_started
    vllm:
      condition: service_healthy
      required: false  # only with its profile

services:
  api:
    <<: *with-model
    ports: ["${API_ADDRESS:-127.0.0.1:8000}:8000"]
    stop_grace_period: 75s  # more than TRIMTAB_SHUTDOWN_SECONDS
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health/ready")
      interval: 10s
      timeout: 8s
      start_period: 10m  # the first start downloads the weights

  worker:
    <<: *with-model
    command: [trimtab, worker, --heartbeat, /tmp/heartbeat]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD-SHELL, find /tmp/heartbeat -mmin -1 | grep -q .]
      interval: 10s
      start_period: 10m

  vllm:  # docs/guides/vllm.md has the lines for .env that start it
    profiles: [vllm]
    build:
      context: .
      dockerfile: docker/Dockerfile.vllm
    command:
      - ${TRIMTAB_MODEL:-openai-community/gpt2}
      - --revision=${TRIMTAB_MODEL_REVISION:-main}
      - --tensor-parallel-size=${VLLM_GPUS:-1}
      - --max-num-seqs=${TRIMTAB_MAX_BATCH:-64}
    environment:
      HF_TOKEN: ${HF_TOKEN:-}
      VLLM_API_KEY: ${TRIMTAB_UPSTREAM_KEY:-}
    volumes: ["weights:/weights"]
    shm_size: 8gb  # its workers talk through shared memory
    restart: unless-stopped
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/health")
      interval: 10s
      timeout: 8s
      start_period: 60m  # the first start downloads the weights

  migrate:
    <<: *trimtab
    command: [trimtab, migrate]
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17-bookworm
    environment:
      POSTGRES_USER: trimtab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes: ["data:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Over TCP, because the server that initialises a new volume answers on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, trimtab]
      interval: 2s
      retries: 30

  redis:
    image: redis:7-bookworm
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

volumes:
  data:
  weights:

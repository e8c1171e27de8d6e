# An override for hosts with the NVIDIA Container Toolkit: docker compose -f docker-compose.yml -f docker/gpu.yml

x-cuda-image: &cuda-image
  build:
    args:
      PIP_EXTRA_INDEX_URL: ""
      PACKAGES: gcc libc6-dev

x-on-the-gpu: &on-the-gpu
  <<: *cuda-image
  environment:
    TRIMTAB_DEVICE: cuda  # fail at start, rather than run on the CPU unnoticed
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  api: *on-the-gpu
  worker: *on-the-gpu
  migrate: *cuda-image

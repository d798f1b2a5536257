# docker compose up                  on the CPU
# docker compose --profile gpu up    on a GPU instead
name: lossd

x-service: &service
  ports:
    - 127.0.0.1:8400:8400
    - 127.0.0.1:8401:8401
  volumes:
    - data:/data
  environment:
    LOSSD_TOKEN: # passed on when set; otherwise the server makes one, in /data/token
  init: true
  restart: unless-stopped
  stop_grace_period: 35s # the server exits within 28 s
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  lossd:
    <<: *service
    profiles: ["", cpu] # "" is active only when no profile is named
    build:
      context: .
      target: cpu
      args:
        TORCH_INDEX_URL: ${TORCH_CPU_INDEX_URL:-}

  lossd-gpu:
    <<: *service
    profiles: [gpu]
    build:
      context: .
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

volumes:
  data:

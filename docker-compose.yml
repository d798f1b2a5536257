# docker compose up                       on the CPU
# docker compose --profile gpu up         on a GPU instead
# docker compose --profile replicas up    two replicas on PostgreSQL instead: see docs/replicas.md
name: lossd

x-ports: &ports
  - 127.0.0.1:8400:8400
  - 127.0.0.1:8401:8401

x-cpu-build: &cpu-build
  context: .
  target: cpu
  args:
    TORCH_INDEX_URL: ${TORCH_CPU_INDEX_URL:-}

x-confined: &confined
  init: true
  restart: unless-stopped
  stop_grace_period: 35s # the server exits within 28 s
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-service: &service
  <<: *confined
  ports: *ports
  volumes:
    - data:/data
  environment:
    LOSSD_TOKEN: # passed on when set; otherwise the server makes one, in /data/token

services:
  lossd:
    <<: *service
    profiles: ["", cpu] # "" is active only when no profile is named
    build: *cpu-build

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

  # Neither secret has a default: without them, the database and the replicas refuse to start.
  replica:
    <<: *confined
    profiles: [replicas]
    build: *cpu-build
    deploy:
      replicas: 2
    environment:
      LOSSD_TOKEN:
      LOSSD_DATABASE_URL: postgresql://lossd@postgres/lossd
      PGPASSWORD: ${POSTGRES_PASSWORD:-} # outside the URL, it needs no escapes
    networks: [default, database]
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    profiles: [replicas]
    image: postgres:18
    environment:
      POSTGRES_USER: lossd
      POSTGRES_PASSWORD:
    volumes:
      - postgres:/var/lib/postgresql
    networks: [database]
    shm_size: 256mb
    healthcheck:
      # Over TCP, which is off while the image is still creating the database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, lossd]
      interval: 2s
      start_period: 120s
    restart: unless-stopped
    security_opt: [no-new-privileges:true]

  balancer:
    <<: *confined
    profiles: [replicas]
    image: haproxy:3.2
    ports: *ports
    configs:
      - { source: balancer, target: /usr/local/etc/haproxy/haproxy.cfg }
    depends_on:
      replica: { condition: service_healthy }

configs:
  balancer:
    content: |
      global
        maxconn 4096
      resolvers docker
        parse-resolv-conf
      defaults
        mode tcp
        balance leastconn
        timeout connect 5s
        timeout client 1h
        timeout server 1h
        option redispatch
        # Not /readyz: without the database, a replica still scores, and says what is wrong.
        default-server check resolvers docker init-addr none
      listen http
        bind :8400
        server-template replica 16 replica:8400
      listen grpc
        bind :8401
        server-template replica 16 replica:8401

networks:
  database:
    internal: true

volumes:
  data:
  postgres:

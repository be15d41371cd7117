# Put CAPTCHA_DOMAIN and POSTGRES_PASSWORD (letters and digits) in deploy/.env, then:
#   docker compose -f deploy/compose.yaml up -d
name: captcha-server

x-node: &node
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  init: true
  depends_on:
    database: {condition: service_healthy}
  environment: &settings
    CAPTCHA_DATABASE_URL: postgresql://captcha:${POSTGRES_PASSWORD:?}@database/captcha
    CAPTCHA_METRICS_TOKEN: ${CAPTCHA_METRICS_TOKEN:-}

services:
  proxy:
    image: caddy:2
    restart: unless-stopped
    # With IPv4 alone: Docker would relay IPv6 visitors from one address of its own.
    ports: ["0.0.0.0:80:80", "0.0.0.0:443:443"]
    environment:
      CAPTCHA_DOMAIN: ${CAPTCHA_DOMAIN:?}
      CAPTCHA_UPSTREAM: web:8000
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]

  # It publishes no port, so no client can reach it around the proxy that it trusts.
  web:
    <<: *node
    command: [serve, --host, 0.0.0.0, --no-generator]
    environment:
      <<: *settings
      CAPTCHA_TRUSTED_PROXIES: 1

  generator:
    <<: *node
    command: [worker]
    healthcheck: {disable: true}
    volumes: ["models:/data"]

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: captcha
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, captcha], interval: 5s}
    volumes: ["database:/var/lib/postgresql/data"]

volumes:
  certificates:
  database:
  models:

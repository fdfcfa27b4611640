# A coordinator, four workers with the demo's data and jobs, and the dashboard. See docs/operator/deploy.md.
#
#   docker compose up --detach --wait
#   docker compose logs dashboard                       # its URL
#   docker compose exec coordinator tersefed status

x-container: &container
  image: ${TERSEFED_IMAGE:-tersefed}
  pull_policy: never
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-invited: &invited
  <<: *container
  depends_on:
    setup: {condition: service_completed_successfully}
  environment:
    TERSEFED_JOIN_FILE: /inbox/token
    TERSEFED_ADDRESS: coordinator:7433

x-worker: &worker
  <<: *invited
  # Docker restarts whatever exits, so a revoked worker stays up, idle and unhealthy.
  # The patients are made up, and the job "diagnosis-plain" runs without masks for comparison.
  command: worker --stay-up --allow-unmasked --data /inbox/patients.csv
  healthcheck:
    # A worker touches this file every 4 s while it is connected.
    test: find /tmp/connected -newermt '-15 seconds' | grep -q .
    interval: 5s
    start_period: 1m

services:
  coordinator:
    <<: *container
    build:
      context: .
      network: ${TERSEFED_BUILD_NETWORK:-default}
      args: [BASE_IMAGE, EXTRAS, PIP_INDEX_URL]
    command: serve --listen 0.0.0.0:7433 --advertise ${TERSEFED_ADVERTISE:-127.0.0.1:7433}
    ports: ["${TERSEFED_PUBLISH:-127.0.0.1:7433}:7433"]
    volumes: [coordinator:/state]
    healthcheck:
      test: [CMD, python3, /opt/deploy/health.py, /state]
      interval: 10s
      start_period: 1m

  # Does an operator's first steps, and exits. It puts a token and the data in each inbox.
  setup:
    <<: *container
    restart: "no"
    network_mode: service:coordinator
    depends_on:
      coordinator: {condition: service_healthy}
    entrypoint: [python3, /opt/deploy/set_up_demo.py, /state, /inbox]
    volumes:
      - coordinator:/state:ro
      - site-1-inbox:/inbox/site-1
      - site-2-inbox:/inbox/site-2
      - site-3-inbox:/inbox/site-3
      - site-4-inbox:/inbox/site-4
      - dashboard-inbox:/inbox/dashboard

  site-1:
    <<: *worker
    volumes: [site-1:/state, site-1-inbox:/inbox:ro]
  site-2:
    <<: *worker
    volumes: [site-2:/state, site-2-inbox:/inbox:ro]
  site-3:
    <<: *worker
    volumes: [site-3:/state, site-3-inbox:/inbox:ro]
  site-4:
    <<: *worker
    volumes: [site-4:/state, site-4-inbox:/inbox:ro]

  dashboard:
    <<: *invited
    # Plain HTTP, as the port is published on loopback alone. It is the same port inside, so that
    # the printed URL is right.
    command: dashboard --listen 0.0.0.0:${TERSEFED_DASHBOARD_PORT:-8470} --behind-proxy
    ports: ["127.0.0.1:${TERSEFED_DASHBOARD_PORT:-8470}:${TERSEFED_DASHBOARD_PORT:-8470}"]
    volumes: [dashboard:/state, dashboard-inbox:/inbox:ro]
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - import urllib.request as r; r.urlopen("http://localhost:${TERSEFED_DASHBOARD_PORT:-8470}/healthz")
      interval: 10s
      start_period: 1m

volumes:
  coordinator:
  site-1:
  site-2:
  site-3:
  site-4:
  dashboard:
  site-1-inbox:
  site-2-inbox:
  site-3-inbox:
  site-4-inbox:
  dashboard-inbox:

# One worker on a machine that holds a site's data. It opens no port. See docs/operator/deploy.md.
#
#   export TERSEFED_FOLDER=/srv/site TERSEFED_FILE=patients.csv     # or put them in ./.env
#   TERSEFED_JOIN=TOKEN docker compose up --detach --wait           # the token is needed once
#
# For a Parquet file, export EXTRAS=parquet first. For Stata, SPSS or SAS, export EXTRAS=stats.

services:
  worker:
    image: ${TERSEFED_IMAGE:-tersefed}
    pull_policy: never
    build:
      context: ../..
      network: ${TERSEFED_BUILD_NETWORK:-default}
      args: [BASE_IMAGE, EXTRAS, PIP_INDEX_URL]
    # Docker restarts whatever exits, so a revoked worker stays up, idle and unhealthy.
    command: worker --stay-up
    environment:
      - TERSEFED_DATA=/data/${TERSEFED_FILE:?name the data file inside TERSEFED_FOLDER}
      - TERSEFED_JOIN
      - TERSEFED_ADDRESS
      - TERSEFED_MIN_ROWS
      - TERSEFED_MIN_COUNT
      - TERSEFED_EXCLUDE
      - TERSEFED_ENCODING
      - TERSEFED_SHEET
      - TERSEFED_MAX_MEMORY
      - TERSEFED_APPROVE
      - TERSEFED_PARTNERS
      - TERSEFED_MAX_EPSILON
      - TERSEFED_ALLOW_UNMASKED
      - https_proxy
    volumes:
      - state:/state
      # The folder and not the file, or a file that is replaced would stay the old one in here.
      - type: bind
        source: ${TERSEFED_FOLDER:?name the folder that holds this site's data}
        target: /data
        read_only: true
    # The id of a group that may read the data, if not everyone may.
    group_add: ["${TERSEFED_GROUP:-10001}"]
    healthcheck:
      # A worker touches this file every 4 s while it is connected.
      test: find /tmp/connected -newermt '-15 seconds' | grep -q .
      interval: 10s
      start_period: 1m
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: json-file
      options: {max-size: 10m, max-file: "3"}

volumes:
  state:

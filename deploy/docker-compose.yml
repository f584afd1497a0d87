# The demo as a federation: a server and five hospitals, on a synthetic cohort.
# `docker compose up` in this folder prints the dashboard's address, and leaves the run in
# results/DATE-TIME.
name: flame

x-confined: &confined
  image: flame-demo
  pull_policy: never # `setup` builds it; an image of that name in a registry is a stranger's
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-health: &health
  test: [CMD, flame-health, /input/kit]
  interval: 2s
  timeout: 5s
  retries: 5
  start_period: 2m

x-site: &site
  <<: *confined
  command: flame-client run --kit /input/kit --data /input/patients.parquet --state /state
  environment:
    OMP_NUM_THREADS: "1" # five hospitals share this machine's cores
    no_grpc_proxy: server # Docker hands the host's proxy settings to every container
  healthcheck: *health
  depends_on:
    server: {condition: service_healthy}

services:
  # Issues the kits, deals out the cohort and exits. The authority's key is never kept.
  setup:
    <<: *confined
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [TORCH_INDEX]
    command: python -m flame_server.simulation.demo_federation --host server --port 8443 --out /federation
    network_mode: none
    volumes:
      - server:/federation/server
      - site-1:/federation/site-1
      - site-2:/federation/site-2
      - site-3:/federation/site-3
      - site-4:/federation/site-4
      - site-5:/federation/site-5

  # Makes the host's folder writable for the server, whoever created it, and exits.
  results:
    image: flame-demo-results
    pull_policy: never
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: results
    command: [sh, -c, "test -w /results || chown 1000:1000 /results"]
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    cap_add: [CHOWN]
    volumes: ["./results:/results:z"]

  server:
    <<: *confined
    # Each start is a new run, so the hospitals always have a study to finish.
    command:
      - sh
      - -c
      - >-
        exec flame serve /input/study.yaml --kit /input/kit
        --out /results/$$(date -u +%Y%m%d-%H%M%S) $$FLAME_FLAGS
    environment:
      FLAME_FLAGS: # from the shell, such as "--set network.rounds=10"
    healthcheck: *health
    depends_on:
      setup: {condition: service_completed_successfully}
      results: {condition: service_completed_successfully}
    volumes: ["server:/input:ro", "./results:/results:z"]

  # Stays up after the study, to show its report. The port that Docker forwards is not the
  # container's loopback, so the dashboard asks for a token, and prints one unless it is given one.
  dashboard:
    <<: *confined
    command: flame dashboard /results --listen 0.0.0.0:8050
    environment:
      FLAME_DASHBOARD_TOKEN:
    depends_on:
      setup: {condition: service_completed_successfully}
      results: {condition: service_completed_successfully}
    networks: [dashboard]
    ports: ["127.0.0.1:8050:8050"]
    volumes: ["./results:/results:ro,z"]

  site-1:
    <<: *site
    volumes: ["site-1:/input:ro", "site-1-state:/state"]
  site-2:
    <<: *site
    volumes: ["site-2:/input:ro", "site-2-state:/state"]
  site-3:
    <<: *site
    volumes: ["site-3:/input:ro", "site-3-state:/state"]
  site-4:
    <<: *site
    volumes: ["site-4:/input:ro", "site-4-state:/state"]
  site-5:
    <<: *site
    volumes: ["site-5:/input:ro", "site-5-state:/state"]

networks:
  default:
    internal: true
  dashboard: # an internal network can publish no port

volumes:
  server:
  site-1:
  site-1-state:
  site-2:
  site-2-state:
  site-3:
  site-3-state:
  site-4:
  site-4-state:
  site-5:
  site-5-state:

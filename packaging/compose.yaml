# Three nodes on one host. In this directory: PEER_SECRET=$(openssl rand -hex 32) docker compose up
# Other containers connect to node-1:9092, and the host to 127.0.0.1:19092, 29092 and 39092.
name: ringlane

x-settings: &settings
  RINGLANE_LOG_DIRS: /var/lib/ringlane
  RINGLANE_ADMIN_LISTEN: ":9644"
  RINGLANE_CPUS: none
  RINGLANE_LISTENERS: INSIDE://:9092,OUTSIDE://:9094,PEER://:9093
  RINGLANE_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,PEER:SASL_PLAINTEXT
  RINGLANE_CONTROLLER_LISTENER_NAMES: PEER
  RINGLANE_CONTROLLER_QUORUM_VOTERS: 1@node-1:9093,2@node-2:9093,3@node-3:9093
  RINGLANE_PEER_SECRET: ${PEER_SECRET:?give the nodes a secret of 16 characters or more}
  RINGLANE_SHARDS: "2"

x-node: &node
  build: ..
  # Without the image's settings file, which is for a single node.
  command: [serve]
  restart: on-failure
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true", "seccomp=./seccomp.json"]
  stop_grace_period: 2m
  ulimits:
    memlock: 67108864
    nofile: 65536

services:
  node-1:
    <<: *node
    environment:
      <<: *settings
      RINGLANE_NODE_ID: "1"
      RINGLANE_ADVERTISED_LISTENERS: INSIDE://node-1:9092,OUTSIDE://127.0.0.1:19092
    ports: ["127.0.0.1:19092:9094", "127.0.0.1:19644:9644"]
    volumes: ["data-1:/var/lib/ringlane"]
  node-2:
    <<: *node
    environment:
      <<: *settings
      RINGLANE_NODE_ID: "2"
      RINGLANE_ADVERTISED_LISTENERS: INSIDE://node-2:9092,OUTSIDE://127.0.0.1:29092
    ports: ["127.0.0.1:29092:9094", "127.0.0.1:29644:9644"]
    volumes: ["data-2:/var/lib/ringlane"]
  node-3:
    <<: *node
    environment:
      <<: *settings
      RINGLANE_NODE_ID: "3"
      RINGLANE_ADVERTISED_LISTENERS: INSIDE://node-3:9092,OUTSIDE://127.0.0.1:39092
    ports: ["127.0.0.1:39092:9094", "127.0.0.1:39644:9644"]
    volumes: ["data-3:/var/lib/ringlane"]

volumes:
  data-1:
  data-2:
  data-3:

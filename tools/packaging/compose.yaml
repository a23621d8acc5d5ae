# Three nodes on one machine: docker compose -f tools/packaging/compose.yaml up
#
# From that machine, clients bootstrap from 127.0.0.1:9091,127.0.0.1:9092,127.0.0.1:9093. From
# another container of this project, they use penstock-1:19091,penstock-2:19092,penstock-3:19093.
name: penstock

x-node: &node
  build:
    context: ../..
    dockerfile: tools/packaging/Dockerfile
  restart: on-failure
  stop_grace_period: 5m
  read_only: true
  cap_drop: [ALL]
  ulimits:
    nofile: 65536

x-settings: &settings
  PENSTOCK_CONTROLLER_QUORUM_VOTERS: 1@penstock-1:29091,2@penstock-2:29092,3@penstock-3:29093
  PENSTOCK_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
  PENSTOCK_INTER_BROKER_LISTENER_NAME: INTERNAL

services:
  penstock-1:
    <<: *node
    hostname: penstock-1
    ports: ["127.0.0.1:9091:9091"]
    volumes: ["data-1:/var/lib/penstock"]
    environment:
      <<: *settings
      PENSTOCK_NODE_ID: 1
      PENSTOCK_LISTENERS: HOST://penstock-1:9091,INTERNAL://penstock-1:19091,CONTROLLER://penstock-1:29091
      PENSTOCK_ADVERTISED_LISTENERS: HOST://127.0.0.1:9091,INTERNAL://penstock-1:19091
  penstock-2:
    <<: *node
    hostname: penstock-2
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["data-2:/var/lib/penstock"]
    environment:
      <<: *settings
      PENSTOCK_NODE_ID: 2
      PENSTOCK_LISTENERS: HOST://penstock-2:9092,INTERNAL://penstock-2:19092,CONTROLLER://penstock-2:29092
      PENSTOCK_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://penstock-2:19092
  penstock-3:
    <<: *node
    hostname: penstock-3
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["data-3:/var/lib/penstock"]
    environment:
      <<: *settings
      PENSTOCK_NODE_ID: 3
      PENSTOCK_LISTENERS: HOST://penstock-3:9093,INTERNAL://penstock-3:19093,CONTROLLER://penstock-3:29093
      PENSTOCK_ADVERTISED_LISTENERS: HOST://127.0.0.1:9093,INTERNAL://penstock-3:19093

volumes:
  data-1:
  data-2:
  data-3:

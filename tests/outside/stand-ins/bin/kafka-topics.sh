#!/usr/bin/env bash
# As much of Kafka's tool as librdkafka's tests use, by way of $RINGLANE.
set -euo pipefail
options=()
while (($# > 0)); do
    case $1 in
    --create | --alter | --delete) verb=${1#--} ;;
    --topic) topic=$2 && shift ;;
    --bootstrap-server) options+=(--bootstrap "${2%%,*}") && shift ;;
    --replication-factor) options+=(--replicas "$2") && shift ;;
    *) options+=("$1") ;;
    esac
    shift
done
exec "$RINGLANE" topic "$verb" "$topic" "${options[@]}"

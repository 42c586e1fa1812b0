#!/usr/bin/env bash
# As much of Kafka's tool as librdkafka's tests use, by way of $RINGLANE.
set -euo pipefail
options=()
while (($# > 0)); do
    case $1 in
    --add) verb=add ;;
    --remove) verb=delete ;;
    --force) ;;
    --bootstrap-server) options+=(--bootstrap "${2%%,*}") && shift ;;
    --allow-principal) options+=(--principal "$2") && shift ;;
    --deny-principal) options+=(--deny --principal "$2") && shift ;;
    --allow-host | --deny-host) options+=(--host "$2") && shift ;;
    *) options+=("$1") ;;
    esac
    shift
done
exec "$RINGLANE" acl "$verb" "${options[@]}"

#!/usr/bin/env bash
# Checks Apache Kafka's administration tools against two Penstock nodes. clients.sh runs it.
#
# usage: admin_tools.sh BINARY
set -euo pipefail

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
readonly binary=${1:?usage: admin_tools.sh BINARY}
readonly patience_s=120

fail() {
    echo "admin_tools.sh: $*" >&2
    exit 1
}

clean_up() {
    local status=$? node
    for node in "${nodes[@]}"; do
        kill -KILL "$node" 2>/dev/null || true
        wait "$node" 2>/dev/null || true
    done
    ((status == 0)) || tail -n 50 "$work"/*.log >&2
    rm -rf "$work"
}

# Runs a tool, and leaves what it printed in $output.
# usage: check WHAT PATTERN CLASS [ARG]...
check() {
    output=$(timeout --foreground "$patience_s" "$scripts/kafka.sh" tool "org.apache.kafka.tools.$3" \
        "${@:4}") || fail "$1: status $?:"$'\n'"$output"
    grep -Eq -- "$2" <<<"$output" || fail "$1: no line matches '$2' in:"$'\n'"$output"
    echo "ok: $1"
}

# Waits for a line in a node's log, and leaves its groups in $BASH_REMATCH.
# usage: await_log ID PATTERN
await_log() {
    local deadline=$((SECONDS + patience_s))
    until [[ $(<"$work/$1.log") =~ $2 ]]; do
        ((SECONDS < deadline)) || fail "node $1 never logged '$2'"
        sleep 0.05
    done
}

# usage: start_node ID [ARG]...
start_node() {
    : >"$work/$1.log"
    env -i "$binary" serve --override "node.id=$1" --override "log.dirs=$work/$1" \
        --override listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:0 \
        --override auto.leader.rebalance.enable=false \
        --override broker.session.timeout.ms=60000 "${@:2}" 2>>"$work/$1.log" &
    nodes+=($!)
    await_log "$1" 'listening on PLAINTEXT://(127\.0\.0\.1:[0-9]+)'
}

nodes=()
output=
work=$(mktemp -d)
trap clean_up EXIT
start_node 1
at=(--bootstrap-server "${BASH_REMATCH[1]}")
seq 1000 | timeout "$patience_s" kcat -b "${at[1]}" -P -t t
await_log 1 "the quorum's listener is (127\.0\.0\.1:[0-9]+)"
start_node 2 --override "controller.quorum.bootstrap.servers=${BASH_REMATCH[1]}"

check "kafka-configs --alter" '^Completed updating' \
    ConfigCommand "${at[@]}" --alter --topic t --add-config flush.ms=50
echo '{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2,1]}]}' >"$work/plan"
reassign=(reassign.ReassignPartitionsCommand "${at[@]}" --reassignment-json-file "$work/plan")
check "kafka-reassign-partitions --execute" '^Successfully started' \
    "${reassign[@]}" --execute --throttle 1000000
await_log 1 'the ISR of t-0 is now \[2, 1\]'
check "kafka-configs --describe" 'follower.replication.throttled.rate=1000000' \
    ConfigCommand "${at[@]}" --describe --broker 2
check "kafka-reassign-partitions --verify" 't-0 is completed' "${reassign[@]}" --verify
check "kafka-leader-election" '^Successfully completed leader election .* t-0' \
    LeaderElectionCommand "${at[@]}" --election-type preferred --all-topic-partitions
check "kafka-topics --alter" '' TopicCommand "${at[@]}" --alter --topic t --partitions 2
check "kafka-topics shows the partitions and settings" 'PartitionCount: 2.*Configs: .*flush.ms=50' \
    TopicCommand "${at[@]}" --describe --topic t
[[ $output != *throttled* ]] || fail "--verify left a throttle: $output"
check "kafka-log-dirs" '"broker":2.*"partition":"t-0","size":[1-9]' \
    LogDirsCommand "${at[@]}" --describe --broker-list 2
check "kafka-metadata-quorum describe" '^2\s.*Follower' \
    MetadataQuorumCommand "${at[@]}" describe --replication
directory=$(awk '$1 == 2 { print $2 }' <<<"$output")
check "kafka-metadata-quorum remove-controller" 'Removed +KRaft controller 2' \
    MetadataQuorumCommand "${at[@]}" remove-controller --controller-id 2 \
    "--controller-directory-id=$directory"

# The tool takes the directory id from a file of Kafka's, which a data folder doesn't have.
printf '%s\n' version=1 node.id=2 cluster.id=unused "directory.id=$directory" >"$work/meta.properties"
printf '%s\n' node.id=2 process.roles=controller "metadata.log.dir=$work" \
    controller.listener.names=CONTROLLER listeners=CONTROLLER://127.0.0.1:9093 >"$work/controller"
check "kafka-metadata-quorum add-controller" '^Added controller 2' \
    MetadataQuorumCommand "${at[@]}" --command-config "$work/controller" add-controller

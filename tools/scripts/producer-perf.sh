#!/usr/bin/env bash
# Runs Kafka's own kafka-producer-perf-test against Penstock and Apache Kafka in turn, as a check
# on the direction of `penstock bench compare`. Needs Java 17 and Maven.
#
# PENSTOCK  the executable (the release build)
# SCALE     the percentage of the usual number of records to send (100)
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
readonly target=${CARGO_TARGET_DIR:-$root/target}
readonly kafka=$root/tools/scripts/kafka.sh
readonly penstock=${PENSTOCK:-$target/release/penstock}
readonly scale=${SCALE:-100}
readonly never=9223372036854775807

fail() {
    echo "producer-perf.sh: $*" >&2
    exit 1
}

[[ -x $penstock ]] || fail "$penstock is missing: run cargo build --release"
[[ $scale =~ ^[1-9][0-9]{0,4}$ ]] || fail "SCALE must be a whole percentage, not '$scale'"
"$kafka" fetch
work=$(mktemp -d "$target/producer-perf.XXXXXX")
pid=

stop() {
    [[ -z $pid ]] || { kill -KILL "$pid" && wait "$pid"; } 2>/dev/null || true
    pid=
    rm -rf "$work/data"
}
trap 'stop; rm -rf "$work"' EXIT

is_listening() {
    grep -qs " 0100007F:$(printf %04X "$port") 00000000:0000 0A " /proc/net/tcp
}

# Sets port and pid. The port is below the kernel's ephemeral range.
start() {
    while port=$((20000 + RANDOM % 12000)) && grep -qs ":$(printf %04X "$port") " /proc/net/tcp{,6}; do :; done
    if [[ $1 == Kafka ]]; then
        "$kafka" serve "$work/data" "$port" >"$work/log" 2>&1 &
    else
        "$penstock" serve --override "listeners=PLAINTEXT://127.0.0.1:$port" \
            --override "log.dirs=$work/data" >"$work/log" 2>&1 &
    fi
    pid=$!
    local deadline=$((SECONDS + 120))
    until is_listening; do
        if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
            fail "$1 did not start: $(tail -n 20 "$work/log")"
        fi
        sleep 0.1
    done
}

create_topic() {
    "$kafka" tool org.apache.kafka.tools.TopicCommand --bootstrap-server "127.0.0.1:$port" \
        --create --topic "$1" --partitions 16 --config "flush.messages=$2" >/dev/null
}

cpu_ticks() {
    sed 's/.*) //' "/proc/$pid/stat" | awk '{ print $12 + $13 }'
}

# Takes a topic, a number of records and a batch size, and prints one line of figures.
produce() {
    local records=$(($2 * scale / 100)) before summary
    sync --file-system "$work"
    before=$(cpu_ticks)
    "$kafka" tool org.apache.kafka.tools.ProducerPerformance --topic "$1" \
        --num-records "$records" --record-size 1024 --throughput -1 \
        --bootstrap-server "127.0.0.1:$port" --command-property acks=1 enable.idempotence=false \
        linger.ms=0 "batch.size=$3" >"$work/output" 2>&1 || true
    # The tool exits with 0 even if sends failed, but counts only the others.
    summary=$(grep "^$records records sent.*99th" "$work/output") ||
        fail "not every record was acknowledged: $(tail -n 20 "$work/output")"
    echo "$((records * $(getconf CLK_TCK) / ($(cpu_ticks) - before + 1))) records per CPU-second; $summary"
}

# A batch of 1,200 bytes holds one record, though a request may carry one for each partition.
readonly shapes=("small unsynced 300000 1200" "bulk unsynced 1000000 131072" "bulk-synced synced 500000 131072")

for broker in Penstock Kafka; do
    start "$broker"
    create_topic unsynced "$never"
    create_topic synced 1
    for shape in "${shapes[@]}"; do
        read -r name topic records batch_bytes <<<"$shape"
        # The first round warms Kafka's JVM.
        [[ $broker == Penstock ]] || produce "$topic" "$records" "$batch_bytes" >/dev/null
        figures=$(produce "$topic" "$records" "$batch_bytes")
        printf '%-12s %-9s %s\n' "$name" "$broker" "$figures"
    done
    stop
done

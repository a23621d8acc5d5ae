#!/usr/bin/env bash
# Runs Kafka's own kafka-producer-perf-test against Penstock and Apache Kafka in turn, as a check
# on the direction of `penstock bench compare`. Needs Java 17 and Maven.
#
# usage: producer-perf.sh [SHAPE...]    any of defaults, small, bulk and bulk-synced (all of them)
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
(($#)) || set -- defaults small bulk bulk-synced
for shape in "$@"; do
    [[ $shape =~ ^(defaults|small|bulk|bulk-synced)$ ]] || fail "there is no shape '$shape'"
done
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

# usage: create_topic NAME [OPTION...]
create_topic() {
    "$kafka" tool org.apache.kafka.tools.TopicCommand --bootstrap-server "127.0.0.1:$port" \
        --create --topic "$1" --partitions 16 "${@:2}" >/dev/null
}

cpu_ticks() {
    sed 's/.*) //' "/proc/$pid/stat" | awk '{ print $12 + $13 }'
}

# usage: produce TOPIC RECORDS [OPTION...], which prints one line of figures
produce() {
    local records=$(($2 * scale / 100)) before summary
    sync --file-system "$work"
    before=$(cpu_ticks)
    "$kafka" tool org.apache.kafka.tools.ProducerPerformance --topic "$1" \
        --num-records "$records" --record-size 1024 --bootstrap-server "127.0.0.1:$port" \
        "${@:3}" >"$work/output" 2>&1 || true
    # The tool exits with 0 even if sends failed, but counts only the others.
    grep -q "^$records records sent.*99th" "$work/output" ||
        fail "not every record was acknowledged: $(tail -n 20 "$work/output")"
    summary=$(grep 99th "$work/output" | tail -n 1)
    echo "$((records * $(getconf CLK_TCK) / ($(cpu_ticks) - before + 1))) records per CPU-second; $summary"
}

run_shape() {
    local top_rate=(--throughput -1 --command-property acks=1 enable.idempotence=false linger.ms=0)
    case $1 in
    # The figures leave out the first half, in which the tool's own JVM is compiling.
    defaults) produce defaults 800000 --throughput 20000 --warmup-records $((400000 * scale / 100)) ;;
    # A batch of 1,200 bytes holds one record, though a request may carry one for each partition.
    small) produce unsynced 300000 "${top_rate[@]}" batch.size=1200 ;;
    bulk) produce unsynced 1000000 "${top_rate[@]}" batch.size=131072 ;;
    bulk-synced) produce synced 500000 "${top_rate[@]}" batch.size=131072 ;;
    esac
}

for broker in Penstock Kafka; do
    start "$broker"
    create_topic defaults
    create_topic unsynced --config "flush.messages=$never"
    create_topic synced --config flush.messages=1
    for shape in "$@"; do
        # The first round warms Kafka's JVM.
        [[ $broker == Penstock ]] || run_shape "$shape" >/dev/null
        figures=$(run_shape "$shape")
        printf '%-12s %-9s %s\n' "$shape" "$broker" "$figures"
    done
    stop
done

#!/usr/bin/env bash
# Checks that kcat, kafka-python and Apache Kafka's tools work against Penstock with their defaults.
#
# usage: clients.sh [BINARY]    (default: the debug build)
#
# Needs kcat, what kafka.sh needs, and kafka-python in $PYTHON (default: python3). Whatever a client
# prints on its standard error is passed on, so that warnings show.
set -euo pipefail

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
readonly binary=${1:-${CARGO_TARGET_DIR:-$scripts/../../target}/debug/penstock}
readonly python=${PYTHON:-python3}
readonly patience_s=120
readonly java_records=2000

fail() {
    echo "clients.sh: $*" >&2
    exit 1
}

# usage: expect WHAT EXPECTED ACTUAL
expect() {
    diff <(echo "$2") <(echo "$3") >&2 || fail "$1: expected the lines marked <, got those marked >"
    echo "ok: $1"
}

# usage: expect_match WHAT PATTERN ACTUAL
expect_match() {
    grep -Eq -- "$2" <<<"$3" || fail "$1: no line matches '$2' in:"$'\n'"$3"
    echo "ok: $1"
}

bounded() {
    timeout --foreground "$patience_s" "$@" || fail "status $? from: $*"
}

run_kcat() {
    bounded kcat -b "$address" "$@"
}

kafka_tool() {
    bounded "$scripts/kafka.sh" tool "$@"
}

clean_up() {
    local status=$?
    if [[ -n $broker ]]; then
        kill -KILL "$broker" 2>/dev/null || true
        wait "$broker" 2>/dev/null || true
    fi
    if ((status != 0)); then
        echo "---- the broker's log ----" >&2
        cat "$work/log" >&2
    fi
    rm -rf "$work"
}

start_broker() {
    local deadline=$((SECONDS + patience_s))
    : >"$work/log"
    # An empty environment keeps the caller's PENSTOCK_* settings out.
    env -i "$binary" serve --override "log.dirs=$work/data" \
        --override listeners=PLAINTEXT://127.0.0.1:0 2>>"$work/log" &
    broker=$!
    until [[ $(<"$work/log") =~ listening\ on\ PLAINTEXT://(127\.0\.0\.1:[0-9]+) ]]; do
        kill -0 "$broker" 2>/dev/null || fail "the broker exited at start-up"
        ((SECONDS < deadline)) || fail "the broker did not start listening"
        sleep 0.05
    done
    address=${BASH_REMATCH[1]}
}

stop_broker() {
    local status=0
    kill -TERM "$broker"
    wait "$broker" || status=$?
    broker=
    expect "the broker's exit status" 0 "$status"
    expect "the broker logs no warning or error" "" "$(grep -E 'WARN|ERROR' "$work/log")"
}

check_kcat() {
    local output
    seq 1000 | run_kcat -P -t lines
    output=$(run_kcat -C -t lines -e -q)
    expect "kcat reads what it wrote" "$(seq 1000)" "$output"
    output=$(run_kcat -L)
    expect_match "kcat -L lists the broker" "broker 1 at $address" "$output"
    expect_match "kcat -L lists the topic" 'topic "lines" with 1 partitions' "$output"
    expect_match "kcat -L lists the leader" 'partition 0, leader 1, replicas: 1, isrs: 1$' "$output"
    output=$(run_kcat -Q -t lines:0:-1)
    expect "kcat -Q finds the end" "lines [0] offset 1000" "$output"
    output=$(run_kcat -Q -t lines:0:1)
    expect "kcat -Q finds a time" "lines [0] offset 0" "$output"
}

check_java_tools() {
    local output topics=(org.apache.kafka.tools.TopicCommand --bootstrap-server "$address")
    output=$(kafka_tool "${topics[@]}" --create --topic java --partitions 3 \
        --config retention.ms=3600000)
    expect "kafka-topics --create" "Created topic java." "$output"
    output=$(kafka_tool "${topics[@]}" --describe --topic java)
    expect_match "kafka-topics --describe gives the topic" \
        'PartitionCount: 3\s+ReplicationFactor: 1\s+Configs: .*retention.ms=3600000' "$output"
    expect "kafka-topics --describe gives the partitions" 3 \
        "$(grep -Ec 'Partition: [012]\s+Leader: 1\s+Replicas: 1\s+Isr: 1' <<<"$output")"

    output=$(kafka_tool org.apache.kafka.tools.ProducerPerformance --bootstrap-server "$address" \
        --topic java --num-records $java_records --record-size 100 --throughput -1)
    expect_match "kafka-producer-perf-test" "^$java_records records sent" "$output"
    output=$(run_kcat -C -t java -e -q)
    expect "kcat reads what kafka-producer-perf-test wrote" "$java_records $java_records" \
        "$(wc -l <<<"$output") $(grep -Ec '^[A-Z]{100}$' <<<"$output")"
    java_values=$output
}

check_segments() {
    local output files=("$work"/data/lines-0/*.log "$work"/data/java-[012]/*.log)
    output=$(kafka_tool org.apache.kafka.tools.DumpLogSegments --print-data-log \
        --files "$(IFS=,; echo "${files[*]}")")
    expect "kafka-dump-log reads every record" "$( (seq 1000; echo "$java_values") | sort)" \
        "$(sed -n 's/.* payload: //p' <<<"$output" | sort)"
    expect "kafka-dump-log finds nothing invalid" "" \
        "$(grep -Ev '^(Dumping |Log starting offset: |\| offset: )|isvalid: true$' <<<"$output")"
}

(($# <= 1)) || fail "usage: clients.sh [BINARY]"
[[ -x $binary ]] || fail "$binary is not there: run cargo build first"
command -v kcat >/dev/null || fail "kcat is needed"
"$python" -c 'import kafka' 2>/dev/null || fail "$python needs the package kafka-python"
"$scripts/kafka.sh" fetch

broker=
work=$(mktemp -d)
trap clean_up EXIT
start_broker
check_kcat
bounded "$python" "$scripts/python_client.py" "$address"
check_java_tools
stop_broker
check_segments

#!/usr/bin/env bash
# Checks that kcat, kafka-python and Apache Kafka's tools work against Penstock with their defaults.
#
# usage: clients.sh [BINARY]    (default: the debug build)
#
# Needs kcat, what kafka.sh needs, and .ci/requirements.txt in $PYTHON (default: python3). What a client
# prints on its standard error is passed on, so that warnings show.
set -euo pipefail

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
readonly binary=${1:-${CARGO_TARGET_DIR:-$scripts/../../target}/debug/penstock}
readonly python=${PYTHON:-python3}
readonly patience_s=120
readonly java_records=2000
# Where Kafka keeps the group "kcat" in __consumer_offsets.
readonly kcat_partition=49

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
    local status=$? child
    for child in "${members[@]}" ${broker:+"$broker"}; do
        kill -KILL "$child" 2>/dev/null || true
        wait "$child" 2>/dev/null || true
    done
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
    env -i "$binary" serve --override "log.dirs=$work/data" --override log.cleaner.backoff.ms=100 \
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

# usage: await WHAT COMMAND...
await() {
    local deadline=$((SECONDS + patience_s))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "gave up waiting for $1"
        sleep 0.2
    done
}

consumer_groups() {
    kafka_tool org.apache.kafka.tools.consumer.group.ConsumerGroupCommand \
        --bootstrap-server "$address" "$@"
}

console_consumer() {
    kafka_tool org.apache.kafka.tools.consumer.ConsoleConsumer --bootstrap-server "$address" "$@"
}

check_kcat_group() {
    local output
    output=$(run_kcat -G kcat -o beginning -e -q lines)
    expect "kcat -G reads a topic" "$(seq 1000)" "$output"
    seq 1001 1010 | run_kcat -P -t lines
    output=$(run_kcat -G kcat -e -q lines)
    expect "kcat -G resumes" "$(seq 1001 1010)" "$output"
}

# usage: count_partitions EVENT LOG
count_partitions() {
    grep "\"$1\"" "$2" | grep -o '"partition":' | wc -l
}

own_one_each() {
    local log
    for log in "$@"; do
        (($(count_partitions partitions_assigned "$log") ==
            $(count_partitions partitions_revoked "$log") + 1)) || return 1
    done
}

have_committed_all() {
    local log
    for log in "$@"; do
        grep '"offsets_committed"' "$log" | grep '"offset":10}' | grep -q '"success":true' || return 1
    done
}

# Two Java consumers share a topic and commit, and a third goes on from where they stopped.
check_java_group() {
    local protocol=$1 name=java-$1 log output
    local logs=("$work/$name.1" "$work/$name.2")
    kafka_tool org.apache.kafka.tools.TopicCommand --bootstrap-server "$address" \
        --create --topic "$name" --partitions 2 >/dev/null
    for log in "${logs[@]}"; do
        : >"$log"
        "$scripts/kafka.sh" tool org.apache.kafka.tools.VerifiableConsumer \
            --bootstrap-server "$address" --topic "$name" --group-id "$name" \
            --group-protocol "$protocol" >>"$log" &
        members+=($!)
    done
    await "Java consumers ($protocol) to share a topic" own_one_each "${logs[@]}"
    seq 10 | run_kcat -P -t "$name" -p 0
    seq 10 | run_kcat -P -t "$name" -p 1
    await "Java consumers ($protocol) to commit" have_committed_all "${logs[@]}"
    output=$(consumer_groups --describe --group "$name")
    expect "kafka-consumer-groups --describe ($protocol) gives offsets, lag and owners" \
        $'0 10 10 0 /127.0.0.1\n1 10 10 0 /127.0.0.1' \
        "$(awk -v group="$name" '$1 == group { print $3, $4, $5, $6, $8 }' <<<"$output" | sort)"
    output=$(consumer_groups --describe --group "$name" --state)
    expect_match "kafka-consumer-groups --state ($protocol)" "^$name .* Stable +2 *\$" "$output"
    kill -TERM "${members[@]}"
    wait "${members[@]}" || true
    members=()

    seq 11 15 | run_kcat -P -t "$name" -p 0
    output=$(console_consumer --topic "$name" --group "$name" --max-messages 5 \
        --command-property "group.protocol=$protocol")
    expect "a Java consumer ($protocol) resumes" "$(seq 11 15)" "$output"
}

check_group_tools() {
    local output
    output=$(console_consumer --topic lines --from-beginning --max-messages 1010)
    expect "kafka-console-consumer" "$(seq 1010)" "$output"
    output=$(consumer_groups --list)
    expect "kafka-consumer-groups --list" $'java-classic\njava-consumer\nkcat\npython' \
        "$(grep -v '^console-consumer-' <<<"$output" | sort)"
    output=$(consumer_groups --reset-offsets --group kcat --topic lines --to-offset 1007 --execute)
    expect_match "kafka-consumer-groups --reset-offsets" '^kcat +lines +0 +1007' "$output"
    output=$(run_kcat -G kcat -e -q lines)
    expect "kcat -G starts from the offset that was set" "$(seq 1008 1010)" "$output"
    output=$(consumer_groups --delete-offsets --group java-classic --topic java-classic:1)
    expect_match "kafka-consumer-groups --delete-offsets" '^java-classic +1 +Successful' "$output"
    output=$(consumer_groups --delete --group kcat --group java-consumer)
    expect_match "kafka-consumer-groups --delete" 'Deletion of .* was successful' "$output"
    output=$(consumer_groups --list)
    expect "deleted groups are not listed" $'java-classic\npython' \
        "$(grep -v '^console-consumer-' <<<"$output" | sort)"
}

# usage: format_offsets_topic FORMATTER RECORDS
format_offsets_topic() {
    console_consumer --topic __consumer_offsets --partition $kcat_partition --offset earliest \
        --max-messages "$2" --formatter "org.apache.kafka.tools.consumer.$1"
}

check_offsets_topic() {
    local output records key='"group":"kcat","topic":"lines","partition":0}},"value":'
    records=$(run_kcat -C -t __consumer_offsets -p $kcat_partition -e -q -f '.\n' | wc -l)
    output=$(format_offsets_topic OffsetsMessageFormatter "$records")
    expect_match "the offsets formatter reads a commit" "$key"'[^}]*"offset":1007,' "$output"
    expect_match "the offsets formatter reads a deletion" "${key}null" "$output"
    output=$(format_offsets_topic GroupMetadataMessageFormatter "$records")
    expect_match "the group formatter reads a generation" \
        '"group":"kcat"}},"value":[^}]*"protocol":"range"[^}]*"clientId":"rdkafka"' "$output"
}

read_compacted() {
    run_kcat -C -t compacted -e -q -f '%o %k\n' "$@"
}

is_compacted() {
    [[ $(read_compacted) == "$1" ]]
}

# Each client also fetches one batch at a time, so that some replies have only an empty one.
check_compaction() {
    local codec output bytes expected=$'1 none\n5 gzip\n9 snappy\n13 lz4\n17 zstd\n21 last'
    local long
    long=$(printf '%0200d' 0)
    bounded "$binary" topic create compacted --bootstrap "$address" --config cleanup.policy=compact \
        --config max.compaction.lag.ms=1 --config delete.retention.ms=0 >/dev/null
    for codec in none gzip snappy lz4 zstd; do
        printf "%s:$long\n" gone $codec gone | run_kcat -P -t compacted -K: -z $codec -X linger.ms=100
        run_kcat -P -t compacted -K: <<<gone:again
    done
    run_kcat -P -t compacted -K: -Z <<<gone:
    run_kcat -P -t compacted -K: <<<last:kept
    await "compaction" is_compacted "$expected"
    for bytes in 1 1048576; do
        expect "kcat reads a compacted topic ($bytes)" "$expected" \
            "$(read_compacted -X check.crcs=true -X max.partition.fetch.bytes=$bytes)"
    done
    output=$(console_consumer --topic compacted --partition 0 --offset earliest --max-messages 6 \
        --command-property max.partition.fetch.bytes=1 --formatter-property print.offset=true \
        --formatter-property print.key=true --formatter-property print.value=false)
    expect "a Java consumer reads a compacted topic" "$expected" \
        "$(sed 's/^Offset://; s/\t/ /' <<<"$output")"
    output=$(bounded "$python" "$scripts/python_client.py" "$address" compacted 6)
    expect "kafka-python reads a compacted topic" "$expected" "$output"
}

check_compacted_segments() {
    local output files=("$work"/data/compacted-0/*.log)
    output=$(kafka_tool org.apache.kafka.tools.DumpLogSegments --print-data-log \
        --files "$(IFS=,; echo "${files[*]}")")
    expect "kafka-dump-log reads compacted segments" "none gzip snappy lz4 zstd last" \
        "$(sed -n 's/.* key: \([a-z0-9]*\) .*/\1/p' <<<"$output" | paste -sd ' ')"
    expect_match "kafka-dump-log reads an empty batch" ' count: 0 .*isvalid: true$' "$output"
}

check_delete_records() {
    local output
    seq 5 | run_kcat -P -t trimmed
    echo '{"version":1,"partitions":[{"topic":"trimmed","partition":0,"offset":3}]}' >"$work/json"
    output=$(kafka_tool org.apache.kafka.tools.DeleteRecordsCommand --bootstrap-server "$address" \
        --offset-json-file "$work/json")
    expect_match "kafka-delete-records" 'trimmed-0\s+low_watermark: 3' "$output"
    expect "kcat reads what is left" "$(seq 4 5)" "$(run_kcat -C -t trimmed -e -q)"
}

check_segments() {
    local output files=("$work"/data/lines-0/*.log "$work"/data/java-[012]/*.log)
    output=$(kafka_tool org.apache.kafka.tools.DumpLogSegments --print-data-log \
        --files "$(IFS=,; echo "${files[*]}")")
    expect "kafka-dump-log reads every record" "$( (seq 1010; echo "$java_values") | sort)" \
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
members=()
work=$(mktemp -d)
trap clean_up EXIT
start_broker
# With KAFKA_QUICK, the first run of this tool takes longer and makes the later ones quicker.
"$scripts/kafka.sh" tool org.apache.kafka.tools.TopicCommand --bootstrap-server "$address" --list
check_kcat
bounded "$python" "$scripts/python_client.py" "$address"
check_java_tools
check_kcat_group
check_java_group classic
check_java_group consumer
check_group_tools
check_offsets_topic
check_compaction
check_delete_records
stop_broker
check_segments
check_compacted_segments
"$scripts/admin_tools.sh" "$binary"

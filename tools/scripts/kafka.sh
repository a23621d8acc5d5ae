#!/usr/bin/env bash
# Runs Apache Kafka, the reference that Penstock is compared with. Needs Java 17 and Maven.
set -euo pipefail

readonly version=4.4.0
readonly log4j_version=2.25.5
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
readonly cache=${CARGO_TARGET_DIR:-$root/target}/kafka-$version

usage() {
    cat >&2 <<USAGE
usage: kafka.sh fetch
       kafka.sh format DIR
       kafka.sh serve DIR PORT [key=value]...
       kafka.sh tool CLASS [ARG]...

fetch  downloads Apache Kafka $version into $cache; the others do so when needed.
format prepares a new DIR for a node; serve does so when needed.
serve  runs one node on 127.0.0.1:PORT with its data under DIR.
tool   runs one of Kafka's tools, such as org.apache.kafka.tools.ProducerPerformance.

KAFKA_HEAP       the JVM's heap (serve: 1g; tool: 512m)
KAFKA_LOG_LEVEL  what is logged to stderr (WARN)
KAFKA_QUICK      if set, JVMs start sooner and never reach full speed: for checks, not for figures
USAGE
    exit 2
}

fail() {
    echo "kafka.sh: $*" >&2
    exit 1
}

dependency() {
    echo "<dependency><groupId>$1</groupId><artifactId>$2</artifactId><version>$3</version></dependency>"
}

# The cache appears by one rename, so an interrupted or concurrent fetch never leaves half of it.
fetch() {
    [[ -d $cache ]] && return
    command -v mvn >/dev/null || fail "Maven (mvn) is needed to fetch Kafka"
    echo "kafka.sh: fetching Apache Kafka $version into $cache" >&2
    mkdir -p "$(dirname "$cache")"
    local work
    work=$(mktemp -d "$cache.XXXXXX")
    cat >"$work/pom.xml" <<POM
<project xmlns="http://maven.apache.org/POM/4.0.0">
<modelVersion>4.0.0</modelVersion>
<groupId>penstock</groupId><artifactId>kafka-reference</artifactId><version>1</version>
<dependencies>
$(dependency org.apache.kafka kafka_2.13 $version)
$(dependency org.apache.kafka kafka-tools $version)
$(dependency org.apache.logging.log4j log4j-core $log4j_version)
$(dependency org.apache.logging.log4j log4j-slf4j-impl $log4j_version)
</dependencies>
</project>
POM
    cat >"$work/log4j2.properties" <<'LOG4J'
appender.stderr.type = Console
appender.stderr.name = stderr
appender.stderr.target = SYSTEM_ERR
appender.stderr.layout.type = PatternLayout
appender.stderr.layout.pattern = [%d] %p %m (%c)%n
rootLogger.level = ${env:KAFKA_LOG_LEVEL:-WARN}
rootLogger.appenderRef.stderr.ref = stderr
LOG4J
    if ! mvn --batch-mode --quiet --file "$work/pom.xml" dependency:copy-dependencies \
        -DoutputDirectory=libs >&2; then
        rm -rf "$work"
        fail "Maven could not fetch Kafka $version"
    fi
    mv -T "$work" "$cache" 2>/dev/null || rm -rf "$work"
}

prepare_java() {
    command -v java >/dev/null || fail "Java 17 or later is needed to run Kafka"
    fetch
    java=(java -cp "$cache/libs/*" "-Dlog4j2.configurationFile=$cache/log4j2.properties"
        -Djava.net.preferIPv4Stack=true -Djava.awt.headless=true)
    [[ -z ${KAFKA_QUICK:-} ]] || java+=(-XX:TieredStopAtLevel=1 -Xlog:disable)
}

# Prints a port other than $1 that no socket uses, from below the kernel's ephemeral range.
free_port() {
    local port
    while :; do
        port=$((20000 + RANDOM % 12000))
        if ((port != $1)) && ! grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6; then
            echo "$port"
            return
        fi
    done
}

# Writes DIR/server.properties, and formats DIR/data if it is new.
prepare_node() {
    local dir port=$2 controller_port
    prepare_java
    mkdir -p "$1"
    dir=$(cd "$1" && pwd)
    shift 2
    controller_port=$(free_port "$port")
    # Of two lines with one key the later counts, so the caller's settings go in the middle.
    printf '%s\n' \
        offsets.topic.replication.factor=1 \
        transaction.state.log.replication.factor=1 \
        transaction.state.log.min.isr=1 \
        share.coordinator.state.topic.replication.factor=1 \
        share.coordinator.state.topic.min.isr=1 \
        "$@" \
        node.id=1 \
        process.roles=broker,controller \
        "listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller_port" \
        "advertised.listeners=PLAINTEXT://127.0.0.1:$port" \
        controller.listener.names=CONTROLLER \
        "controller.quorum.voters=1@127.0.0.1:$controller_port" \
        "log.dirs=$dir/data" >"$dir/server.properties"
    if [[ ! -f $dir/data/meta.properties ]]; then
        "${java[@]}" -Xmx256m -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format \
            --config "$dir/server.properties" \
            --cluster-id "$(head -c 16 /dev/urandom | base64 | tr -d = | tr +/ AB)" >&2
    fi
}

format() {
    (($# == 1)) || usage
    # Nothing is bound yet, and serve writes the settings anew.
    prepare_node "$1" "$(free_port 0)"
}

serve() {
    (($# >= 2)) || usage
    local setting
    if [[ ! $2 =~ ^[1-9][0-9]{0,4}$ ]] || (($2 > 65535)); then
        fail "PORT must be from 1 to 65535, not '$2'"
    fi
    for setting in "${@:3}"; do
        [[ $setting == ?*=* ]] || fail "'$setting' is not key=value"
    done
    prepare_node "$@"
    # The collector settings are those that Kafka's own start script uses.
    exec "${java[@]}" "-Xms${KAFKA_HEAP:-1g}" "-Xmx${KAFKA_HEAP:-1g}" -server -XX:+UseG1GC \
        -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 \
        -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15 \
        kafka.Kafka "$1/server.properties"
}

tool() {
    (($# >= 1)) || usage
    prepare_java
    java+=("-Xmx${KAFKA_HEAP:-512m}")
    [[ -n ${KAFKA_QUICK:-} ]] || exec "${java[@]}" "$@"
    # Loading classes is most of a tool's work, so the first kafka-topics saves them for all tools.
    local archive=$cache/tools.jsa
    java+=(-XX:+UseSerialGC)
    if [[ -f $archive ]]; then
        java+=("-XX:SharedArchiveFile=$archive")
    elif [[ $1 == *.TopicCommand ]]; then
        "${java[@]}" "-XX:ArchiveClassesAtExit=$archive.$$" "$@"
        [[ ! -f $archive.$$ ]] || mv "$archive.$$" "$archive"
        return
    fi
    exec "${java[@]}" "$@"
}

case ${1:-} in
fetch) fetch ;;
format) format "${@:2}" ;;
serve) serve "${@:2}" ;;
tool) tool "${@:2}" ;;
*) usage ;;
esac

#!/usr/bin/env bash
# Shows that each way to install gives a `penstock` that works away from its sources.
#
# Nothing is installed on this machine: the package goes into a throwaway overlay of its root, and
# the compose file's fixed ports are opened in a network namespace of their own.
set -euo pipefail

self=$(realpath "${BASH_SOURCE[0]}")
readonly here=${self%/*}
readonly root=${here%/tools/packaging}
readonly target=${CARGO_TARGET_DIR:-$root/target}
readonly all_parts=(path deb unit lint compose git)
readonly any_port=(--override listeners=PLAINTEXT://127.0.0.1:0)
PATH=$PATH:/usr/sbin:/sbin
unset "${!PENSTOCK_@}" "${!KAFKA_@}" 2>/dev/null || true
nodes=()

usage() {
    cat >&2 <<USAGE
usage: check.sh [--release | --binary FILE] [PART]...

path     cargo install --locked --path
git      cargo install --locked --git, from a local repository of the sources as they are now
deb      install, upgrade and purge the package; needs root
unit     systemd-analyze, and that the unit allows the broker's system calls; needs strace
lint     lintian
compose  three nodes from the compose file's variables; needs ip, and root or user namespaces

With no PART, all are checked. Builds are debug builds in $target.
--release      build as a user does, and for git from nothing
--binary FILE  the program for all parts but path and git (default: the one that path installs)
USAGE
    exit 2
}

fail() {
    echo "check.sh: $*" >&2
    tail -n 20 "$work"/*.log >&2 2>/dev/null || true
    exit 1
}

# wait_until WHAT COMMAND...
wait_until() {
    local node deadline=$((SECONDS + 120))
    until "${@:2}" &>/dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for $1"
        for node in "${nodes[@]}"; do
            kill -0 "$node" 2>/dev/null || fail "a node exited during the wait for $1"
        done
        sleep 0.1
    done
}

stop_nodes() {
    local node stopping=("${nodes[@]}")
    nodes=()
    kill "${stopping[@]}"
    for node in "${stopping[@]}"; do
        wait "$node" || fail "a node did not stop cleanly"
    done
}

kill_nodes() {
    ((${#nodes[@]} == 0)) || kill -KILL "${nodes[@]}" 2>/dev/null || true
}

# The functions below run the command in the array `penstock`.

# start SERVE_OPTION... sets `bootstrap`.
start() {
    : >"$work/node.log"
    "${penstock[@]}" serve "$@" "${any_port[@]}" 2>"$work/node.log" &
    nodes=($!)
    wait_until "the broker to listen" grep -q 'listening on' "$work/node.log"
    bootstrap=$(grep -o -m 1 '127.0.0.1:[0-9]*' "$work/node.log" | tail -n 1)
}

expect_greeting() {
    local read
    read=$("${penstock[@]}" consume greetings --until-end --bootstrap "$bootstrap")
    [[ $read == hello ]] || fail "read back '$read'"
}

round_trip() {
    "${penstock[@]}" topic create greetings --bootstrap "$bootstrap" "$@" >/dev/null
    echo hello | "${penstock[@]}" produce greetings --bootstrap "$bootstrap" &>"$work/produce.log" ||
        fail "could not produce"
    expect_greeting
}

# serves_and_benchmarks SERVE_OPTION...
serves_and_benchmarks() {
    "${penstock[@]}" doctor "$@" &>"$work/doctor.log" || fail "the doctor objects"
    start "$@"
    [[ $(stat -c %u "/proc/${nodes[0]}") != 0 ]] || fail "the broker runs as root"
    round_trip
    stop_nodes
    "${penstock[@]}" bench run --acks all --rate 200 --duration 300ms --warmup 0s \
        --json results.json &>"$work/bench.log" || fail "the benchmark failed"
}

# installed NAME SOURCE_OPTION...
installed() {
    local install=(env -C "$work" cargo install --quiet --locked --root "$work/$1" "${@:2}")
    if $is_release; then
        env -u CARGO_TARGET_DIR "${install[@]}"
        return
    fi
    # Cargo moves the program out of the target folder, where other scripts look for it.
    local built=$target/debug/penstock
    [[ ! -e $built ]] || ln -f "$built" "$built.kept"
    "${install[@]}" --debug --target-dir "$target"
    [[ ! -e $built.kept ]] || mv "$built.kept" "$built"
}

need_path_install() {
    [[ -x $work/path/bin/penstock ]] || installed path --path "$root/tools"
}

works_as_a_user() {
    local home=$work/home-$1 as_user=()
    mkdir "$home"
    if ((EUID == 0)); then
        chown 65534:65534 "$home"
        as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    fi
    penstock=("${as_user[@]}" env -i -C "$home" "$work/$1/bin/penstock")
    serves_and_benchmarks
}

need_binary() {
    [[ -n $binary ]] && return
    binary=$work/path/bin/penstock
    need_path_install
}

need_package() {
    need_binary
    # Compressing well would take longer than all the checks.
    local -x DPKG_DEB_COMPRESSOR_TYPE=gzip DPKG_DEB_COMPRESSOR_LEVEL=1
    package=${package:-$("$here/deb.sh" "$binary" "$work")}
}

check_path() {
    need_path_install
    works_as_a_user path
}

# The same sources give the same URL and commit, so Cargo keeps only one checkout of them.
check_git() {
    local repository=$target/packaging/penstock.git epoch='2000-01-01T00:00:00Z'
    rm -rf "$repository"
    git init --quiet --bare "$repository"
    local git=(env GIT_{AUTHOR,COMMITTER}_DATE="$epoch" GIT_{AUTHOR,COMMITTER}_NAME=check
        GIT_{AUTHOR,COMMITTER}_EMAIL=check@localhost
        git -C "$root" --git-dir "$repository" --work-tree "$root")
    "${git[@]}" add --all
    "${git[@]}" commit --quiet --no-gpg-sign --no-verify --message 'The sources'
    # Cargo takes what is in the target folder for a build of its checkout, whatever that holds. So
    # that must be up to date, and the checkout must have each file that it was built from.
    $is_release || need_path_install
    installed git --git "file://$repository" penstock
    $is_release || cut -d ' ' -f 2- "$target/debug/penstock.d" | xargs ls >/dev/null ||
        fail "the repository lacks a source file"
    works_as_a_user git
}

check_deb() {
    ((EUID == 0)) || fail "the part deb needs root"
    need_package
    unshare --mount --propagation private "$self" --inside deb "$work" "$package"
}

inside_deb() {
    local system=$work/system layers=$work/layers data=$work/data
    local settings=/etc/penstock/server.properties
    mkdir "$system" "$layers" "$data"
    mount -t tmpfs layers "$layers"
    mkdir "$layers"/{upper,work}
    mount -t overlay system -o "lowerdir=/,upperdir=$layers/upper,workdir=$layers/work" "$system"
    mount -t proc proc "$system/proc"
    # Without /run/systemd, the package's scripts leave this machine's services alone.
    mount -t tmpfs run "$system/run"
    mount -t tmpfs dev "$system/dev"
    mknod -m 666 "$system/dev/null" c 1 3
    mkdir -p "$system/var/lib/penstock"
    mount --bind "$data" "$system/var/lib/penstock"
    cp "$1" "$system/run/penstock.deb"
    dpkg() { chroot "$system" dpkg --force-unsafe-io --no-triggers "$@" >>"$work/dpkg.log"; }

    dpkg --install /run/penstock.deb
    local command
    read -ra command < <(sed -n 's/^ExecStart=//p' "$system/lib/systemd/system/penstock.service")
    penstock=(chroot --userspec penstock:penstock "$system" /usr/bin/env -i -C /var/lib/penstock
        "${command[0]}")
    serves_and_benchmarks "${command[@]:2}"
    [[ -f $data/identity.json ]] || fail "the data is not in /var/lib/penstock"
    ! chroot --userspec 65534:65534 "$system" test -r $settings || fail "anyone can read $settings"

    echo num.partitions=3 >>"$system$settings"
    dpkg --install /run/penstock.deb
    grep -q num.partitions=3 "$system$settings" || fail "an upgrade replaced the settings"
    dpkg --purge penstock
    [[ ! -e $system/usr/bin/penstock && ! -e $system/etc/penstock ]] || fail "a purge left files"
    dpkg --install /run/penstock.deb
    start "${command[@]:2}"
    expect_greeting
    stop_nodes
}

# The system calls in these groups and names, one on a line.
system_calls() {
    local name members
    for name in "$@"; do
        if [[ $name == @* ]]; then
            mapfile -t members < <(systemd-analyze syscall-filter "$name" |
                awk '/^ +[@a-z_]/ { print $1 }')
            system_calls "${members[@]}"
        else
            echo "$name"
        fi
    done
}

check_unit() {
    need_binary
    local unit=$work/penstock.service allowed denied missing
    sed "s|=/usr/bin/penstock|=$binary|; /^Documentation=/d" "$here/debian/penstock.service" >"$unit"
    systemd-analyze verify --recursive-errors=no "$unit" || fail "systemd objects to the unit"
    systemd-analyze security --offline=yes --threshold=20 "$unit" >"$work/security.log" ||
        fail "the unit's exposure is above 2.0"

    penstock=(strace --daemonize --follow-forks --output "$work/calls" "$binary")
    start --override "log.dirs=$work/traced" --override io.backend=io_uring
    penstock=("$binary")
    round_trip
    stop_nodes
    read -ra allowed < <(sed -n 's/^SystemCallFilter=\([^~]\)/\1/p' "$unit")
    read -ra denied < <(sed -n 's/^SystemCallFilter=~//p' "$unit")
    sed -En 's/^[0-9]+ +([a-z0-9_]+)\(.*/\1/p' "$work/calls" | sort -u >"$work/used"
    grep -qx io_uring_enter "$work/used" || fail "strace saw no use of io_uring"
    missing=$(comm -23 <(system_calls "${allowed[@]}" | sort -u) \
        <(system_calls "${denied[@]}" | sort -u) | comm -13 - "$work/used")
    [[ -z $missing ]] || fail "the unit denies ${missing//$'\n'/, }"
}

check_lint() {
    need_package
    lintian --allow-root --fail-on error,warning --tag-display-limit 0 "$package"
}

check_compose() {
    need_binary
    if docker compose version &>/dev/null; then
        docker compose --file "$here/compose.yaml" config --quiet
    elif command -v docker-compose >/dev/null; then
        docker-compose --file "$here/compose.yaml" config --quiet
    else
        echo "There is no Docker Compose here to validate the file's form."
    fi
    local namespaces=(--mount --propagation private --net)
    ((EUID == 0)) || namespaces+=(--map-root-user)
    unshare "${namespaces[@]}" "$self" --inside compose "$work" "$binary"
}

# The variables of the image, those that the services share, and then this service's own.
variables_of() {
    sed -n 's/^ENV //p' "$here/Dockerfile"
    awk -v wanted="$1:" '/^  penstock-/ { service = $1 }
        $1 ~ /^PENSTOCK_/ && (!service || service == wanted) { sub(/:$/, "=", $1); print $1 $2 }' \
        "$here/compose.yaml"
}

inside_compose() {
    local services service variables
    mapfile -t services < <(sed -n 's/^ *hostname: //p' "$here/compose.yaml")
    echo "127.0.0.1 localhost ${services[*]}" >"$work/hosts"
    mount --bind "$work/hosts" /etc/hosts
    ip link set lo up
    penstock=("$1")
    for service in "${services[@]}"; do
        mapfile -t variables < <(variables_of "$service")
        env "${variables[@]}" "$1" serve --override "log.dirs=$work/$service" \
            2>"$work/$service.log" &
        nodes+=($!)
    done
    for service in "${services[@]}"; do
        wait_until "$service to listen" grep -q 'listening on' "$work/$service.log"
    done
    bootstrap='penstock-1:19091'
    round_trip --replicas 3 --partitions 3
    for bootstrap in $(sed -En 's/^ *ports: \["(.*):[0-9]+"\]/\1/p' "$here/compose.yaml" | xargs); do
        wait_until "a sound cluster at $bootstrap" "$1" status --bootstrap "$bootstrap"
        expect_greeting
    done
    stop_nodes
}

if [[ ${1:-} == --inside ]]; then
    work=$3
    trap kill_nodes EXIT
    "inside_$2" "$4"
    exit
fi

is_release=false binary='' parts=()
while (($# > 0)); do
    case $1 in
    --release) is_release=true ;;
    --binary) [[ -x ${2:-} ]] || usage && binary=$(realpath "$2") && shift ;;
    *) [[ " ${all_parts[*]} " == *" $1 "* ]] || usage && parts+=("$1") ;;
    esac
    shift
done
((${#parts[@]} > 0)) || parts=("${all_parts[@]}")

# /tmp may be in memory, which the doctor objects to.
work=$(mktemp -d /var/tmp/penstock-check.XXXXXX)
trap 'kill_nodes; rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
for part in "${parts[@]}"; do
    began=$SECONDS
    "check_$part"
    rm -f "$work"/*.log
    echo "ok $part ($((SECONDS - began)) s)"
done

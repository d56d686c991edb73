# shellcheck shell=bash
# What the parts of scripts/bench share: running two ends, taking turns, and printing a comparison.
# A contender is a command that prints one figure.

shopt -s inherit_errexit
# shellcheck source=scripts/setup.sh
. "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../setup.sh"

export LC_ALL=C
RUN_LIMIT=120
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The words that put a command on each end, the peer's address, and each kind's device options.
near=(env) far=(env) address=127.0.0.1 our_device=() perftest_device=() on_sink=''
if [ -n "${BENCH_DEVICE-}" ]; then
    device=${BENCH_DEVICE%:*}
    our_device=(-d "$BENCH_DEVICE") perftest_device=(-d "$device")
    [[ $BENCH_DEVICE != *:* ]] || perftest_device+=(-i "${BENCH_DEVICE#*:}")
elif [ -n "${RDMA_SIM_FABRIC-}" ]; then
    near=(env RDMA_SIM_HOST=1) far=(env RDMA_SIM_HOST=2) on_sink=yes
elif [ -n "${RDMA_LAB_SHARE-}" ]; then
    near=(lab-on a) far=(lab-on b) address=192.0.2.2 device=rxe0
fi

fail() {
    say "$@"
    exit 3
}

calculate() { awk "BEGIN { printf \"%.10g\\n\", ($1) }"; }

# As in 44.0, from the name of the library that the tools load.
rdma_core_release() {
    realpath "$(ldd "$target/release/rdma-writebw" | awk '/libibverbs/ { print $3 }')" | sed 's/.*\.so\.1\.[0-9]*\.//'
}

is_listening() {
    "${far[@]}" grep -qsE ":$(printf %04X "$1") 0+:0000 0A" /proc/net/tcp /proc/net/tcp6
}

# try_pair TOOL OPTION...: runs a server and then a client, each under the words in `client_under`
# or `server_under`. It leaves their output in $scratch, and the client's time in `seconds`.
client_under=() server_under=()
try_pair() {
    local port=$((20000 + RANDOM % 10000)) line server start status=0 columns=device,min_us,p50_us
    [[ $1 != *bw ]] || columns=device,qps,messages,out_messages,gbps,mpps,post_calls,inline
    while is_listening "$port"; do port=$((port + 1)); done
    case $1 in
    ib_*) line=("$@" -F -p "$port" "${perftest_device[@]}") ;;
    *) line=("$target/release/$1" "${@:2}" --format tsv --columns "$columns" -p "$port" "${our_device[@]}") ;;
    esac
    : >"$scratch/client"
    timeout -k 5 "$RUN_LIMIT" "${far[@]}" "${server_under[@]}" "${line[@]}" &>"$scratch/server" </dev/null &
    server=$!
    until is_listening "$port"; do
        kill -0 "$server" 2>/dev/null || return 1
        sleep 0.02
    done
    start=$EPOCHREALTIME
    timeout --foreground -k 5 "$RUN_LIMIT" "${near[@]}" "${client_under[@]}" "${line[@]}" "$address" \
        &>"$scratch/client" </dev/null || { status=1 && kill "$server" 2>/dev/null; }
    # shellcheck disable=SC2034
    seconds=$(calculate "$EPOCHREALTIME - $start")
    wait "$server" && return "$status"
}

# The same, but it ends the script on a failure. perftest's clock calibration gets three tries.
pair() {
    for _ in 1 2 3; do
        try_pair "$@" && return
        grep -qs 'Correlation coefficient' "$scratch/client" "$scratch/server" || break
    done
    cat "$scratch/client" "$scratch/server" >&2
    fail "'$*' failed"
}

# reported COLUMN: a figure of the last client. perftest has only `messages`, `mpps` and `p50_us`.
reported() {
    awk -v name="$1" '
        $1 == "device" { for (i = 1; i <= NF; i++) if ($i == name) at = i; next }
        $1 == "#bytes" { at = name == "messages" ? 2 : 5; next }
        at && $2 != "warning:" { print $at; found = 1; exit }
        END { exit !found }' "$scratch/client" || fail "the client reported no $1"
}

# sink_count HOST xmit|rcv: the messages that a simulated host has sent or received so far.
sink_count() {
    local device=${RDMA_SIM_PROVIDER:+${RDMA_SIM_PROVIDER}_}
    cat "$RDMA_SIM_FABRIC/host$1/class/infiniband/${device:-sim}0/ports/1/counters/port_$2_packets" 2>/dev/null || echo 0
}

# The packets that the near end's device has sent so far, on all its ports.
packets_sent() {
    [ -z "$on_sink" ] || { sink_count 1 xmit && return; }
    # shellcheck disable=SC2016
    "${near[@]}" sh -c 'cd "${SYSFS_PATH:-/sys}/class/infiniband/$0/ports" &&
        { cat */counters/port_xmit_packets || cat */hw_counters/sent_pkts; }' "$device" 2>/dev/null |
        awk '{ sum += $1 } END { printf "%.0f\n", sum }' || true
}

# check_count WHO CLAIMED COUNTED WARM_UP: the sink counts messages, a warm-up's among them. Other
# devices count packets, so for them this is only a floor, and an adapter may leave loopback out.
check_count() {
    local complaint="$1 stands for $2 messages, but the device counted $3"
    if [ -n "$on_sink" ]; then
        (($2 <= $3 && $3 <= $2 + $4)) || fail "$complaint"
    elif (($3 < $2)); then
        [ -n "${BENCH_DEVICE-}" ] || fail "$complaint"
        say "warning: $complaint"
    fi
}

# rate TOOL OPTION...: millions of messages a second.
rate() {
    local before messages most warm_up=0
    before=$(packets_sent)
    pair "$@"
    messages=$(reported messages)
    if [[ $1 != ib_* ]]; then
        [[ " $* " != *" -b "* ]] || messages=$(reported out_messages)
        # 512 messages, or 1% of the run and at most 4,096 on each queue pair.
        most=$((4096 * $(reported qps)))
        warm_up=$((messages / 100 < most ? messages / 100 : most))
        warm_up=$((warm_up > 512 ? warm_up : 512))
    fi
    check_count "'$*'" "$messages" $(($(packets_sent) - before)) $warm_up
    reported mpps
}

# floor MESSAGES LIST CQ_MOD [KIND...]: the bare loop's millions of messages a second.
floor() {
    local before report port gid_index
    read -r port gid_index < <("$target/release/rdma-ports" "${our_device[@]}" --no-header \
        --columns device,gid_index) || fail "there is no port to measure"
    before=$(packets_sent)
    report=$(timeout -k 5 "$RUN_LIMIT" "${client_under[@]}" "$target/release/posting-floor" \
        "${port%:*}" "${port#*:}" "${gid_index/-/0}" "$@")
    check_count "the bare loop" "${report% *}" $(($(packets_sent) - before)) 0
    echo "${report#* }"
}

# messages_a_second OPTION...: a count that keeps this device busy for about that long.
messages_a_second() {
    local mpps
    pair rdma-writebw "$@" -D 0.5
    mpps=$(reported mpps)
    calculate "128 * (1 + int(($mpps < 50 ? $mpps : 50) * 1e6 / 128))"
}

# take_turns NAME 'CONTENDER' ...: runs each once a round, and keeps its figures under its name.
declare -A figures
take_turns() {
    local names=() contenders=() round turn words
    while [ $# -gt 0 ]; do
        names+=("$1") contenders+=("$2") figures[$1]=''
        shift 2
    done
    for ((round = 0; round < ${BENCH_ROUNDS:-15}; round++)); do
        for turn in "${!names[@]}"; do
            # A different one goes first each time.
            turn=$(((turn + round) % ${#names[@]}))
            read -ra words <<<"${contenders[turn]}"
            figures[${names[turn]}]+=$("${words[@]}")$'\n'
        done
    done
}

# summary NAME: the median, and half the range as a percentage of it. A number stands for itself.
summary() {
    printf %s "${figures[$1]-$1}" | sort -g | awk '
        { figure[NR] = $1 }
        END {
            median = (figure[int((NR + 1) / 2)] + figure[int(NR / 2) + 1]) / 2
            spread = NR > 1 ? sprintf("%.1f", 50 * (figure[NR] - figure[1]) / median) : "-"
            printf "%." (median < 10000 ? 4 : 9) "g %s\n", median, spread
        }'
}

print_line() { printf '%-30s %-6s %8s %6s  %-10s %8s %6s %7s  %-10s %s\n' "$@"; }

# compare CASE UNIT NAME OTHER [LEAST..MOST]: a line, with a target for NAME's figure over OTHER's.
# OTHER may be LABEL=NUMBER. Either bound may be left out, and `level..` is 1 less the wider spread.
compare() {
    local ours spread theirs their_spread ratio='' range=${5-} verdict=-
    read -r ours spread < <(summary "$3")
    read -r theirs their_spread < <(summary "${4#*=}")
    [ "$theirs" = 0 ] || ratio=$(calculate "$ours / $theirs")
    if [ "$range" = level.. ]; then
        local own=${spread/-/0} other=${their_spread/-/0}
        range=$(calculate "1 - ($own > $other ? $own : $other) / 100")..
    fi
    if [ -n "$range" ]; then
        local least=${range%..*} most=${range#*..} verdict=MISSED
        [ "$(calculate "$ratio >= ${least:-0} && $ratio <= ${most:-$ratio}")" = 0 ] || verdict=met
    fi
    print_line "$1" "$2" "$ours" "$spread" "${4%=*}" "$theirs" "$their_spread" \
        "$(if [ -n "$ratio" ]; then printf %.3f "$ratio"; else echo -; fi)" "${range:--}" "$verdict"
}

compare_size() {
    local size
    size=$(stat -c %s "$target/release/$1")
    compare "size:$1" bytes "$size" limit=1500000 ..1
}

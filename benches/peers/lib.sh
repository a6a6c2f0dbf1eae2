# shellcheck shell=bash
# Sourced by each comparison in this folder. A script starts in an empty scratch folder, with
# `perfwhen` on its PATH, and reports through `row`, `race` and `limit`.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=.ci/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../.ci/lib.sh"

PERFWHEN=$(host_binary)
WORK=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$WORK"' EXIT
cd "$WORK"
mkdir bin
ln -s "$PERFWHEN" bin/perfwhen
PATH=$WORK/bin:$PATH:$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1)
export LC_ALL=C DEBUGINFOD_URLS=

report() { (IFS=$'\t' && echo "$*") | tee -a "${ROWS:-/dev/null}" >&2; }
figure() { awk -v x="$1" 'BEGIN { printf (x >= 100 ? "%.0f" : "%.3g"), x }'; }

# calculate EXPRESSION: awk's arithmetic.
calculate() { awk "BEGIN { printf \"%.9g\n\", ($1) }"; }

verdict() { if (($(calculate "$1"))); then echo met; else echo MISSED; fi; }

# row WORK TARGET UNIT OURS PEER THEIRS: a cost, of which THEIRS / OURS should reach TARGET.
row() {
    local ratio shown
    ratio=$(calculate "$6 / ($4 > 0 ? $4 : 1e-9)")
    shown=$(figure "$ratio")x
    (($(calculate "$4 > 0"))) || shown="no cost"
    report "$1" "$(figure "$4") $3" "$5" "$(figure "$6") $3" "$shown" "${2}x" "$(verdict "$ratio >= $2")"
}

# limit WORK COMPARISON UNIT OURS: a figure without a peer, where COMPARISON is like '<= 100'.
limit() { report "$1" "$(figure "$4") $3" - - - "$2 $3" "$(verdict "$4 $2")"; }

# measured WORK UNIT OURS: a figure with neither a peer nor a target.
measured() { report "$1" "$(figure "$3") $2" - - - - -; }

# race WORK TARGET COMMAND PEER PEER_COMMAND [HYPERFINE OPTION]...: a row of wall times.
race() {
    local ours theirs
    ours=$(wall_ms "$3" "${@:6}")
    theirs=$(wall_ms "$5" "${@:6}")
    row "$1" "$2" ms "$ours" "$4" "$theirs"
}

# wall_ms COMMAND [HYPERFINE OPTION]...: the median. A pipeline needs `sh -c '...'`.
wall_ms() {
    local runs=(--min-runs 5 --max-runs 200)
    [[ " ${*:2} " != *" --runs "* ]] || runs=()
    hyperfine --shell none --style none --warmup 1 "${runs[@]}" --export-json times.json "${@:2}" -- "$1" \
        2>hyperfine.log >&2 || { cat hyperfine.log >&2 && return 1; }
    jq '.results[0].median * 1000' times.json
}

# median <NUMBERS
median() { sort -g | awk '{ x[NR] = $1 } END { print (x[int((NR + 1) / 2)] + x[int(NR / 2) + 1]) / 2 }'; }

# What the threads of a running process have used so far, without its children.
cpu_ms() { awk '{ ns += $1 } END { print ns / 1e6 }' /proc/"$1"/task/*/schedstat; }
wakeups() { awk '/^voluntary_ctxt_switches/ { n += $2 } END { print n }' /proc/"$1"/task/*/status; }
peak_mb() { awk '/^VmHWM/ { print $2 / 1024 }' /proc/"$1"/status; }

# command_peak_mb COMMAND...: its peak resident memory.
command_peak_mb() {
    /usr/bin/time -o peak.kb -f %M "$@" </dev/null >/dev/null
    calculate "$(<peak.kb) / 1024"
}

# own_cpu_ms RECORDER COMMAND...: a recorder's CPU time from its start to its exit, less COMMAND's.
own_cpu_ms() {
    local TIMEFORMAT='%3U + %3S' recorder total
    read -ra recorder <<<"$1"
    # shellcheck disable=SC2016
    total=$({ time "${recorder[@]}" -- bash -c '"$@" >/dev/null 2>&1; times >command.times' bash "${@:2}"; } 2>&1)
    calculate "1000 * ($total - $(awk -F '[ms ]+' '{ s += 60 * ($1 + $3) + $2 + $4 } END { print s }' command.times))"
}

# criterion BENCH [FILTER]: runs benches/BENCH.rs. Then `criterion_ns GROUP/FUNCTION` is a median.
criterion() { (cd "$ROOT" && CRITERION_HOME=$WORK/criterion cargo bench -q -p benches --bench "$1" -- "${@:2}" >&2); }
criterion_ns() {
    local found
    found=$(find "$WORK/criterion" -path '*/new/benchmark.json' \
        -exec jq -r --arg id "$1" 'select(.full_id == $id) | input_filename' {} +)
    jq .median.point_estimate "$(dirname "${found:?no benchmark $1}")/estimates.json"
}

# program NAME [FLAG]... <SOURCE: compiles C into a program on the PATH.
program() { cc -x c - -o "$WORK/bin/$1" "${@:2}"; }

# Starts a PostgreSQL with pgbench's tables on a unix socket, and points its clients there.
start_postgresql() {
    local as_nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    chmod 755 . && install -d -o 65534 database
    "${as_nobody[@]}" initdb -D database -U bench --auth trust --no-sync >/dev/null
    "${as_nobody[@]}" postgres -D database -k "$WORK/database" -c listen_addresses= -c fsync=off 2>/dev/null &
    export PGHOST=$WORK/database PGUSER=bench PGDATABASE=postgres
    until pg_isready -q; do sleep 0.1; done
    pgbench -q -i -s 2 2>/dev/null
}

# have PROGRAM...: whether all are installed. If not, the table says so.
have() {
    local name
    for name; do
        command -v "$name" >/dev/null && continue
        report "$(basename "$0" .sh)" - "$name" - - - "not installed"
        return 1
    done
}

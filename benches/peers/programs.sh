#!/usr/bin/env bash
# Real programs that nothing was tuned to: recording each beside perf, then reading perf's recording with both.
source "$(dirname "$0")/lib.sh"
have perf hyperfine || exit 0

# compare NAME COMMAND...: COMMAND runs twice, as a rule for about two seconds.
compare() {
    local name=$1 ours theirs
    shift
    ours=$(own_cpu_ms "perfwhen record -q -a -g -o ours.data" "$@")
    theirs=$(own_cpu_ms "perf record -q -a -g -e cpu-clock -F 4000 --no-bpf-event -N -o perf.data" "$@")
    row "$name: record's own CPU" 2 ms "$ours" "perf record" "$theirs"
    race "$name: report" 2 "perfwhen report -q --no-inline" "perf report" "perf report --stdio --no-inline -g none" --runs 2
    race "$name: script" 2 "perfwhen script -q --no-inline" "perf script" "perf script --no-inline" --runs 2
    race "$name: report of each one's own file" 2 "perfwhen report -q -i ours.data" \
        "perf report" "perf report --stdio --no-inline -g none" --runs 2
}

if have python3; then
    work='import json, re, sys
for _ in range(int(sys.argv[1])): re.findall(r"\d+", json.dumps([{"n": n, "s": str(n)} for n in range(30000)]))'
    compare Python python3 -c "$work" 60
    compare "Python, ten times as long" python3 -c "$work" 600
fi
if have node; then
    compare node node --perf-basic-prof --no-logfile-per-isolate --logfile=/dev/null -e \
        'for (let i = 0; i < 60; i++) JSON.parse(JSON.stringify(Array.from({length: 1e5}, (_, n) => ({n})))).sort((a, b) => b.n - a.n)'
fi
if have rustc; then
    compare "a Rust build" rustc --edition 2024 -O --test -o probe "$ROOT/crates/calltree/src/text.rs"
fi
# shellcheck disable=SC2016
compare "2,000 short processes" sh -c 'for _ in $(seq 2000); do /bin/true; done'
if have stress-ng; then
    compare "many threads" stress-ng --pthread 2 --pthread-max 1000 --timeout 2
fi

if have pgbench initdb setpriv; then
    start_postgresql
    compare PostgreSQL pgbench -c 4 -T 2
fi

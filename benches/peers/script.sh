#!/usr/bin/env bash
# `script` and `info` against perf, on recordings that perf made.
# shellcheck source=benches/peers/lib.sh
source "$(dirname "$0")/lib.sh"
have perf || exit 0

program server -O2 -g -fno-omit-frame-pointer -pthread <"$ROOT/benches/peers/report-workload.c"
record=(perf record -q -N --no-bpf-event -m 8M)

"${record[@]}" -o fp.data -e cpu-clock -F 20000 -g server 6.5
race "script, 250k stacks" 5 "perfwhen script -i fp.data" "perf script" "perf script -i fp.data" --runs 3
# perf looks for no inlined calls in these stacks.
race "script --no-inline, 250k stacks" 5 "perfwhen script --no-inline -i fp.data" \
    "perf script" "perf script -i fp.data" --runs 3

"${record[@]}" -o small.data -e cpu-clock -g server 0.05
race "script, 400 stacks" 2 "perfwhen script -i small.data" "perf script" "perf script -i small.data" --runs 5

"${record[@]}" -o dwarf.data -e cpu-clock -F 4000 --call-graph dwarf server 3
race "script, 24k DWARF stacks" 5 "perfwhen script -i dwarf.data" \
    "perf script --no-inline" "perf script --no-inline -i dwarf.data" --runs 3
race "script --no-inline, 24k DWARF stacks" 5 "perfwhen script --no-inline -i dwarf.data" \
    "perf script --no-inline" "perf script --no-inline -i dwarf.data" --runs 3

((EUID == 0)) || exit 0
# perf needs tracefs mounted, and the machine's mounts should stay as they are.
unshare --mount sh -c 'mount -t tracefs nodev /sys/kernel/tracing 2>/dev/null; exec "$@"' - \
    perf sched record -q -N --no-bpf-event -o sched.data taskset -c 0 perf bench sched pipe -l 250000 >/dev/null
race "script, 500k switches" 5 "perfwhen script -i sched.data" "perf script" "perf script -i sched.data" --runs 3
race "info, 500k switches" 2 "perfwhen info sched.data" \
    "perf report --stats" "perf report --stats -i sched.data" --runs 5

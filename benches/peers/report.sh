#!/usr/bin/env bash
# `report` beside `perf report` and `samply import`, on recordings that perf made.
# shellcheck source=benches/peers/lib.sh
source "$(dirname "$0")/lib.sh"
have perf || exit 0

workload=$ROOT/benches/peers/report-workload.c
program with-pointers -O2 -g -fno-omit-frame-pointer -pthread <"$workload"
program without-pointers -O2 -g -fomit-frame-pointer -pthread <"$workload"
# Two threads: about 250,000 and 24,000 samples.
perf record -q -e cpu-clock -F 20000 -g -o fp.data -- with-pointers 6.5
perf record -q -e cpu-clock -F 4000 -m 16M --call-graph dwarf -o dwarf.data -- without-pointers 3

ours=$(wall_ms "perfwhen report -i fp.data")
row "report, frame pointers" 5 ms "$ours" "perf report" "$(wall_ms "perf report --stdio -i fp.data" --runs 3)"
if have samply; then
    theirs=$(wall_ms "samply import --save-only -o profile.json fp.data" --runs 3)
    row "report, frame pointers" 3 ms "$ours" "samply import" "$theirs"
fi
race "flame graph, frame pointers" 5 "perfwhen report -i fp.data -o flame.html" "perf script" "perf script -i fp.data" --runs 3

ours=$(wall_ms "perfwhen report -i dwarf.data")
theirs=$(wall_ms "perf report --stdio --no-inline -i dwarf.data" --runs 3)
row "report, DWARF with inlines" 4 ms "$ours" "perf report --no-inline" "$theirs"
if have samply; then
    theirs=$(wall_ms "samply import --save-only -o profile.json dwarf.data" --runs 3)
    row "report, DWARF with inlines" 1 ms "$ours" "samply import" "$theirs"
fi
rooted=$(perfwhen report -i dwarf.data --sort symbol --json | jq 'select(.symbol == "serve").total_percent')
limit "DWARF stacks that reach their thread's function" '>= 99' % "$rooted"

#!/usr/bin/env bash
# stat beside perf stat: start-up, exit with many tracepoints, and attaching to many threads.
source "$(dirname "$0")/lib.sh"
have perf hyperfine || exit 0

race "stat -- true" 3 "perfwhen stat -- true" "perf stat" "perf stat -- true"

events=$(perfwhen list --json 'sched:*' 'timer:*' | jq -rs '.[:32] | map(.name) | join(",")')
# The pause lets each run meet tracepoints that nobody holds open.
race "stat, 32 tracepoints" 5 "perfwhen stat -e $events -- true" \
    "perf stat" "perf stat -e $events -- true" --runs 3 --prepare "sleep 2.5"

program calls -pthread <"$ROOT/bins/perfwhen/tests/programs/calls.c"
for threads in 200 2000; do
    calls -w -t $threads 0 >ready &
    until [[ -s ready ]]; do sleep 0.1; done
    race "stat -p, $threads threads" 2 "perfwhen stat -p $! -- true" \
        "perf stat" "perf stat -p $! -- true" --runs 5
    kill $!
    rm ready
done

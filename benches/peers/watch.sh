#!/usr/bin/env bash
# hrtimer beside perf-prof, whose path PERF_PROF gives. Without it, the never-true rows take
# `--eval user` as their baseline, and the others are absolute figures. RELEASED may give the path
# of version 0.1 as the baseline of `--snapshot`. Needs root.
source "$(dirname "$0")/lib.sh"
have hyperfine jq cc || exit 0

SECONDS_EACH=${SECONDS_EACH:-3}
LAST_CPU=$(($(nproc) - 1))
TIMER=(hrtimer -e sched:sched_switch -C "0-$((LAST_CPU > 0))" --period 100us -g)
NEVER='sched_switch > 1000000' ALWAYS='sched_switch < 1000000'
peer=${PERF_PROF:+perf-prof}

# Under 100 frames, either spins for ever, or says how many nanoseconds each tick of 100 us took.
program deep -O1 -fno-omit-frame-pointer -fno-optimize-sibling-calls <<'EOF'
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static long long now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1000000000LL + t.tv_nsec; }
static int compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }
__attribute__((noinline)) static void descend(int depth, int measures) {
    static int gaps[10000];
    if (depth) return descend(depth - 1, measures);
    for (volatile int spins = !measures; spins;) {}
    int count = 0;
    for (long long last = now(), time; count < 10000; last = time)
        if ((time = now()) - last > 1000) gaps[count++] = time - last;
    qsort(gaps, count, sizeof *gaps, compare);
    printf("%d\n", gaps[count / 2]);
}
int main(int count, char **words) { descend(count > 1 ? atoi(words[1]) : 10, count > 2); }
EOF

stop() {
    kill "$@"
    wait "$@" 2>/dev/null || true
}

# steady COMMAND...: sets cpu (ms a second), wakes (a second) and peak (MB) of a settled run.
steady() {
    "$@" >/dev/null 2>&1 </dev/zero &
    local pid=$! cpu_before wakes_before
    sleep 1
    cpu_before=$(cpu_ms $pid) wakes_before=$(wakeups $pid)
    sleep "$SECONDS_EACH"
    cpu=$(calculate "($(cpu_ms $pid) - $cpu_before) / $SECONDS_EACH")
    wakes=$(calculate "($(wakeups $pid) - $wakes_before) / $SECONDS_EACH")
    peak=$(peak_mb $pid)
    stop $pid
}

# beside WORK TARGET UNIT OURS THEIRS
beside() { if [[ $peer ]]; then row "${@:1:4}" perf-prof "$5"; else measured "$1" "$3" "$4"; fi; }

never_true() {
    if [[ $peer ]]; then steady "$PERF_PROF" "${TIMER[@]}" "$NEVER"; else steady perfwhen "${TIMER[@]}" --eval user "$NEVER"; fi
    local baseline=$cpu
    steady perfwhen "${TIMER[@]}" "$NEVER"
    row "hrtimer, never true, $1" 20 "ms/s" "$cpu" "${peer:---eval user}" "$baseline"
    limit "hrtimer, never true, $1: wake-ups" "<= 5" /s "$wakes"
    [[ $1 == busy ]] || return 0
    steady perfwhen "${TIMER[@]}" --for 3 --metrics perfwhen.prom "nr_running > 0 && prio > 0 && comm ~ \"*e*\" && $NEVER"
    row "the same with context, --for and --metrics" 20 "ms/s" "$cpu" "${peer:---eval user}" "$baseline"
    steady perfwhen "${TIMER[@]}" --snapshot snapshots "$NEVER"
    row "the same with --snapshot" 20 "ms/s" "$cpu" "${peer:---eval user}" "$baseline"
}

cost() {
    local spinners=() their_cpu='' their_peak=''
    for on in 0 $((LAST_CPU > 0)); do
        taskset -c "$on" deep &
        spinners+=($!)
    done
    never_true busy
    [[ ! $peer ]] || { steady "$PERF_PROF" "${TIMER[@]}" --user-callchain "$ALWAYS" && their_cpu=$cpu their_peak=$peak; }
    steady perfwhen "${TIMER[@]}" "$ALWAYS"
    beside "hrtimer, always true" 4 "ms/s" "$cpu" "$their_cpu"
    beside "hrtimer, always true: peak memory" 1 MB "$peak" "$their_peak"
    steady perfwhen "${TIMER[@]}" "$NEVER"
    limit "hrtimer, never true: peak memory" "< 11" MB "$peak"
    stop "${spinners[@]}"
}

building() {
    echo 'int main(void) { return 0; }' >small.c
    local builders=()
    for job in 1 2; do
        sh -c "while :; do cc -O2 -include stdio.h small.c -o small$job; done" 2>/dev/null &
        builders+=($!)
    done
    never_true "beside a build"
    stop "${builders[@]}"
}

workload() {
    taken() { perfwhen hrtimer -C "$LAST_CPU" --period 100us -o /dev/null "$@" -- taskset -c "$LAST_CPU" deep 100 measure; }
    local floor=() ours=() dwarf=()
    for _ in 1 2 3; do
        # A timer that neither counts nor samples: perf takes no sample of a kernel that it excludes.
        floor+=("$(perf record -q -o /dev/null -e cpu-clock:k -c 100000 -C "$LAST_CPU" -- taskset -c "$LAST_CPU" deep 100 measure)")
        ours+=("$(taken -e sched:sched_switch -g "$NEVER")")
        dwarf+=("$(taken -e sched:sched_switch --call-graph dwarf "$NEVER")")
    done
    middle() { printf '%s\n' "$@" | median; }
    row "a false tick under 100 frames" 0.91 ns "$(middle "${ours[@]}")" "a bare timer" "$(middle "${floor[@]}")"
    row "the same with DWARF" 0.91 ns "$(middle "${dwarf[@]}")" "a bare timer" "$(middle "${floor[@]}")"
}

# Outside the first pid namespace, snapshots come from perf events alone, as they do without BPF.
snapshot() {
    round_trip_ns() {
        "$@" -- taskset -c "$LAST_CPU" perf bench sched pipe -l 100000 | awk '/usecs\/op/ { print $1 * 1000 }'
    }
    added_ns() {
        local watch=("$@" hrtimer -a --period 50ms -o /dev/null 0)
        calculate "$(round_trip_ns "${watch[@]}" --snapshot snapshots) - $(round_trip_ns "${watch[@]}")"
    }
    local baseline=(unshare --pid --fork --mount-proc perfwhen)
    [[ ! ${RELEASED:-} ]] || baseline=("$RELEASED")
    for _ in 1 2 3 4 5; do
        added_ns perfwhen >>ours.ns
        added_ns "${baseline[@]}" >>theirs.ns
    done
    row "what --snapshot adds to a round trip" 2 ns "$(median <ours.ns)" "perf events" "$(median <theirs.ns)"
}

promptness() {
    taskset -c "$LAST_CPU" deep &
    local spinner=$! delays
    # Hits are 300 ms apart, so each must wake the reader. The first also loads the symbols.
    delays=$(perfwhen hrtimer -C "$LAST_CPU" --period 10ms --max-rate 3 --duration 3 -g --json 1 |
        while read -r line; do [[ ! $line =~ \"unix_ns\":([0-9]+) ]] || echo "${EPOCHREALTIME/./} ${BASH_REMATCH[1]}"; done |
        awk '{ print ($1 - $2 / 1000) / 1000 }')
    limit "from a hit to the pipe, median" "<= 100" ms "$(median <<<"$delays")"
    limit "from a hit to the pipe, worst" "<= 100" ms "$(sort -g <<<"$delays" | tail -n 1)"

    local first="hrtimer -e sched:sched_switch -C $LAST_CPU --period 1ms -g -N 1 'sched_switch < 1000000'" events took
    took=$(wall_ms "perfwhen $first" --runs 10 --prepare "sleep 0.4")
    beside "start with -g, to the first hit and the exit" 3 ms "$took" "${peer:+$(wall_ms "$PERF_PROF $first --watermark 0" --runs 5)}"
    events=$(perfwhen list --json 'sched:*' 'timer:*' | jq -rs '.[:32] | map(.name) | join(",")')
    first="hrtimer -e $events -C $LAST_CPU --period 1ms -N 1 0"
    took=$(wall_ms "perfwhen $first" --runs 2 --prepare "sleep 2.5")
    beside "start and exit with 32 tracepoints" 5 ms "$took" "${peer:+$(wall_ms "$PERF_PROF $first --watermark 0" --runs 2 --prepare "sleep 2.5")}"
    stop $spinner
}

for part in ${PARTS:-cost building workload snapshot promptness}; do "$part"; done

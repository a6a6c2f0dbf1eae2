#!/usr/bin/env bash
# `why` and `record --offcpu` beside offcputime, from libbpf-tools. Needs root.
source "$(dirname "$0")/lib.sh"
have perf offcputime hyperfine jq cc || exit 0

LAST_CPU=$(($(nproc) - 1))
program scenes -O2 -pthread <"$ROOT/bins/perfwhen/tests/programs/scenes.c"
program idlers -O2 -pthread <<'EOF'
#include <pthread.h>
#include <unistd.h>
static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static void *idle(void *unused) { for (pthread_mutex_lock(&queue);;) pthread_cond_wait(&work, &queue); }
int main(void) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    for (int i = 0; i < 5000; i++) pthread_create(&(pthread_t){0}, &small, idle, 0);
    pause();
}
EOF

stop() {
    kill -INT "$@"
    wait "$@" 2>/dev/null || true
}

round_trip_ns() { taskset -c "$LAST_CPU" perf bench sched pipe -l 100000 | awk '/usecs\/op/ { print $1 * 1000 }'; }

# added_ns COMMAND...: what it adds to a round trip, from runs with and without it in turn.
added_ns() {
    local alone
    for _ in 1 2 3 4 5; do
        alone=$(round_trip_ns)
        env --default-signal=INT "$@" >/dev/null 2>&1 &
        sleep 1.5
        calculate "$(round_trip_ns) - $alone"
        stop $!
    done | median
}

# steady WORK: the CPU time and the memory of a `why -a` that has settled.
steady() {
    env --default-signal=INT perfwhen why -a -o /dev/null &
    local pid=$! before
    sleep 1
    before=$(cpu_ms $pid)
    sleep 4
    limit "why, $1: its own CPU" "<= 1" ms/s "$(calculate "($(cpu_ms $pid) - $before) / 4")"
    limit "why, $1: peak memory" "<= 20" MB "$(peak_mb $pid)"
    stop $pid
}

ours=$(added_ns perfwhen why -a)
theirs=$(added_ns offcputime)
row "why -a, added to a pipe's round trip" 6 ns "$ours" offcputime "$theirs"
ours=$(added_ns perfwhen record --offcpu -a -o ours.data)
row "record --offcpu -a, added to a pipe's round trip" 2 ns "$ours" offcputime "$theirs"
limit "record --offcpu -a, records lost meanwhile" '== 0' records "$(perfwhen info --json ours.data | jq .lost)"

timeout 6 taskset -c "$LAST_CPU" perf bench sched pipe -T -l 100000000 >/dev/null &
load=$!
steady "beside that load"
wait $load || true
idlers &
idlers=$!
sleep 1
steady "5,000 idle threads"
limit "why, start and exit with 5,000 threads" "<= 200" ms "$(wall_ms "perfwhen why -p $idlers -- true" --runs 10)"
kill $idlers
limit "why, start and exit" "<= 200" ms "$(wall_ms "perfwhen why -- true" --runs 10)"

delays=$(perfwhen why --json -- sh -c 'exec scenes mutex 4 >/dev/null' |
    while read -r line; do [[ $line != '{"type":"stall"'* ]] || echo "{\"now_us\":${EPOCHREALTIME/./},${line:1}"; done |
    jq '.now_us / 1000 - (.start_unix_ns + .end_ns - .start_ns) / 1e6')
limit "why, from a stall's end to the pipe, worst" "<= 200" ms "$(sort -g <<<"$delays" | tail -n 1)"

# A stall would load symbols at some chance moment, and hide whether the forks leave anything behind.
env --default-signal=INT perfwhen why -a --than 1000s -o /dev/null &
pid=$!
storm() { timeout "$1" sh -c 'while :; do /bin/true; done' || true; }
storm 6
early=$(peak_mb $pid)
storm 12
limit "why, growth from 6 s to 18 s of a fork storm" "<= 2" MB "$(calculate "$(peak_mb $pid) - $early")"
stop $pid

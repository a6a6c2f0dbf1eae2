# record beside perf record: start-up, its own CPU, bytes, and what --sched takes from a workload.
source "$(dirname "$0")/lib.sh"
have perf hyperfine || exit 0

lean_perf='perf record -q --no-bpf-event -B -N'
race "record -g -- true" 2 "perfwhen record -q -g -o ours.data -- true" \
    "perf record --no-bpf-event -B -N" "$lean_perf -g -o theirs.data -- true" --runs 15

# Two threads in deep, varied stacks.
program busy -O1 -g -fno-omit-frame-pointer -pthread <<'EOF'
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
static volatile int stop;
static int compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }
__attribute__((noinline)) static int descend(int depth, unsigned *seed) {
    if (depth) return descend(depth - 1, seed) + 1;
    int numbers[256];
    for (int i = 0; i < 256; i++) numbers[i] = rand_r(seed) % 1000;
    qsort(numbers, 256, sizeof(int), compare);
    return numbers[0];
}
static void *work(void *unused) {
    for (unsigned seed = 1; !stop;) descend(rand_r(&seed) % 30, &seed);
    return 0;
}
int main(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, work, 0);
    nanosleep(&(struct timespec){2, 500000000}, 0);
    stop = 1;
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}
EOF

three_times() { for _ in 1 2 3; do own_cpu_ms "$1 -F 4000" busy; done | median; }
ours=$(three_times "perfwhen record -q -g -o ours.data")
theirs=$(three_times "perf record -q -g -o theirs.data")
row "record -g at 4 kHz, own CPU" 2 ms "$ours" "perf record" "$theirs"

bytes_a_sample() { calculate "$(stat -c %s "$1") / $(perfwhen info --json "$1" | jq .samples)"; }
perfwhen record -q --call-graph dwarf -F 4000 -o ours.data -- busy
$lean_perf --call-graph dwarf -F 4000 -o theirs.data -- busy
row "record, a DWARF sample" 10 bytes "$(bytes_a_sample ours.data)" "perf record" "$(bytes_a_sample theirs.data)"

# On one CPU, since waking an idle one varies by more than either recorder adds.
round_trip_ns() { "$@" taskset -c 0 perf bench sched pipe -l 200000 2>/dev/null | awk '/usecs\/op/ { print $1 * 1000 }'; }
for _ in 1 2 3 4 5; do
    round_trip_ns >>alone.ns
    round_trip_ns perfwhen record -q --sched -o ours.data -- >>ours.ns
    round_trip_ns perf sched record -q --no-bpf-event -B -N -o theirs.data -- >>theirs.ns
done
added() { calculate "$(median <"$1") - $(median <alone.ns)"; }
row "record --sched, added to a round trip" 1.5 ns "$(added ours.ns)" "perf sched record" "$(added theirs.ns)"
limit "record --sched, records lost meanwhile" '== 0' records "$(perfwhen info --json ours.data | jq .lost)"

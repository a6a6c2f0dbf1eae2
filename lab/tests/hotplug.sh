#!/usr/bin/env bash
# Every command covers a CPU that comes online, for each kind of target.
source "$(dirname "$0")/../lib.sh"

for kernel in $(kernels 6.1 6.12); do
    guest_program "$kernel" arrive -O0 -fno-omit-frame-pointer <<'EOF'
// Brings CPU 1 online, and makes 500 calls and spins there.
#define _GNU_SOURCE
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
void on_the_new_cpu(void) {
    for (int i = 0; i < 500; i++) getppid();
    for (long end = clock() + 1500000; clock() < end;) for (volatile int i = 0; i < 300000; i++);
}
int main(void) {
    cpu_set_t only = {{2}};
    if (system("echo 1 >/sys/devices/system/cpu/cpu1/online; sleep 8")) return 1;
    if (sched_setaffinity(0, sizeof only, &only)) return 1;
    on_the_new_cpu();
}
EOF
    boot "$kernel" --cpus 2 <<'EOF'
offline() { echo 0 >/sys/devices/system/cpu/cpu1/online; }
CALLS='syscalls:sys_enter_getppid/comm=="arrive"/'
record() {
    name=$1; shift
    perfwhen record -o $name.data -e cpu-clock/freq=100/ -e "$CALLS" "$@" 2>$name.err
    perfwhen script --json -i $name.data >$name.json
}
for target in all command; do
    if [ $target = all ]; then flag=-a; else flag=; fi
    offline; perfwhen stat --json -o stat-$target.json -e "$CALLS" --per-core $flag -- arrive
    offline; perfwhen hrtimer --json -o watch-$target.json -F 50 $flag 'comm == "arrive" && cpu == 1' -- arrive
    # After a hotplug, tasks have no names until the writer has caught up, so let it do that first.
    offline; record record-$target $flag -- sh -c 'sleep 30; arrive; :'
done
offline; perfwhen stat --json -o threads.json -e "$CALLS" --per-thread -- sh -c 'arrive; :'
record back -a -- sh -c 'sleep 30; echo 0 >/sys/devices/system/cpu/cpu1/online; arrive'
offline; perfwhen hrtimer --json -o chosen.json -F 50 -C 0 1 -- arrive
EOF
    sampled='map(select(.comm == "arrive" and .cpu == 1)) |
        (map(select(.event | test("getppid"))) | length == 500) and any(.stack[0]?.symbol == "on_the_new_cpu")'
    for target in all command; do
        expect "$target: stat counts there" "stat-$target.json" 'any(.cpu == 1 and .count == 500)'
        expect "$target: a watch ticks there" "watch-$target.json" 'map(select(.type == "hit")) | length >= 3'
        expect "$target: record samples there" "record-$target.json" "$sampled"
    done
    expect "a thread's own row counts there" threads.json 'any(.comm == "arrive" and .count == 500)'
    expect "record covers a CPU that left and came back" back.json "$sampled"
    expect "a list of all online CPUs does not grow" chosen.json 'map(select(.type == "hit").cpu) | unique == [0]'
done

#!/usr/bin/env bash
# What a watch observes on each kernel: raw tracepoints, sleeping tasks, and CPUs without a scheduler tick.
# shellcheck source=lab/lib.sh
source "$(dirname "$0")/../lib.sh"

# total VARIABLE: its count over all ticks.
total() { echo "(map(select(.counts) | .counts.$1 * .periods) | add)"; }

for kernel in $(kernels 6.1 6.12 6.1-rt 6.1-arm64); do
    guest_program "$kernel" phases -O0 -fno-omit-frame-pointer -pthread <"$ROOT/bins/perfwhen/tests/programs/phases.c"
    boot "$kernel" --cpus 2 --append nohz_full=1 <<'EOF'
exec 2>log
on_1() { name=$1 && shift && perfwhen hrtimer -C 1 --json -o "$name" "$@"; }

# An event with a filter is counted by perf, and the same one without it by a raw tracepoint.
calls=syscalls:sys_enter_getppid,syscalls:sys_exit_getppid,syscalls:sys_exit_newuname,sched:sched_process_exec
on_1 counts -F 20 -v -e "$calls,syscalls:sys_exit_getppid/ret>=0/alias=filtered/" 0 -- \
    sh -c 'taskset 2 uname >/dev/null && phases cpu=1 calls=700 sleep=300'
on_1 alone -F 20 -v 'nr_running == 1' -- phases cpu=1 name=worker spin=600

# The timer is now throttled at every twentieth tick.
sysctl -qw kernel.perf_event_max_sample_rate=5000
for eval in kernel user; do
    on_1 "busy-$eval" --period 10ms --eval $eval 'comm == "worker"' -- phases cpu=1 fifo=90 name=worker spin=800
    on_1 "idle-$eval" --period 10ms --eval $eval --duration 2 0
done
EOF
    expect "raw tracepoints count as perf does" counts "last.evaluated == \"kernel\" and
        ([$(total sys_enter_getppid), $(total sys_exit_getppid), $(total filtered)] | all(. >= 700 and . < 710)) and
        $(total sys_exit_newuname) >= 1 and $(total sched_process_exec) >= 1"
    expect "a task is alone on its run queue" alone 'map(select(.type == "hit" and .comm == "worker")) | length >= 5'
    for eval in kernel user; do
        expect "$eval: a throttled spin is one incident" "busy-$eval" 'last | .incidents == 1 and .hits > 20 and .throttled_ns > 0'
        expect "$eval: an idle CPU's timer is restarted" "idle-$eval" 'last | .unobserved_ns < .observed_ns / 3'
    done
done

#!/usr/bin/env bash
# hrtimer and irq-off on older kernels, with what a host must not do: stalls, hotplug and sysctls.
source "$(dirname "$0")/../lib.sh"

hits='map(select(.type == "hit"))'
incidents='map(select(.type == "incident"))'
# of_worker SHARE: the worker's ticks are hits in this share.
of_worker() {
    echo "map(select(.comm == \"worker\")) | length > 3 and (map(select(.type == \"hit\")) | length) / length $1"
}

for kernel in $(kernels 6.1 6.12 6.1-rt 6.1-arm64); do
    guest_program "$kernel" phases -O0 -fno-omit-frame-pointer -pthread <"$ROOT/bins/perfwhen/tests/programs/phases.c"
    rm -f "$GUEST_BIN/irqoff.ko"
    [[ $kernel == *arm64 ]] || irqoff_module "$kernel"
    boot "$kernel" --cpus 2 <<'EOF'
sysctl -qw kernel.perf_event_paranoid=2
exec 2>log
on_1() { name=$1 && shift && perfwhen hrtimer -C 1 --json -o "$name" "$@"; }
until_seen() { until grep -q "$1" "$2" 2>/dev/null; do sleep 0.1; done; }

for eval in kernel user; do
    on_1 "spin-$eval" -e sched:sched_switch --period 50ms -g --eval $eval 'sched_switch==0 && !idle' -- \
        phases cpu=1 fifo=90 name=worker repeat=2 spin=400 sleep=300
done
perfwhen hrtimer -e sched:sched_switch,sched:sched_wakeup -C 0-1 -F 20 -g --json -o both -N 20 'sched_switch==0 && sched_wakeup==0'
su user -c "$BIN/perfwhen hrtimer -e page-faults --period 20ms -g --json 'page_faults > 0' -- \
    $BIN/phases faults=500 thread faults=800 fork faults=800" >unprivileged

on_1 context -F 50 -v 'comm ~ "w*r" && policy == 1 && prio == 92 && nr_running >= 3 && pid == tid && !in_guest' -- \
    phases cpu=1 rival rival sleep=100 fifo=7 name=worker spin=400
on_1 in-user -F 50 -v 'in_kernel || need_resched' -- phases cpu=1 fifo=90 name=worker spin=500
on_1 in-kernel -F 50 -v in_kernel -- phases cpu=1 fifo=90 name=worker kernel=500
# Only a few ticks in 100 land inside a lookup.
on_1 skipped -F 20 -v 'period > 95ms' -- phases cpu=1 fifo=90 name=worker lookups=20000
perfwhen hrtimer -e syscalls:sys_enter_getppid -C 1 -F 20 --json -o snapshot --snapshot /tmp/kept 'sys_enter_getppid > 0' -- \
    phases cpu=1 calls=5 spin=200
perfwhen info --json /tmp/kept/* >snapshot-info

if [ -e "$BIN/irqoff.ko" ]; then
    insmod "$BIN/irqoff.ko"
    for eval in kernel user; do
        perfwhen irq-off --period 10ms --than 100ms -g -v --eval $eval --json -o "stall-$eval" &
        until_seen tick "stall-$eval"
        taskset 2 sh -c 'echo 300 >/sys/module/irqoff/parameters/ms'
        sleep 0.3 && kill -INT $! && wait $!
    done
    # A task that is woken during the stall cannot get the CPU until the tick has come.
    perfwhen hrtimer -C 1 --period 10ms -v --json -o resched 'need_resched && period > 100ms' &
    watch=$!
    until_seen tick resched
    for _ in 1 2 3; do
        phases cpu=1 fifo=90 repeat=300 sleep=1 &
        taskset 2 sh -c 'echo 150 >/sys/module/irqoff/parameters/ms'
        wait $!
    done
    kill -INT $watch && wait $watch
fi

for eval in kernel user; do
    perfwhen hrtimer -e sched:sched_switch -F 20 -v --eval $eval --json -o "hotplug-$eval" 'comm == "worker"' 2>"hotplug-$eval.log" &
    until_seen tick "hotplug-$eval"
    echo 0 >/sys/devices/system/cpu/cpu1/online
    until_seen 'went offline' "hotplug-$eval.log" && sleep 0.5
    echo 1 >/sys/devices/system/cpu/cpu1/online
    until_seen 'after a gap' "hotplug-$eval.log"
    phases cpu=1 name=worker spin=400
    kill -INT $! && wait $!
done

# Two ticks for each of the scheduler's are then too many.
sysctl -qw kernel.perf_event_max_sample_rate=500
for eval in kernel user; do
    on_1 "throttled-$eval" -e task-clock --period 500us --eval $eval 'task_clock > period + 2ms' -- phases cpu=1 spin=500
done
EOF
    for eval in kernel user; do
        expect "$eval: hits in the spin alone" "spin-$eval" \
            "last.evaluated == \"$eval\" and ($hits | map(select(.comm == \"worker\")) | length >= 6 and
             (map(select(any(.stack[]; .symbol == \"spin\"))) | length) >= length * 0.7)"
        expect "$eval: a CPU that comes back is watched, and the gap is reported" "hotplug-$eval" \
            "($hits | any(.cpu == 1)) and last.cpus[1].offline_ns > 4e8 and last.cpus[1].unobserved_ns > 4e8"
        expect "$eval: throttled time is unobserved, and no hit" "throttled-$eval" 'last | .throttled_ns > 5e7 and .hits <= 2'
    done
    expect "two events on two CPUs" both 'last | .evaluated == "kernel" and .ticks == 20'
    expect "without root, threads and children are followed" unprivileged \
        "$hits | (map(.tid) | unique | length) == 3 and any(.[].stack[]; .symbol == \"faults\")"
    expect "the task's context" context "$(of_worker '== 1')"
    expect "a spin is in user space, and undisturbed" in-user "$(of_worker '< 0.3')"
    expect "a system call is in the kernel" in-kernel "$(of_worker '> 0.7')"
    expect "skipped ticks are no stalls" skipped 'map(select(.periods > 1)) | length >= 3 and all(.type == "tick")'
    expect "a snapshot is saved" snapshot-info '.[0] | .complete and any(.events[]; .name == "sched:sched_switch" and .samples > 0)'
    [[ $kernel != *arm64 ]] || continue
    for eval in kernel user; do
        expect "$eval: the stall is found with its stack" "stall-$eval" \
            "$hits | any(.cpu == 1 and .period_ns > 3e8 and .late_ns > 29e7 and any(.stack[]; .symbol == \"irqoff_hold\"))"
    done
    expect "the stall's cause is named" stall-kernel "$incidents | any(.cause == \"irqs-off\" and .enabled_in == \"irqoff_hold\")"
    expect "need_resched is seen" resched "$hits | length > 0"
done

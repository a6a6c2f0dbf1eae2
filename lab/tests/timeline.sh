#!/usr/bin/env bash
# trace-cmd records on real kernels, and `script`, `info` and `timeline` read what it wrote.
# `timeline` also follows a CPU that goes offline, and a cgroup that is throttled.
# shellcheck source=lab/lib.sh
source "$(dirname "$0")/../lib.sh"

# Prints "TID [CPU] TIME EVENT FIELDS" for each scheduler event of either tool's text.
normalize() {
    sed -nE 's/^.*[- ]([0-9]+) +(\[[0-9]{3}\]) +([0-9.]+): +(sched:)?(sched_[a-z_]+): +/\1 \2 \3 \5 /p' | sort
}

reads_as_in_trace_cmd() {
    "$perfwhen" script -q --ns -i "$1" | normalize >"$WORK/ours"
    trace-cmd report -N -t "$1" | normalize >"$WORK/theirs"
    [[ -s $WORK/ours ]] && diff "$WORK/ours" "$WORK/theirs" | head -n 8 >&2
}

# Perfetto's own schema, from its Python package.
fits_perfettos_schema() {
    local python=$TOOLS/perfetto/bin/python
    "$python" -c 'import perfetto' 2>/dev/null ||
        { python3 -m venv "$TOOLS/perfetto" && "$python" -m pip install -q perfetto==0.59.1 protobuf; } || return
    "$perfwhen" timeline -q -i "$1" -o "$WORK/trace.pftrace"
    "$perfwhen" timeline -q -i "$1" --json | "$python" "$ROOT/.ci/check-perfetto.py" "$WORK/trace.pftrace"
}

perfwhen=$(host_binary)
# shellcheck disable=SC2016
adds_up='(.[] | select(.type == "summary") | .end_ns - .start_ns) as $span
    | map(select(.type == "cpu")) | length == 3 and all(.busy_ns + .idle_ns + .unknown_ns == $span)'

for kernel in $(kernels 6.1 6.1-rt 6.12); do
    guest_program "$kernel" napper <<'EOF'
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
    for (int left = atoi(words[1]); left > 0; left--) usleep(200);
}
EOF
    boot "$kernel" --cpus 3 --copy "$(command -v trace-cmd)" <<'EOF'
events='-e sched_switch -e sched_waking -e sched_wakeup -e sched_process_fork -e softirq_entry -e softirq_exit'
trace-cmd record -q -o v7.dat --compression zstd $events napper 50
trace-cmd record -q -o v6.dat --file-version 6 $events -B second -e sched_switch napper 50
trace-cmd record -q -o plain.dat --file-version 7 --compression none -e softirq_entry napper 50
trace-cmd start -b 8 -e sched_switch
napper 1000
trace-cmd stop
trace-cmd extract -o wrapped.dat
trace-cmd reset
perfwhen timeline --json --irq -o live.json -- napper 50

grep -q cgroup2 /proc/mounts || mount -t cgroup2 none /sys/fs/cgroup
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/limited
echo 40000 200000 >/sys/fs/cgroup/limited/cpu.max
perfwhen timeline --json -o quota.json -- timeout 3 taskset -c 2 \
    sh -c 'echo $$ >/sys/fs/cgroup/limited/cgroup.procs; while :; do :; done' || true
cp /sys/fs/cgroup/limited/cpu.stat cpu.stat

online=/sys/devices/system/cpu/cpu1/online
perfwhen timeline --json -o back.json -- sh -c "echo 0 >$online; sleep 2; echo 1 >$online; napper 500" 2>back.log
perfwhen timeline --json -o gone.json -- sh -c "echo 0 >$online; sleep 2" 2>gone.log
EOF
    for name in v7 v6 plain wrapped; do
        "$perfwhen" timeline -i "$OUT/$name.dat" --json -o "$OUT/$name.json" 2>"$OUT/$name.log"
        expect "$name: each CPU's times add up" "$name.json" "$adds_up"
    done
    for name in v7 v6 live; do
        expect "$name: each nap is one switch and one wait" "$name.json" \
            'any(.comm == "napper" and .switches - .preemptions > 40 and .switches - .preemptions < 75 and .waits > 40)'
    done
    for name in v7 v6 wrapped; do
        check "$name: events read as in trace-cmd" reads_as_in_trace_cmd "$OUT/$name.dat"
    done
    for name in back gone; do
        expect "$name: an offline CPU is not busy" "$name.json" \
            'any(.cpu == 1 and .unknown_ns > 1.9e9) and all(.comm != "cpuhp/1" or .run_ns < 1e9)'
        expect_text "$name: the note names the CPU" "$name.log" 'CPU 1 went offline'
    done
    throttled_ns=$(awk '$1 == "throttled_usec" { print $2 "000" }' "$OUT/cpu.stat")
    expect "throttled time agrees with the cgroup's own count" quota.json \
        "any(.type == \"task\" and .throttled_ns > 0.8 * $throttled_ns and .throttled_ns < 1.2 * $throttled_ns)"
    expect "softirqs take time" v7.json 'any(.type == "cpu" and .softirq_ns > 0)'
    expect_text "a file without switches says how to record them" plain.log 'trace-cmd record -e sched'
    expect_text "overwritten events are counted" wrapped.log '[0-9]{3,} events were lost'
    check "the Perfetto export fits the schema and the summary" fits_perfettos_schema "$OUT/v7.dat"
done

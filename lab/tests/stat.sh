#!/usr/bin/env bash
# stat where the host cannot go: kprobes, CPU hotplug, cgroups, strict sysctls and a PMU.
source "$(dirname "$0")/../lib.sh"

calls() { guest_program "$1" calls -pthread <"$ROOT/bins/perfwhen/tests/programs/calls.c"; }

for kernel in $(kernels 6.1 6.12); do
    calls "$kernel"
    boot "$kernel" --cpus 2 <<'EOF'
stat() { file=$1; shift; perfwhen stat --json -o "$file" "$@"; }
CALLS=syscalls:sys_enter_getppid FUNCTION=__x64_sys_getppid PROBES=/sys/kernel/tracing/kprobe_events
ONLINE=/sys/devices/system/cpu/cpu1/online
await() { until eval "$1"; do sleep 0.1; done; }

stat threads.json -e $CALLS --per-thread -- calls 100 2000
stat cpus.json -e $CALLS --per-thread --per-core --duration 100 -- calls -m 400
stat processes.json -e $CALLS/comm!=\"sh\"/ --per-thread -I 50 \
    -- sh -c 'calls -p 2000 50 & kill -STOP $!; sleep 0.2; kill -CONT $!; wait; exit 5' || echo $? >status
calls -w -l -p 1000 100 200 >ready &
await '[ -s ready ]'
stat later.json -e $CALLS --per-thread -p $! -- sh -c "kill -USR1 $!; exec sleep 100"
calls -w -c 3 >made &
await '[ -s made ]'
stat churn.json -e $CALLS -p $! -- sh -c "kill -USR1 $!; exec sleep 100"
wait
echo "{\"made\": $(tail -n 1 made)}" >>churn.json

stat kprobes.json -e kprobe:$FUNCTION,kretprobe:$FUNCTION,kprobes:$FUNCTION -- calls 10 20
stat plain.json -a -e "kprobe:$FUNCTION/comm==\"worker-10\"/" -- calls 10 20
stat arguments.json --kprobe 'p:kill security_task_kill signal=$arg3:s32' -e kprobes:kill --tp-filter 'signal==0' \
    -- sh -c "grep -c perfwhen_\$PPID $PROBES >defined; kill -0 \$\$; kill -0 \$\$; kill -CONT \$\$"
echo "{\"left\": $(wc -l <$PROBES)}" >>arguments.json
perfwhen stat -e kprobe:no_such_function -a true 2>missing || echo "status $?" >>missing
perfwhen stat --kprobe "p:doomed $FUNCTION" &
await "grep -q doomed $PROBES"
sleep 1
kill -KILL $!
await "! grep -q doomed $PROBES"

mkdir /sys/fs/cgroup/inside
perfwhen stat -e cs --cgroup inside true >/dev/null 2>&1 || echo +pids >/sys/fs/cgroup/cgroup.subtree_control
stat cgroup.json -e $CALLS/comm~\"worker*\"/ --cgroup inside \
    -- sh -c 'calls 1000; echo $$ >/sys/fs/cgroup/inside/cgroup.procs; calls 30'

stat hotplug.json -a -e $CALLS/comm~\"worker*\"/ --per-core \
    -- sh -c "calls -m 40; echo 0 >$ONLINE; echo 1 >$ONLINE; sleep 1; calls -m 400"
echo 0 >$ONLINE
stat offline.json -a -e cpu-clock --per-core -- true
perfwhen stat -C 1 true 2>offline || echo "status $?" >>offline
echo 1 >$ONLINE

perfwhen doctor --json >doctor.json
sysctl -qw kernel.perf_event_paranoid=3
su user -c "$BIN/perfwhen stat true" 2>paranoid || echo "status $?" >>paranoid
EOF
    expect "each thread has its own count" threads.json 'map([.comm, .count]) == [["worker-2000", 2000], ["worker-100", 100], ["calls", 7]]'
    expect "a migrating thread is split by CPU" cpus.json 'map(select(.comm == "worker-400") | .count) == [100, 300]'
    expect "so has a process that is stopped and resumed" processes.json 'map(select(.comm != "sh").count) | add == 57'
    expect_text "the command's status comes through" status '^5$'
    expect "a running process's later threads add up" later.json '(map(.count) | add) == 307 and any(.comm == "worker-200" and .count > 100)'
    expect "threads that start while attaching count once" churn.json '.[0].count == .[1].made'
    expect "inherited kprobes count in every thread" kprobes.json 'map(.count) == [37, 37, 37]'
    expect "a plain kprobe takes a filter" plain.json '.[0].count == 10'
    expect "a probe's arguments filter it, and it is removed" arguments.json '.[0].count == 2 and .[1].left == 0'
    expect_text "its group is named for our pid" defined '^1$'
    expect_text "a missing function is a usage error" missing 'status 2'
    expect "a cgroup counts its own tasks alone" cgroup.json '.[0].count == 30'
    expect "a CPU that comes back is counted again" hotplug.json 'map(.count) == [110, 330]'
    expect "-a leaves out an offline CPU" offline.json 'map(.cpu) == [0]'
    expect_text "-C refuses an offline CPU" offline 'CPU 1 is offline'
    expect "doctor finds both kinds of probe" doctor.json 'map(select(.name | endswith("probes")) | .works) == [true, true]'
    expect_text "paranoid 3 names its fix" paranoid 'perf_event_paranoid=2'
done

for kernel in $(kernels 6.1-arm64); do
    calls "$kernel"
    guest_program "$kernel" spin <<<'int main(void) { for (volatile long i = 0; i < 20000000; i++); }'
    boot "$kernel" --cpus 2 <<'EOF'
stat() { file=$1; shift; perfwhen stat --json -o "$file" "$@"; }
SEVEN=cycles,cycles,cycles,cycles,cycles,cycles,cycles
stat migrating.json -e '{instructions,cycles}' --per-core -- sh -c 'taskset 1 spin; taskset 2 spin'
stat bound.json -e instructions --cpu 0 -e instructions --cpu 1 -e instructions -- sh -c 'taskset 1 spin; taskset 2 spin'
echo 0 >/sys/devices/system/cpu/cpu1/online

perfwhen stat --print-hw-counter >counters
perfwhen list --json hardware raw pmu >list.json
perfwhen doctor --json >doctor.json
stat default.json -d -- spin
stat names.json -e instructions,hw-instructions,r8,raw-instruction-retired,raw-inst-retired,inst_retired -- spin
stat modes.json -e '{instructions:u,instructions:k}' -- spin
stat multiplexed.json -e $SEVEN,instructions,instructions,instructions,instructions:u,instructions:k -- spin
stat grouped.json -e $SEVEN --group cycles,instructions -- spin
stat threads.json -e instructions --per-thread -- sh -c 'spin; spin; :'
for target in '' -a; do
    perfwhen stat $target --group $SEVEN,cycles -- true 2>>large || echo "status $?" >>large
done
EOF
    near='def near(a; b): (a / b - 1 | fabs) < 0.1;'
    expect "time on another CPU is not scaled for" migrating.json 'length == 4 and all(.count == .raw)'
    expect "bound counts add up to the total" bound.json "$near"'near(.[1].count + .[2].count; .[0].count)'
    expect_text "the PMU has 7 counters" counters 'There are 7 .* on cpu 0'
    expect "list shows what opens" list.json 'map(.name) | index("cycles") and index("raw-cpu-cycles") and (index("cache-misses") | not)'
    expect "doctor finds the PMU" doctor.json 'any(.name == "hardware counters" and .works)'
    expect "the defaults give GHz and CPI" default.json 'map(.metric) | index("ghz") and index("cycles_per_instruction")'
    expect "the defaults include stalls" default.json 'any(.event == "stalled-cycles-backend")'
    expect "a missing cache event is not zero" default.json 'any(.event == "LLC-loads" and .count == null and .status == "not supported")'
    expect "every spelling counts the same" names.json "$near"'map(.count) | length == 6 and near(min; max)'
    expect ":u and :k add up" modes.json '.[2].generated and .[2].count == .[0].count + .[1].count'
    expect "multiplexed counts are scaled" multiplexed.json "$near"'all(.running_ns < .enabled_ns) and near(.[7].count; .[9].count) and near(.[0].count; .[6].count)'
    expect "they give neither sum nor ratio" multiplexed.json 'all(.generated != true and .metric != "cycles_per_instruction")'
    expect "a multiplexed group keeps its ratio" grouped.json '.[8] | .running_ns < .enabled_ns and .metric == "cycles_per_instruction"'
    expect "processes get their own instructions" threads.json "$near"'.[0].comm == "spin" and near(.[0].count; .[1].count)'
    check "a group that is too large is named" test "$(grep -c 'too large\|status 1' "$OUT/large")" = 4
done

# record on older kernels, under other sysctls, and with a PMU.
source "$(dirname "$0")/../lib.sh"

in_burn='map(select(.type == "sample") | .stack | map(.symbol) | select(index("burn")))'
reaches_main="$in_burn"' | length > 10 and all(index("main"))'

for kernel in $(kernels 6.1 6.12 6.1-arm64); do
    guest_program "$kernel" work -O1 -pthread -fomit-frame-pointer <"$ROOT/bins/perfwhen/tests/it/record/workload.c"
    guest_program "$kernel" naps -O1 -pthread <"$ROOT/bins/perfwhen/tests/it/record/short_waits.c"
    boot "$kernel" --cpus 2 <<'EOF'
run() {
    name=$1 && shift
    perfwhen record -o "$name.data" "$@" 2>"$name.err"
    perfwhen script --json -i "$name.data" >"$name.json"
    perfwhen info --json "$name.data" >"$name.info"
}
run dwarf -F 200 --call-graph dwarf work burn 300
run precise -e cycles:P -F 200 work burn 100
run sched --sched --irq work nap 20 nap 20
run kprobe -e kprobe:do_nanosleep work nap 1 nap 1 nap 1
run offcpu --offcpu -F 200 --call-graph dwarf work nap 400
run sampled --offcpu --off-cpu-thresh 100 -F 20 --call-graph dwarf naps 50 exec >sampled.out

echo +pids >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/jail
sh -c 'echo 0 >/sys/fs/cgroup/jail/cgroup.procs; exec work touch ready nap 99999' &
until [ -e ready ]; do sleep 0.1; done
run cgroup --offcpu -F 100 --cgroup jail --duration 0.5
kill $!

echo 0 >/sys/devices/system/cpu/cpu1/online
run offline -a -e cpu-clock -F 200 work burn 100
echo 1 >/sys/devices/system/cpu/cpu1/online

sysctl -q -w kernel.perf_event_max_sample_rate=100 kernel.perf_event_paranoid=2
run lowered -e cpu-clock work burn 100
su user -c 'ulimit -l 0; perfwhen record -o user.data --call-graph dwarf work burn 400' 2>user.err
perfwhen script --json -i user.data >user.json
sysctl -q -w kernel.kptr_restrict=2
run hidden -g -e page-faults -c 1 work fault 10
perfwhen record -b -o branches.data true 2>branches.err || true
EOF
    expect "DWARF stacks reach main" dwarf.json "$reaches_main"
    if [[ $kernel == *arm64 ]]; then
        expect "a PMU samples cycles" dwarf.info '.[0].events[0].name == "cycles"'
        expect ":P finds a level that opens" precise.info '.[0].events[0] | .name == "cycles:P" and .samples > 0'
    else
        expect_text "cycles fall back to the clock" precise.err 'using cpu-clock'
    fi
    expect "switches have their fields" sched.json 'map(select(.fields.prev_comm == "work")) | length >= 2'
    expect "a kprobe counts each call" kprobe.info '.[0].samples == 3'
    expect "a sleep is off-CPU time" offcpu.json 'any(.period > 399e6 and any(.stack[]; .symbol == "nap"))'
    expect "short waits are counted in batches" sampled.json 'map(select(.estimated and any(.stack[]; .symbol == "work")) | .waits) | add > length'
    expect "a cgroup's sleeper waits throughout" cgroup.json 'length == 1 and .[0].comm == "work" and .[0].period > 5e8'
    expect "an offline CPU is left out" offline.json 'length > 0 and all(.cpu == 0)'
    expect_text "the rate is lowered" lowered.err 'lowered to 100 samples'
    expect "rings shrink to the locked-memory limit" user.json "$reaches_main"
    expect "hidden kernel symbols cost no user names" hidden.json 'any(.stack[0].symbol == "fault")'
    expect_text "missing branch hardware is named" branches.err 'branches|no PMU'
done

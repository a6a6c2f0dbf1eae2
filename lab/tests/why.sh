#!/usr/bin/env bash
# `why` on each kernel. Emulation makes every turn slow and uneven, so the threshold is fixed.
source "$(dirname "$0")/../lib.sh"

# found FILE CAUSE VICTIM_IN [INDEX CULPRIT_IN]: a stall with these functions in its stacks.
found() {
    # shellcheck disable=SC2016 # It is jq's variable.
    local has='def has($name): any(.stack[]?; .symbol == $name);'
    expect "$1: $2 in $3${5:+, by $5}" "$1.json" "$has any(.cause == \"$2\" and has(\"$3\") and has(\"main\")
        and ${5:+(.culprits[$4] | has(\"$5\"))}${5:+ and }true)"
}

for kernel in $(kernels 6.1 6.1-rt 6.12 6.1-arm64); do
    sed 's/STALL_MS = 60, EVERY_MS = 250/STALL_MS = 300, EVERY_MS = 700/' "$ROOT/bins/perfwhen/tests/programs/scenes.c" |
        guest_program "$kernel" scenes -O2 -pthread
    boot "$kernel" --cpus 3 <<'EOF'
scene() { perfwhen why -q --than 150ms -o "$1.json" --duration 8 -- scenes "$1" 4 >/dev/null; }
for name in own-work sleep chain flock stopped neighbour deadlock; do scene $name; done
perfwhen why -q -a -o all.json --duration 1

[ -e /sys/fs/cgroup/cgroup.procs ] || mount -t cgroup2 none /sys/fs/cgroup
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/limited
echo 100000 500000 >/sys/fs/cgroup/limited/cpu.max
perfwhen why -q --than 150ms -o quota.json --cgroup /limited -- \
    sh -c 'echo $$ >/sys/fs/cgroup/limited/cgroup.procs; exec scenes quota 6' >/dev/null

mkdir /sys/fs/cgroup/frozen
perfwhen why -q --than 150ms -o frozen.json --cgroup /frozen -- sh -c 'cd /sys/fs/cgroup/frozen
    (echo 0 >cgroup.procs; exec scenes sleep 3) & sleep 1; echo 1 >cgroup.freeze; sleep 0.5; echo 0 >cgroup.freeze; wait' >/dev/null

# The scene's server runs on CPU 1, which is not there at the start.
echo 0 >/sys/devices/system/cpu/cpu1/online
perfwhen why -q --than 150ms -o hotplug.json -- sh -c 'echo 1 >/sys/devices/system/cpu/cpu1/online; sleep 1; exec scenes mutex 4' >/dev/null
EOF
    found own-work own-work rebuild_index
    found sleep sleep retry_backoff
    found chain lock look_up 1 parse_batch
    found flock lock lock_spool 0 rotate_files
    found stopped stopped main 0 pause_server
    # PREEMPT_RT runs timers in a thread. The neighbour holds that up too, so the server is not even woken.
    [[ $kernel == *-rt ]] || found neighbour run-queue main 0 encode_video
    found deadlock lock look_up 0 rounds
    found quota throttled main 0 burn_quota
    found frozen stopped main
    found hotplug lock look_up 0 compact_table
done

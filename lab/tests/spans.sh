#!/usr/bin/env bash
# Named spans on other kernels, and those that need kprobes or an idle machine's interrupts.
# shellcheck source=lab/lib.sh
source "$(dirname "$0")/../lib.sh"

programs=$ROOT/bins/perfwhen/tests/programs
sdt=$(dirname "$(echo /usr/include/*/sys/sdt.h)")
mkdir "$WORK/sys"
cp "$sdt"/sdt*.h "$WORK/sys"

for kernel in $(kernels 6.1 6.1-rt 6.12 6.1-arm64); do
    for name in spans marked; do
        guest_program "$kernel" $name -O2 -w -pthread -I"$WORK" <"$programs/$name.c"
    done
    boot "$kernel" --cpus 2 <<'EOF'
why() { out=$1 && shift && perfwhen why --json -o "$out.json" "$@"; }
why tail --in to_neighbour 'blocked > 100ms' -- spans to_neighbour
why longjmp --in jumps_out 'blocked > 100ms' -- spans jumps_out
why forks --in with_cold_part --than 5s -- spans forks
why syscall --in 'syscall:fl*' 'blocked > 100ms' -- spans flock 400000
why usdt --from 'usdt:shop:order__start(item=+0($arg2):string)/item~"pi*"/' --to usdt:shop:order__done --than 20ms -- marked 10
why kernel --in locks_lock_inode_wait 'blocked > 100ms' -- spans flock 400000
why kprobes --from 'kprobe:ksys_write(fd=$arg1:s32,size=$arg3:u64)/size==4/' --to kretprobe:ksys_write --than 5s -- spans jobs
why timers -a --from timer:hrtimer_start --to timer:hrtimer_expire_entry --key hrtimer --than 200ms -- sleep 0.3
why idle -a --from timer:hrtimer_expire_entry --to timer:hrtimer_expire_exit --than 5s -- sleep 0.3
sleep 1
cat /sys/kernel/tracing/kprobe_events /sys/kernel/tracing/uprobe_events | wc -l >left
EOF
    one_in() { echo "any(.type == \"summary\" and .spans == $1 and .stalls == 1 and .unfinished == 0)"; }
    expect "a span lasts through tail calls" tail.json "$(one_in 100) and any(.cause == \"sleep\")"
    expect "longjmp ends a span" longjmp.json "$(one_in 100) and all(.type != \"stall_open\")"
    expect "children keep their probes" forks.json 'any(.spans == 100)'
    expect "a system call has its path" syscall.json "$(one_in 201) and any(.syscall.path == \"/out/ledger\")"
    expect "USDT probes have arguments" usdt.json "$(one_in 1) and any(.from.fields.item == \"piano\" and .to.fields.arg2 == -5)"
    expect "a kernel function is a span" kernel.json 'any(.cause == "lock" and .span == "locks_lock_inode_wait") and any(.spans >= 201)'
    expect "kprobes have arguments and filters" kprobes.json 'any(.spans == 100)'
    expect "a key pairs with an interrupt" timers.json 'any(.type == "stall" and .comm == "sleep" and .cause == "sleep")'
    expect "an idle CPU's spans are counted" idle.json 'any(.spans > 3 and .unfinished == 0)'
    expect_text "no probe is left" left '^0$'
done

#!/usr/bin/env bash
# What `why --in` adds to a fast call, beside funclatency from libbpf-tools and bpftrace. Needs root.
source "$(dirname "$0")/lib.sh"
have funclatency bpftrace cc || exit 0

# It waits for a line, warms up while the probes settle, and prints the CPU time of one call in nanoseconds.
# With COLD set it does not warm up.
program caller -O2 <<'EOF'
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
static volatile int sink;
__attribute__((noipa)) int inner(int n) { return sink += n; }
__attribute__((noipa)) int handle(int n) { return inner(n) + inner(n + 1) + n; }
int main(int argc, char **argv) {
    struct timespec start, end;
    getchar();
    for (int n = getenv("COLD") ? 100000 : 0; n < 100000; n++) argv[1][0] == 'h' ? handle(n) : getppid();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (int n = 0; n < 100000; n++) argv[1][0] == 'h' ? handle(n) : getppid();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / 100000);
}
EOF
caller=$WORK/bin/caller

# call_ns CALL COMMAND...: the time of a call under COMMAND, in which PID stands for the caller's.
call_ns() {
    local pid tool
    for _ in $(seq "${ROUNDS:-5}"); do
        { sleep 2.5 && echo; } | "$caller" "$1" &
        pid=$!
        # Until its exec, that process is still a shell.
        sleep 0.1
        local command=("${@:2}")
        env --default-signal=INT "${command[@]//PID/$pid}" >/dev/null 2>&1 &
        tool=$!
        wait $pid
        kill -INT $tool 2>/dev/null || true
        wait $tool || true
    done | median
}

added_ns() { calculate "$(call_ns "$@") - $alone"; }

# timing START END: bpftrace's program for the same histogram.
timing() { echo "$1 { @s[tid] = nsecs } $2 /@s[tid]/ { @ = hist(nsecs - @s[tid]); delete(@s[tid]) }"; }

alone=$(echo | "$caller" handle)
ours=$(added_ns handle perfwhen why -p PID --in handle)
row "why --in, added to a call" 1 ns "$ours" funclatency "$(added_ns handle funclatency "$caller:handle")"
cold=$(COLD=1 ROUNDS=1 added_ns handle perfwhen why -p PID --in handle)
measured "why --in, added before the probes move to the callers" ms "$(calculate "($cold - $ours) / 10")"
script=$(timing "uprobe:$caller:handle" "uretprobe:$caller:handle")
row "why --in, added to a call" 1 ns "$ours" bpftrace "$(added_ns handle bpftrace -p PID -e "$script")"

alone=$(echo | "$caller" getppid)
ours=$(added_ns getppid perfwhen why -p PID --in syscall:getppid)
script=$(timing tracepoint:syscalls:sys_enter_getppid tracepoint:syscalls:sys_exit_getppid)
row "why --in syscall:, added to a call" 1 ns "$ours" bpftrace "$(added_ns getppid bpftrace -e "$script")"

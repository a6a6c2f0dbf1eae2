#!/usr/bin/env bash
# The peak memory of `report` for a million distinct stacks, in each format.
# shellcheck source=benches/peers/lib.sh
source "$(dirname "$0")/lib.sh"
have perf /usr/bin/time || exit 0

# Each system call is made at the end of another random path of ten calls.
program paths -O1 -fno-omit-frame-pointer <<'END'
#include <stdint.h>
#include <unistd.h>
#define EACH(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11) f(12) f(13) f(14) f(15)
static void (*steps[16])(uint64_t path, int depth);
static volatile int calls;
#define DEFINE(n) static void step##n(uint64_t path, int depth) { \
    if (depth) steps[path & 15](path >> 4, depth - 1); else getppid(); calls++; }
EACH(DEFINE)
#define LIST(n) step##n,
static void (*steps[16])(uint64_t, int) = {EACH(LIST)};
int main(void) {
    uint64_t random = 88172645463325252;
    for (int i = 0; i < 1000000; i++) {
        random ^= random << 13, random ^= random >> 7, random ^= random << 17;
        steps[random >> 60](random, 10);
    }
}
END
perf record -q -e syscalls:sys_enter_getppid -g -m 8M --no-bpf-event -B -N -o stacks.data -- paths
perfwhen report -q -i stacks.data -o stacks.folded
limit "distinct stacks that were recorded" '>= 950000' stacks "$(wc -l <stacks.folded)"

# Each target is half of what the format once took.
while read -r format from_data from_text; do
    limit "memory for 1M stacks as $format" "<= $from_data" MB \
        "$(command_peak_mb perfwhen report -q -i stacks.data --format "$format")"
    limit "memory for 1M folded stacks as $format" "<= $from_text" MB \
        "$(command_peak_mb perfwhen report -q -i stacks.folded --format "$format")"
done <<'END'
table 270 135
tree 365 340
folded 385 365
svg 335 315
html 285 245
pprof 285 125
END

#!/usr/bin/env bash
# The memory of watches whose hits land all over a busy machine: in many programs, in thousands of
# short processes, and in stacks that never repeat. DURATION is in seconds. Needs root.
source "$(dirname "$0")/lib.sh"
have cc rustc python3 || exit 0

DURATION=${DURATION:-50}

# Calls 2,000 functions at random, 30 deep, and exits after a tenth of a second.
{
    echo '#include <stdlib.h>
        #include <time.h>
        #include <unistd.h>
        extern void (*const functions[])(int);'
    for index in {1..2000}; do
        echo "void a_function_with_a_name_of_the_usual_length_$index(int depth) {
            if (depth) functions[rand() % 2000](depth - 1); else for (volatile int i = 0; i < 9999; i++) {} }"
    done
    echo 'void (*const functions[])(int) = {' a_function_with_a_name_of_the_usual_length_{1..2000}, '};'
    echo 'int main(void) { srand(getpid()); while (clock() < CLOCKS_PER_SEC / 10) functions[0](30); }'
} | program wander -g -fno-omit-frame-pointer
echo 'int main(void) { return 0; }' >small.c
echo 'fn main() { println!("{:?}", std::env::vars().collect::<std::collections::BTreeMap<_, _>>()); }' >small.rs

keep_running() { while :; do "$@" >/dev/null 2>&1 || true; done; }
keep_running wander &
keep_running cc -O2 -include stdio.h small.c -o small-c &
keep_running rustc -O small.rs -o small-rs &
keep_running python3 -c 'import asyncio, decimal, json, sqlite3' &

always=(hrtimer -e sched:sched_switch --period 2ms -g 'sched_switch < 1000000')
names=("hrtimer -g, always true" "the same with -o x.html" "why -a")
pids=()
watch_with() {
    perfwhen "$@" >/dev/null 2>&1 &
    pids+=($!)
}
watch_with "${always[@]}"
watch_with "${always[@]}" -o profile.html
watch_with why -a

sleep "$((DURATION / 2))"
halfway=()
for pid in "${pids[@]}"; do halfway+=("$(peak_mb "$pid")"); done
sleep "$((DURATION / 2))"
for index in "${!pids[@]}"; do
    peak=$(peak_mb "${pids[index]}")
    limit "${names[index]}, on a busy machine: peak memory" "< 64" MB "$peak"
    limit "${names[index]}: its growth in the second half" "< 8" MB "$(calculate "$peak - ${halfway[index]}")"
done

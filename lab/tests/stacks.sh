#!/usr/bin/env bash
# Stacks where the host cannot go: on arm64, in modules, and with the kernel's symbols hidden.
source "$(dirname "$0")/../lib.sh"

workload() {
    guest_program "$1" "$2" -O2 -pthread -fomit-frame-pointer "${@:3}" \
        <"$ROOT/crates/resolve/tests/it/recursive.c"
}

# nearly_all WHAT FILE CONDITION: expects jq's CONDITION of 99% of the samples that are in the workload.
# shellcheck disable=SC2016
nearly_all() {
    expect "$1" "$2" 'def has($name): any(.stack[]; .symbol == $name);
        map(select(.type == "sample")) | (map(has("recurse")) | index(true)) as $first | .[$first:]
        | length > 100 and (map(select('"$3"')) | length) >= 0.99 * length'
}
WHOLE='has("main") and (.truncated | not)'

for kernel in $(kernels 6.1-arm64); do
    # The cross compiler looks for linkers under its own prefix only.
    mkdir -p "$WORK/linkers"
    ln -sf "$(command -v ld.lld)" "$(command -v ld.mold)" "$WORK/linkers"
    for linker in bfd lld mold; do
        workload "$kernel" $linker -B "$WORK/linkers" -fuse-ld=$linker
    done
    workload "$kernel" static -static -DNO_LIBRARIES
    workload "$kernel" signed -mbranch-protection=standard
    workload "$kernel" tableless -fno-omit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables
    boot "$kernel" --cpus 1 --timeout 900 <<'EOF'
sample() {
    perfwhen record -q -e cpu-clock -F 99 --call-graph dwarf --duration 4 -o /tmp/$1.data $4 -- $2 $3 || true
    perfwhen script --json -i /tmp/$1.data >$1.json
}
for build in bfd lld mold static signed tableless; do sample $build $build sort; done
for mode in clock signal kernel; do sample $mode bfd $mode; done
sample raw bfd signal --keep-stacks
cp /tmp/raw.data .
mkdir -p symfs$BIN && cp $BIN/bfd symfs$BIN
EOF
    for build in bfd lld mold static signed; do
        nearly_all "$build: stacks reach main through qsort" $build.json "$WHOLE"
    done
    nearly_all "code without tables reaches main, or says that it does not" tableless.json 'has("main") or .truncated'
    expect "code without tables is unwound" tableless.json 'map(select(any(.stack[]?; .symbol == "main"))) | length > 50'
    nearly_all "stacks cross the vDSO" clock.json "$WHOLE"
    nearly_all "stacks cross signal frames" signal.json "$WHOLE"' and has("take_signal")'
    nearly_all "kernel frames continue into user frames" kernel.json "$WHOLE"
    expect "kernel frames are named" kernel.json 'any(.[].stack[]?; .symbol == "el0_svc")'
    "$(host_binary)" script --json -i "$OUT/raw.data" --symfs "$OUT/symfs" >"$OUT/host.json" 2>/dev/null
    expect "without the guest's libraries, the host claims no whole stack" host.json \
        'map(select(.type == "sample" and any(.stack[]; .symbol == "sort"))) | length > 0 and all(.truncated)'
done

for kernel in $(kernels 6.1 6.12); do
    irqoff_module "$kernel"
    workload "$kernel" workload
    boot "$kernel" --cpus 2 <<'EOF'
perfwhen record -q -a -g -e cpu-clock -F 199 -o /tmp/module.data -- sh -c '
    workload kernel & sleep 1; kill $!
    insmod $BIN/irqoff.ko
    for i in 1 2 3 4 5; do echo 20 >/sys/module/irqoff/parameters/ms; done
    sleep 1; rmmod irqoff'
perfwhen script --json -i /tmp/module.data >module.json

# The same frames, from the kernel's answers and from a copy of its list.
insmod $BIN/irqoff.ko
perfwhen record -q -g -e kprobe:irqoff_hold -o /tmp/asked.data -- sh -c 'echo 1 >/sys/module/irqoff/parameters/ms'
cat /proc/kallsyms >/tmp/kallsyms
perfwhen script --json -i /tmp/asked.data >asked.json
perfwhen script --json -i /tmp/asked.data --kallsyms /tmp/kallsyms >>asked.json
perfwhen hrtimer -a -g -F 20 -o /dev/null idle -- sh -c 'sleep 1; cat /proc/$PPID/fdinfo/*' >descriptors || true
rmmod irqoff

echo 2 >/proc/sys/kernel/kptr_restrict
perfwhen hrtimer -g --json -F 99 --duration 2 -o hidden.json 1 -- workload kernel 2>hidden.log || true
echo "{\"warnings\": $(grep -c kptr_restrict hidden.log)}" >>hidden.json
EOF
    expect "a module that came and went is named" module.json \
        'any(.[].stack[]?; .symbol == "irqoff_hold" and .module == "[irqoff]")'
    expect "the kernel's answers agree with its list" asked.json \
        'map(.stack | map(select(.kernel))) | length == 2 and .[0] == .[1] and .[0][0].module == "[irqoff]"'
    expect_text "the program that asks it is kept" descriptors 'prog_type:.31$'
    expect "a hidden kernel is one frame" hidden.json \
        'map(select(.type == "hit") | [.stack[] | select(.kernel) | .symbol]) | unique | . - [[]] == [["[kernel]"]]'
    expect "and one warning" hidden.json 'last.warnings == 1'
done

#!/usr/bin/env bash
# usage: PERFWHEN=BINARY make.sh FOLDER
# Keeps one small file of each kind that BINARY stores, made in a guest, with what BINARY reads in
# them. Make a new folder when a stored form gets a new version, and never remake an old one.
# shellcheck source=lab/lib.sh
source "$(dirname "$0")/../../../../lab/lib.sh"

# It is static, so that a reader finds no names of its own for the C library.
guest_program 6.1 phases -static -O0 -fno-omit-frame-pointer -pthread <"$ROOT/bins/perfwhen/tests/programs/phases.c"
boot 6.1 --cpus 2 <<'EOF'
cp "$BIN/phases" /tmp/phases
perfwhen hrtimer -C 1 -e page-faults,syscalls:sys_enter_getppid -F 20 -g --json -o log.json --record ticks.data \
    --snapshot /tmp/kept --before 200ms 'comm == "worker"' -- \
    /tmp/phases cpu=1 fifo=7 name=worker calls=5 spin=150 faults=100 spin=150 name=rest spin=100
mv /tmp/kept/* snapshot.data
perfwhen record -g -F 50 -o profile.data -- /tmp/phases name=worker spin=300
rm /tmp/phases
for name in profile snapshot; do perfwhen report -q --format folded -i $name.data >$name.folded; done
EOF
mkdir "$1"
install -m 644 "$OUT"/* "$1"

# shellcheck shell=bash
# Sourced by the scripts in lab/tests, which look like this:
#
#   source "$(dirname "$0")/../lib.sh"
#   for kernel in $(kernels 6.1 6.12 6.1-arm64); do
#       boot "$kernel" --cpus 2 <<'EOF'
#   perfwhen stat --json -o /out/stat.json -- true
#   EOF
#       expect "task-clock counts" stat.json 'any(.event == "task-clock" and .count > 0)'
#   done
#
# A script exits 1 if a boot or an expectation failed.
set -euo pipefail
# shellcheck source=.ci/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../.ci/lib.sh"

WORK=$(mktemp -d)
# What is put here is on the guest's PATH.
GUEST_BIN=$WORK/bin
# The /out of the last boot.
OUT=$WORK/out
mkdir "$GUEST_BIN"
chmod 755 "$WORK" "$GUEST_BIN"
passed=0 failed=0 booted=''

conclude() {
    local status=$?
    ((status == 0)) || failed=$((failed + 1))
    echo "$passed passed, $failed failed"
    if ((failed)); then echo "the last guest's files are in $OUT" >&2; else rm -rf "$WORK"; fi
    exit $((failed > 0))
}
trap conclude EXIT

# kernels NAME...: those of the names that $KERNELS allows.
kernels() {
    local name
    for name; do
        if [[ " ${KERNELS:-$*} " == *" $name "* ]]; then echo "$name"; fi
    done
}

# guest_binary KERNEL: the path of the perfwhen to copy.
guest_binary() {
    [[ $1 == *arm64 ]] || { host_binary; return; }
    [[ -n ${PERFWHEN_ARM64-} ]] || (cd "$ROOT" && lab/cargo-arm64 build -q --release --locked) || return
    realpath -e "${PERFWHEN_ARM64:-$TARGET/aarch64-unknown-linux-gnu/release/perfwhen}"
}

# guest_program KERNEL NAME [FLAG]... <SOURCE: compiles C into a program on the guest's PATH.
guest_program() {
    local cc=cc
    [[ $1 != *arm64 ]] || cc=aarch64-linux-gnu-gcc
    "$cc" -x c - -o "$GUEST_BIN/$2" "${@:3}"
}

# irqoff_module KERNEL: builds the module that the guest loads with `insmod "$BIN/irqoff.ko"`.
irqoff_module() {
    local cache=${XDG_CACHE_HOME:-$HOME/.cache}/guest/$1
    [[ -d $cache ]] || "$ROOT/lab/guest" --kernel "$1" -- true
    [[ -e $cache/irqoff-$1.ko ]] || (cd "$cache" && "$ROOT/lab/irqoff/build" "$1")
    cp "$cache/irqoff-$1.ko" "$GUEST_BIN/irqoff.ko"
}

# boot KERNEL [OPTION OF lab/guest]... <SCRIPT: runs SCRIPT with `sh -e`, as root, in /out.
boot() {
    local binary
    booted=$1
    binary=$(guest_binary "$1")
    install "$binary" "$GUEST_BIN/perfwhen"
    { echo "export BIN=$GUEST_BIN PATH=$GUEST_BIN:\$PATH; cd /out" && cat; } >"$GUEST_BIN/script"
    rm -rf "$OUT"
    check "the script runs to its end" \
        "$ROOT/lab/guest" --kernel "$@" --copy "$GUEST_BIN" --out "$OUT" -- sh -e "$GUEST_BIN/script"
}

# check WHAT COMMAND...: expects COMMAND to succeed on the host.
check() {
    if "${@:2}"; then
        passed=$((passed + 1)) && echo "ok      $booted: $1"
    else
        failed=$((failed + 1)) && echo "FAILED  $booted: $1"
    fi
}

# expect WHAT FILE FILTER: expects jq's FILTER to be true of the array of /out/FILE's JSON lines.
expect() { check "$1" holds "$OUT/$2" jq --slurp --exit-status "$3"; }

# expect_text WHAT FILE PATTERN: expects a line of /out/FILE to match an extended regular expression.
expect_text() { check "$1" holds "$OUT/$2" grep -E -e "$3"; }

holds() {
    "${@:2}" "$1" >/dev/null || { tail -n 8 "$1" | cut -c -400 >&2 && return 1; }
}

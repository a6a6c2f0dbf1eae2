#!/usr/bin/env bash
# Naming addresses beside blazesym and addr2line. The large program is perfwhen with full debug info,
# which takes minutes to build; LARGE_BINARY names another.
# shellcheck source=benches/peers/lib.sh
source "$(dirname "$0")/lib.sh"

if [[ -z ${LARGE_BINARY-} ]]; then
    (cd "$ROOT" && CARGO_PROFILE_RELEASE_DEBUG=2 cargo build -q --release --target-dir "$TARGET/with-debug-info")
    export LARGE_BINARY=$TARGET/with-debug-info/release/perfwhen
fi
criterion symbolize --warm-up-time 0.5 --measurement-time 2

ms() { calculate "$(criterion_ns "$1") / 1e6"; }
for size in small large; do
    for peer in blazesym addr2line; do
        row "name the first address, $size program" 1 ms "$(ms "$size-first/ksym")" $peer "$(ms "$size-first/$peer")"
        row "name 100,000 addresses, $size program" 2 ms "$(ms "$size-batch/ksym")" $peer "$(ms "$size-batch/$peer")"
    done
done

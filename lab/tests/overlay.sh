#!/usr/bin/env bash
# Names of files that overlayfs has copied up, where older kernels give a mapping the copy's inode.
source "$(dirname "$0")/../lib.sh"

for kernel in $(kernels 6.1 6.12); do
    for name in ours other; do
        guest_program "$kernel" $name -O1 -Wl,--build-id=none -DNAME=${name}_spin <<'EOF'
#include <unistd.h>
__attribute__((noinline)) void NAME(void) { for (;;) __asm__ volatile(""); }
int main(void) { alarm(60); NAME(); }
EOF
    done
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/guest/$kernel
    [[ -d $cache ]] || "$ROOT/lab/guest" --kernel "$kernel" -- true
    xzcat --force "$(find "$cache" -name 'overlay.ko*')" >"$GUEST_BIN/overlay.ko"
    boot "$kernel" --cpus 1 <<'EOF'
insmod $BIN/overlay.ko
mkdir -m 777 /tmp/layers && mount -t tmpfs layers /tmp/layers && cd /tmp/layers
mkdir lower upper work merged
cp $BIN/ours lower/app
mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work merged
chmod 775 merged/app
sleep 1
echo 2 >/proc/sys/kernel/perf_event_paranoid
sample() {
    $2 "$BIN/perfwhen record -q -e cpu-clock:u -F 99 --duration 1 -o $1.data $3" || true
    perfwhen script --json -i $1.data >/out/$1.json
}
sample launched "sh -c" "-- merged/app"
sample unprivileged "su user -c" "-- merged/app"
merged/app &
sample attached "sh -c" "-p $!"
cp $BIN/other merged/new && mv merged/new merged/app
sleep 1
sample replaced "sh -c" "-p $!"
kill $!
EOF
    for run in launched unprivileged attached replaced; do
        expect "$run: a binary that was chmod-ed has its own names" $run.json \
            '[.[].stack[]?.symbol] | any(. == "ours_spin") and all(. != "other_spin")'
    done
done

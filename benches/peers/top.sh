# top beside perf top: own CPU, with whole stacks at one rate, drawing in a terminal.
source "$(dirname "$0")/lib.sh"
have perf tmux || exit 0

# The same deep, varied stacks as in record.sh, until it is killed.
program busy -O1 -g -fno-omit-frame-pointer <<'END'
#include <stdlib.h>
static int compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }
__attribute__((noinline)) static int descend(int depth, unsigned *seed) {
    if (depth) return descend(depth - 1, seed) + 1;
    int numbers[256];
    for (int i = 0; i < 256; i++) numbers[i] = rand_r(seed) % 1000;
    qsort(numbers, 256, sizeof(int), compare);
    return numbers[0];
}
int main(void) {
    for (unsigned seed = 1;;) descend(rand_r(&seed) % 30, &seed);
}
END
busy &

# viewer_ms COMMAND...: its CPU time in the first 8 s, start-up included.
viewer_ms() {
    local terminal=(tmux -f /dev/null -S "$WORK/$1.socket") used
    HOME=$WORK "${terminal[@]}" new-session -d -x 160 -y 50 "$@"
    sleep 8
    used=$(cpu_ms "$("${terminal[@]}" display -p '#{pane_pid}')")
    "${terminal[@]}" capture-pane -p >screen.txt
    "${terminal[@]}" kill-server
    grep -q ' compare\| descend' screen.txt || { cat screen.txt >&2 && return 1; }
    echo "$used"
}
ours=$(viewer_ms perfwhen top -F 4000 -d 2)
theirs=$(viewer_ms perf top -g -F 4000 -d 2)
row "top at 4 kHz for 8 s, own CPU" 2 ms "$ours" "perf top -g" "$theirs"
theirs=$(viewer_ms perf top -F 4000 -d 2)
measured "perf top without stacks, own CPU" ms "$theirs"

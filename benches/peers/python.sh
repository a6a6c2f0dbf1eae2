# What Python stacks at 1 kHz take from a program, beside py-spy.
source "$(dirname "$0")/lib.sh"
[[ -e $TOOLS/py-spy/bin/py-spy ]] || { /usr/bin/python3 -m venv "$TOOLS/py-spy" && "$TOOLS/py-spy/bin/pip" -q install py-spy; } >&2
PATH=$PATH:$TOOLS/py-spy/bin

# It times itself, so that a tool's start-up does not count. Its stacks are some 20 frames deep.
cat >work.py <<'EOF'
import json, time

def parse(text): return sum(len(item["tags"]) for item in json.loads(text))
def score(n): return sum(i * i % 7 for i in range(n))
def handle(depth, text): return handle_next(depth - 1, text) if depth else parse(text) + score(3000)
def handle_next(depth, text): return handle(depth, text)

text = json.dumps([{"id": i, "tags": ["a", "b"]} for i in range(100)])
time.sleep(0.2)
start = time.perf_counter()
for _ in range(6000): handle(8, text)
print(time.perf_counter() - start, file=open("seconds", "w"))
EOF

# The machine's speed drifts, so the tools take turns.
tools=(
    ""
    "py-spy record -r 1000 -f raw -o spy.txt --"
    "perfwhen record -q -F 1000 -g --"
    "perfwhen record -q -F 1000 --call-graph dwarf --"
    "perfwhen record -q -F 1000 -g --no-interpreter --"
)
for _ in $(seq "${ROUNDS:-9}"); do
    for index in "${!tools[@]}"; do
        rm -f seconds
        # py-spy can fail at its child's exit.
        ${tools[index]} /usr/bin/python3 work.py >/dev/null 2>&1 || true
        cat seconds >>"times-$index"
    done
done
slowdown() { paste "times-$1" times-0 | awk '{ print 100 * ($1 / $2 - 1) }' | median; }
row "Python stacks at 1 kHz, slowdown" 10 % "$(slowdown 2)" py-spy "$(slowdown 1)"
row "The same with whole native stacks" 10 % "$(slowdown 3)" "py-spy, without them" "$(slowdown 1)"
measured "The same with --no-interpreter" % "$(slowdown 4)"

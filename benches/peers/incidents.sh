#!/usr/bin/env bash
# A million lines of a fleet's logs grouped by cause and place, beside jq. Needs 1.1 GB of disk.
# shellcheck source=benches/peers/lib.sh
source "$(dirname "$0")/lib.sh"
have jq python3 /usr/bin/time || exit 0

lines=${LINES_OF_LOG:-1000000}

# make_log LINES HITS: each incident follows that many hits. They fall into 40 groups.
make_log() {
    python3 - "$@" <<'END'
import json, random, sys
lines, hits = map(int, sys.argv[1:])
random.seed(1)
def frame(name, module="/usr/bin/shop"):
    return {"address": hex(random.getrandbits(46)), "symbol": name, "module": module, "offset": "0x2b0", "kernel": False}
def stack():
    leaf = frame(random.choice(["hash", "compare", "parse"]))
    callers = [frame(name) for name in (f"job_{random.randrange(40)}", "dispatch", "serve", "main")]
    return json.dumps([leaf, *callers, frame("__libc_start_call_main", "/usr/lib/libc.so.6")], separators=(",", ":"))
stacks = [stack() for _ in range(10000)]
for line in range(lines):
    start = line * 30_000_000
    unix = start + 1_772_323_200 * 10**9
    host = f'"host":"web-{line // (hits + 1) % 200}","cpu":1'
    task = '"pid":7,"tid":7,"comm":"shop","cgroup":"/shop"'
    if line % (hits + 1) < hits:
        head = f'"hit","time_ns":{start},"unix_ns":{unix},{host},{task},"period_ns":50000000,"periods":1,"counts":{{}}'
    else:
        end = start + random.randrange(10**9)
        head = f'"incident","start_ns":{start},"end_ns":{end},"start_unix_ns":{unix},{host},"hits":1,"tasks":[{{{task}}}]'
    print(f'{{"type":{head},"stack":{random.choice(stacks)},"truncated":false}}')
END
}

# It streams, and is told which frame is the place.
cat >group.jq <<'EOF'
reduce (inputs | select(.type == "incident")) as $it ({};
  ($it.end_ns - $it.start_ns) as $ns | .[$it.stack[1].symbol] |= {count: (.count + 1), total: (.total + $ns), max: ([.max, $ns] | max)})
| to_entries | sort_by(-.value.total)[]
EOF

for hits in 4 0; do
    label="$lines lines, $((100 / (hits + 1)))% incidents"
    make_log "$lines" $hits >log.json
    [[ $(perfwhen incidents --json log.json | grep -c '"type":"group"') == 40 ]]
    ours=$(wall_ms 'perfwhen incidents log.json' --runs 3)
    # One run of jq is long enough.
    jq_seconds=$(/usr/bin/time -f %e jq -nc -f group.jq log.json 2>&1 >/dev/null)
    row "incidents in $label" 10 ms "$ours" jq "$(calculate "1000 * $jq_seconds")"
done
limit "memory for $label" '<= 32' MB "$(command_peak_mb perfwhen incidents log.json)"

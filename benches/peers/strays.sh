#!/usr/bin/env bash
# A CPython with debug info and no frame pointers, as pyenv builds it. Its stacks stray, and its addresses are many.
# PYTHON names one, if python3 is not.
# shellcheck source=benches/peers/lib.sh
source "$(dirname "$0")/lib.sh"
PYTHON=${PYTHON:-python3}
have perf hyperfine "$PYTHON" || exit 0

cat >parse.py <<'END'
import json, re, sys, time
end = time.monotonic() + int(sys.argv[1])
while time.monotonic() < end:
    re.findall(r"\d+", json.dumps([{"n": n, "s": str(n)} for n in range(30000)]))
END
ours=$(own_cpu_ms "perfwhen record -q -a -g --no-interpreter -o ours.data" "$PYTHON" parse.py 15)
theirs=$(own_cpu_ms "perf record -q -a -g -e cpu-clock -F 4000 --no-bpf-event -N -o perf.data" "$PYTHON" parse.py 15)
row "record's own CPU, 15 s of Python, native frames only" 2 ms "$ours" "perf record" "$theirs"

cat >varied.py <<'END'
import ast, collections, decimal, difflib, inspect, json, pickle, re, sys, time
source = inspect.getsource(difflib)
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    compile(ast.unparse(ast.parse(source)), "source", "exec")
    words = collections.Counter(re.findall(r"\w+", source))
    rows = [{"word": word, "share": str(decimal.Decimal(n) / 7)} for word, n in words.items()]
    sorted(pickle.loads(pickle.dumps(json.loads(json.dumps(rows * 5)))), key=str)
    difflib.SequenceMatcher(None, source[:2000], source[500:2500]).ratio()
END
perf record -q -g -e cpu-clock -F 20000 -m 8M --no-bpf-event -N -o varied.data "$PYTHON" varied.py 9.25
race "report --format tree, 185,000 stray stacks" 5 "perfwhen report -q --format tree -i varied.data" \
    "perf report --no-inline" "perf report --stdio --no-inline -i varied.data" --runs 3

"""usage: check-perfetto.py TRACE <SUMMARY

Reads an export with Perfetto's own schema. Fails if it has a field that the schema lacks, or if
the run times that follow from its switches differ from those of `timeline --json`.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "the schema lacks some fields"

kinds: Counter[str] = Counter()
run_ns: Counter[int] = Counter()
running: dict[int, tuple[int, int]] = {}
for packet in trace.packet:
    if packet.HasField("track_event"):
        kinds[TrackEvent.Type.Name(packet.track_event.type)] += 1
    cpu = packet.ftrace_events.cpu
    for event in packet.ftrace_events.event:
        kinds[event.WhichOneof("event")] += 1
        if event.HasField("sched_switch"):
            tid, since_ns = running.get(cpu, (0, event.timestamp))
            assert tid == event.sched_switch.prev_pid and since_ns <= event.timestamp, event
            run_ns[tid] += event.timestamp - since_ns
            running[cpu] = (event.sched_switch.next_pid, event.timestamp)

expected: Counter[int] = Counter()
for row in map(json.loads, sys.stdin):
    if row["type"] == "task":
        expected[row["tid"]] += row["run_ns"]
assert expected and all(run_ns[tid] == ns for tid, ns in expected.items()), (run_ns, expected)
assert kinds["sched_waking"] and kinds["generic"], kinds
assert kinds["TYPE_SLICE_BEGIN"] == kinds["TYPE_SLICE_END"] > 0, kinds

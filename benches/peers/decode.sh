#!/usr/bin/env bash
# Decoding one sample beside the two other decoders, and merging rings by time.
source "$(dirname "$0")/lib.sh"

criterion decode --warm-up-time 0.3 --measurement-time 1.5
each() { calculate "$(criterion_ns "$1") / $2"; }
for shape in "group read" "24 frames" raw; do
    ours=$(each "$shape/perfring" 1000)
    row "decode, $shape" 20 ns "$ours" perf-event-data "$(each "$shape/perf-event-data" 1000)"
    row "decode, $shape" 5 ns "$ours" linux-perf-event-reader "$(each "$shape/linux-perf-event-reader" 1000)"
done
for cpus in 2 16 256; do
    measured "merge a record, $cpus CPUs" ns "$(each "merge/$cpus" 25600)"
done

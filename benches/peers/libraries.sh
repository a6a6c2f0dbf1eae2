#!/usr/bin/env bash
# Each library's entry points at two sizes, beside a peer where there is one.
source "$(dirname "$0")/lib.sh"

criterion libraries --warm-up-time 0.2 --measurement-time 0.8 2>/dev/null
# The work, the size and the peer, if any.
find criterion -path '*/new/benchmark.json' -exec jq -rs '
    group_by([.group_id, (.value_str | tonumber)])[]
    | [.[0].group_id, .[0].value_str, (.[].function_id | select(. != "perfwhen"))] | @tsv' {} + >works
while IFS=$'\t' read -r work size peer; do
    each() { calculate "$(criterion_ns "$work/$1/$size") / $size"; }
    if [[ $peer ]]; then
        row "$work, each of $size" 2 ns "$(each perfwhen)" "$peer" "$(each "$peer")"
    else
        measured "$work, each of $size" ns "$(each perfwhen)"
    fi
done <works

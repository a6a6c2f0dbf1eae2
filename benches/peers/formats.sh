#!/usr/bin/env bash
# Each command that reads, in each format, on a real build and on ten times as many of its samples.
# TRACE_DAT names a trace.dat to read beside trace-cmd.
source "$(dirname "$0")/lib.sh"
have perf hyperfine cargo || exit 0

record=(perf record -q -a -g -e cpu-clock --no-bpf-event -N)
"${record[@]}" -F 250 -o usual.data -- "${record[@]}" -F 2500 -o large.data -- \
    cargo build -q --locked --manifest-path "$ROOT/Cargo.toml" --target-dir build -p perfwhen-ksym

# versus WORDS PEER_WORDS: FILE stands for the recording.
versus() {
    race "$size: $(sed -E "s/( -i)? FILE//" <<<"$1")" 2 "perfwhen ${1//FILE/$file}" "${2%% -*}" "${2//FILE/$file}" --runs 2
}

for file in usual.data large.data; do
    size="$(perfwhen info --json $file | jq .samples) samples"
    versus "report -i FILE" "perf report --stdio --no-inline -g none -i FILE"
    versus "report -i FILE --json" "perf report --stdio --no-inline -g none -i FILE"
    versus "report -i FILE --format tree" "perf report --stdio --no-inline -i FILE"
    # Other tools make these from perf script's text, which is then only the first step.
    script=$(wall_ms "perf script --no-inline -i $file" --runs 2)
    for words in script "script --json" "report --format "{folded,svg,html,pprof}; do
        row "$size: $words" 2 ms "$(wall_ms "perfwhen $words -i $file" --runs 2)" "perf script" "$script"
    done
    versus "info FILE" "perf report --stats -i FILE"
    for words in "report --sort line" "report --diff usual.data" "timeline --format "{html,perfetto}; do
        measured "$size: $words" ms "$(wall_ms "perfwhen $words -i $file" --runs 2)"
    done
done

race "list" 2 "perfwhen list" "perf list" "perf list" --runs 5
measured "doctor" ms "$(wall_ms "perfwhen doctor" --runs 5 --ignore-failure)"

if [[ ${TRACE_DAT-} ]] && have trace-cmd; then
    file=$TRACE_DAT size="a trace.dat"
    for words in script "timeline --summary" "timeline --format html"; do
        versus "$words -i FILE" "trace-cmd report -i FILE"
    done
fi

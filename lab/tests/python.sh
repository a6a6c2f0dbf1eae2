#!/usr/bin/env bash
# Python's frames on the older kernels, and on arm64 with Debian's interpreter for it.
source "$(dirname "$0")/../lib.sh"

# unpack_python ARCH: prints the folder that holds a minimal Python, in the form of /usr.
unpack_python() (
    local home=${XDG_CACHE_HOME:-$HOME/.cache}/guest/python-$1
    local apt=(-qq -oAPT::Architecture="$1" -oAPT::Architectures="$1" -oDir::State::Lists="$WORK/apt"
        -oDir::State::status=/dev/null -oDir::Cache="$WORK/apt" -oAPT::Sandbox::User="$(id -un)")
    if [[ ! -d $home ]]; then
        mkdir -p "$WORK/apt/partial" "$WORK/$1" && cd "$WORK/$1"
        apt-get "${apt[@]}" update
        apt-get "${apt[@]}" download python3.11-minimal libpython3.11-minimal libexpat1 zlib1g
        for deb in *.deb; do dpkg -x "$deb" root; done
        cp -a root/lib/*-linux-gnu/* root/usr/lib
        # The guest looks for the libraries of whatever is executable.
        find root -name '*.py' -type f -exec chmod -x {} +
        mkdir -p "${home%/*}" && mv root/usr "$home"
    fi >&2
    echo "$home"
)

cp "$ROOT/bins/perfwhen/tests/it/python/scenes.py" "$GUEST_BIN"
for kernel in $(kernels 6.1 6.12 6.1-rt 6.1-arm64); do
    if [[ $kernel == *arm64 ]]; then home=$(unpack_python arm64); else home=$(unpack_python amd64); fi
    boot "$kernel" --copy "$home" --timeout 900 <<EOF
export LD_LIBRARY_PATH=$home/lib
scene="$home/bin/python3.11 -S \$BIN/scenes.py"
\$scene forever 1 at-once >/tmp/ready &
until [ -s /tmp/ready ]; do sleep 1; done
perfwhen record -q -e cpu-clock -F 20 --call-graph dwarf --duration 3 -p \$! -o /tmp/perf.data
perfwhen script --json -i /tmp/perf.data >record.json
perfwhen hrtimer -q -g --json --period 50ms --duration 3 "pid == \$!" >hrtimer.json
kill \$!
perfwhen why -q --json --than 400ms -- \$scene gil_busy 3 >why.json
EOF
    calls='[.stack[] | select(.runtime == "python") | .symbol] | .[:4] == ["spin", "Shop.price", "größe_計算", "calls"]'
    placed='all(.stack[]; .symbol != "[python frames together]")'
    expect "samples have Python's frames, in their places" record.json \
        "map(select(.type == \"sample\")) | length > 20 and (map(select(($calls) and $placed)) | length) > 0.9 * length"
    expect "hits have them" hrtimer.json "map(select(.type == \"hit\")) | (map(select($calls)) | length) > 10"
    expect "the GIL's holder is the culprit" why.json \
        'any(.type == "stall" and .cause == "lock" and any(.culprits[0].stack[]?; .symbol == "holding.<locals>.compress"))'
done

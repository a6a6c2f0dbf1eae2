# shellcheck shell=bash
# Shared by the scripts in .ci and benches.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
# Where .ci/install puts programs that Debian lacks.
TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/perfwhen-tools
export ROOT TARGET PATH=$PATH:$TOOLS/bin:/usr/sbin
shopt -s nullglob

failed_steps=()

# step NAME COMMAND...: runs one check. A failure is remembered, and later steps still run.
step() {
    local name=$1 start=$SECONDS result=ok
    shift
    echo "== $name" >&2
    "$@" || { result=FAILED && failed_steps+=("$name"); }
    echo "== $name: $result in $((SECONDS - start)) s" >&2
}

# Exits 1 if a step failed.
finish() {
    ((${#failed_steps[@]})) || return 0
    printf 'FAILED: %s\n' "${failed_steps[@]}" >&2
    exit 1
}

# Prints the path of the binary to test or time: $PERFWHEN, or else a fresh release build.
host_binary() {
    [[ -n ${PERFWHEN-} ]] || (cd "$ROOT" && cargo build -q --release --locked) || return
    realpath -e "${PERFWHEN:-$TARGET/release/perfwhen}"
}

# holds TEXT PATTERN: fails, and shows the text, unless one of its lines matches.
holds() { grep -qE -- "$2" <<<"$1" || { printf 'no /%s/ in:\n%s\n' "$2" "$1" >&2 && false; }; }

# Runs a command as nobody, with no environment.
without_root() { setpriv --reuid 65534 --regid 65534 --clear-groups env -i "$@"; }

#!/usr/bin/env bash
# Each kernel's verifier takes the emitted programs, and its JIT agrees with the VM.
# shellcheck source=lab/lib.sh
source "$(dirname "$0")/../lib.sh"

for kernel in $(kernels 6.1 6.12 6.1-arm64); do
    cargo=cargo
    [[ $kernel != *arm64 ]] || cargo=$ROOT/lab/cargo-arm64
    tests=$(cd "$ROOT" && "$cargo" test -q --locked -p perfwhen-condexpr --test it --no-run --message-format json |
        jq -r '.executable // empty')
    install "$tests" "$GUEST_BIN/condition-tests"
    boot "$kernel" <<'EOF'
CI=true condition-tests kernel verifier >tests.log
EOF
    expect_text "the kernel agrees with the VM" tests.log '^test .*the_kernel_agrees_with_the_vm \.\.\. ok'
done

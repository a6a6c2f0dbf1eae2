//! The assembler's output, its errors, and what the kernel says about a bad program.

use condexpr::bpf::{AssembleError, Assembler, Helper, Jump, Register::*, Size};
use perfring::bpf::{Program, ProgramType};

use crate::parse;

#[test]
fn the_listing_numbers_words_and_leaves_out_dead_code() {
    let mut asm = Assembler::new();
    let never = asm.label();
    asm.comment("a > 5s");
    parse("a > 5s").emit(&mut asm, R6, 16, never);
    asm.exit().bind(never).comment("unused").mov(R0, 2).exit();
    let expected = [
        "      ; a > 5s",
        "   0: r0 = *(u64 *)(r6 +16)",
        "   1: r1 = 0x12a05f200",
        "   3: if r0 s<= r1 goto 6",
        "   4: r0 = 1",
        "   5: goto 7",
        "   6: r0 = 0",
        "   7: exit\n",
    ];
    assert_eq!(asm.finish().unwrap().to_string(), expected.join("\n"));
}

#[test]
fn malformed_programs_are_errors() {
    let finish = |build: fn(&mut Assembler, condexpr::bpf::Label) -> &mut Assembler| {
        let mut asm = Assembler::new();
        let label = asm.label();
        build(&mut asm, label);
        asm.finish().unwrap_err()
    };
    assert_eq!(
        finish(|asm, label| asm.jump(label)),
        AssembleError::UnboundLabel
    );
    assert_eq!(finish(|asm, _| asm.mov(R0, 0)), AssembleError::MissingExit);
    let far_jump = finish(|asm, label| {
        asm.jump_if(R1, Jump::Eq, 0, label);
        (0..40_000)
            .fold(asm, |asm, _| asm.mov(R0, 0))
            .bind(label)
            .exit()
    });
    assert_eq!(far_jump, AssembleError::TooLarge);
    let far_slot = finish(|asm, label| {
        parse("b").emit(asm, R6, i16::MAX, label);
        asm.exit()
    });
    assert_eq!(far_slot, AssembleError::TooLarge);
}

#[test]
fn a_helper_gives_the_kernel_s_own_name_for_this_thread() {
    testkit::require_root!();
    let mut asm = Assembler::new();
    let never = asm.label();
    asm.mov(R1, R10)
        .add(R1, -16)
        .mov(R2, 16)
        .call(Helper::GetCurrentComm);
    let name = std::fs::read_to_string("/proc/thread-self/comm").unwrap();
    let name = name.trim_end();
    parse(&format!("comm == '{name}' && comm ~ '?{}*'", &name[1..]))
        .emit(&mut asm, R10, -40, never);
    asm.store(Size::U32, R10, -4, 41)
        .load(Size::U32, R1, R10, -4)
        .add(R0, R1)
        .exit();
    let code = asm.finish().unwrap();
    let program = Program::load("comm", ProgramType::RawTracepoint, code.instructions());
    assert_eq!(program.unwrap().test_run().unwrap(), 42);
}

#[test]
fn a_refused_program_comes_with_the_verifier_s_reason() {
    testkit::require_root!();
    let mut asm = Assembler::new();
    asm.mov(R0, R7).exit();
    let code = asm.finish().unwrap();
    let error = Program::load("bad", ProgramType::PerfEvent, code.instructions()).unwrap_err();
    assert!(error.to_string().contains("the verifier says: "), "{error}");
    assert!(
        error.verifier_log().contains("R7 !read_ok"),
        "{}",
        error.verifier_log()
    );
    assert_eq!(error.errno(), Some(13));
}

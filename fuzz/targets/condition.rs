#![no_main]

use condexpr::Condition;
use condexpr::bpf::{Assembler, Register};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let variables = sampler::Context::variables(["x", "sched_switch"]).unwrap();
    let Some(condition) = harness::shown(Condition::parse(text, &variables)) else {
        return;
    };
    // The shorthand flags join conditions by their text, so that text must mean the same.
    let again = Condition::parse(&condition.to_string(), &variables).unwrap();
    for value in [0, -1, 64, i64::MIN, i64::MAX] {
        let slots = vec![value; variables.slot_count()];
        assert_eq!(condition.eval(&slots), again.eval(&slots));
    }
    let mut code = Assembler::default();
    let exit = code.label();
    condition.emit(&mut code, Register::R7, 0, exit);
    code.bind(exit).exit();
    if let Some(program) = harness::shown(code.finish()) {
        assert!(!program.to_string().is_empty());
    }
});

#![no_main]

use condexpr::Condition;
use ebpf::{Builder, Host};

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
    let mut code = Builder::new(Host::Simulation);
    code.block(|code, failed| _ = condition.emit(code, code.argument(0), failed));
    if let Some(program) = harness::shown(code.finish()) {
        assert!(!program.to_string().is_empty());
    }
});

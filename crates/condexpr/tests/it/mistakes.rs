//! What people are told when a condition is wrong.

use condexpr::{Condition, Error, MAX_LENGTH, MAX_NESTING, MAX_OPERATORS, Variables};
use proptest::prelude::*;

use crate::differential::seeded;

fn parse(text: &str) -> Result<Condition, Error> {
    let mut variables = Variables::new();
    for name in [
        "period",
        "cpu",
        "cycles",
        "cpu_cycles",
        "sched_switch",
        "page_faults",
    ] {
        variables.integer(name).unwrap();
    }
    variables.text("comm").unwrap();
    Condition::parse(text, &variables)
}

#[test]
fn each_mistake_has_its_place_and_its_fix() {
    for (text, place, words) in [
        ("1 and 0", "and", "write `&&`"),
        ("1 OR 0", "OR", "write `||`"),
        ("true", "true", "write `1`"),
        ("0.5", "0.5", "not an integer"),
        ("cpu = 0", "=", "write `==`"),
        ("comm = 'x'", "=", "write `==`"),
        ("cpu += 1", "+=", "cannot assign"),
        ("cpu++", "++", "cannot assign"),
        ("cpu => 1", "=>", "write `>=`"),
        ("cpu ≥ 1", "≥", "write `>=`"),
        ("printf(1)", "printf", "cannot call"),
        ("cpu(1)", "(", "cannot call"),
        ("period > 5 ms", "ms", "write `5ms`"),
        ("period > 5m", "5m", "ns, us, ms or s"),
        ("period > 1.5ns", "1.5ns", "whole number"),
        ("period > 1.2.3s", "1.2.3s", "not a number"),
        ("period > 1,000", ",", "digits alone"),
        ("period > 1e6", "1e6", "digits alone"),
        ("cpu == 08", "08", "write `8`"),
        ("0x", "0x", "not a number"),
        ("9223372036854775808", "9223372036854775808", "does not fit"),
        ("99999999999s", "99999999999s", "does not fit"),
        (
            "sched_swich==0",
            "sched_swich",
            "did you mean `sched_switch`?",
        ),
        ("CPU", "CPU", "did you mean `cpu`?"),
        ("faults", "faults", "did you mean `page_faults`?"),
        ("zzz", "zzz", "the variables are period, cpu,"),
        (
            "sched:sched_switch==0",
            "sched:sched_switch",
            "write `sched_switch`",
        ),
        ("page-faults-1 > 20", "page-faults", "write `page_faults`"),
        ("cpu-cycles > 20", "cpu-cycles", "write `cpu_cycles`"),
        ("", "", "empty"),
        ("cpu >", "", "a value is missing after `>`"),
        ("cpu && || 1", "||", "a value is missing after `&&`"),
        ("(cpu > (1)", "(", "never closed"),
        ("cpu)", ")", "closes nothing"),
        ("(cpu ? 1)", "?", "has no `:`"),
        ("cpu 1", "1", "an operator"),
        ("cpu;", ";", "remove it"),
        (
            "comm == redis-server",
            "redis",
            "quote it: \"redis-server\"",
        ),
        ("comm == “x”", "“", "plain quotes"),
        ("comm == \"x", "\"x", "never closed"),
        ("comm == 1", "1", "compare text with a string"),
        ("comm > 'x'", ">", "compare text with a string"),
        ("cpu == 'x'", "'x'", "compare text with a string"),
        ("'x'", "'x'", "compare text with a string"),
        ("comm", "", "compare text with a string"),
        (
            "comm == 'systemd-journald'",
            "'systemd-journald'",
            "write \"systemd-journal\"",
        ),
        (
            "comm ~ 'systemd-journald*'",
            "'systemd-journald*'",
            "15 bytes",
        ),
        ("comm ~ '[a'", "'[a'", "without a `]`"),
        ("comm ~ '[z-a]'", "'[z-a]'", "backwards"),
        (r"comm ~ '\*'", "\\", "unknown escape"),
    ] {
        let error = parse(text).expect_err(text);
        assert_eq!(&text[error.span.clone()], place, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn the_caret_lines_up_under_wide_and_control_characters() {
    let shown = parse("comm == '世\x1b' and\n1").unwrap_err().to_string();
    let expected = [
        "`and` is not an operator",
        r"    comm == '世\u{1b}' and 1",
        r"                       ^^^",
        "help: write `&&`",
    ];
    assert_eq!(shown, expected.join("\n"));
}

#[test]
fn limits_are_exact_and_refusals_are_short() {
    let length = |n: usize| format!("{:n$}", 1);
    let nesting = |n: usize| format!("{}1{}", "(".repeat(n), ")".repeat(n));
    let operators = |n: usize| "!".repeat(n) + "1";
    let shapes: [(&dyn Fn(usize) -> String, usize); 3] = [
        (&length, MAX_LENGTH),
        (&nesting, MAX_NESTING),
        (&operators, MAX_OPERATORS),
    ];
    for (shape, limit) in shapes {
        assert_eq!(parse(&shape(limit)).unwrap().eval(&[]), Ok(1));
        let error = parse(&shape(limit + 1)).unwrap_err();
        assert!(error.message.contains(&limit.to_string()), "{error}");
        assert!(parse(&shape(60_000)).unwrap_err().to_string().len() < 400);
    }
}

#[test]
fn no_text_causes_a_panic_or_reaches_the_terminal_raw() {
    let piece = prop_oneof![
        "[-+*/<>=!&|?:()~'\"\\\\ .\\[\\]0189xms]",
        "comm|cpu|cycles",
        "(?s)."
    ];
    let text = prop::collection::vec(piece, 0..10).prop_map(|pieces| pieces.concat());
    let outcome = seeded(5000).run(&text, |text| {
        if let Err(error) = parse(&text) {
            prop_assert!(text.get(error.span.clone()).is_some());
            prop_assert!(
                !error
                    .to_string()
                    .contains(|c: char| c.is_control() && c != '\n')
            );
        }
        Ok(())
    });
    outcome.unwrap();
}

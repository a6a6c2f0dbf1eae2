//! The VM against the emitted program (in rbpf and in the kernel), a C compiler and a plain glob.

use std::fmt::Write;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use condexpr::{Condition, DivideByZero, MAX_NESTING, MAX_OPERATORS};
use ebpf::{Array, Builder, Host, Program, ProgramType};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{Slots, parse, slots};

type Outcome = Result<i64, DivideByZero>;

#[rustfmt::skip]
const EDGES: [i64; 18] = [
    0, 1, -1, 2, -2, 7, -7, 63, 64, 65, (1 << 31) - 1, 1 << 31, -(1 << 31), (1 << 32) - 1, 1 << 32,
    i64::MAX, i64::MIN, i64::MIN + 1,
];

const OPERATORS: [&str; 18] = [
    "*", "/", "%", "+", "-", "<<", ">>", "<", "<=", ">", ">=", "==", "!=", "&", "^", "|", "&&",
    "||",
];

pub fn seeded(cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(0x5eed);
    TestRunner::new(Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Config::default()
    })
}

fn integer() -> impl Strategy<Value = i64> {
    prop_oneof![3 => select(&EDGES[..]), 1 => -9..9_i64, 1 => any::<i64>()]
}

const NAME: &str = "[xy]{0,3}|[xyz]{13,15}|[xyé]{0,7}";
const PATTERN: &str = r"([xyé*?]|\*|\[x-y\]|\[!x\]){0,6}";

fn expression() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        6 => "[abc]",
        4 => integer().prop_map(|value| format!("({value})")),
        1 => ("==|!=", NAME).prop_map(|(test, name)| format!("(comm {test} '{name}')")),
        1 => PATTERN.prop_map(|pattern| format!("(comm ~ '{pattern}')")),
    ];
    leaf.prop_recursive(6, 48, 2, |inner| {
        let pair = (inner.clone(), select(&OPERATORS[..]), inner.clone());
        prop_oneof![
            4 => pair.clone().prop_map(|(a, operator, b)| format!("({a} {operator} {b})")),
            2 => pair.prop_map(|(a, operator, b)| format!("{a} {operator} {b}")),
            1 => ("[-!~]", inner.clone()).prop_map(|(operator, a)| format!("{operator} {a}")),
            1 => [inner.clone(), inner.clone(), inner].prop_map(|[a, b, c]| format!("({a} ? {b} : {c})")),
        ]
    })
}

/// Names are followed by stale bytes, as Linux 6.1 leaves them.
fn values() -> impl Strategy<Value = Slots> {
    ([integer(), integer(), integer()], NAME, NAME)
        .prop_map(|(integers, name, stale)| slots(integers, format!("{name}\0{stale}").as_bytes()))
}

fn run_emitted(host: Host, condition: &Condition, rows: &[Slots]) -> Vec<Outcome> {
    // The result, and then the slots.
    let words = Array::<[u64; 6]>::new(host, "slots", 1).unwrap();
    let mut code = Builder::new(host);
    let [result, first_slot, ..] = words.first(&mut code);
    code.block(|code, divided_by_zero| {
        let value = condition.emit(code, first_slot, divided_by_zero);
        code.set(result, value);
        code.exit(1);
    });
    let code = code
        .finish()
        .unwrap_or_else(|it| panic!("{condition}: {it}"));
    let loaded = (host == Host::Kernel).then(|| {
        let loaded = Program::load("condition", ProgramType::RawTracepoint, &code);
        loaded.unwrap_or_else(|error| panic!("{condition}: {error}"))
    });
    let run = |row: &Slots| {
        for (word, &value) in words.shared(0)[1..].iter().zip(row) {
            word.store(value as u64, Relaxed);
        }
        let has_value = match &loaded {
            Some(program) => program.test_run().unwrap() == 1,
            None => ebpf::simulate::run(&code, &mut [], &mut ()) == 1,
        };
        has_value
            .then(|| words.read(0)[0] as i64)
            .ok_or(DivideByZero)
    };
    rows.iter().map(run).collect()
}

fn agrees_with_the_vm(host: Host) {
    let check = |text: &str, rows: &[Slots]| {
        let condition = parse(text);
        for (row, outcome) in rows.iter().zip(run_emitted(host, &condition, rows)) {
            assert_eq!(outcome, condition.eval(row), "{text} with {row:?}");
        }
    };
    let pairs = EDGES
        .iter()
        .flat_map(|&a| EDGES.map(|b| slots([a, b, 3], b"xyzxyzxyzxyzxyz")));
    let pairs: Vec<Slots> = pairs.collect();
    let singles: Vec<Slots> = pairs.iter().step_by(EDGES.len()).copied().collect();
    for operator in OPERATORS {
        check(&format!("a {operator} b"), &pairs);
        for edge in EDGES {
            check(&format!("a {operator} {edge}"), &singles);
        }
    }
    for text in largest() {
        check(&text, &singles);
    }
    let cases = (expression(), vec(values(), 8));
    let random = seeded(600).run(&cases, |(text, rows)| {
        check(&text, &rows);
        Ok(())
    });
    random.unwrap();
}

/// Conditions at the limits, in the shapes that cost the emitter or the verifier most.
fn largest() -> Vec<String> {
    let chain = |term: &str, joint: &str, terms: usize| vec![term; terms].join(joint);
    let balanced = (0..9).fold("a".to_owned(), |half, level| {
        format!("({half}{}{half})", ["*", "+"][level % 2])
    });
    let alternatives: Vec<_> = (0..MAX_OPERATORS / 2).map(|n| format!("a=={n}")).collect();
    vec![
        balanced,
        alternatives.join("||"),
        chain("a", "/", MAX_OPERATORS + 1),
        chain("(a>b)", "+", MAX_OPERATORS / 4) + ">3",
        "!".repeat(MAX_OPERATORS) + "a",
        "a?b:".repeat(MAX_OPERATORS / 2) + "c",
        chain("a", "==", MAX_OPERATORS + 1),
        "a?b:1+(".repeat(MAX_NESTING) + "c" + &")".repeat(MAX_NESTING),
        chain("comm~'*abcdefghijklmn*'", "||", 160),
    ]
}

#[test]
fn rbpf_agrees_with_the_vm() {
    agrees_with_the_vm(Host::Simulation);
}

#[test]
fn the_kernel_agrees_with_the_vm() {
    testkit::require_root!();
    agrees_with_the_vm(Host::Kernel);
}

#[test]
fn a_c_compiler_agrees_on_precedence() {
    testkit::require_programs!("cc");
    // Small operands, one shift at most and constant divisors keep clear of undefined behaviour.
    let operand = "(- |! |~ )?[abc]( [/%] [1-5])?";
    let joint = r"[-+*&^|<>]|[<>=!]=|&&|\|\||\? [abc] :";
    let text = format!("{operand}( ({joint}) {operand}){{1,5}}( (<<|>>) [0-3]( [<&|] [abc])?)?");
    let mut runner = seeded(1);
    let text = proptest::string::string_regex(&text).unwrap();
    let texts: Vec<_> = (0..500)
        .map(|_| text.new_tree(&mut runner).unwrap().current())
        .collect();
    let mut source =
        String::from("#include <stdio.h>\nint main(void) { long a = 7, b = -3, c = 2;\n");
    for text in &texts {
        writeln!(source, "printf(\"%ld\\n\", (long)({text}));").unwrap();
    }
    let folder = testkit::scratch();
    let program = testkit::compile_c(folder.path(), "oracle", &(source + "}"), &["-w", "-fwrapv"]);
    let output = String::from_utf8(Command::new(program).output().unwrap().stdout).unwrap();
    assert_eq!(output.lines().count(), texts.len());
    for (text, line) in texts.iter().zip(output.lines()) {
        assert_eq!(
            parse(text).eval(&[7, -3, 2]),
            Ok(line.parse().unwrap()),
            "{text}"
        );
    }
}

fn backtrack(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skip| backtrack(rest, &name[skip..])),
        (_, []) => false,
        ([b'[', b'!', not, b']', rest @ ..], [byte, tail @ ..]) => {
            byte != not && backtrack(rest, tail)
        }
        ([b'[', first, b'-', last, b']', rest @ ..], [byte, tail @ ..]) => {
            (first..=last).contains(&byte) && backtrack(rest, tail)
        }
        ([wanted, rest @ ..], [byte, tail @ ..]) => {
            (wanted == byte || *wanted == b'?') && backtrack(rest, tail)
        }
    }
}

#[test]
fn text_tests_agree_with_plain_code() {
    let outcome = seeded(3000).run(&(PATTERN, NAME, NAME), |(pattern, name, other)| {
        let row = slots([0; 3], format!("{name}\0{other}").as_bytes());
        let holds = |text: String| parse(&text).eval(&row) == Ok(1);
        prop_assert_eq!(
            holds(format!("comm ~ '{pattern}'")),
            backtrack(pattern.as_bytes(), name.as_bytes())
        );
        prop_assert_eq!(holds(format!("comm == '{other}'")), name == other);
        let equals_itself = holds(format!("comm == '{name}'"));
        prop_assert!(equals_itself);
        Ok(())
    });
    outcome.unwrap();
}

//! What conditions mean.

use condexpr::{Condition, DivideByZero, DuplicateVariable, Variables};

use crate::{parse, slots, variables};

fn eval(text: &str) -> Result<i64, DivideByZero> {
    parse(text).eval(&slots([7, -2, 0], b"kworker/3:1"))
}

fn check(cases: &[(&str, i64)]) {
    for &(text, value) in cases {
        assert_eq!(eval(text), Ok(value), "{text}");
    }
}

#[test]
fn precedence_is_that_of_c() {
    check(&[
        ("1 + 2 * 3", 7),
        ("10 - 4 - 3", 3),
        ("1 << 2 + 1", 8),
        ("1 < 1 << 1", 1),
        ("3 > 2 > 1", 0),
        ("2 == 1 < 2", 0),
        ("a & 2 == 2", 1),
        ("6 ^ 3 & 1", 7),
        ("1 | 1 ^ 1", 1),
        ("0 && 0 | 1", 0),
        ("1 || 0 && 0", 1),
        ("0 || 0 ? 5 : 6", 6),
        ("1 ? 2 : 0 ? 3 : 4", 2),
        ("1 ? 0 ? 2 : 3 : 4", 3),
        ("!a + ~b * - -3 + +1", 4),
        ("a && b", 1),
    ]);
}

#[test]
fn arithmetic_is_signed_and_wraps() {
    check(&[
        ("a / b", -3),
        ("-a % 4", -3),
        ("a % b", 1),
        ("b >> 1", -1),
        ("b < 0", 1),
        ("1 << 65", 2),
        ("1 << -1", i64::MIN),
        ("9223372036854775807 + 1", i64::MIN),
        ("-9223372036854775808 / -1", i64::MIN),
        ("-9223372036854775808 % -1", 0),
        ("1 << 32", 1 << 32),
    ]);
}

#[test]
fn literals() {
    check(&[
        ("0", 0),
        ("010", 8),
        ("0xFf + 0X1", 256),
        ("0xffffffffffffffff", -1),
        ("5ms", 5_000_000),
        ("1.5ms", 1_500_000),
        ("20MS", 20_000_000),
        ("010ms", 10_000_000),
        ("100us + 100\u{b5}s + 100\u{3bc}s", 300_000),
        (".25s", 250_000_000),
        ("7.000ns", 7),
        ("9007199.254740993s", 9_007_199_254_740_993),
    ]);
}

#[test]
fn only_a_division_that_runs_can_fail() {
    assert_eq!(eval("a / c"), Err(DivideByZero));
    assert_eq!(eval("a % c || 1"), Err(DivideByZero));
    check(&[("c && a / c", 0), ("a || a / c", 1), ("c ? a / c : 9", 9)]);
}

#[test]
fn text_is_compared_whole() {
    check(&[
        (r#"comm == "kworker/3:1""#, 1),
        ("'kworker/3:1' == comm", 1),
        (r#"comm == "kworker/3:""#, 0),
        (r#"comm == "kworker/3:11""#, 0),
        (r#"comm == "\x6bworker/3:1""#, 1),
        (r#"comm != """#, 1),
        (r#"comm ~ "kworker""#, 0),
        (r#"comm ~ "kworker/[0-9]:*" && a"#, 1),
        (r#"comm ~ "*r*r*[!2]""#, 1),
        (r#"comm ~ "*/[]3]:?""#, 1),
        (r#"comm !~ "k*""#, 0),
    ]);
}

#[test]
fn pasted_white_space_changes_nothing() {
    check(&[("\u{feff} a\u{a0}>\t1\r\n&&\u{200b}b\n", 1)]);
}

#[test]
fn conditions_combine_and_know_their_slots() {
    let both = parse("b || a").and(parse(r#"comm == "x""#));
    assert_eq!(both.to_string(), r#"(b || a) && (comm == "x")"#);
    assert_eq!(both.eval(&slots([0, 1, 0], b"x")), Ok(1));
    assert_eq!(both.eval(&slots([0, 1, 0], b"y")), Ok(0));
    assert_eq!(
        [0, 1, 2, 3, 4].map(|slot| both.uses(slot)),
        [true, true, false, true, true]
    );
}

#[test]
fn two_variables_cannot_share_a_name() {
    assert_eq!(
        variables().integer("comm"),
        Err(DuplicateVariable("comm".into()))
    );
    assert_eq!(variables().integer("next"), Ok(5));
}

#[test]
fn a_tracepoint_may_start_with_a_digit() {
    let mut variables = Variables::new();
    variables.integer("9p_client_req").unwrap();
    let condition = Condition::parse("9p_client_req * 9", &variables).unwrap();
    assert_eq!(condition.eval(&[2]), Ok(18));
}

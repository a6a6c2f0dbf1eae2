//! Random programs with more variables than registers, against the same statements run in Rust.

use ebpf::{Array, Builder, Error, Host, Int, Program, ProgramType, Value, Var, simulate};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const VARIABLES: usize = 14;
type Values = [u64; VARIABLES];

#[derive(Clone, Debug)]
enum Statement {
    Assign(usize, usize, usize, Operand),
    Call,
    /// Stores one variable in the table at another, and loads a third from there at a fourth.
    Table([usize; 4]),
    Branch(usize, usize, Operand, Vec<Statement>, Vec<Statement>),
    Repeat(u32, usize, Vec<Statement>),
}

#[derive(Clone, Copy, Debug)]
enum Operand {
    Variable(usize),
    Constant(i64),
}

type Operator = (fn(Var, Int) -> Int, fn(u64, u64) -> u64);

#[rustfmt::skip]
const OPERATORS: [Operator; 12] = [
    (|a, b| a + b, u64::wrapping_add),
    (|a, b| a - b, u64::wrapping_sub),
    (|a, b| a * b, u64::wrapping_mul),
    (|a, b| a / b, |a, b| a.checked_div(b).unwrap_or(0)),
    (|a, b| a % b, |a, b| a.checked_rem(b).unwrap_or(a)),
    (|a, b| a ^ b, |a, b| a ^ b),
    (|a, b| a << b, |a, b| a << (b & 63)),
    (|a, b| a.signed_shr(b), |a, b| (a as i64 >> (b & 63)) as u64),
    (|a, b| a.signed_max(b), |a, b| (a as i64).max(b as i64) as u64),
    (|a, b| a.below(b).into(), |a, b| (a < b).into()),
    (|a, b| (!a.has_any(b)).into(), |a, b| (a & b == 0).into()),
    (|a, b| (a.equals(b.clone()) | a.above(b) & a.has_any(1)).into(), |a, b| (a == b || a > b && a & 1 == 1).into()),
];

fn statements() -> impl Strategy<Value = Vec<Statement>> {
    let variable = || 0..VARIABLES;
    let operand = move || {
        prop_oneof![
            4 => variable().prop_map(Operand::Variable),
            1 => (-2..70_i64).prop_map(Operand::Constant),
            1 => any::<i64>().prop_map(Operand::Constant),
        ]
    };
    let simple = prop_oneof![
        5 => (variable(), 0..OPERATORS.len(), variable(), operand())
            .prop_map(|(to, operator, left, right)| Statement::Assign(to, operator, left, right)),
        1 => Just(Statement::Call),
        1 => [variable(), variable(), variable(), variable()].prop_map(Statement::Table),
    ];
    let statement = simple.prop_recursive(2, 12, 3, move |inner| {
        let body = || vec(inner.clone(), 0..3);
        prop_oneof![
            (0..OPERATORS.len(), variable(), operand(), body(), body())
                .prop_map(|(operator, a, b, yes, no)| Statement::Branch(operator, a, b, yes, no)),
            (0..3_u32, variable(), body()).prop_map(|(n, sum, it)| Statement::Repeat(n, sum, it)),
        ]
    });
    vec(statement, 1..7)
}

fn interpret(statements: &[Statement], values: &mut Values, table: &mut [u64; 4]) {
    for statement in statements {
        let apply = |operator: usize, left: usize, right| {
            let right = match right {
                Operand::Variable(index) => values[index],
                Operand::Constant(constant) => constant as u64,
            };
            OPERATORS[operator].1(values[left], right)
        };
        match *statement {
            Statement::Assign(to, operator, a, b) => values[to] = apply(operator, a, b),
            Statement::Call => {}
            Statement::Table([value, at, to, from]) => {
                table[values[at].min(3) as usize] = values[value];
                values[to] = table[values[from].min(3) as usize];
            }
            Statement::Branch(operator, a, b, ref yes, ref no) => {
                let holds = apply(operator, a, b) != 0;
                interpret(if holds { yes } else { no }, values, table);
            }
            Statement::Repeat(times, sum, ref body) => {
                for index in 0..times {
                    interpret(body, values, table);
                    values[sum] = values[sum].wrapping_add(index.into());
                }
            }
        }
    }
}

fn emit(code: &mut Builder, statements: &[Statement], variables: &[Var], table: &[ebpf::Place]) {
    let apply = |operator: usize, left: usize, right| {
        let right = match right {
            Operand::Variable(index) => variables[index].into(),
            Operand::Constant(constant) => constant.into(),
        };
        OPERATORS[operator].0(variables[left], right)
    };
    for statement in statements {
        match *statement {
            Statement::Assign(to, operator, a, b) => code.set(variables[to], apply(operator, a, b)),
            Statement::Call => _ = code.now_ns(),
            Statement::Table([value, at, to, from]) => {
                let slot = code.element(table, variables[at]);
                code.set(slot, variables[value]);
                let slot = code.element(table, variables[from]);
                code.set(variables[to], slot);
            }
            Statement::Branch(operator, a, b, ref yes, ref no) => code.branch(
                apply(operator, a, b).is_set(),
                |code| emit(code, yes, variables, table),
                |code| emit(code, no, variables, table),
            ),
            Statement::Repeat(times, sum, ref body) => code.repeat(times, |code, index, _| {
                emit(code, body, variables, table);
                code.add(variables[sum], index);
            }),
        }
    }
}

ebpf::record! {
    struct Memory { values: [u64; VARIABLES], table: [u64; 4] }
}

fn agrees_with_rust(host: Host, cases: u32) {
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    });
    let value = prop_oneof![0..5_u64, any::<u64>()];
    // Only some variables are results, so that the others die early and their homes are reused.
    let inputs = (statements(), prop::array::uniform14(value), 1..=VARIABLES);
    let outcome = runner.run(&inputs, |(statements, mut values, results)| {
        let memory = Array::<Memory>::new(host, "memory", 1).unwrap();
        for (word, value) in memory.shared(0).values.iter().zip(values) {
            word.store(value, std::sync::atomic::Ordering::Relaxed);
        }
        let mut code = Builder::new(host);
        let places = memory.first(&mut code);
        let variables = places.values.map(|place| code.keep(place));
        emit(&mut code, &statements, &variables, &places.table);
        for (place, variable) in places.values.into_iter().zip(variables).take(results) {
            code.set(place, variable);
        }
        let code = code.finish().unwrap();
        if host == Host::Kernel {
            let program = Program::load("random", ProgramType::RawTracepoint, &code);
            program.unwrap().test_run().unwrap();
        } else {
            simulate::run(&code, &mut [], &mut ());
        }
        let mut table = [0; 4];
        interpret(&statements, &mut values, &mut table);
        prop_assert_eq!(
            &memory.read(0).values[..results],
            &values[..results],
            "{}",
            code
        );
        prop_assert_eq!(memory.read(0).table, table);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn random_programs_compute_the_same_in_the_interpreter() {
    agrees_with_rust(Host::Simulation, 1500);
}

#[test]
fn random_programs_pass_the_verifier_and_compute_the_same_in_the_kernel() {
    testkit::require_root!();
    agrees_with_rust(Host::Kernel, 150);
}

#[test]
fn a_value_that_only_one_branch_sets_is_refused() {
    let mut code = Builder::new(Host::Simulation);
    let mut leaked = None;
    code.when(code.argument(0).is_set(), |code| {
        leaked = Some(code.keep(1))
    });
    code.exit(leaked.unwrap());
    assert!(matches!(code.finish(), Err(Error::OutOfScope)));
}

#[test]
fn more_live_values_than_the_stack_holds_are_refused() {
    let mut code = Builder::new(Host::Simulation);
    let values: Vec<_> = (0..80).map(|_| code.now_ns()).collect();
    code.exit(values.into_iter().fold(Int::from(0), |sum, it| sum + it));
    assert!(matches!(code.finish(), Err(Error::StackTooDeep(_))));
}

//! Debug info is read bit by bit, which must not show in the answers.

use ksym::{Address, Frame, Options, Reason, Stack, Symbolizer};
use testkit::{compile_c, require_programs, scratch};

use crate::support::*;

fn symbols(frames: &[Frame]) -> Vec<&str> {
    let symbols = frames.iter().map(|frame| frame.symbol.as_deref());
    symbols.map(|symbol| symbol.unwrap_or("?")).collect()
}

#[test]
fn the_order_of_addresses_and_a_memory_limit_change_no_frame() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(folder.path(), "p", &["-g", "-gz"]));
    let sweep = running.sweep(&mut live(), 1);
    assert!(names(&sweep).contains("innermost"));
    for max_file_bytes in [None, Some(1 << 20)] {
        let mut symbolizer = Symbolizer::live(Options {
            max_file_bytes,
            ..options()
        });
        for (address, frames) in sweep.iter().rev() {
            let address = running.bias + address;
            let found = frames_at(&mut symbolizer, running.task, ksym::now_ns(), address);
            assert_eq!(found, *frames);
        }
    }
}

#[test]
fn a_function_inside_another_has_its_inlined_calls() {
    require_programs!("gcc");
    let folder = scratch();
    let outer = "
        __attribute__((used)) int outer(int x) {
            __attribute__((noipa)) int nested(int y) { return middle(x + y); }
            return nested(1) + nested(2);
        }";
    std::fs::write(folder.path().join("a.c"), [SOURCE, outer].concat()).unwrap();
    shell(folder.path(), "gcc -O0 -g -pthread a.c -o p");
    let sweep = Running::start(&folder.path().join("p")).sweep(&mut live(), 1);
    let is_nested = |(_, frames): &(u64, Vec<Frame>)| matches!(symbols(frames)[..], ["innermost", "middle", name] if name.starts_with("nested"));
    assert!(sweep.iter().any(is_nested), "{:?}", names(&sweep));
}

/// The linker moves a function that it discards to address 0, from where it reaches over others.
#[test]
fn a_discarded_function_lends_no_inlined_calls() {
    require_programs!("cc");
    let folder = scratch();
    let calls = "sink = only_in_discarded(sink);".repeat(2000);
    let discarded = format!(
        "static inline __attribute__((always_inline)) int only_in_discarded(int x) {{ return x * sink; }}
        void discarded(void) {{ {calls} }}"
    );
    let flags = [
        "-O2",
        "-g",
        "-pthread",
        "-ffunction-sections",
        "-Wl,--gc-sections",
    ];
    let program = compile_c(folder.path(), "p", &[SOURCE, &discarded].concat(), &flags);
    let sweep = Running::start(&program).sweep(&mut live(), 1);
    assert!(names(&sweep).contains("innermost"));
    assert!(!names(&sweep).contains("only_in_discarded"));
}

#[test]
fn functions_only_keeps_inlined_calls_and_gathers_stray_addresses() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(folder.path(), "p", &["-g"]));
    let mut symbolizer = Symbolizer::live(Options {
        functions_only: true,
        ..options()
    });
    let sweep = running.sweep(&mut symbolizer, 1);
    assert!(names(&sweep).contains("innermost"));
    for ((_, found), (_, whole)) in sweep.iter().zip(running.sweep(&mut live(), 1)) {
        assert_eq!(symbols(found), symbols(&whole));
    }

    let mut stack = Stack::default();
    symbolizer
        .stack(running.task, ksym::now_ns(), &mut stack)
        .push_user(Address::Instruction(running.work))
        .push_user(Address::Return(0x10))
        .push_user(Address::Return(0x20));
    assert_eq!(stack.addresses()[1..], [0x10, 0x20]);
    assert_eq!(stack.locations()[1], stack.locations()[2]);
    let stray = &symbolizer.frames(stack.locations()[1])[0];
    assert_eq!(stray.symbol, Err(Reason::Unmapped));
}

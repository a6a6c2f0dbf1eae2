//! The limit on the memory that files take.

use ksym::{Options, Symbolizer, now_ns};
use testkit::{require_programs, scratch};

use crate::heap::held_by_this_thread;
use crate::support::*;

const FUNCTIONS: u64 = 20_000;
const FUNCTION_BYTES: u64 = 16;

fn name_of(index: u64) -> String {
    format!("function_{index}_{}", "x".repeat(200))
}

/// Starts a copy of `program.c` with many more functions, and deletes it once `symbolizer` has
/// seen it. Returns it with the address of the first of those functions.
fn start_large_program(name: &str, symbolizer: &mut Symbolizer) -> (Running, u64) {
    let folder = scratch();
    let functions = (0..FUNCTIONS).map(|index| {
        let name = name_of(index);
        format!(".type {name}, %function\n{name}: .zero {FUNCTION_BYTES}\n.size {name}, {FUNCTION_BYTES}\n")
    });
    let source = folder.path().join("many.s");
    let text = format!(
        ".section .note.GNU-stack,\"\",%progbits\n.text\n{}",
        String::from_iter(functions)
    );
    std::fs::write(&source, text).unwrap();
    let running = Running::start(&build(folder.path(), name, &[source.to_str().unwrap()]));
    let first = shell(folder.path(), &format!("nm {name} | grep ' function_0_'"));
    let first = u64::from_str_radix(first.split(' ').next().unwrap(), 16).unwrap();
    assert_eq!(running.work_name(symbolizer).as_deref(), Ok("work"));
    let address = running.bias + first;
    (running, address)
}

#[test]
fn what_is_freed_is_read_again_even_from_a_deleted_file() {
    require_programs!("cc", "nm");
    let mut symbolizer = Symbolizer::live(Options {
        max_file_bytes: Some(400 << 10),
        ..options()
    });
    let before = held_by_this_thread();
    let programs = ["a", "b", "c", "d"].map(|name| start_large_program(name, &mut symbolizer));
    for round in 0..2 {
        for (running, first) in &programs {
            // Each name lies in another block of the strings, of which each file has 4 MB.
            for index in (round..FUNCTIONS).step_by(80) {
                let address = first + index * FUNCTION_BYTES;
                let name = name_at(&mut symbolizer, running.task, now_ns(), address);
                assert_eq!(name, Ok(name_of(index)));
            }
        }
    }
    // Tables are freed only so often. Each file's takes 320 kB, and the frames take 800 kB.
    for offset in 0..64 {
        std::thread::sleep(std::time::Duration::from_millis(2));
        let (running, first) = &programs[0];
        name_at(&mut symbolizer, running.task, now_ns(), first + offset).unwrap();
    }
    let held = held_by_this_thread() - before;
    assert!(held < 1_900_000, "{held}");
    assert_eq!(symbolizer.take_warnings(), []);
}

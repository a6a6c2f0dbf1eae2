//! `ksym` alone: names addresses in this process.
//!
//!     cargo run -p examples --example symbolize

use ksym::{Address, Options, Stack, Symbolizer, Task};

fn main() {
    let mut symbolizer = Symbolizer::live(Options::default());
    let pid = std::process::id();
    let mut stack = Stack::default();
    let mut builder = symbolizer.stack(Task { pid, tid: pid }, ksym::now_ns(), &mut stack);
    for address in [
        main as *const (),
        std::process::abort as *const (),
        0x10 as *const (),
    ] {
        builder.push_user(Address::Instruction(address as u64));
    }

    for (address, location) in stack.iter() {
        for frame in symbolizer.frames(location).iter() {
            match (&frame.symbol, frame.file.as_deref().zip(frame.line)) {
                (Ok(name), Some((file, line))) => println!("{address:#x} {name} at {file}:{line}"),
                (Ok(name), None) => println!("{address:#x} {name} in {}", frame.module),
                (Err(reason), _) => println!("{address:#x} is unknown: {reason}"),
            }
        }
    }
}

//! `condexpr` alone: parses a condition, runs it in the VM, and compiles it to eBPF.
//!
//!     cargo run -p examples --example condition -- 'latency > 5ms && route ~ "/api/*"'

use condexpr::{Condition, Variables, text_slots};
use ebpf::{Builder, Host};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let text = std::env::args()
        .nth(1)
        .unwrap_or(r#"latency > 5ms && route ~ "/api/*""#.into());
    let mut variables = Variables::new();
    let latency = variables.integer("latency")?;
    let route = variables.text("route")?;
    let condition = Condition::parse(&text, &variables).unwrap_or_else(|mistake| {
        // It displays with a caret under the mistake, and a hint.
        eprintln!("{mistake}");
        std::process::exit(2)
    });

    let mut slots = vec![0; variables.slot_count()];
    for (path, nanoseconds) in [
        ("/api/users", 9_000_000),
        ("/api/ping", 40_000),
        ("/logo.png", 9_000_000),
    ] {
        slots[latency] = nanoseconds;
        slots[route..route + 2].copy_from_slice(&text_slots(path.as_bytes()));
        println!(
            "{path} in {nanoseconds} ns: {}",
            condition.eval(&slots)? != 0
        );
    }

    // The same condition for the kernel, with a raw tracepoint's arguments as its slots.
    let mut code = Builder::new(Host::Kernel);
    code.block(|code, divided_by_zero| {
        let value = condition.emit(code, code.argument(0), divided_by_zero);
        code.exit(value);
    });
    println!("{} eBPF instructions", code.finish()?.instructions().len());
    Ok(())
}

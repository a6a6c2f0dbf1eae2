//! A sampling profiler: runs a command, and prints the functions that it spent most time in.
//!
//!     cargo run -p examples --example profiler -- COMMAND...

use std::collections::HashMap;
use std::time::Duration;

use ksym::{Options, Stack};
use perfring::{Attr, AttrFlags, Event, Layout, Merge, Record, Ring, SampleType, Scope};
use resolve::Resolver;
use session::{Target, TargetSpec};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut target = Target::open(&TargetSpec::launch(std::env::args_os().skip(1)))?;
    let tid = target.workload().ok_or("name a command to profile")?.pid();

    // A sample every millisecond, in user space only, which needs no privileges.
    let mut attr = Attr::cpu_clock(1_000_000);
    attr.sample_type = SampleType::IP;
    attr.flags = AttrFlags::DISABLED
        | AttrFlags::ENABLE_ON_EXEC
        | AttrFlags::INHERIT
        | AttrFlags::EXCLUDE_KERNEL;
    attr.set_monotonic_clock();
    Resolver::request_side_band(&mut attr, true);
    let mut rings = Vec::new();
    for cpu in target.cpus.iter().map(Some) {
        let event = Event::open(&attr, Scope::Thread { tid, cpu }, None)?;
        rings.push((Ring::map(&event, 64)?, event));
    }
    target.release()?;

    let layout = Layout::new(&attr);
    let mut merge = Merge::default();
    let mut resolver = Resolver::live(Options::default());
    let mut stack = Stack::default();
    let mut samples = HashMap::<String, u64>::new();
    let mut is_over = false;
    while !is_over {
        std::thread::sleep(Duration::from_millis(20));
        is_over = target.has_exited();
        for (ring, _) in &mut rings {
            for record in ring.batch()?.records() {
                let time_ns = layout.time_ns(record).unwrap_or(0);
                resolver.add(&layout.decode(record)?, time_ns);
                merge.push(0, time_ns, record);
            }
        }
        // A mapping made on one CPU must be known before a sample in it on another.
        let horizon_ns = if is_over {
            u64::MAX
        } else {
            merge.finish_round()
        };
        merge.release(horizon_ns, |_, _, record| {
            if let Record::Sample(sample) = layout.decode(record)? {
                resolver.stack(&sample, &mut stack);
                let name = resolver.function(&stack).map_or("[unknown]", |frame| {
                    frame.symbol.as_deref().unwrap_or(&frame.module)
                });
                *samples.entry(name.into()).or_default() += 1;
            }
            Ok::<_, perfring::RecordError>(())
        })?;
    }

    let mut samples = Vec::from_iter(samples);
    samples.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for (function, count) in samples.iter().take(10) {
        println!("{count:6} ms  {}", function.escape_debug());
    }
    Ok(())
}

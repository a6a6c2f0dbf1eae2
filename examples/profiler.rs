//! A sampling profiler: runs a command, and prints the functions that it spent most time in.
//!
//!     cargo run -p examples --example profiler -- COMMAND...

use std::collections::HashMap;
use std::time::Duration;

use ksym::{Options, Stack};
use perfring::{Attr, AttrFlags, Layout, Record, Scope};
use resolve::Resolver;
use session::{Release, RingKind, RingPlan, RingSize, Session, Target, TargetSpec};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut target = Target::open(&TargetSpec::launch(std::env::args_os().skip(1)))?;
    let tid = target.workload().ok_or("name a command to profile")?.pid();
    let size = RingSize::of_bytes(128 << 10);
    let mut plan = RingPlan::new(size, size);
    plan.whole_cpus = false;
    let mut session = Session::open(&target, Some(plan))?;

    // A sample every millisecond, in user space only, which needs no privileges.
    let mut timer = Attr::cpu_clock(1_000_000);
    timer.flags = AttrFlags::DISABLED
        | AttrFlags::ENABLE_ON_EXEC
        | AttrFlags::INHERIT
        | AttrFlags::EXCLUDE_KERNEL;
    let mut side_band = Attr::dummy();
    side_band.flags = timer.flags;
    Resolver::request_side_band(&mut side_band, true);
    let mut events = Vec::new();
    for cpu in session.cpus().iter().map(Some) {
        for (attr, kind) in [(timer, RingKind::Samples), (side_band, RingKind::SideBand)] {
            let attr = session::stamped(attr);
            let scope = Scope::Thread { tid, cpu };
            events.push(session.rings().open("the timer", &attr, scope, kind)?);
        }
    }
    target.release()?;

    let layout = Layout::new(&session::stamped(timer));
    let mut resolver = Resolver::live(Options::default());
    let mut stack = Stack::default();
    let mut samples = HashMap::<String, u64>::new();
    while !session.target_has_exited() {
        session.wait([], Some(Duration::from_millis(20)))?;
        session.read(|_, time_ns, raw| {
            if let Ok(record) = layout.decode(raw) {
                resolver.add(&record, time_ns);
            }
        })?;
        // A mapping made on one CPU must be known before a sample in it on another.
        let which = match session.target_has_exited() {
            true => Release::All,
            false => Release::Settled,
        };
        session.release(which, |_, _, raw| {
            if let Record::Sample(sample) = layout.decode(raw)? {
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

//! Reads a perf.data from perfwhen, perf, simpleperf or hiperf, and prints each task's commonest function.
//!
//!     cargo run -p examples --example read_recording -- perf.data

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use ksym::{Options, Stack};
use recording::{Item, Recording};
use tracefile::Source;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = PathBuf::from(std::env::args_os().nth(1).unwrap_or("perf.data".into()));
    let mut recording = Recording::open(Source::open(&path)?, Options::default())?;

    let mut tasks = BTreeMap::<String, HashMap<String, u64>>::new();
    let mut stack = Stack::default();
    let summary = recording.for_each(|item, resolver| {
        if let Item::Sample(sample) = item {
            let task = sample.comm(resolver).map_or("[unknown]", |name| name);
            let functions = tasks.entry(task.into()).or_default();
            resolver.stack(&sample.data, &mut stack);
            let frame = resolver.function(&stack);
            let name = frame.and_then(|frame| frame.symbol.as_deref().ok());
            *functions
                .entry(name.unwrap_or("[unknown]").into())
                .or_default() += 1;
        }
        Ok::<_, tracefile::Error>(())
    })?;

    for (task, functions) in &tasks {
        if let Some((function, samples)) = functions.iter().max_by_key(|(_, samples)| **samples) {
            println!(
                "{}: {samples} samples in {}",
                task.escape_debug(),
                function.escape_debug()
            );
        }
    }
    println!(
        "{} samples, {} lost",
        summary.samples.iter().sum::<u64>(),
        summary.lost
    );
    Ok(())
}

//! A custom analyzer, for what no condition can say: it learns a command's usual rate of page
//! faults, and reports the ticks that are far above it.
//!
//!     cargo run -p examples --example analyzer -- COMMAND...

use std::convert::Infallible;

use evspec::Catalog;
use sampler::{Analyzer, Config, Sampler, Schema, Tick};
use session::{Target, TargetSpec};

#[derive(Default)]
struct Surprise {
    /// A moving average of the faults per tick.
    usual: Option<f64>,
}

impl Analyzer for Surprise {
    type Error = Infallible;

    fn holds(&mut self, tick: &Tick) -> Result<bool, Infallible> {
        let faults = tick.counts()[0] as f64;
        let usual = self.usual.get_or_insert(faults);
        let is_surprising = faults > 4.0 * *usual + 10.0;
        *usual += (faults - *usual) / 8.0;
        Ok(is_surprising)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let target = Target::open(&TargetSpec::launch(std::env::args_os().skip(1)))?;
    target.workload().ok_or("name a command to watch")?;
    let schema = Schema::new(Catalog::new().events(&["page-faults"])?)?;
    let sampler = Sampler::open(Config::new(schema, 2_000_000), Surprise::default(), target)?;

    let summary = sampler.run(&mut |tick: &Tick, _: &perfring::Sample| {
        let faults = tick.counts()[0];
        let tid = tick.tid();
        let time_ns = tick.time_ns();
        println!("{faults} faults in thread {tid} at {time_ns} ns");
    })?;
    let total = summary.total();
    println!("{} of {} ticks were surprising", total.hits, total.ticks);
    Ok(())
}

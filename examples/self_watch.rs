//! A program that watches itself for stalls: it takes a stack whenever one request has kept its
//! event loop busy for more than 20 ms.
//!
//!     cargo run -p examples --example self_watch

use std::hint::black_box;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use ksym::{Options, Stack};
use perfring::{Record, Sample};
use resolve::{CallGraph, Resolver};
use sampler::{Config, Sampler, Schema, Sink, Tick, monotonic_ns};
use session::{Target, TargetSpec};

const TOO_LONG_NS: u64 = 20_000_000;

/// When each request began. Ticks are judged a little after they happen, so the latest is not enough.
static STARTS_NS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (introduce, introduction) = mpsc::channel();
    let (go, wait) = mpsc::channel();
    std::thread::spawn(move || {
        let _ = introduce.send(TargetSpec::this_thread());
        wait.recv().map(|()| event_loop())
    });
    let target = Target::open(&introduction.recv()?)?;

    let mut config = Config::new(Schema::new(Vec::new())?, 5_000_000);
    "dwarf".parse::<CallGraph>()?.configure(&mut config.sample);
    Resolver::request_side_band(&mut config.side_band, true);
    let is_stalled = |tick: &Tick| {
        let starts = STARTS_NS.lock().expect("nobody panics with the lock");
        let start_ns = starts.iter().rfind(|start_ns| **start_ns <= tick.time_ns());
        start_ns.is_some_and(|start_ns| tick.time_ns() - start_ns > TOO_LONG_NS)
    };
    let sampler = Sampler::open(config, is_stalled, target)?;

    go.send(())?;
    sampler.run(&mut Reporter(Resolver::live(Options::default())))?;
    Ok(())
}

struct Reporter(Resolver);

impl Sink for Reporter {
    fn preview(&mut self, record: &Record<'_>, time_ns: u64) {
        self.0.add(record, time_ns);
    }

    fn tick(&mut self, _: &Tick, sample: &Sample<'_>) -> std::io::Result<()> {
        let mut stack = Stack::default();
        self.0.stack(sample, &mut stack);
        let frames = self.0.names(&stack).into_iter();
        let mut names: Vec<_> = frames.flat_map(|frame| frame.symbol).collect();
        names.retain(|name| name.starts_with("self_watch::"));
        println!("stalled in {}", names.join(" < "));
        Ok(())
    }
}

#[inline(never)]
fn event_loop() {
    for request in 0..200 {
        STARTS_NS
            .lock()
            .expect("nobody panics with the lock")
            .push(monotonic_ns());
        match request {
            100 => compact_the_index(),
            _ => work_for(Duration::from_millis(1)),
        }
    }
}

#[inline(never)]
fn compact_the_index() {
    work_for(Duration::from_millis(100));
    black_box(());
}

#[inline(never)]
fn work_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        black_box((0..1000_u64).map(black_box).sum::<u64>());
    }
}

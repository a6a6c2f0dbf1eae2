//! `perfwhen why`: say why a thread stalled, and who did it.

use std::sync::Arc;
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use printer::watch::stalls::{StallJson, StallPrinter, StallText};
use stalls::{NamedSpan, StallCondition, StallConfig, StallMonitor};
use watch::stalls::Stalls;

use crate::args::{Command, Line, values};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::Targets;
use crate::ui;
use crate::watching::{self, Flags, Groups};

pub const COMMAND: Command = Command {
    groups: || [Args::groups(), Flags::groups()].concat(),
    run,
    omitted: &["--no-kernel-callchain"],
};

/// Below this, nearly every turn would be a stall.
const LEAST_THRESHOLD: Duration = Duration::from_micros(1);

/// Report each stall of the target's threads, with its cause and its culprits.
///
/// A thread's turn lasts from its wake-up until it goes back to waiting for work. A stall is a turn
/// of at least 10 ms that is far longer than the thread's usual one. --in, or --from and --to,
/// time spans of your choice in place of turns.
///
/// A condition is a C expression over duration, running, run_queue, throttled, blocked and
/// unobserved, in nanoseconds, and over pid, tid and comm.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "why",
    example = "perfwhen why -p redis-server",
    example = "perfwhen why -a --than 100ms --json -o stalls.json",
    example = "perfwhen why -p redis-server --in processCommand --than 5ms",
    example = "perfwhen why -a --in syscall:fsync 'blocked > 20ms && comm != \"backup\"'",
    example = "perfwhen why --from block:block_rq_issue --to block:block_rq_complete --key dev,sector"
)]
struct Args {
    /// which turns or spans to report
    #[argh(positional, arg_name = "CONDITION")]
    condition: Vec<String>,
    /// time each call of FUNCTION, FUNCTION@PATH or syscall:GLOB
    #[argh(option, long = "in", arg_name = "SPAN")]
    within: Option<String>,
    /// begin a span at these tracepoints, probes or USDT probes
    #[argh(option, arg_name = "EVENTS")]
    from: Vec<String>,
    /// end it at the next of these on the same thread
    #[argh(option, arg_name = "EVENTS")]
    to: Vec<String>,
    /// pair the two by these fields instead; write START=END where their names differ
    #[argh(option, arg_name = "FIELDS")]
    key: Vec<String>,
    /// report every turn or span that is longer than this; a bare number is in nanoseconds
    #[argh(option, arg_name = "TIME", from_str_fn(values::nanoseconds))]
    than: Option<Duration>,
}

fn run(line: &Line) -> Result<Outcome> {
    let args: Args = line.parse()?;
    let than = args.than;
    let flags = Flags::parse(line)?;
    flags.options()?;
    if let Some(than) = than.filter(|than| *than < LEAST_THRESHOLD) {
        return Err(Failure::usage(format_args!(
            "--than {than:?} is below 1 us; a bare number is in nanoseconds, so write a unit, as in 50ms"
        )));
    }
    let config = StallConfig {
        than,
        condition: args.condition()?,
        span: args.span(&flags.targets)?.map(Arc::new),
        call_graph: flags
            .stacks
            .call_graph(Some(StallConfig::default_call_graph()))?,
        ring_pages: flags.rings.mmap_pages,
    };
    let monitor = StallMonitor::open(config, flags.targets.open()?)?;
    let printer = |json| match json {
        true => StallPrinter::Json(StallJson::default()),
        false => StallPrinter::Text(StallText::new(ui::is_verbose())),
    };
    let (outcome, _) = watching::run(
        Stalls::from(monitor),
        &flags,
        "perfwhen why".into(),
        printer,
    )?;
    Ok(outcome)
}

impl Args {
    fn condition(&self) -> Result<Option<StallCondition>> {
        let text = (!self.condition.is_empty()).then(|| self.condition.join(" "));
        let condition = text.map(|text| StallCondition::parse(&text));
        condition.transpose().map_err(Failure::usage)
    }

    fn span(&self, targets: &Targets) -> Result<Option<NamedSpan>> {
        let keys = self.key.iter().flat_map(|list| list.split(','));
        let keys: Vec<_> = keys.filter(|key| !key.trim().is_empty()).collect();
        let has_ends = [&self.from, &self.to].map(|events| !events.is_empty());
        match (&self.within, has_ends) {
            (None, [true, true]) => {
                let catalog = targets.catalog();
                let starts = catalog.events(&self.from)?;
                let ends = catalog.events(&self.to)?;
                Ok(Some(NamedSpan::between(&starts, &ends, &keys)?))
            }
            (_, [false, false]) if !self.key.is_empty() => Err(Failure::usage(
                "--key pairs events; it needs --from and --to",
            )),
            (None, [false, false]) => Ok(None),
            (Some(span), [false, false]) => {
                let spec = targets.spec()?;
                Ok(Some(NamedSpan::calls_of(span, || spec.files())?))
            }
            (Some(_), _) => Err(Failure::usage("choose --in, or else --from and --to")),
            (None, _) => Err(Failure::usage("a span needs both --from and --to")),
        }
    }
}

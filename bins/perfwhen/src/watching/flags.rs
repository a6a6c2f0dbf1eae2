//! The flags that `hrtimer` and `irq-off` share.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use argh::{ArgsInfo, CommandInfoWithArgs, FromArgs};
use sampler::{Config, Evaluation, Rule};
use watch::SnapshotSettings;

use super::shorthands::Shorthands;
use crate::args::{Line, values};
use crate::exit::{Failure, Result};
use crate::flags::{Formats, Results, Rings, Stacks, Symbols, Targets};

/// Below this, ticks can eat a whole CPU.
const SAFE_PERIOD_NS: u64 = 100_000;

/// Declares [`Flags`] and its two functions from one list of groups.
macro_rules! groups {
    ($($field:ident: $group:ty,)*) => {
        /// Every group of flags that a watch has.
        pub struct Flags {
            $(pub $field: $group,)*
        }

        impl Flags {
            /// The groups, after a command's own flags.
            pub fn after<Own: ArgsInfo>() -> Vec<CommandInfoWithArgs> {
                vec![Own::get_args_info(), $(<$group>::get_args_info()),*]
            }

            pub fn parse(line: &Line) -> Result<Self> {
                let flags = Self { $($field: line.parse()?,)* };
                super::replay::refuse_live_flags(line, &flags).map(|()| flags)
            }
        }
    };
}

groups! {
    timer: Timer,
    shorthands: Shorthands,
    actions: Actions,
    targets: Targets,
    stacks: Stacks,
    symbols: Symbols,
    rings: Rings,
    results: Results,
    formats: Formats,
}

/// The timer, and how its ticks are judged.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Timer {
    /// the time between ticks; a bare number is in nanoseconds
    #[argh(option, arg_name = "TIME", from_str_fn(values::nanoseconds))]
    period: Option<Duration>,
    /// ticks a second, instead of --period
    #[argh(option, short = 'F', arg_name = "HZ", from_str_fn(hertz))]
    freq: Option<Duration>,
    /// allow a period below 100 us, or an event that another tool's BPF program could hide
    #[argh(switch)]
    pub force: bool,
    /// where the condition runs: auto, kernel or user
    #[argh(
        option,
        arg_name = "WHERE",
        default = "Evaluation::Auto",
        from_str_fn(evaluation)
    )]
    pub eval: Evaluation,
    /// fire only after N true ticks in a row on one CPU
    #[argh(option, long = "for", arg_name = "N", from_str_fn(positive))]
    ticks_in_a_row: Option<NonZeroU32>,
    /// take at most N hits a second on each CPU, and count the rest; 0 is no limit (default: 10000)
    #[argh(option, arg_name = "N")]
    max_rate: Option<u32>,
    /// stop after N hits
    #[argh(option, arg_name = "N", from_str_fn(positive))]
    pub max_hits: Option<NonZeroU64>,
    /// stop after N ticks
    #[argh(option, short = 'N', arg_name = "N", from_str_fn(positive))]
    pub exit_n: Option<NonZeroU64>,
    /// read a ring only when it is this full, instead of writing hits at once
    #[argh(option, arg_name = "PERCENT", from_str_fn(percent))]
    pub watermark: Option<u8>,
}

/// What a watch does besides writing its results.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Actions {
    /// exit with status 3 if there was a hit
    #[argh(switch)]
    pub fail_on_hit: bool,
    /// run this shell command after each incident, with the facts in PERFWHEN_* variables
    #[argh(option, arg_name = "COMMAND")]
    pub exec: Option<String>,
    /// keep totals in FILE, for node_exporter's textfile collector
    #[argh(option, arg_name = "FILE", from_str_fn(values::path))]
    pub metrics: Option<PathBuf>,
    /// save the scheduler's events around each incident in DIR; implies -g
    #[argh(option, arg_name = "DIR", from_str_fn(values::path))]
    snapshot: Option<PathBuf>,
    /// how much a snapshot keeps from before its incident (default: 1s)
    #[argh(option, arg_name = "TIME", from_str_fn(values::seconds))]
    before: Option<Duration>,
    /// how much it keeps from after it (default: 100ms)
    #[argh(option, arg_name = "TIME", from_str_fn(values::seconds))]
    after: Option<Duration>,
    /// delete the oldest snapshots beyond this size in all (default: 1G)
    #[argh(option, arg_name = "SIZE", from_str_fn(values::size))]
    snapshot_size: Option<u64>,
    /// keep every tick in FILE, to try other conditions with -i
    #[argh(option, arg_name = "FILE", from_str_fn(values::path))]
    pub record: Option<PathBuf>,
    /// judge the ticks that --record kept in FILE, instead of this machine's
    #[argh(option, short = 'i', arg_name = "FILE", from_str_fn(values::path))]
    pub input: Option<PathBuf>,
    /// say how much CPU and memory perfwhen uses, this often; a bare number is in milliseconds
    #[argh(option, arg_name = "TIME", from_str_fn(values::milliseconds))]
    pub usage_self: Option<Duration>,
}

impl Timer {
    /// The period that was asked for, if one was.
    pub fn period_ns(&self) -> Result<Option<u64>> {
        let period = match (self.period, self.freq) {
            (Some(_), Some(_)) => return Err(Failure::usage("give --period or -F, not both")),
            (period, freq) => period.or(freq),
        };
        let period_ns = period.map(|period| u64::try_from(period.as_nanos()).unwrap_or(u64::MAX));
        match period_ns {
            Some(short @ ..Config::MIN_PERIOD_NS) => {
                let advice = self.period.map_or(
                    "",
                    |_| "; a bare number is in nanoseconds, so write a unit, as in 50ms",
                );
                Err(Failure::usage(format_args!(
                    "{}{advice}",
                    sampler::Error::PeriodTooShort(short)
                )))
            }
            Some(..SAFE_PERIOD_NS) if !self.force => Err(Failure::usage(
                "a period below 100 us can eat a whole CPU; add --force if you mean it",
            )),
            _ => Ok(period_ns),
        }
    }

    pub fn rule(&self) -> Rule {
        let default = Rule::default();
        Rule {
            ticks_in_a_row: self
                .ticks_in_a_row
                .map_or(default.ticks_in_a_row, NonZeroU32::get),
            max_rate: self
                .max_rate
                .map_or(default.max_rate, |rate| (rate > 0).then_some(rate)),
        }
    }
}

impl Actions {
    pub fn snapshots(&self) -> Result<Option<SnapshotSettings>> {
        if self.snapshot.is_none()
            && (self.before.or(self.after).is_some() || self.snapshot_size.is_some())
        {
            return Err(Failure::usage(
                "--before, --after and --snapshot-size need --snapshot DIR",
            ));
        }
        Ok(self.snapshot.clone().map(|folder| SnapshotSettings {
            folder,
            max_bytes: self.snapshot_size.unwrap_or(1 << 30),
            before: self.before.unwrap_or(Duration::from_secs(1)),
            after: self.after.unwrap_or(Duration::from_millis(100)),
        }))
    }
}

type Parsed<T> = std::result::Result<T, String>;

/// The period of a frequency such as `20`, `0.5` or `99Hz`.
fn hertz(text: &str) -> Parsed<Duration> {
    let number = text.trim().to_ascii_lowercase();
    let hertz = number.trim_end_matches("hz").trim().parse::<f64>().ok();
    let period = hertz.and_then(|hertz| Duration::try_from_secs_f64(1.0 / hertz).ok());
    period.ok_or_else(|| "write a number of ticks a second above zero, such as 20".into())
}

fn evaluation(text: &str) -> Parsed<Evaluation> {
    match text.trim().to_ascii_lowercase().as_str() {
        "auto" => Ok(Evaluation::Auto),
        "kernel" => Ok(Evaluation::Kernel),
        "user" => Ok(Evaluation::User),
        _ => Err("choose auto, kernel or user".into()),
    }
}

fn positive<T: std::str::FromStr>(text: &str) -> Parsed<T> {
    text.trim()
        .parse()
        .map_err(|_| "write a whole number above zero".into())
}

fn percent(text: &str) -> Parsed<u8> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number
        .filter(|number| *number <= 100)
        .ok_or_else(|| "write a percentage from 0 to 100".into())
}

//! The flags that `hrtimer` and `irq-off` add to those of every watch.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use sampler::{Config, Evaluation, Rule};

use crate::args::values;
use crate::exit::{Failure, Result};

/// Below this, ticks can eat a whole CPU.
const SAFE_PERIOD_NS: u64 = 100_000;

/// The timer, and where its ticks are judged and kept.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct TimerFlags {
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
    /// read a ring only when it is this full, instead of writing hits at once
    #[argh(option, arg_name = "PERCENT", from_str_fn(percent))]
    pub watermark: Option<u8>,
    /// keep every tick in FILE, to try other conditions with -i
    #[argh(option, arg_name = "FILE", from_str_fn(values::path))]
    pub record: Option<PathBuf>,
}

/// How true ticks become hits, and when to stop.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct HitFlags {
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
}

/// The flag that asks for a replay.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct ReplayInput {
    /// judge the ticks that --record kept in FILE, instead of this machine's
    #[argh(option, short = 'i', arg_name = "FILE", from_str_fn(values::path))]
    pub input: Option<PathBuf>,
}

impl TimerFlags {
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
}

impl HitFlags {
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

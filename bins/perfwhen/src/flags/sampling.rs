//! What is sampled, and how often.

use argh::{ArgsInfo, FromArgs};
use evspec::{Catalog, EventSpec, Group, Rate};
use recorder::RecordOptions;

use crate::args::{Line, values};
use crate::exit::{Failure, Result};

/// The events of a command that samples.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Sampling {
    /// events to sample (default: cycles, or cpu-clock where there is no PMU)
    #[argh(option, short = 'e', arg_name = "EVENTS")]
    #[allow(dead_code, reason = "read from the line, in order")]
    event: Vec<String>,
    /// sample the tracepoint before this only where FILTER holds
    #[argh(option, arg_name = "FILTER")]
    #[allow(dead_code, reason = "read from the line, in order")]
    filter: Vec<String>,
    /// define a probe with arguments, as in 'p:name function $arg1', for use in -e
    #[argh(option, arg_name = "DEFINITION")]
    kprobe: Vec<String>,
    /// samples a second, or max (default: 4000, and every hit of a tracepoint)
    #[argh(option, short = 'F', arg_name = "HZ", from_str_fn(frequency))]
    freq: Option<Rate>,
    /// take a sample every N events instead
    #[argh(option, short = 'c', arg_name = "N", from_str_fn(period))]
    count: Option<Rate>,
}

/// The privilege level that all events count in.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Levels {
    /// count only in user space, as if each event had :u
    #[argh(switch)]
    all_user: bool,
    /// count only in the kernel, as if each event had :k
    #[argh(switch)]
    all_kernel: bool,
}

impl Levels {
    fn modifier(&self) -> Option<&'static str> {
        self.all_user
            .then_some("u")
            .or(self.all_kernel.then_some("k"))
    }

    /// Gives the level to the events that have not chosen one.
    pub fn apply<'a>(&self, groups: impl Iterator<Item = &'a mut Group>) -> Result<()> {
        if let Some(letter) = self.modifier() {
            let events = groups.flat_map(|group| &mut group.events);
            for event in events.filter(|event| !event.modifiers.chooses_privilege()) {
                event.add_modifiers(letter)?;
            }
        }
        Ok(())
    }
}

impl Sampling {
    /// The events and their rate, with the defaults that the environment sets.
    pub fn options(
        &self,
        catalog: &mut Catalog,
        levels: &Levels,
        line: &Line,
    ) -> Result<RecordOptions> {
        for definition in &self.kprobe {
            catalog.add_probe(definition)?;
        }
        let mut events = Vec::new();
        let mut last_list = 0;
        for (flag, value) in line.in_order() {
            if flag == "--event" {
                last_list = events.len();
                events.extend(catalog.parse(value)?);
            } else if flag == "--filter" {
                let mut filtered = Group::last_named(events[last_list..].iter_mut()).peekable();
                if filtered.peek().is_none() {
                    return Err(Failure::usage(
                        "--filter goes after the -e whose tracepoint it filters",
                    ));
                }
                filtered.try_for_each(|event: &mut EventSpec| event.add_filter(value))?;
            }
        }
        if events.is_empty() && levels.modifier().is_some() {
            // Off-CPU time can only be added to time.
            events = catalog.parse(if line.has("--offcpu") {
                "cpu-clock"
            } else {
                "cycles"
            })?;
        }
        levels.apply(events.iter_mut())?;
        let default_rates = (
            variable("PERFWHEN_FREQ", frequency)?,
            variable("PERFWHEN_PERIOD", period)?,
        );
        let rate = one_of((self.freq, self.count), "-F and -c")?;
        Ok(RecordOptions {
            events,
            rate,
            default_rate: rate.map_or_else(
                || one_of(default_rates, "PERFWHEN_FREQ and PERFWHEN_PERIOD"),
                |_| Ok(None),
            )?,
            precision: variable("PERFWHEN_PRECISE_IP", |text| Ok(text.parse()?))?,
            ..RecordOptions::default()
        })
    }
}

type Parsed<T> = std::result::Result<T, String>;

fn one_of(rates: (Option<Rate>, Option<Rate>), names: &str) -> Result<Option<Rate>> {
    match rates {
        (Some(_), Some(_)) => Err(Failure::usage(format!(
            "{names} both set the rate; give one"
        ))),
        (frequency, period) => Ok(frequency.or(period)),
    }
}

/// An environment variable's value. An empty one counts as unset.
fn variable<T>(name: &str, parse: fn(&str) -> Parsed<T>) -> Result<Option<T>> {
    let text = std::env::var_os(name).unwrap_or_default();
    let text = text.to_string_lossy();
    let value = (!text.trim().is_empty()).then(|| parse(&text)).transpose();
    value.map_err(|reason| Failure::usage(format!("{name} '{text}': {reason}")))
}

fn frequency(text: &str) -> Parsed<Rate> {
    match text.trim().to_ascii_lowercase().trim_end_matches("hz") {
        "max" => Ok(Rate::Frequency(u64::MAX)),
        number => values::count(number).map(Rate::Frequency),
    }
}

fn period(text: &str) -> Parsed<Rate> {
    values::count(text).map(Rate::Period)
}

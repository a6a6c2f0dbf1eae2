//! Which samples of a recording are used, and how people write that.

use std::ops::RangeInclusive;

use evspec::{CpuSet, Generic};
use glob::Pattern;
use perfring::SampleType;

use super::Sample;
use resolve::Resolver;

/// The kernel keeps this many bytes of a task's name.
const LONGEST_COMM: usize = 15;
const NS_PER_SECOND: u64 = 1_000_000_000;

/// Why a filter cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum FilterError {
    /// A list of CPUs or tasks is malformed.
    #[error("`{text}` is not a list of {what}")]
    List { text: String, what: &'static str },
    /// A span is malformed.
    #[error("`{0}` is not a span: write START,END in seconds, as in 12.5,13 or 12.5, or ,13")]
    Span(String),
    /// A span is empty.
    #[error("the span `{0}` ends before it starts")]
    Backwards(String),
    /// No event of the recording has this name.
    #[error("the recording has no event `{name}`; {hint}")]
    UnknownEvent { name: String, hint: String },
    /// No event of the recording has the field that is tested.
    #[error("cannot filter by {0}: the recording's samples do not say")]
    MissingField(&'static str),
}

/// A sample passes if it matches each part that is set. The default passes all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Names or globs. A name may lack its modifiers, its PMU or its tracepoint's system.
    pub events: Vec<String>,
    /// CPUs.
    pub cpus: Option<CpuSet>,
    /// Processes.
    pub pids: Vec<u32>,
    /// Threads.
    pub tids: Vec<u32>,
    /// Task names.
    pub comms: Vec<String>,
    /// Times, as the recording has them.
    pub span_ns: Option<RangeInclusive<u64>>,
}

impl Filter {
    /// Reads the values of `-e`, `-C`, `-p`, `-t`, `--comm` and `--time`. Each is a list with commas.
    pub fn parse(
        events: &[String],
        cpus: &[String],
        pids: &[String],
        tids: &[String],
        comms: &[String],
        span: Option<&str>,
    ) -> Result<Self, FilterError> {
        let cpu_set = |text: String| match CpuSet::parse(&text) {
            Ok(cpus) if !cpus.is_empty() => Ok(cpus),
            _ => Err(FilterError::List {
                text,
                what: "CPUs, such as 0,2-3",
            }),
        };
        // A name may hold commas and spaces itself, so each list also counts as one name.
        let comms = comms
            .iter()
            .flat_map(|list| list.split(',').map(str::trim).chain([list.as_str()]));
        let kept = |name: &str| {
            String::from_utf8_lossy(&name.as_bytes()[..name.len().min(LONGEST_COMM)]).into()
        };
        Ok(Self {
            events: events
                .iter()
                .map(|list| split_events(list))
                .collect::<Result<Vec<_>, _>>()?
                .concat(),
            cpus: (!cpus.is_empty())
                .then(|| cpu_set(cpus.join(",")))
                .transpose()?,
            pids: parse_ids(pids, "process ids; --comm takes names")?,
            tids: parse_ids(tids, "thread ids; --comm takes names")?,
            comms: comms.flat_map(|name| [name.into(), kept(name)]).collect(),
            span_ns: span.map(parse_span).transpose()?,
        })
    }

    /// Refuses an event that matches none of a recording's `names`.
    pub fn check_events<'a>(
        &self,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), FilterError> {
        let is_unknown = |typed: &&String| !names.clone().any(|name| means(typed, name));
        let Some(typed) = self.events.iter().find(is_unknown) else {
            return Ok(());
        };
        let hint = match spelling::nearest(typed, names.clone().flat_map(spellings)) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None if names.clone().count() > 20 => "`perfwhen info` lists its events".into(),
            None => format!("it has {}", names.collect::<Vec<_>>().join(", ")),
        };
        Err(FilterError::UnknownEvent {
            name: typed.clone(),
            hint,
        })
    }

    pub(super) fn check_fields(&self, recorded: SampleType) -> Result<(), FilterError> {
        let has_task = !(self.pids.is_empty() && self.tids.is_empty() && self.comms.is_empty());
        let tests = [
            (self.cpus.is_some(), SampleType::CPU, "CPU"),
            (has_task, SampleType::TID, "task"),
            (self.span_ns.is_some(), SampleType::TIME, "time"),
        ];
        let missing = tests
            .iter()
            .find(|(is_tested, field, _)| *is_tested && !recorded.contains(*field));
        missing.map_or(Ok(()), |(.., what)| Err(FilterError::MissingField(what)))
    }

    /// Whether samples of the event called `name` can pass.
    pub fn admits_event(&self, name: &str) -> bool {
        self.events.is_empty() || self.events.iter().any(|typed| means(typed, name))
    }

    /// Whether a sample on `cpu` can pass.
    #[inline]
    pub fn admits_cpu(&self, cpu: Option<u32>) -> bool {
        self.cpus
            .as_ref()
            .is_none_or(|cpus| cpu.is_some_and(|cpu| cpus.contains(cpu)))
    }

    /// Whether a sample of this thread can pass, whatever its name.
    #[inline]
    pub fn admits_task(&self, pid: Option<u32>, tid: Option<u32>) -> bool {
        let is_among =
            |ids: &[u32], id: Option<u32>| ids.is_empty() || id.is_some_and(|id| ids.contains(&id));
        is_among(&self.pids, pid) && is_among(&self.tids, tid)
    }

    /// Whether a sample of a task with this name can pass.
    pub fn admits_comm(&self, comm: Option<&str>) -> bool {
        self.comms.is_empty()
            || self
                .comms
                .iter()
                .any(|wanted| Some(wanted.as_str()) == comm)
    }

    /// Whether a sample at this time can pass.
    #[inline]
    pub fn admits_time(&self, time_ns: u64) -> bool {
        self.span_ns
            .as_ref()
            .is_none_or(|span| span.contains(&time_ns))
    }

    /// Every test but the event's, which is made once.
    #[inline(always)]
    pub(super) fn admits(&self, sample: &Sample<'_>, resolver: &mut Resolver) -> bool {
        self.admits_time(sample.time_ns)
            && self.admits_cpu(sample.data.cpu())
            && self.admits_task(sample.data.pid(), sample.data.tid())
            && (self.comms.is_empty()
                || self.admits_name_of(
                    sample.data.pid().zip(sample.data.tid()),
                    sample.time_ns,
                    resolver,
                ))
    }

    /// Takes no sample, so that the caller's can stay in registers.
    fn admits_name_of(
        &self,
        task: Option<(u32, u32)>,
        time_ns: u64,
        resolver: &mut Resolver,
    ) -> bool {
        let comm = task.and_then(|(pid, tid)| resolver.thread_name(pid, tid, time_ns));
        self.admits_comm(comm.map(|comm| &**comm))
    }
}

/// A name, and its shorter forms: `cpu_core/cycles:u/` is also `cycles:u` and `cycles`.
fn spellings(name: &str) -> impl Iterator<Item = &str> {
    let is_modifiers = |text: &str| text.chars().all(|letter| "ukhIGHpPSDWeb".contains(letter));
    let forms = [name]
        .into_iter()
        .chain(name.split('/').take(2).filter(|_| name.contains('/')));
    forms.flat_map(move |form| match form.rsplit_once(':') {
        Some((event, modifiers)) if is_modifiers(modifiers) => {
            [form, event, event.rsplit(':').next().unwrap_or(event)]
        }
        Some((_system, event)) => [form, event, event],
        None => [form; 3],
    })
}

fn means(typed: &str, name: &str) -> bool {
    let (glob, generic) = (Pattern::new(typed).ok(), Generic::named(typed));
    spellings(name).any(|form| {
        form == typed
            || glob.as_ref().is_some_and(|glob| glob.matches(form))
            || generic.is_some() && generic == Generic::named(form)
    })
}

/// Splits at commas, but not at those among a PMU's terms.
fn split_events(list: &str) -> Result<Vec<String>, FilterError> {
    let mut in_terms = false;
    let names = list.split(|character| {
        in_terms ^= character == '/';
        character == ',' && !in_terms
    });
    let names: Vec<_> = names
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .map(String::from)
        .collect();
    match names.is_empty() {
        true => Err(FilterError::List {
            text: list.into(),
            what: "events",
        }),
        false => Ok(names),
    }
}

/// `pgrep` and `pidof` separate ids with white space.
fn parse_ids(lists: &[String], what: &'static str) -> Result<Vec<u32>, FilterError> {
    let parse = |list: &String| {
        let ids = list
            .split(|it: char| it == ',' || it.is_whitespace())
            .filter(|it| !it.is_empty());
        let ids = ids.map(str::parse).collect::<Result<Vec<u32>, _>>().ok();
        ids.filter(|ids| !ids.is_empty())
            .ok_or_else(|| FilterError::List {
                text: list.clone(),
                what,
            })
    };
    Ok(lists
        .iter()
        .map(parse)
        .collect::<Result<Vec<_>, _>>()?
        .concat())
}

fn parse_span(text: &str) -> Result<RangeInclusive<u64>, FilterError> {
    let malformed = || FilterError::Span(text.into());
    let bound = |text: &str, open| match text.trim().trim_end_matches([':', 's']) {
        "" => Ok((open, 1)),
        seconds => parse_seconds(seconds).ok_or_else(malformed),
    };
    let (start, end) = text.split_once(',').ok_or_else(malformed)?;
    let ((start_ns, _), (end_ns, step_ns)) = (bound(start, 0)?, bound(end, u64::MAX)?);
    // An end that was copied from a line of `script`, to the microsecond, includes that line.
    let end_ns = end_ns.saturating_add(if step_ns == 1000 { 999 } else { 0 });
    match start_ns <= end_ns {
        true => Ok(start_ns..=end_ns),
        false => Err(FilterError::Backwards(text.into())),
    }
}

/// Nanoseconds, and what the last digit is worth. A float would lose the last digits of an uptime.
fn parse_seconds(text: &str) -> Option<(u64, u64)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let step_ns =
        NS_PER_SECOND.checked_div(10_u64.checked_pow(fraction.len().try_into().ok()?)?)?;
    let digits = [whole, fraction].concat();
    let is_plain = step_ns > 0 && digits.bytes().all(|byte| byte.is_ascii_digit());
    let steps: u64 = digits.parse().ok().filter(|_| is_plain)?;
    Some((steps.checked_mul(step_ns)?, step_ns))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_exact() {
        assert_eq!(
            parse_span("9999999.000000001,"),
            Ok(9_999_999_000_000_001..=u64::MAX)
        );
        assert_eq!(parse_span(" .5 , 2s"), Ok(500_000_000..=2_000_000_000));
        assert_eq!(parse_span(",1.000002:"), Ok(0..=1_000_002_999));
        assert_eq!(parse_span("2,1"), Err(FilterError::Backwards("2,1".into())));
        for text in [
            "1",
            "1,2,3",
            "-1,2",
            "1e3,",
            "10%,20%",
            "1ms,",
            "0.0000000001,",
            "99999999999,",
        ] {
            assert_eq!(parse_span(text), Err(FilterError::Span(text.into())));
        }
    }

    #[test]
    fn an_event_answers_to_its_short_names() {
        for (typed, name) in [
            ("cycles", "cpu_core/cycles:ppp/"),
            ("cycles", "hw-cpu-cycles"),
            ("cpu-clock", "cpu-clock/period=5/u"),
            ("sched_switch", "sched:sched_switch:k"),
            ("sched:*", "sched:sched_switch"),
        ] {
            assert!(means(typed, name), "{typed} {name}");
        }
        assert!(!means("cycles:u", "cycles:k") && !means("sched", "sched:sched_switch"));
        assert_eq!(
            split_events("cpu/a=1,b=2/u, cs").unwrap(),
            ["cpu/a=1,b=2/u", "cs"]
        );
    }
}

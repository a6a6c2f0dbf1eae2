//! Which samples of a recording are used.

use std::ops::RangeInclusive;

use evspec::{CpuSet, Generic};
use glob::Pattern;
use perfring::SampleType;

use tracefile::perf::Host;

use crate::Sample;
use crate::clock::ClockSpan;
use crate::task_names::TaskNames;
use resolve::Resolver;

/// The kernel keeps this many bytes of a task's name.
const LONGEST_COMM: usize = 15;

/// Why a filter cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum FilterError {
    /// No event of the recording has this name.
    #[error("the recording has no event `{name}`{}", hint.as_ref().map_or(String::new(), |hint| format!("; {hint}")))]
    UnknownEvent {
        name: String,
        /// A similar name, or else all names if they are few.
        hint: Option<String>,
    },
    /// No event of the recording has the field that is tested.
    #[error("cannot filter by {0}: the recording's samples do not say")]
    MissingField(&'static str),
    /// Clock times were asked for.
    #[error("the recording does not tie its times to the calendar")]
    NoClock,
    /// The clock times are in the wrong order.
    #[error("the span ends before it starts")]
    Backwards,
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
    /// Task names. One that is longer than the kernel keeps matches by its beginning.
    pub comms: Vec<String>,
    /// Times, as the recording has them.
    pub span_ns: Option<RangeInclusive<u64>>,
    /// Times on the calendar. They take the place of `span_ns` once the recording is known.
    pub clock_span: Option<ClockSpan>,
}

impl Filter {
    /// Turns clock times into those of a recording made on `host`.
    pub fn placed_on(mut self, host: &Host) -> Result<Self, FilterError> {
        if let Some(span) = self.clock_span.take() {
            let offset_ns = host.unix_offset_ns().ok_or(FilterError::NoClock)?;
            let (start_ns, end_ns) = span.unix_ns(host.started_unix_ns).into_inner();
            if start_ns > end_ns {
                return Err(FilterError::Backwards);
            }
            let recorded = |unix_ns: u64| unix_ns.saturating_sub_signed(offset_ns);
            self.span_ns = Some(recorded(start_ns)..=recorded(end_ns));
        }
        Ok(self)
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
            Some(nearest) => Some(format!("did you mean `{nearest}`?")),
            None if names.clone().count() > 20 => None,
            None => Some(format!("it has {}", names.collect::<Vec<_>>().join(", "))),
        };
        Err(FilterError::UnknownEvent {
            name: typed.clone(),
            hint,
        })
    }

    pub(super) fn check_fields(&self, recorded: SampleType) -> Result<(), FilterError> {
        let tests = [
            (self.cpus.is_some(), SampleType::CPU, "CPU"),
            (self.has_tasks(), SampleType::TID, "task"),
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
        let is_meant = |wanted: &String| {
            let kept = &wanted.as_bytes()[..wanted.len().min(LONGEST_COMM)];
            comm.is_some_and(|comm| {
                comm == wanted || kept.len() < wanted.len() && comm == String::from_utf8_lossy(kept)
            })
        };
        self.comms.is_empty() || self.comms.iter().any(is_meant)
    }

    /// Whether it tests a sample's process, thread or name.
    pub fn has_tasks(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty() && self.comms.is_empty())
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
                    sample.task_names,
                    resolver,
                ))
    }

    /// Takes no sample, so that the caller's can stay in registers.
    fn admits_name_of(
        &self,
        task: Option<(u32, u32)>,
        time_ns: u64,
        names: &TaskNames,
        resolver: &mut Resolver,
    ) -> bool {
        let comm = task.and_then(|(pid, tid)| names.of(pid, tid, time_ns, resolver));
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
    let glob = Pattern::new(typed).ok();
    let generic = Generic::named(typed);
    spellings(name).any(|form| {
        form == typed
            || glob.as_ref().is_some_and(|glob| glob.matches(form))
            || generic.is_some() && generic == Generic::named(form)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
    }
}

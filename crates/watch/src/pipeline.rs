//! From judged ticks to named hits, incidents and their aggregate. Live runs and replays share it.

use std::io;
use std::sync::Arc;

use calltree::{Collector, EventId, Unit};
use ksym::{Location, Stack, Symbolizer};
use perfring::{CpuMode, Sample};
use sampler::{Cause, Context, Streak, Summary, Tick, Verdict};

use super::incidents::Incidents;
use super::{Ending, Hit, Lateness, Listener, Totals};
use recording::profile;
use resolve::Resolver;

/// How many distinct frames of stacks the aggregate keeps, for a summary and for a document.
const SUMMARY_NODES: usize = 10_000;
const DOCUMENT_NODES: usize = 2_000_000;

/// What a pipeline must know about its ticks.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub period_ns: u64,
    pub per_thread: bool,
    pub explains_lateness: bool,
    pub has_stacks: bool,
    pub measured: Vec<Context>,
    /// The events' variables.
    pub counts: Vec<String>,
    /// What to add to a tick's time to get the wall clock's.
    pub unix_offset_ns: u64,
}

pub(super) struct Pipeline {
    pub origin: Origin,
    pub shows_every_tick: bool,
    pub incidents: Incidents,
    /// That of the last tick.
    pub stack: Stack,
    collector: Collector<Location>,
    event: EventId,
    /// The last tick's thread. Most ticks share it, so its name is rarely made anew.
    pub task: calltree::Task,
    delivered_hits: u64,
    idle_hits: u64,
    missed_ns: u64,
    throttled_ns: u64,
}

impl Pipeline {
    /// `whole_profile` asks for an aggregate that is fit to be the run's main result.
    pub fn new(origin: Origin, shows_every_tick: bool, whole_profile: bool) -> Self {
        let mut collector = Collector::bounded(if whole_profile {
            DOCUMENT_NODES
        } else {
            SUMMARY_NODES
        });
        let event = collector.event("hits", Unit::Samples);
        let (incidents, stack, task) = Default::default();
        Self {
            origin,
            shows_every_tick,
            incidents,
            stack,
            collector,
            event,
            task,
            delivered_hits: 0,
            idle_hits: 0,
            missed_ns: 0,
            throttled_ns: 0,
        }
    }

    /// The name of the tick's thread: the one that the tick saw, or else the side band's.
    pub fn comm(&self, tick: &Tick, resolver: &mut Resolver) -> Option<Arc<str>> {
        let mut buffer = [0; 16];
        match tick.comm(&mut buffer) {
            name if name == self.task.comm.as_bytes() && !name.is_empty() => {
                Some(self.task.comm.clone())
            }
            [] if tick.tid() != 0 => resolver
                .thread_name(tick.pid(), tick.tid(), tick.time_ns())
                .cloned(),
            [] => self
                .is_idle(tick)
                .then(|| format!("swapper/{}", tick.cpu()).into()),
            name => Some(String::from_utf8_lossy(name).into()),
        }
    }

    fn is_idle(&self, tick: &Tick) -> bool {
        tick.get(Context::Idle) != 0 && self.origin.measured.contains(&Context::Idle)
    }

    /// Names a tick and passes it on. If it is a hit, it joins its incident and the aggregate.
    pub fn tick(
        &mut self,
        tick: &Tick,
        sample: &Sample<'_>,
        cgroup: Option<&Arc<str>>,
        resolver: &mut Resolver,
        listener: &mut impl Listener,
    ) -> io::Result<()> {
        if self.origin.has_stacks {
            resolver.stack(sample, &mut self.stack);
        }
        let comm = self.comm(tick, resolver);
        let lateness = self
            .origin
            .explains_lateness
            .then(|| self.lateness(tick, sample, resolver));
        self.task.comm = comm.clone().unwrap_or_default();
        (self.task.pid, self.task.tid) = (Some(tick.pid()), Some(tick.tid()));
        let unix_ns = tick.time_ns().wrapping_add(self.origin.unix_offset_ns);
        let hit = Hit {
            tick,
            unix_ns,
            comm: comm.as_ref(),
            cgroup,
            stack: &self.stack,
            lateness: lateness.as_ref(),
        };
        let is_hit = tick.verdict() == Verdict::Hit;
        if is_hit || self.shows_every_tick {
            listener.hit(&hit, resolver.symbolizer())?;
        }
        if !is_hit {
            return Ok(());
        }

        let streak = tick.streak(self.origin.per_thread);
        self.incidents.end_before(streak);
        self.incidents.add(&hit, streak, resolver.symbolizer());
        self.delivered_hits += 1;
        self.idle_hits += u64::from(self.is_idle(tick));
        self.collector.add(calltree::Sample {
            event: self.event,
            task: &self.task,
            cpu: Some(tick.cpu()),
            weight: 1,
            stack: self.stack.locations(),
            truncated: self.stack.is_truncated(),
        });
        self.collector.name(namer(resolver.symbolizer()));
        Ok(())
    }

    pub fn streak_end(&mut self, streak: Streak) {
        self.incidents.end(streak);
    }

    fn lateness(&self, tick: &Tick, sample: &Sample<'_>, resolver: &mut Resolver) -> Lateness {
        let mut functions: Vec<Option<Arc<str>>> = Vec::new();
        if sample.cpu_mode() == CpuMode::Kernel && tick.verdict() == Verdict::Hit {
            let mut leaf = Stack::default();
            resolver.leaf(sample, &mut leaf);
            for &location in leaf
                .locations()
                .iter()
                .chain(self.stack.locations().iter().take(8))
            {
                let frames = resolver
                    .frames(location)
                    .iter()
                    .filter(|frame| frame.kernel);
                let name = |frame: &ksym::Frame| {
                    frame
                        .symbol
                        .clone()
                        .ok()
                        .filter(|name| &**name != ksym::Frame::HIDDEN_KERNEL)
                };
                functions.extend(frames.map(name));
            }
        }
        let cause = tick.cause(
            self.origin.period_ns,
            functions.first().and_then(Option::as_deref),
        );
        let named: Vec<_> = functions.into_iter().map_while(|name| name).collect();
        let enabled_in = enabler(&named).filter(|_| cause == Cause::IrqsOff).cloned();
        Lateness {
            late_ns: tick.late_ns(self.origin.period_ns),
            cause,
            enabled_in,
        }
    }

    pub fn totals(&mut self, summary: Summary) -> Totals {
        let total = summary.total();
        self.missed_ns = self.missed_ns.max(total.unobserved_ns());
        self.throttled_ns = self.throttled_ns.max(total.throttled_ns);
        Totals {
            summary,
            missed_ns: self.missed_ns,
            throttled_ns: self.throttled_ns,
            incidents: self.incidents.begun,
            lengths: self.incidents.lengths.clone(),
            delivered_hits: self.delivered_hits,
            idle_hits: self.idle_hits,
        }
    }

    pub fn finish(mut self, summary: Summary, symbolizer: &mut Symbolizer) -> Ending {
        let totals = self.totals(summary);
        let mut profile = self.collector.finish(namer(symbolizer));
        profile.lost = totals
            .summary
            .total()
            .hits
            .saturating_sub(totals.delivered_hits);
        Ending {
            totals,
            profile,
            event: self.event,
            percentiles: Vec::new(),
        }
    }
}

fn namer(symbolizer: &mut Symbolizer) -> impl FnMut(Location, &mut Vec<calltree::Frame>) {
    |location, frames| frames.extend(symbolizer.frames(location).iter().map(profile::frame))
}

/// Of a late tick's kernel `functions`, innermost first, the one that had held interrupts off.
fn enabler(mut functions: &[Arc<str>]) -> Option<&Arc<str>> {
    let has = |name: &str, parts: &[&str]| parts.iter().any(|part| name.contains(part));
    // Another interrupt was served first, and the tick came on its way out.
    if has(functions.first()?, &["preempt_schedule_irq"]) {
        let entries = ["asm_sysvec_", "asm_common_interrupt", "el1h_64_irq"];
        let entry = functions.iter().rposition(|name| has(name, &entries))?;
        functions = &functions[entry + 1..];
    }
    // These only do the unmasking, for their caller.
    let unlocks = ["spin_unlock", "read_unlock", "write_unlock", "local_irq_"];
    functions.iter().find(|name| !has(name, &unlocks))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_enabler_lies_beneath_unlocks_and_beneath_an_earlier_interrupt() {
        let enabler = |stack: &str| {
            let functions: Vec<_> = stack.split(' ').map(Into::into).collect();
            super::enabler(&functions).map(ToString::to_string)
        };
        for stack in [
            "hold caller",
            "_raw_spin_unlock_irqrestore hold caller",
            "preempt_schedule_irq asm_sysvec_reschedule_ipi hold caller",
        ] {
            assert_eq!(enabler(stack).as_deref(), Some("hold"));
        }
        assert_eq!(enabler("preempt_schedule_irq"), None);
    }
}

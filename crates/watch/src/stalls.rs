//! The trigger that reports stalled threads. Each stall is an incident.

use std::os::fd::BorrowedFd;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use calltree::place::Call;
use evspec::CpuSet;
use ksym::{Frame, Stack};
use resolve::Resolver;
use rustc_hash::FxHashMap;
use stalls::{Cause, Notice, Party, Stall, StallMonitor, StallSummary};

use crate::{Culprit, Detail, Incident, Metric, Reporter, Tally, Thread, Trigger};

/// Beyond this many groups, new ones are told apart by their cause alone.
const MAX_GROUPS: usize = 1000;

/// A [`StallMonitor`] as a watch's trigger.
#[derive(Debug)]
pub struct Stalls {
    monitor: StallMonitor,
    groups: Groups,
}

/// A stall, as an incident's detail.
#[derive(Clone, Debug)]
pub struct Explained {
    /// All that is known about it.
    pub stall: Stall,
    /// How many stalls of its group came before it, not counting fellow victims.
    pub repeats: u64,
    /// The other victims of the same culprit at the same time, if this is the longest of them.
    pub fellow_victims: Vec<Party>,
    /// Whether it is among another's `fellow_victims`.
    pub is_fellow_victim: bool,
    victim: Thread,
    culprits: Vec<Culprit>,
}

/// The stalls with one cause, in one place.
#[derive(Clone, Debug)]
pub struct StallGroup {
    /// How many there were.
    pub count: u64,
    /// Their lengths, added up.
    pub total_ns: u64,
    /// How many of them were not fellow victims.
    pub stories: u64,
    /// The longest.
    pub worst: Stall,
    /// The function that the victims were in, unless that is chance.
    pub place: Option<Arc<str>>,
    /// The function that the last culprit was in.
    pub culprit_place: Option<Arc<str>>,
}

/// The totals of a watch for stalls.
#[derive(Clone, Debug, Default)]
pub struct StallTally {
    /// The counts and the lengths of all turns.
    pub summary: StallSummary,
    /// The costliest first. It is filled in at the end.
    pub groups: Vec<StallGroup>,
}

#[derive(Debug, Default)]
struct Groups(FxHashMap<GroupKey, StallGroup>);

/// All that a group's row in the summary says about its stalls.
#[derive(Debug, PartialEq, Eq, Hash)]
struct GroupKey {
    cause: Cause,
    /// The victim's place, and that of the last culprit.
    places: [Option<Arc<str>>; 2],
    /// The names of the victim, the first culprit and the last one, without the numbers of a pool's threads.
    names: [Option<String>; 3],
}

fn call(frame: &Frame) -> Call<'_> {
    Call {
        symbol: frame.symbol.as_deref().ok(),
        module: &frame.module,
        is_kernel: frame.kernel,
        is_inline: frame.inline,
        is_interpreted: frame.runtime.is_some(),
    }
}

/// Tells which of `frames` are the program's own, by [`calltree::place::own_code`].
pub fn own_code(frames: &[Frame]) -> impl Fn(&Frame) -> bool + '_ {
    let is_own = calltree::place::own_code(frames.iter().map(call));
    move |frame| is_own(&call(frame))
}

/// The function that says where a thread was, by [`calltree::place::find`].
pub fn place(frames: &[Frame]) -> Option<&Frame> {
    calltree::place::find(frames.iter().map(call)).map(|at| &frames[at])
}

impl Groups {
    /// Returns how many of the stall's group came before it.
    fn add(&mut self, explained: &Explained, resolver: &mut Resolver) -> u64 {
        let stall = &explained.stall;
        let mut name = |stack: &Stack| place(&resolver.names(stack))?.symbol.clone().ok();
        let culprit = stall
            .last_culprit()
            .map(|index| &stall.culprits[index].party);
        let culprit_place = culprit.and_then(|culprit| name(&culprit.stack));
        // Where these strike the victim is chance.
        let is_chance = matches!(
            stall.cause,
            Cause::RunQueue | Cause::Throttled | Cause::Stopped | Cause::Interrupts
        );
        let place = name(&stall.victim.stack).filter(|_| !is_chance);
        let first_culprit = stall.culprits.first().map(|culprit| &culprit.party);
        let mut key = GroupKey {
            cause: stall.cause,
            places: [place.clone(), culprit_place.clone().filter(|_| !is_chance)],
            names: [Some(&stall.victim), first_culprit, culprit]
                .map(|party| Some(party?.comm.replace(|it: char| it.is_ascii_digit(), ""))),
        };
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&key) {
            key.places = Default::default();
            key.names = Default::default();
        }
        let group = self.0.entry(key).or_insert_with(|| StallGroup {
            count: 0,
            total_ns: 0,
            stories: 0,
            worst: stall.clone(),
            place,
            culprit_place: culprit_place.clone(),
        });
        if stall.length_ns() > group.worst.length_ns() {
            group.worst = stall.clone();
            group.culprit_place = culprit_place;
        }
        group.total_ns += stall.length_ns();
        group.count += 1;
        let earlier = group.stories;
        group.stories += u64::from(!explained.is_fellow_victim);
        earlier
    }

    fn report(&mut self, stalls: Vec<Stall>, reporter: &mut Reporter<'_, Stalls>) {
        let mut explained: Vec<_> = stalls.into_iter().map(Explained::new).collect();
        join_fellow_victims(&mut explained);
        for mut detail in explained {
            let stall = &detail.stall;
            let Stall {
                start_ns,
                end_ns,
                cpu,
                is_open,
                ..
            } = *stall;
            if !is_open {
                reporter.add_to_profile(&detail.victim, cpu, stall.length_ns());
                detail.repeats = self.add(&detail, reporter.resolver());
            }
            // One thread may have begun many keyed spans.
            let key = u64::from(detail.victim.host_tid) ^ start_ns << 22;
            reporter.report(
                key,
                Incident {
                    is_open,
                    ..Incident::new(start_ns..end_ns, cpu, detail)
                },
            );
        }
    }
}

/// Gives each stall that overlaps a longer one with the same cause and culprit to that one. Open
/// stalls whose culprit is not known yet go by their stacks.
fn join_fellow_victims(explained: &mut [Explained]) {
    let mut longest_first: Vec<_> = (0..explained.len()).collect();
    longest_first.sort_by_key(|&index| std::cmp::Reverse(explained[index].stall.length_ns()));
    let mut leaders = FxHashMap::default();
    for index in longest_first {
        let stall = &explained[index].stall;
        let culprit = stall
            .last_culprit()
            .map(|index| stall.culprits[index].party.host_tid);
        if culprit.is_none() && !stall.is_open {
            continue;
        }
        let place = culprit
            .is_none()
            .then(|| stall.victim.stack.locations().to_vec());
        let leader = *leaders
            .entry((stall.cause, culprit, place, stall.is_open))
            .or_insert(index);
        let longer = &explained[leader].stall;
        if leader != index && stall.start_ns < longer.end_ns && longer.start_ns < stall.end_ns {
            let victim = stall.victim.clone();
            explained[leader].fellow_victims.push(victim);
            explained[index].is_fellow_victim = true;
        }
    }
}

impl Explained {
    fn new(stall: Stall) -> Self {
        let culprit = |culprit: &stalls::Culprit| Culprit {
            thread: thread(&culprit.party),
            evidence: culprit.evidence.clone(),
            held_up: culprit.held_up,
        };
        Self {
            repeats: 0,
            fellow_victims: Vec::new(),
            is_fellow_victim: false,
            victim: thread(&stall.victim),
            culprits: stall.culprits.iter().map(culprit).collect(),
            stall,
        }
    }
}

fn thread(party: &Party) -> Thread {
    Thread {
        pid: party.pid,
        tid: party.tid,
        host_tid: party.host_tid,
        comm: Some(party.comm.clone()),
        cgroup: party.cgroup.clone(),
        stack: party.stack.clone(),
    }
}

impl Detail for Explained {
    fn thread(&self) -> Option<&Thread> {
        Some(&self.victim)
    }

    fn cause(&self) -> Option<&'static str> {
        Some(self.stall.cause.name())
    }

    fn culprits(&self) -> Option<&[Culprit]> {
        Some(&self.culprits)
    }
}

impl From<StallMonitor> for Stalls {
    fn from(monitor: StallMonitor) -> Self {
        let groups = Groups::default();
        Self { monitor, groups }
    }
}

impl Trigger for Stalls {
    type Hit<'a> = ();
    type Detail = Explained;
    type Tally = StallTally;
    type Error = stalls::Error;

    const PROFILE_EVENT: (&'static str, calltree::Unit) = ("stalled", calltree::Unit::Nanoseconds);
    const REPORT_DELAY: Duration = stalls::ANNOUNCE_AFTER;

    fn cpus(&self) -> CpuSet {
        self.monitor.cpus()
    }

    fn closer(&self) -> session::Closer {
        self.monitor.closer()
    }

    fn start(&mut self, _: &mut Reporter<'_, Self>) -> Result<(), stalls::Error> {
        self.monitor.start()
    }

    fn wait<const N: usize>(
        &mut self,
        others: [Option<BorrowedFd<'_>>; N],
        limit: Option<Duration>,
    ) -> Result<[bool; N], stalls::Error> {
        self.monitor.wait(others, limit)
    }

    fn drain(&mut self, reporter: &mut Reporter<'_, Self>) -> Result<(), stalls::Error> {
        let stalls = self.monitor.drain(reporter.resolver())?;
        self.groups.report(stalls, reporter);
        for notice in self.monitor.take_notices() {
            match notice {
                Notice::CpuOnline(cpu) => reporter.cpu_online(cpu),
                Notice::Warning(warning) => reporter.warn(&warning),
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.monitor.is_done()
    }

    fn tally(&mut self) -> StallTally {
        StallTally {
            summary: self.monitor.summary(),
            groups: Vec::new(),
        }
    }

    fn finish(mut self, reporter: &mut Reporter<'_, Self>) -> Result<StallTally, stalls::Error> {
        let (stalls, summary) = self.monitor.finish(reporter.resolver())?;
        self.groups.report(stalls, reporter);
        let mut groups: Vec<_> = self.groups.0.into_values().collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.total_ns));
        Ok(StallTally { summary, groups })
    }
}

impl Tally for StallTally {
    fn hits(&self) -> u64 {
        self.summary.stalls()
    }

    fn capped(&self) -> u64 {
        self.summary.capped
    }

    fn lost(&self) -> u64 {
        self.summary.lost
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.summary.exit_status
    }

    fn metrics(&self) -> Vec<Metric> {
        let summary = &self.summary;
        let counts = [
            (
                "spans_total",
                "Turns or spans that were timed.",
                summary.lengths.count(),
            ),
            (
                "capped_total",
                "Stalls beyond the rate limit.",
                summary.capped,
            ),
            (
                "lost_total",
                "Stalls that a full ring dropped.",
                summary.lost,
            ),
            (
                "unobserved_spans_total",
                "Turns that could not be judged.",
                summary.unobserved,
            ),
        ];
        let mut metrics =
            Vec::from(counts.map(|(name, help, count)| Metric::new(name, help, count as f64)));
        // Every cause is there from the start, so that its first stall shows as an increase.
        let by_cause = Cause::ALL.iter().map(|cause| {
            (
                cause.name(),
                summary.causes.get(cause).copied().unwrap_or_default(),
            )
        });
        metrics.extend(by_cause.clone().map(|(cause, (count, _))| {
            Metric::new("stalls_total", "Stalls that have ended.", count as f64)
                .labelled("cause", cause)
        }));
        metrics.extend(by_cause.map(|(cause, (_, total_ns))| {
            Metric::new(
                "stalled_seconds_total",
                "Their lengths, added up.",
                total_ns as f64 / 1e9,
            )
            .labelled("cause", cause)
        }));
        let lengths = Metric::new(
            "span_duration_seconds",
            "The lengths of all turns or spans.",
            0.0,
        );
        metrics.extend(lengths.histogram(&summary.lengths));
        let help = "The same for each system call, or each value of a key.";
        for (name, lengths) in &summary.groups {
            let label = if summary.grouped_by.as_deref() == Some("syscall") {
                "syscall"
            } else {
                "key"
            };
            let group =
                Metric::new("grouped_span_duration_seconds", help, 0.0).labelled(label, name);
            metrics.extend(group.histogram(lengths));
        }
        let help = "Named spans whose end was never seen.";
        metrics.push(Metric::new(
            "unfinished_spans_total",
            help,
            summary.unfinished as f64,
        ));
        metrics
    }
}

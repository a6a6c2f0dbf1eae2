//! A live run: reads what the programs write, and hands out explained stalls.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ebpf::Record as _;
use evspec::CpuSet;
use perfring::{Attr, AttrFlags, Event, Layout, RawRecord, Record, Ring, SampleType, Scope, kind};
use resolve::{CallGraph, Resolver};
use rustc_hash::FxHashMap;
use session::{
    Change, Closer, FrameCopier, RingId, RingKind, RingPlan, RingSize, Session, Subject, Target,
};

use crate::StallCondition;
use crate::explain::{Evidence, Explainer};
use crate::kernel::state::{LongSpan, Observation, Surveyed};
use crate::kernel::{Kernel, Output, Targets};
use crate::named::NamedSpans;
use crate::syscall_watch::SyscallWatch;
use crate::{ANNOUNCE_AFTER, DEFAULT_LEAST_STALL, Error, Stall, StallConfig, StallSummary};

/// A stall waits this long for the stack that its victim gives when it runs again, and for the
/// other victims of its culprit.
const HOLD_NS: u64 = 20_000_000;
/// How often the deadlines are looked at, for stalls that do not end.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const ANNOUNCE_AFTER_NS: u64 = ANNOUNCE_AFTER.as_nanos() as u64;
/// Stalls that begin together are announced by one survey, this long after the first is due.
const SURVEY_SLACK_NS: u64 = 50_000_000;

const RING_BYTES: usize = 8 << 20;
const ALL_RINGS_BYTES: usize = 256 << 20;
/// Holds a whole burst of stalls.
const STALL_RING_BYTES: usize = 256 << 10;
const SIDE_BAND_RING_BYTES: usize = 256 << 10;

/// Something that the caller should know.
#[derive(Debug)]
pub enum Notice {
    /// A CPU has come online, and is watched.
    CpuOnline(u32),
    /// It changes what the results mean.
    Warning(session::Warning),
}

/// Watches a target's threads for stalls.
///
/// Call [`start`](Self::start), then [`wait`](Self::wait) and [`drain`](Self::drain) in turn, and
/// then [`finish`](Self::finish).
#[derive(Debug)]
pub struct StallMonitor {
    named: Option<NamedSpans>,
    condition: Option<StallCondition>,
    kernel: Kernel,
    session: Session,
    target: Target,
    /// In the order of [`Output::ALL`].
    layouts: [Arc<Layout>; Output::ALL.len()],
    /// A timer whose interrupts come often enough to sample stalls that are shorter than usual.
    timer: Option<Attr>,
    events: BTreeMap<u32, Vec<Event>>,
    stall_rings: BTreeMap<u32, Ring>,
    output_of_id: FxHashMap<u64, Output>,
    syscalls: SyscallWatch,
    evidence: Evidence,
    /// The stalls that have ended and are not yet explained.
    ended: Vec<LongSpan>,
    /// The victim and the start of each open stall that has been handed out.
    announced: BTreeSet<(u64, u64)>,
    surveyed_ns: u64,
    notices: Vec<Notice>,
    summary: StallSummary,
}

impl StallMonitor {
    /// Loads the programs and maps the rings, and starts nothing.
    pub fn open(config: StallConfig, target: Target) -> Result<Self, Error> {
        let targets = Targets::of(&target);
        let interpreters = config
            .call_graph
            .has_interpreter()
            .then(session::interpreters)
            .flatten();
        let mut kernel = Kernel::load(targets, &config, interpreters.as_deref())?;

        let default_size =
            RingSize::of_bytes(RING_BYTES).within(ALL_RINGS_BYTES, CpuSet::online()?.len());
        let size = config.ring_pages.map_or(default_size, RingSize::of_pages);
        let plan = RingPlan {
            samples_on_every_cpu: true,
            ..RingPlan::new(
                size.waking_at_percent(25),
                RingSize::of_bytes(SIDE_BAND_RING_BYTES),
            )
        };
        let mut session = Session::open(&target, Some(plan))?;
        let mut side_band = Attr::default();
        Resolver::request_side_band(&mut side_band, true);
        session.track_all_tasks(side_band.flags)?;
        if let Some(interpreters) = interpreters {
            session.follow_interpreters(FrameCopier::new(interpreters.clone(), &[]), &target);
            if target.tasks().is_some() {
                // A culprit may be any process.
                interpreters.add_running(None, Duration::ZERO);
            }
        }

        let threshold = config.threshold_ns().map(Duration::from_nanos);
        let short = threshold.filter(|than| *than < DEFAULT_LEAST_STALL);
        // A server that has had one long turn is likely to have more.
        let linger = Duration::from_secs(if targets == Targets::All { 2 } else { 60 });
        let mut monitor = Self {
            named: kernel.named.take(),
            condition: config.condition,
            kernel,
            session,
            target,
            layouts: Output::ALL
                .map(|output| Layout::new(&output_attr(output, config.call_graph)).into()),
            timer: short.map(|than| Attr::cpu_clock((than.as_nanos() as u64 / 3).max(250_000))),
            events: BTreeMap::new(),
            stall_rings: BTreeMap::new(),
            output_of_id: FxHashMap::default(),
            syscalls: SyscallWatch::new(
                (short.is_none() || config.span.is_some()).then_some(linger),
            ),
            evidence: Evidence::default(),
            ended: Vec::new(),
            announced: BTreeSet::new(),
            surveyed_ns: 0,
            notices: Vec::new(),
            summary: StallSummary::default(),
        };
        for cpu in monitor.session.online().iter() {
            monitor.open_cpu(cpu)?;
        }
        Ok(monitor)
    }

    fn open_cpu(&mut self, cpu: u32) -> Result<(), Error> {
        let mut events = Vec::new();
        for (output, layout) in Output::ALL.into_iter().zip(&self.layouts) {
            let name = "the event that carries stalls";
            let event = session::open_event(name, layout.attr(), Scope::Cpu(cpu))?;
            if output == Output::Stall {
                let pages = RingSize::of_bytes(STALL_RING_BYTES).pages;
                let ring = Ring::map(&event, pages)
                    .map_err(|cause| session::explain_ring(pages, cause))?;
                self.stall_rings.insert(cpu, ring);
            } else {
                self.session
                    .rings()
                    .connect(&event, RingKind::Samples.on(cpu))?;
            }
            self.kernel.maps.outputs.set(output.index(cpu), &event)?;
            self.output_of_id.insert(event.id(), output);
            events.push(event);
        }
        if let Some(timer) = &self.timer {
            events.push(session::open_event("the timer", timer, Scope::Cpu(cpu))?);
        }
        self.events.insert(cpu, events);
        let is_watched = self.session.cpus().contains(cpu);
        self.kernel
            .maps
            .cpus
            .shared(cpu as usize)
            .is_watched
            .store(is_watched.into(), Relaxed);
        Ok(())
    }

    /// The CPUs that are online. A culprit may be on any.
    pub fn cpus(&self) -> CpuSet {
        self.session.online()
    }

    /// How the target wants slow events closed.
    pub fn closer(&self) -> Closer {
        self.target.closer()
    }

    /// Attaches the programs, looks at the threads that already wait, and lets a launched command run.
    pub fn start(&mut self) -> Result<(), Error> {
        self.note_cgroup();
        if let Some(named) = &mut self.named {
            named.attach(&self.target)?;
        }
        self.kernel
            .attach(self.session.online().iter().next().unwrap_or(0))?;
        self.syscalls.update(&self.kernel)?;
        let list = || -> BTreeSet<u32> {
            let threads = self.session.tasks().map(|tasks| tasks.threads());
            threads
                .into_iter()
                .flatten()
                .map(|thread| thread.tid)
                .collect()
        };
        let first = list();
        self.kernel.enlist(first.iter().copied())?;
        // Their parents were not yet targets when these were born.
        let late: Vec<_> = list().difference(&first).copied().collect();
        if !late.is_empty() {
            self.kernel.enlist(late)?;
        }
        Ok(self.target.release()?)
    }

    fn note_cgroup(&self) {
        if let Subject::Cgroup(cgroup) = self.session.subject() {
            self.kernel
                .maps
                .globals
                .shared(0)
                .target_cgroup_id
                .store(cgroup.id(), Relaxed);
        }
    }

    /// Sleeps until [`drain`](Self::drain) has work, `limit` has passed, or one of `others` is
    /// readable. Returns which of those are.
    pub fn wait<const N: usize>(
        &mut self,
        others: [Option<BorrowedFd<'_>>; N],
        limit: Option<Duration>,
    ) -> Result<[bool; N], Error> {
        let explain_ns = self.ended.first().map(|long| long.end_ns + HOLD_NS);
        let due_ns = explain_ns.into_iter().chain(self.next_survey_ns()).min();
        let until_due =
            due_ns.map(|due_ns| Duration::from_nanos(due_ns.saturating_sub(ksym::now_ns())));
        let timeout = [limit, until_due]
            .into_iter()
            .flatten()
            .fold(LOOK_EVERY, Duration::min);
        Ok(self.session.wait(others, Some(timeout))?)
    }

    /// When some span that is open now may be due to be announced.
    fn next_survey_ns(&self) -> Option<u64> {
        let globals = self.kernel.maps.globals.shared(0);
        let overflowed_ns = globals.overflowed_ns.load(Relaxed);
        let of_slots = self
            .kernel
            .deadlines()
            .map(|deadline_ns| deadline_ns + ANNOUNCE_AFTER_NS);
        // Spans without a slot are found by surveying once a second, for as long as there may be any.
        let of_overflow = (overflowed_ns > 0
            && overflowed_ns + ANNOUNCE_AFTER_NS > self.surveyed_ns)
            .then_some(self.surveyed_ns + ANNOUNCE_AFTER_NS);
        let of_survey = globals.next_announcement_ns.load(Relaxed);
        let times = of_slots.chain(of_overflow).chain([of_survey]);
        let next_ns = times.filter(|&time_ns| time_ns > self.surveyed_ns).min()?;
        next_ns.checked_add(SURVEY_SLACK_NS)
    }

    /// Whether the target has exited.
    pub fn is_done(&self) -> bool {
        self.session.target_has_exited()
    }

    /// Returns the stalls that have ended, and those that have been open for a second, oldest first.
    ///
    /// Their stacks are `resolver`'s, which must be the same live one at each call.
    pub fn drain(&mut self, resolver: &mut Resolver) -> Result<Vec<Stall>, Error> {
        self.syscalls.update(&self.kernel)?;
        let now_ns = ksym::now_ns();
        let mut open = Vec::new();
        if self.next_survey_ns().is_some_and(|due_ns| due_ns <= now_ns) {
            self.surveyed_ns = now_ns;
            open = self.kernel.due_announcements()?;
        }
        if let Some(named) = &mut self.named {
            self.ended.extend(named.update(&self.target)?);
        }
        self.read(resolver)?;
        while let Some(change) = self.session.next_change() {
            match change {
                Change::CpuOnline { cpu, .. } => {
                    self.open_cpu(cpu)?;
                    self.notices.push(Notice::CpuOnline(cpu));
                }
                Change::CgroupReplaced { .. } => self.note_cgroup(),
                _ => {}
            }
        }
        let is_due = self
            .ended
            .first()
            .is_some_and(|it| it.end_ns + HOLD_NS <= now_ns);
        let until_ns = if is_due { now_ns - HOLD_NS / 4 } else { 0 };
        let stalls = self.explain(until_ns, &open, resolver);
        let waiting_since = self.ended.iter().map(|long| long.span.start_ns);
        let needed_from_ns = self
            .kernel
            .deadlines()
            .chain(waiting_since)
            .fold(now_ns, u64::min);
        self.evidence.forget_before(needed_from_ns);
        resolver.settle(now_ns.saturating_sub(2 * ANNOUNCE_AFTER_NS));
        Ok(stalls)
    }

    fn read(&mut self, resolver: &mut Resolver) -> Result<(), Error> {
        resolver.set_interpreters(self.session.frames().map(|it| it.interpreters().clone()));
        // First, so that whatever explains these stalls is read too.
        let layout = &self.layouts[Output::Stall as usize];
        for ring in self.stall_rings.values_mut() {
            let batch = ring.batch().map_err(session::Error::from)?;
            let samples = batch.records().filter(|raw| raw.kind() == kind::SAMPLE);
            self.ended.extend(
                samples.filter_map(|raw| LongSpan::from_bytes(layout.sample(raw).ok()?.raw())),
            );
        }
        let side_band = session::side_band_layout();
        let take = |ring: RingId, time_ns, raw: RawRecord<'_>| {
            if ring.kind == RingKind::SideBand {
                return side_band
                    .decode(raw)
                    .iter()
                    .for_each(|record| resolver.add(record, time_ns));
            }
            let id = self.layouts[0]
                .event_id(raw)
                .filter(|_| raw.kind() == kind::SAMPLE);
            let Some(&output) = id.and_then(|id| self.output_of_id.get(&id)) else {
                return;
            };
            let Ok(sample) = self.layouts[output as usize].sample(raw) else {
                return;
            };
            if let Some(observation) = Observation::from_bytes(sample.raw()) {
                if output == Output::Stack {
                    resolver.add(&Record::Sample(sample), time_ns);
                }
                self.evidence
                    .add(observation, &sample, &self.layouts[output as usize]);
            }
        };
        self.session.read_unordered(take)?;
        self.evidence.sort();
        self.ended.sort_by_key(|long| long.end_ns);
        Ok(())
    }

    /// Explains the stalls that ended by `until_ns`, and then the `open` ones.
    fn explain(&mut self, until_ns: u64, open: &[Surveyed], resolver: &mut Resolver) -> Vec<Stall> {
        let ready = self.ended.partition_point(|long| long.end_ns <= until_ns);
        let ended = self.ended.drain(..ready).map(|long| (long, None));
        let open = open.iter().map(|surveyed| (surveyed.long, Some(surveyed)));
        let mut explainer = Explainer::new(&self.evidence, &self.kernel, resolver);
        let mut stalls = Vec::new();
        for (long, surveyed) in ended.chain(open) {
            let key = (long.subject.host_tid, long.span.start_ns);
            let was_announced = self.announced.remove(&key);
            let length_ns = long.end_ns.saturating_sub(long.span.start_ns);
            let certain_ns = length_ns.saturating_sub(self.syscalls.uncertain_ns(&long));
            if !was_announced && certain_ns <= long.span.threshold_ns {
                self.summary.unobserved += u64::from(surveyed.is_none());
                continue;
            }
            if !self.session.cpus().contains(long.cpu as u32) && !was_announced {
                continue;
            }
            let stall = match &mut self.named {
                Some(named) => named.explain(&mut explainer, &long, surveyed, was_announced),
                None => explainer.explain(&long, surveyed, was_announced),
            };
            let Some(stall) = stall else { continue };
            let fails = |condition: &StallCondition| !condition.holds(&stall, long.subject);
            if !was_announced && self.condition.as_ref().is_some_and(fails) {
                if !stall.is_open {
                    self.summary.lengths.add(length_ns);
                }
                continue;
            }
            if stall.is_open {
                self.announced.insert(key);
            } else {
                self.summary.add(&stall);
            }
            stalls.push(stall);
        }
        stalls
    }

    /// What the caller should know, since the last call.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        let warnings = self
            .session
            .take_warnings()
            .into_iter()
            .map(Notice::Warning);
        self.notices.drain(..).chain(warnings).collect()
    }

    /// The totals so far.
    pub fn summary(&self) -> StallSummary {
        let mut summary = self.summary.clone();
        let cpus = &self.kernel.maps.cpus;
        for cpu in 0..cpus.entries() {
            let counts = cpus.read(cpu).counts;
            summary
                .lengths
                .add_counts(cpus.tail(cpu), counts.longest_ns);
            summary.capped += counts.capped;
            summary.lost += counts.lost;
            summary.unobserved += counts.unobserved;
        }
        if let Some(named) = &self.named {
            named.add_to(&mut summary);
        }
        summary
    }

    /// Stops watching, and ends a launched command. Returns the last stalls, and the totals.
    ///
    /// A stall that was announced and still goes on ends here, as far as the results are concerned.
    pub fn finish(mut self, resolver: &mut Resolver) -> Result<(Vec<Stall>, StallSummary), Error> {
        let mut open = match self.announced.is_empty() {
            true => Vec::new(),
            false => self.kernel.announced()?,
        };
        if let Some(named) = &mut self.named {
            self.ended.extend(named.stop(open.len()));
        }
        self.read(resolver)?;
        let mut stalls = self.explain(u64::MAX, &[], resolver);
        open.retain(|it| {
            self.announced
                .contains(&(it.long.subject.host_tid, it.long.span.start_ns))
        });
        for stall in self.explain(u64::MAX, &open, resolver) {
            self.summary.add(&stall);
            stalls.push(Stall {
                is_open: false,
                is_cut_short: true,
                ..stall
            });
        }
        self.kernel.detach();
        self.summary.exit_status = self.target.finish();
        self.kernel.on_resume.detach(self.target.closer());
        Ok((stalls, self.summary()))
    }
}

fn output_attr(output: Output, call_graph: CallGraph) -> Attr {
    let mut attr = session::stamped(Attr::bpf_output());
    attr.sample_type |= SampleType::RAW;
    let with_kernel = CallGraph {
        kernel: true,
        ..call_graph
    };
    match output {
        Output::Stack if with_kernel.is_enabled() => with_kernel.configure(&mut attr),
        Output::Stack | Output::KernelStack => {
            attr.sample_type |= SampleType::CALLCHAIN;
            attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
        }
        Output::Plain | Output::Stall => {}
        Output::Urgent => attr.wakeup = 1,
    }
    attr
}

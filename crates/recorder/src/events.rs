//! The open events of a recording.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use evspec::CpuSet;
use perfring::{Attr, AttrFlags, ReadFormat, SampleType, Scope};
use rustc_hash::FxHashMap;
use session::{
    Change, Closer, RingId, RingKind, RingPlan, RingSize, SampleSource, Session, Target, Warning,
};

use super::plan::{Plan, Role};
use super::{Error, Notice, RecordOptions, frames};

/// Half a second of deep stacks at the default rate.
const SAMPLE_RING_BYTES: usize = 512 << 10;
const SIDE_BAND_RING_BYTES: usize = 256 << 10;
/// For events that can come a million times a second.
const TRACE_RING_BYTES: usize = 4 << 20;
/// Each copy of a stack takes its full size in a ring.
const STACK_COPIES_IN_RING: usize = 256;
const ALL_RINGS_BYTES: usize = 256 << 20;
const WATERMARK_PERCENT: u8 = 25;

/// What an event counts on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// A whole CPU, whatever the target.
    Wide,
    /// A CPU of the target, or its cgroup's part of one.
    Cpu,
    Thread,
}

struct OpenEvent {
    event: perfring::Event,
    stream: usize,
    ring: RingId,
    reach: Reach,
    is_leader: bool,
    starts_at_exec: bool,
    is_slow_to_close: bool,
    /// Whether it needs nothing more to get an interpreter's frames.
    copies_frames: bool,
}

pub(super) struct OpenEvents {
    pub session: Session,
    events: Vec<OpenEvent>,
    ids: Vec<Vec<u64>>,
    /// A file lists its events' ids before its records. So an event that opens later has its
    /// records stored under the id of another one of its stream.
    pub aliases: FxHashMap<u64, u64>,
    /// By stream.
    is_running: Vec<bool>,
    inherit: bool,
    command_is_suspended: bool,
    counts_losses: bool,
    losses_of_closed: BTreeMap<RingId, u64>,
    closer: Closer,
}

impl OpenEvents {
    pub fn open(plan: &mut Plan, options: &RecordOptions, target: &Target) -> Result<Self, Error> {
        let session = Session::open(target, Some(ring_plan(plan, options, target)))?;
        let online = session.online();
        let mut open = Self {
            counts_losses: counts_losses(&session),
            session,
            events: Vec::new(),
            ids: vec![Vec::new(); plan.streams.len()],
            aliases: FxHashMap::default(),
            is_running: vec![false; plan.streams.len()],
            inherit: target.inherit,
            command_is_suspended: target.starts_at_exec(),
            losses_of_closed: BTreeMap::new(),
            closer: target.closer(),
        };
        for reach in [Reach::Wide, Reach::Cpu] {
            for cpu in online.iter() {
                open.events.extend(open.open_on_cpu(plan, cpu, reach)?);
            }
        }
        let (on_threads, warnings) = open.open_on_threads(plan, &online)?;
        open.events.extend(on_threads);
        plan.notices
            .extend(warnings.into_iter().map(Notice::Target));
        open.command_is_suspended = false;
        connect_wait_reports(plan, &open.events)?;
        for OpenEvent { event, stream, .. } in &open.events {
            if open.ids[*stream].is_empty() {
                let warning = plan.streams[*stream].event.screening_warning(event);
                plan.notices.extend(warning.map(Notice::EventScreened));
            }
            open.ids[*stream].push(event.id());
        }
        Ok(open)
    }

    fn open_on_cpu(
        &self,
        plan: &Plan,
        cpu: u32,
        reach: Reach,
    ) -> Result<Vec<OpenEvent>, session::Error> {
        let scope = match reach {
            Reach::Wide => Some(Scope::Cpu(cpu)),
            _ => self.session.scope_on(cpu),
        };
        scope.map_or(Ok(Vec::new()), |it| self.open_streams(plan, it, reach))
    }

    fn open_on_threads(
        &self,
        plan: &Plan,
        cpus: &CpuSet,
    ) -> Result<(Vec<OpenEvent>, Vec<Warning>), session::Error> {
        let Some(tasks) = self.session.tasks() else {
            return Ok(Default::default());
        };
        let attached = tasks.attach(self.inherit, |thread| {
            let open = |cpu| self.open_streams(plan, thread.scope_on(cpu), Reach::Thread);
            cpus.iter().map(open).collect::<Result<Vec<_>, _>>()
        })?;
        let warnings = attached.warnings();
        let events = attached.threads.into_values().flatten().flatten();
        Ok((events.collect(), warnings))
    }

    /// Opens the streams of one reach that have a ring on the scope's CPU. Nothing is started.
    fn open_streams(
        &self,
        plan: &Plan,
        scope: Scope<'_>,
        reach: Reach,
    ) -> Result<Vec<OpenEvent>, session::Error> {
        let rings = self.session.rings();
        let cpu = scope.cpu().unwrap_or_default();
        let is_thread = reach == Reach::Thread;
        let mut opened = Vec::<OpenEvent>::new();
        let mut leader = None::<usize>;
        let streams = plan.streams.iter().enumerate();
        for (index, stream) in streams.filter(|(_, it)| it.is_wide == (reach == Reach::Wide)) {
            leader = leader.filter(|_| stream.is_member);
            let is_tracking = stream.role == Role::Tracking;
            let ring = match is_tracking {
                true => RingKind::SideBand.on(cpu),
                false => RingKind::Samples.on(cpu),
            };
            let Some(mut attr) = stream.attr(cpu).filter(|_| rings.contains(ring)) else {
                continue;
            };
            let is_leader = leader.is_none();
            let starts_at_exec =
                is_thread && self.command_is_suspended && (plan.starts_at_exec || is_tracking);
            let flags = &mut attr.flags;
            flags.set(AttrFlags::DISABLED, is_leader);
            flags.set(AttrFlags::ENABLE_ON_EXEC, is_leader && starts_at_exec);
            flags.set(AttrFlags::INHERIT, is_thread && self.inherit);
            attr.read_format.set(ReadFormat::LOST, self.counts_losses);
            let group = leader.map(|at| &mut opened[at].event);
            let event = stream.event.open(&attr, scope, group)?;
            rings.connect(&event, ring)?;
            leader = leader.or(Some(opened.len()));
            opened.push(OpenEvent {
                event,
                stream: index,
                ring,
                reach,
                is_leader,
                starts_at_exec,
                copies_frames: false,
                is_slow_to_close: stream.event.is_slow_to_close(),
            });
        }
        Ok(opened)
    }

    /// Covers the CPUs and the cgroup that have come. Returns what the user should know.
    pub fn follow_changes(&mut self, plan: &Plan) -> Vec<Warning> {
        let mut warnings = Vec::new();
        while let Some(change) = self.session.next_change() {
            let (cpus, reaches): (_, &[_]) = match change {
                Change::CpuOnline { cpu, is_new, .. } => match is_new {
                    true => (vec![cpu], &[Reach::Wide, Reach::Cpu, Reach::Thread]),
                    false => (vec![cpu], &[Reach::Wide, Reach::Cpu]),
                },
                Change::CgroupReplaced { .. } => {
                    if let Some(sampler) = &plan.wait_sampler {
                        sampler.note_subject(self.session.subject());
                    }
                    (self.session.online().iter().collect(), &[Reach::Cpu])
                }
                Change::CpuOffline { .. } | Change::CgroupRemoved => continue,
            };
            for cpu in cpus {
                let reopen = |&reach| self.reopen(plan, cpu, reach, &mut warnings);
                if let Err(error) = reaches.iter().try_for_each(reopen) {
                    warnings.push(Warning::cpu_missed(cpu, error));
                }
            }
        }
        warnings.extend(self.session.take_warnings());
        warnings
    }

    fn reopen(
        &mut self,
        plan: &Plan,
        cpu: u32,
        reach: Reach,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        // Opened before the old ones close, so that no tracepoint is left unused, which is slow.
        let mut new = self.open_on_cpu(plan, cpu, reach)?;
        if reach == Reach::Thread {
            let (events, missed) = self.open_on_threads(plan, &CpuSet::from_iter([cpu]))?;
            new = events;
            warnings.extend(missed);
        }
        let is_old = |it: &mut OpenEvent| it.ring.cpu == cpu && it.reach == reach;
        for mut old in self.events.extract_if(.., is_old) {
            *self.losses_of_closed.entry(old.ring).or_default() += old.losses();
        }
        for OpenEvent { event, stream, .. } in &new {
            self.aliases.insert(event.id(), self.ids[*stream][0]);
        }
        connect_wait_reports(plan, &new)?;
        let mut due = new
            .iter()
            .filter(|it| it.is_leader && self.is_running[it.stream]);
        due.try_for_each(|it| it.event.enable())
            .map_err(Error::Wait)?;
        self.events.extend(new);
        Ok(())
    }

    /// Puts the programs that copy an interpreter's frames on the events that need them by now.
    pub fn attach_frames(&mut self, plan: &Plan) {
        let Some(frames) = self.session.frames() else {
            return;
        };
        let mut served = Vec::from_iter(
            self.events
                .iter()
                .filter(|it| it.copies_frames)
                .map(|it| it.stream),
        );
        served.dedup();
        for open in self.events.iter_mut().filter(|it| !it.copies_frames) {
            let Some(source) = frames::source(&plan.streams[open.stream]) else {
                continue;
            };
            let is_inherited = open.reach == Reach::Thread && self.inherit;
            let is_due = match source {
                SampleSource::Timer => false,
                SampleSource::Counter => is_inherited || frames.is_loaded(),
                SampleSource::Tracepoint | SampleSource::Probe => {
                    frames.is_loaded() && !served.contains(&open.stream)
                }
            };
            if is_due {
                frames.attach(&mut open.event, source);
                open.copies_frames = true;
                served.push(open.stream);
            }
        }
    }

    /// The ids of each stream's events, as the file lists them.
    pub fn ids(&self) -> &[Vec<u64>] {
        &self.ids
    }

    /// Starts or stops the groups that the chosen streams lead.
    pub fn set_running(&mut self, runs: bool, is_chosen: impl Fn(usize) -> bool) -> io::Result<()> {
        for stream in (0..self.is_running.len()).filter(|&stream| is_chosen(stream)) {
            self.is_running[stream] = runs;
        }
        let events = self.events.iter_mut();
        for leader in events.filter(|it| it.is_leader && is_chosen(it.stream)) {
            // The first start is left to the command's exec.
            let waits_for_exec = std::mem::take(&mut leader.starts_at_exec);
            match runs {
                true if waits_for_exec => {}
                true => leader.event.enable()?,
                false => leader.event.disable()?,
            }
        }
        Ok(())
    }

    /// How many records each ring has lost in all. Before Linux 6.0 these are zero.
    ///
    /// A ring itself tells of a loss only with the next record that fits.
    pub fn losses_by_ring(&mut self) -> BTreeMap<RingId, u64> {
        let mut losses = self.losses_of_closed.clone();
        for open in &mut self.events {
            *losses.entry(open.ring).or_default() += open.losses();
        }
        losses
    }
}

impl OpenEvent {
    fn losses(&mut self) -> u64 {
        let counts = self.event.read().unwrap_or_default().counts;
        counts.iter().filter_map(|count| count.lost).sum()
    }
}

impl Drop for OpenEvents {
    fn drop(&mut self) {
        let slow = self.events.drain(..).filter(|it| it.is_slow_to_close);
        self.closer.close(slow.map(|it| it.event).collect());
    }
}

fn connect_wait_reports(plan: &Plan, events: &[OpenEvent]) -> Result<(), Error> {
    for open in events {
        if let Role::WaitReports(output) = plan.streams[open.stream].role
            && let Some(sampler) = &plan.wait_sampler
        {
            sampler.connect(output, open.ring.cpu, &open.event)?;
        }
    }
    Ok(())
}

/// Whether the kernel counts each event's losses.
fn counts_losses(session: &Session) -> bool {
    let mut attr = Attr::dummy();
    attr.flags = AttrFlags::DISABLED | AttrFlags::EXCLUDE_KERNEL;
    attr.read_format = ReadFormat::LOST;
    // Any event on a task slows down every context switch of the machine a little.
    let scope = session.scopes().next().unwrap_or(Scope::THIS_THREAD);
    let refusal = perfring::Event::open(&attr, scope, None).err();
    refusal.is_none_or(|cause| cause.kind() != ErrorKind::InvalidInput)
}

fn ring_plan(plan: &Plan, options: &RecordOptions, target: &Target) -> RingPlan {
    let wanted = plan.attrs.iter().map(|attr| {
        let is_trace = attr.sample_type.contains(SampleType::RAW)
            || attr.flags.contains(AttrFlags::CONTEXT_SWITCH);
        let usual = match is_trace {
            true => TRACE_RING_BYTES,
            false => SAMPLE_RING_BYTES,
        };
        usual.max(attr.sample_stack_user as usize * STACK_COPIES_IN_RING)
    });
    let share = (ALL_RINGS_BYTES / target.cpus.len().next_power_of_two()).max(SAMPLE_RING_BYTES);
    let stack_bytes = options.call_graph.stack_bytes() as usize;
    let min_pages = RingSize::of_bytes(2 * stack_bytes).pages;
    let mut samples = match options.ring_pages {
        Some(pages) => RingSize::of_pages(pages),
        None => RingSize::of_bytes(wanted.max().unwrap_or_default().min(share)),
    };
    samples.pages = samples.pages.max(min_pages);
    samples.min_pages = samples.min_pages.max(min_pages);
    RingPlan {
        whole_cpus: plan.streams[plan.tracking()].is_wide,
        clock: options.clock.0,
        name: plan.streams[0].event.name.clone(),
        ..RingPlan::new(
            samples.waking_at_percent(WATERMARK_PERCENT),
            RingSize::of_bytes(SIDE_BAND_RING_BYTES).waking_at_percent(WATERMARK_PERCENT),
        )
    }
}

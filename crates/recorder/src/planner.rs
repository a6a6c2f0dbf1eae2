//! From options to the events that this machine and this user can open.

use std::fs;

use evspec::{Catalog, CpuSet, EventSpec, Generic, Kind, Rate, Refusal};
use perfring::{Attr, AttrFlags, SampleType, Scope};
use session::{Subject, Target};

use super::off_cpu::kernel::state::Output;
use super::plan::{COMMON_FIELDS, Role, Stream, has_addresses};
use super::{Error, Notice, Precision, RecordOptions, Scheduler};
use resolve::{CallGraph, Resolver};

/// What a timeline needs: switches, wake-ups, migrations, and the births and deaths of tasks.
pub const SCHED_EVENTS: &[&str] = &[
    "sched:sched_switch",
    "sched:sched_waking",
    "sched:sched_wakeup_new",
    "sched:sched_migrate_task",
    "sched:sched_process_fork",
    "sched:sched_process_exec",
    "sched:sched_process_exit",
];

/// Device interrupts and softirqs.
pub const IRQ_EVENTS: &[&str] = &[
    "irq:irq_handler_entry",
    "irq:irq_handler_exit",
    "irq:softirq_entry",
    "irq:softirq_exit",
];

const DEFAULT_RATE: Rate = Rate::Frequency(4000);
const NANOSECONDS: u64 = 1_000_000_000;
/// The kernel runs no timer faster.
const FASTEST_CLOCK_HZ: u64 = 100_000;

/// The streams to open, and how they differ from what was asked for.
pub(super) fn streams(
    options: &RecordOptions,
    catalog: &Catalog,
    target: &Target,
    in_kernel: bool,
    samples_waits: bool,
) -> Result<(Vec<Stream>, Vec<Notice>), Error> {
    let mut planner = Planner {
        options,
        catalog,
        target,
        in_kernel,
        call_graph: CallGraph {
            kernel: options.call_graph.kernel && in_kernel,
            ..options.call_graph
        },
        streams: Vec::new(),
        notices: Vec::new(),
    };
    let wants_switches = planner.add_scheduler()? || options.switch_records;
    planner.add_samples()?;
    if options.off_cpu {
        planner.add_off_cpu(samples_waits)?;
    }
    if wants_switches {
        planner.add_dummy(Role::SwitchRecords)?.flags |= AttrFlags::CONTEXT_SWITCH;
    }
    planner.add_tracking()?;

    Ok((planner.streams, planner.notices))
}

struct Planner<'a> {
    options: &'a RecordOptions,
    catalog: &'a Catalog,
    target: &'a Target,
    in_kernel: bool,
    call_graph: CallGraph,
    streams: Vec<Stream>,
    notices: Vec<Notice>,
}

impl Planner<'_> {
    fn stream(&self, event: EventSpec, role: Role) -> Stream {
        let mut sampling = Attr {
            sample_type: COMMON_FIELDS,
            sample_period: 1,
            ..Attr::default()
        };
        sampling.flags = AttrFlags::SAMPLE_ID_ALL;
        sampling.set_clock(self.options.clock.0 as i32);
        if event.format().is_some() {
            sampling.sample_type |= SampleType::RAW;
        }
        Stream {
            event,
            role,
            sampling,
            is_member: false,
            is_wide: role == Role::Scheduler,
        }
    }

    fn named(&self, name: &str) -> Result<EventSpec, Error> {
        Ok(self.catalog.events(&[name])?.remove(0))
    }

    fn notice_once(&mut self, notice: Notice) {
        let kind = std::mem::discriminant(&notice);
        if !self
            .notices
            .iter()
            .any(|given| std::mem::discriminant(given) == kind)
        {
            self.notices.push(notice);
        }
    }

    /// Returns whether context-switch records have to stand in for the scheduler's events.
    fn add_scheduler(&mut self) -> Result<bool, Error> {
        let names = match self.options.scheduler {
            Scheduler::Off => return Ok(false),
            Scheduler::Tasks => SCHED_EVENTS.to_vec(),
            Scheduler::TasksAndInterrupts => [SCHED_EVENTS, IRQ_EVENTS].concat(),
        };
        if self.target.tasks().is_some() && !(self.in_kernel && self.catalog.tracefs().is_ok()) {
            self.notices.push(Notice::NoSchedulerEvents);
            return Ok(true);
        }
        // These samples have no address, which would only name the tracepoint again.
        for (index, event) in self.catalog.events(&names)?.into_iter().enumerate() {
            let mut stream = self.stream(event, Role::Scheduler);
            if index == 0 {
                self.configure_stacks(&mut stream.sampling);
            }
            self.streams.push(stream);
        }
        Ok(false)
    }

    fn add_samples(&mut self) -> Result<(), Error> {
        let RecordOptions {
            events,
            scheduler,
            rate,
            off_cpu,
            branches,
            ..
        } = self.options;
        let wants_profile = rate.is_some() || self.call_graph.is_enabled() || !branches.is_empty();
        if events.is_empty() && (*scheduler == Scheduler::Off || wants_profile) {
            // Off-CPU time can only be added to time.
            let event = self.named(if *off_cpu && branches.is_empty() {
                "cpu-clock"
            } else {
                "cycles"
            })?;
            self.add_sampled(event, false)?;
        }
        for group in events {
            let is_there = |event: &EventSpec| {
                let mut scheduler = self
                    .streams
                    .iter()
                    .filter(|stream| stream.role == Role::Scheduler);
                scheduler.any(|stream| stream.event.name == event.name && event.filter().is_none())
            };
            if !matches!(&group.events[..], [event] if is_there(event)) {
                for (index, event) in group.events.iter().enumerate() {
                    self.add_sampled(event.clone(), index > 0)?;
                }
            }
        }
        let has_branches = |it: &Stream| it.sampling.sample_type.contains(SampleType::BRANCH_STACK);
        if !branches.is_empty() && !self.streams.iter().any(has_branches) {
            return Err(Error::Contradiction(
                "branch stacks need a hardware event, such as cycles".into(),
            ));
        }
        Ok(())
    }

    fn add_sampled(&mut self, event: EventSpec, is_member: bool) -> Result<(), Error> {
        let mut stream = self.sampled(event.clone())?;
        // First, or a refusal of the rate would pass for one of the event or its precision.
        let mut lowered = limit_rate(&mut stream);
        let is_cycles = event.generic == Generic::named("cycles");
        let is_unsupported = |error: Error| matches!(error, Error::Spec(it) if it.refusal() == Some(Refusal::Unsupported));
        let options = self.options;
        let asked = event
            .modifiers
            .wants_highest_precision()
            .then_some(Precision::HIGHEST);
        let precision = asked.or(options
            .precision
            .filter(|_| !event.modifiers.as_str().contains('p')));
        for level in (0..=precision
            .filter(|_| is_hardware(&event))
            .map_or(0, |it| it.0))
            .rev()
        {
            stream.sampling.set_precise_ip(level);
            if level == 0 || self.try_open(&stream).is_ok() {
                break;
            }
        }
        if is_cycles
            && options.branches.is_empty()
            && self.try_open(&stream).is_err_and(is_unsupported)
        {
            let mut clock = self.named("cpu-clock")?;
            clock.add_modifiers(&event.modifiers.as_str().replace(['p', 'P'], ""))?;
            clock.rate = event.rate;
            self.notices.push(Notice::NoCycles);
            stream = self.sampled(clock)?;
            lowered = limit_rate(&mut stream);
        }
        self.notices.extend(lowered);
        self.streams.push(Stream {
            is_member,
            ..stream
        });
        Ok(())
    }

    fn sampled(&mut self, mut event: EventSpec) -> Result<Stream, Error> {
        event.define_probe()?;
        if !self.in_kernel && !event.modifiers.chooses_privilege() {
            event.add_modifiers("u")?;
            self.notice_once(Notice::UserSpaceOnly);
        }
        let options = self.options;
        let is_traced = matches!(
            event.kind,
            Kind::Tracepoint | Kind::Probe | Kind::Breakpoint
        );
        let usual = if is_traced {
            Rate::Period(1)
        } else {
            options.default_rate.unwrap_or(DEFAULT_RATE)
        };
        let rate = event.rate.or(options.rate).unwrap_or(usual);
        let takes_branches = is_hardware(&event) && !options.branches.is_empty();

        let mut stream = self.stream(event, Role::Samples);
        let sampling = &mut stream.sampling;
        let (Rate::Period(number) | Rate::Frequency(number)) = rate;
        sampling.sample_period = number;
        sampling
            .flags
            .set(AttrFlags::FREQ, matches!(rate, Rate::Frequency(_)));
        sampling.sample_type |= SampleType::IP;
        // With this field, the kernel samples every hit of a software event, whatever its period.
        sampling
            .sample_type
            .set(SampleType::PERIOD, !matches!(rate, Rate::Period(2..)));
        sampling
            .sample_type
            .set(SampleType::ADDR, options.data_addresses);
        self.configure_stacks(sampling);
        if takes_branches {
            sampling.sample_type |= SampleType::BRANCH_STACK;
            sampling.branch_sample_type = options.branches;
        }
        Ok(stream)
    }

    fn try_open(&self, stream: &Stream) -> Result<(), Error> {
        let (cpu, mut attr) = stream.first_cpu(&self.target.cpus)?;
        attr.flags |= AttrFlags::DISABLED;
        let scope = self.target.subject.scope_on(cpu);
        stream.event.open(
            &attr,
            scope.unwrap_or(Scope::Thread {
                tid: 0,
                cpu: Some(cpu),
            }),
            None,
        )?;
        Ok(())
    }

    fn add_off_cpu(&mut self, samples_waits: bool) -> Result<(), Error> {
        if self.target.cpus.len() < CpuSet::online()?.len() {
            let reason =
                "off-CPU time needs every CPU, since a thread may go on running on another";
            return Err(Error::Contradiction(reason.into()));
        }
        if samples_waits {
            return self.add_wait_reports();
        }
        if !self.in_kernel {
            self.notices.push(Notice::NoOffCpuStacks);
            self.add_dummy(Role::OffCpu)?.flags |= AttrFlags::CONTEXT_SWITCH;
            return Ok(());
        }
        let mut stream = self.stream(self.named("context-switches")?, Role::OffCpu);
        stream.sampling.sample_type |= SampleType::IP;
        stream.sampling.flags |= AttrFlags::CONTEXT_SWITCH;
        self.configure_stacks(&mut stream.sampling);
        self.streams.push(stream);
        // The tracepoint names tasks by their ids in the initial pid namespace.
        if session::bpf::in_first_pid_namespace()
            && let Ok(event) = self.named("sched:sched_wakeup")
        {
            let mut stream = self.stream(event, Role::WakeUps);
            // A wake-up happens in the waker. Events on the woken task or its cgroup miss most.
            stream.is_wide = true;
            if self.try_open(&stream).is_ok() {
                self.streams.push(stream);
            }
        }
        Ok(())
    }

    fn add_wait_reports(&mut self) -> Result<(), Error> {
        for output in [Output::WithStack, Output::Plain] {
            let mut stream = self.stream(self.named("bpf-output")?, Role::WaitReports(output));
            stream.is_wide = true;
            stream.sampling.sample_type |= SampleType::RAW;
            if output == Output::WithStack {
                stream.sampling.sample_type |= SampleType::IP;
                self.configure_stacks(&mut stream.sampling);
            }
            self.streams.push(stream);
        }
        Ok(())
    }

    fn configure_stacks(&self, attr: &mut Attr) {
        self.call_graph.configure(attr);
        // perf would show the walked frames, and then the same ones from the copy.
        if self.options.keep_stacks {
            attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
        }
    }

    fn add_tracking(&mut self) -> Result<(), Error> {
        let needs_mappings = has_addresses(&self.streams);
        // A task may enter a cgroup long after it has mapped its code.
        let has_other_tasks = |it: &Stream| it.role == Role::Scheduler;
        let is_wide = !matches!(self.target.subject, Subject::Tasks(_))
            || self.streams.iter().any(has_other_tasks);
        let keep_stacks = self.options.keep_stacks;
        let attr = self.add_dummy(Role::Tracking)?;
        Resolver::request_side_band(attr, needs_mappings);
        // perf finds a file's unwind tables through its read-only mapping.
        attr.flags.set(AttrFlags::MMAP_DATA, keep_stacks);
        self.streams
            .last_mut()
            .into_iter()
            .for_each(|tracking| tracking.is_wide = is_wide);
        Ok(())
    }

    /// Returns the new stream's options.
    fn add_dummy(&mut self, role: Role) -> Result<&mut Attr, Error> {
        let mut event = EventSpec::dummy();
        if !self.in_kernel {
            event.add_modifiers("u")?;
        }
        let index = self.streams.len();
        self.streams.push(self.stream(event, role));
        Ok(&mut self.streams[index].sampling)
    }
}

fn limit_rate(stream: &mut Stream) -> Option<Notice> {
    let allowed = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate");
    let mut per_second = allowed
        .ok()
        .and_then(|it| it.trim().parse().ok())
        .unwrap_or(u64::MAX);
    if stream.event.is_clock() {
        per_second = per_second.clamp(1, FASTEST_CLOCK_HZ);
    }
    let asked = stream.sampling.sample_period;
    stream.sampling.sample_period = match stream.sampling.flags.contains(AttrFlags::FREQ) {
        true => asked.min(per_second),
        false if stream.event.is_clock() => asked.max(NANOSECONDS.div_ceil(per_second)),
        false => asked,
    };
    let is_lowered = stream.sampling.sample_period != asked && asked != u64::MAX;
    is_lowered.then(|| Notice::RateLowered {
        event: stream.event.name.clone(),
        per_second,
    })
}

fn is_hardware(event: &EventSpec) -> bool {
    matches!(
        event.kind,
        Kind::Hardware | Kind::Cache | Kind::Raw | Kind::Pmu
    )
}

#[cfg(test)]
mod tests {
    use session::TargetSpec;

    use super::*;
    use crate::branch_filter;
    use crate::plan::Plan;

    #[test]
    fn only_hardware_events_ask_for_branches() {
        let catalog = Catalog::new();
        let options = RecordOptions {
            events: catalog.parse("cycles:u,page-faults:u").unwrap(),
            branches: branch_filter("any_call, ind-jmp,U").unwrap(),
            ..RecordOptions::default()
        };
        let target = Target::open(&TargetSpec::default()).unwrap();
        let attrs = Plan::new(&options, &catalog, &target).unwrap().attrs;
        assert!(attrs[0].sample_type.contains(SampleType::BRANCH_STACK));
        assert_eq!(attrs[0].branch_sample_type.bits(), 1 << 4 | 1 << 12 | 1);
        assert!(!attrs[1].sample_type.contains(SampleType::BRANCH_STACK));
        assert_eq!(branch_filter("k").unwrap().bits(), 1 << 3 | 1 << 1);
        assert!(branch_filter("calls").unwrap_err().contains("any_call"));
    }
}

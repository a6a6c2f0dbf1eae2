//! The streams of a recording, and the header that describes them.

use std::sync::Arc;
use std::time::Duration;

use evspec::{Catalog, CpuSet, EventSpec};
use interpreter::Interpreters;
use perfring::{Attr, AttrFlags, SampleType};
use session::Target;
use tracefile::TracingData;
use tracefile::perf::{self, Header};

use super::off_cpu::BATCH_FIELD;
use super::off_cpu::kernel::WaitSampler;
use super::off_cpu::kernel::state::Output;
use super::unwinder::unwound;
use super::{Delay, Error, Notice, RecordOptions, frames, planner};

pub(super) const COMMON_FIELDS: SampleType = SampleType::IDENTIFIER
    .union(SampleType::TID)
    .union(SampleType::TIME)
    .union(SampleType::CPU);

const DEFAULT_OFF_CPU_THRESHOLD: Duration = Duration::from_millis(1);

/// What a stream is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Samples,
    Scheduler,
    SwitchRecords,
    /// The switches that `offcpu-time` is made from, and which are not stored themselves.
    OffCpu,
    /// The wake-ups that tell its blocked time from the wait for a CPU. Nor are these stored.
    WakeUps,
    /// In place of those two, the reports of the programs that time waits in the kernel.
    WaitReports(Output),
    /// Names, mappings, births and deaths. It is the last stream, and never pauses.
    Tracking,
}

impl Role {
    /// Whether the file has `offcpu-time` in the place of this stream.
    pub fn is_off_cpu(self) -> bool {
        matches!(self, Self::OffCpu | Self::WaitReports(Output::WithStack))
    }

    /// Whether its events stop while sampling is paused. Waits are reported just after that begins.
    pub fn pauses(self) -> bool {
        !matches!(self, Self::Tracking | Self::WaitReports(_))
    }
}

/// One event of the recording.
pub(super) struct Stream {
    pub event: EventSpec,
    pub role: Role,
    /// All that we add to the event's own attr.
    pub sampling: Attr,
    /// Whether it joins the group of the stream before it.
    pub is_member: bool,
    /// Whether it covers whole CPUs, whatever the target.
    pub is_wide: bool,
}

impl Stream {
    /// The attr to open on `cpu`, if the event's PMU reaches it.
    pub fn attr(&self, cpu: u32) -> Option<Attr> {
        let own = self.event.attr(Some(cpu))?;
        let Attr {
            kind,
            config,
            config1,
            config2,
            config3,
            bp_type,
            ..
        } = own;
        let flags = own.flags | self.sampling.flags;
        Some(Attr {
            kind,
            config,
            config1,
            config2,
            config3,
            bp_type,
            flags,
            ..self.sampling
        })
    }

    pub fn first_cpu(&self, cpus: &CpuSet) -> Result<(u32, Attr), Error> {
        let found = cpus.iter().find_map(|cpu| Some((cpu, self.attr(cpu)?)));
        found.ok_or_else(|| {
            Error::Contradiction(format!(
                "{} exists on none of the CPUs {cpus}",
                self.event.name
            ))
        })
    }
}

pub(super) struct Plan {
    pub streams: Vec<Stream>,
    /// Each stream's attr as the kernel gets it, on one of its CPUs.
    pub attrs: Vec<Attr>,
    /// The same after unwinding, unless stack copies are kept.
    pub stored_attrs: Vec<Attr>,
    /// Whether the launched command's exec starts the events on it.
    pub starts_at_exec: bool,
    /// Whether tasks that the target starts are part of it.
    pub follows_children: bool,
    /// Whether this user may sample the kernel.
    pub in_kernel: bool,
    pub notices: Vec<Notice>,
    /// `None` if the recording takes no interpreter's frames, or may not.
    pub interpreters: Option<Arc<Interpreters>>,
    /// Set if waits are timed in the kernel.
    pub wait_sampler: Option<WaitSampler>,
    tracing: Option<TracingData>,
}

impl Plan {
    pub fn new(options: &RecordOptions, catalog: &Catalog, target: &Target) -> Result<Self, Error> {
        let in_kernel = evspec::may_count_kernel();
        let starts_at_exec = target.starts_at_exec() && options.delay == Delay::None;
        let interpreters = frames::interpreters(options);
        let mut notices = Vec::new();
        let threshold = options
            .off_cpu_threshold
            .unwrap_or(DEFAULT_OFF_CPU_THRESHOLD);
        let wait_sampler = (options.off_cpu && !threshold.is_zero()).then(|| {
            let interpreters = interpreters.as_deref();
            WaitSampler::attach(
                target,
                threshold,
                starts_at_exec,
                options.call_graph,
                interpreters,
            )
        });
        // Keeping every wait only costs more, which matters to those who chose a threshold.
        if let (Some(Err(reason)), Some(_)) = (&wait_sampler, options.off_cpu_threshold) {
            notices.push(Notice::EveryWaitKept(reason.to_string()));
        }
        let wait_sampler = wait_sampler.and_then(Result::ok);
        let samples_waits = wait_sampler.is_some();
        let (mut streams, differences) =
            planner::streams(options, catalog, target, in_kernel, samples_waits)?;
        notices.extend(differences);
        // Tools show a file's first event by default.
        streams.sort_by_key(|stream| stream.role != Role::Samples);
        let attrs = streams
            .iter()
            .map(|stream| Ok(stream.first_cpu(&target.cpus)?.1));
        let attrs: Vec<_> = attrs.collect::<Result<_, Error>>()?;
        let stored = |attr: &Attr| {
            if options.keep_stacks {
                *attr
            } else {
                unwound(*attr)
            }
        };
        let formats: Vec<_> = streams
            .iter()
            .filter(|stream| stream.role != Role::WakeUps)
            .filter_map(|stream| stream.event.format())
            .cloned()
            .collect();
        let tracing = match formats.is_empty() {
            true => None,
            false => Some(
                TracingData::capture(catalog.tracefs()?, formats).map_err(evspec::Error::from)?,
            ),
        };
        let follows_children = target.inherit || target.tasks().is_none();
        Ok(Self {
            streams,
            stored_attrs: attrs.iter().map(stored).collect(),
            attrs,
            starts_at_exec,
            follows_children,
            in_kernel,
            notices,
            interpreters,
            wait_sampler,
            tracing,
        })
    }

    pub fn tracking(&self) -> usize {
        self.streams.len() - 1
    }

    /// Whether samples hold addresses, for which mappings are needed.
    pub fn has_addresses(&self) -> bool {
        has_addresses(&self.streams)
    }

    /// The recording's header, with an event for each stream.
    pub fn header(&self, ids: &[Vec<u64>]) -> Header {
        let events = self.streams.iter().zip(&self.stored_attrs).zip(ids);
        let events = events.map(|((stream, &attr), ids)| {
            let (name, attr) = match stream.role {
                role if role.is_off_cpu() => ("offcpu-time".into(), self.off_cpu_attr()),
                Role::WakeUps | Role::WaitReports(_) => {
                    let Attr { kind, config, .. } = Attr::dummy();
                    let sample_type = COMMON_FIELDS;
                    (
                        "offcpu-wakeups".into(),
                        Attr {
                            kind,
                            config,
                            sample_type,
                            ..attr
                        },
                    )
                }
                _ => (stream.event.name.clone(), attr),
            };
            perf::EventDesc {
                name,
                attr,
                ids: ids.clone(),
            }
        });
        let mut header = Header::new(events.collect());
        header.tracing = self.tracing.clone();
        let mut leader = 0;
        for group in self.streams.chunk_by(|_, next| next.is_member) {
            let size = group.len() as u32;
            header
                .groups
                .extend((size > 1).then_some(perf::Group { leader, size }));
            leader += size;
        }
        header
    }

    /// The attr that `perf record --off-cpu` gives its samples, in place of that of their source.
    /// Ours have a weight too: the part of the period in which the thread waited for a CPU.
    pub fn off_cpu_attr(&self) -> Attr {
        let mut attr = Attr::bpf_output();
        attr.sample_type = COMMON_FIELDS
            | SampleType::IP
            | SampleType::PERIOD
            | SampleType::CALLCHAIN
            | SampleType::WEIGHT;
        attr.sample_type
            .set(BATCH_FIELD, self.wait_sampler.is_some());
        attr.flags = AttrFlags::SAMPLE_ID_ALL;
        attr.set_clock(self.attrs[self.tracking()].clockid);
        attr
    }
}

pub(super) fn has_addresses(streams: &[Stream]) -> bool {
    streams
        .iter()
        .any(|stream| stream.sampling.sample_type.contains(SampleType::IP))
}

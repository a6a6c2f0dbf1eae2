//! The open events of a recording, and their rings.

use std::io::{self, ErrorKind};

use evspec::{CpuSet, explain_open, explain_ring};
use perfring::{Attr, AttrFlags, ReadFormat, Ring, SampleType, Scope, page_size};
use session::{Target, Thread};

use super::plan::{Plan, Role};
use super::{Error, Notice, Settings};

/// Half a second of deep stacks at the default rate.
const SAMPLE_RING_BYTES: usize = 512 << 10;
const SIDE_BAND_RING_BYTES: usize = 256 << 10;
/// For events that can come a million times a second.
const TRACE_RING_BYTES: usize = 4 << 20;
/// Each copy of a stack takes its full size in a ring.
const STACK_COPIES_IN_RING: usize = 256;
const ALL_RINGS_BYTES: usize = 256 << 20;

/// A ring. Each CPU has one for side-band records alone, which no flood of samples can displace.
pub(super) struct Lane {
    pub cpu: u32,
    pub is_side_band: bool,
    pub ring: Ring,
    /// It belongs to no target task, whose exit would leave it ready for ever.
    pub owner: perfring::Event,
}

struct Opened {
    event: perfring::Event,
    stream: usize,
    lane: usize,
    is_leader: bool,
    starts_at_exec: bool,
    is_slow_to_close: bool,
}

pub(super) struct Session {
    pub lanes: Vec<Lane>,
    opened: Vec<Opened>,
    ids: Vec<Vec<u64>>,
    counts_losses: bool,
}

impl Session {
    pub fn open(plan: &mut Plan, settings: &Settings, target: &Target) -> Result<Self, Error> {
        let (lanes, counts_losses) = open_lanes(plan, settings, target)?;
        let ids = vec![Vec::new(); plan.streams.len()];
        let mut session = Self {
            lanes,
            opened: Vec::new(),
            ids,
            counts_losses,
        };
        let online = CpuSet::online()?;
        for cpu in online.iter() {
            session
                .opened
                .extend(session.open_streams(plan, target, Scope::Cpu(cpu), true)?);
        }
        for scope in target.cpu_scopes() {
            session
                .opened
                .extend(session.open_streams(plan, target, scope, false)?);
        }
        if let Some(tasks) = target.tasks() {
            let attached = tasks.attach(target.inherit, |Thread { tid, .. }| {
                let on_cpu = |cpu| {
                    session.open_streams(
                        plan,
                        target,
                        Scope::Thread {
                            tid,
                            cpu: Some(cpu),
                        },
                        false,
                    )
                };
                online.iter().map(on_cpu).collect::<Result<Vec<_>, _>>()
            })?;
            plan.notices.extend(
                (attached.uncertain > 0).then_some(Notice::ThreadsMissed(attached.uncertain)),
            );
            session.opened.extend(
                attached
                    .threads
                    .into_iter()
                    .flat_map(|(_, opened)| opened)
                    .flatten(),
            );
        }
        for opened in &session.opened {
            opened
                .event
                .set_output(&session.lanes[opened.lane].owner)
                .map_err(Error::Wait)?;
            if session.ids[opened.stream].is_empty() {
                let event = &plan.streams[opened.stream].event;
                let warning = event.screening_warning(&opened.event);
                plan.notices.extend(warning.map(Notice::EventScreened));
            }
            session.ids[opened.stream].push(opened.event.id());
        }
        Ok(session)
    }

    /// Opens the wide streams, or else the others, on one scope. Nothing is started.
    fn open_streams(
        &self,
        plan: &Plan,
        target: &Target,
        scope: Scope<'_>,
        wide: bool,
    ) -> Result<Vec<Opened>, evspec::Error> {
        let (mut opened, mut leader) = (Vec::<Opened>::new(), None::<usize>);
        let (cpu, is_task) = (
            scope.cpu().unwrap_or_default(),
            matches!(scope, Scope::Thread { .. }),
        );
        for (index, stream) in plan
            .streams
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_wide == wide)
        {
            leader = leader.filter(|_| stream.is_member);
            let is_tracking = stream.role == Role::Tracking;
            let lane = self
                .lanes
                .binary_search_by_key(&(is_tracking, cpu), |it| (it.is_side_band, it.cpu));
            let (Ok(lane), Some(mut attr)) = (lane, stream.attr(cpu)) else {
                continue;
            };
            let starts_at_exec =
                is_task && (plan.starts_at_exec || is_tracking && target.starts_at_exec());
            attr.flags.set(AttrFlags::DISABLED, leader.is_none());
            attr.flags.set(
                AttrFlags::ENABLE_ON_EXEC,
                leader.is_none() && starts_at_exec,
            );
            attr.flags
                .set(AttrFlags::INHERIT, is_task && target.inherit);
            attr.read_format.set(ReadFormat::LOST, self.counts_losses);
            let event = stream
                .event
                .open(&attr, scope, leader.map(|at| &mut opened[at].event))?;
            let (is_leader, is_slow_to_close) = (leader.is_none(), stream.event.is_slow_to_close());
            leader = leader.or(Some(opened.len()));
            opened.push(Opened {
                event,
                stream: index,
                lane,
                is_leader,
                starts_at_exec,
                is_slow_to_close,
            });
        }
        Ok(opened)
    }

    /// The ids of each stream's events.
    pub fn ids(&self) -> &[Vec<u64>] {
        &self.ids
    }

    pub fn start_tracking(&self, plan: &Plan) -> io::Result<()> {
        self.start(|stream| stream == plan.tracking())
    }

    /// Starts the chosen streams for the first time, except where an exec will.
    pub fn start(&self, is_chosen: impl Fn(usize) -> bool) -> io::Result<()> {
        self.leaders(is_chosen)
            .filter(|it| !it.starts_at_exec)
            .try_for_each(|it| it.event.enable())
    }

    /// Starts or stops the groups that the chosen streams lead.
    pub fn set_running(&self, runs: bool, is_chosen: impl Fn(usize) -> bool) -> io::Result<()> {
        let set = if runs {
            perfring::Event::enable
        } else {
            perfring::Event::disable
        };
        self.leaders(is_chosen).try_for_each(|it| set(&it.event))
    }

    fn leaders(&self, is_chosen: impl Fn(usize) -> bool) -> impl Iterator<Item = &Opened> {
        self.opened
            .iter()
            .filter(move |it| it.is_leader && is_chosen(it.stream))
    }

    /// How many records each lane has lost in all. Before Linux 6.0 these are zero.
    ///
    /// A ring itself tells of a loss only with the next record that fits.
    pub fn lost_by_lane(&mut self) -> Vec<u64> {
        let mut lost = vec![0; self.lanes.len()];
        for opened in &mut self.opened {
            let counts = opened
                .event
                .read()
                .map(|reading| reading.counts)
                .unwrap_or_default();
            lost[opened.lane] += counts.iter().filter_map(|count| count.lost).sum::<u64>();
        }
        lost
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.lanes.clear();
        let slow = self
            .opened
            .drain(..)
            .filter(|opened| opened.is_slow_to_close);
        session::close_in_background(slow.map(|opened| opened.event).collect());
    }
}

/// Returns the lanes, sorted, and whether the kernel counts each event's losses.
fn open_lanes(
    plan: &Plan,
    settings: &Settings,
    target: &Target,
) -> Result<(Vec<Lane>, bool), Error> {
    let online = CpuSet::online()?;
    let places = target
        .cpus
        .iter()
        .map(|cpu| (false, cpu))
        .chain(online.iter().map(|cpu| (true, cpu)));
    let mut attr = Attr::dummy();
    attr.flags = AttrFlags::DISABLED
        | AttrFlags::EXCLUDE_KERNEL
        | AttrFlags::EXCLUDE_HV
        | AttrFlags::WATERMARK;
    attr.set_clock(settings.clock.0 as i32);
    // Any event on a task slows down every context switch of the machine a little.
    let scope = |cpu| match plan.streams[plan.tracking()].is_wide {
        true => Scope::Cpu(cpu),
        false => Scope::Thread {
            tid: 0,
            cpu: Some(cpu),
        },
    };
    let map = |(is_side_band, cpu), pages: usize| {
        let attr = Attr {
            wakeup: (pages * page_size() / 4) as u32,
            ..attr
        };
        let owner = perfring::Event::open(&attr, scope(cpu), None);
        let owner = owner
            .map_err(|cause| explain_open(&plan.streams[0].event.name, &attr, scope(cpu), cause))?;
        let ring = Ring::map(&owner, pages).map_err(|cause| explain_ring(pages, cause))?;
        Ok(Lane {
            cpu,
            is_side_band,
            ring,
            owner,
        })
    };

    let pages = |bytes: usize| bytes.div_ceil(page_size()).next_power_of_two();
    let smallest = pages(2 * settings.call_graph.stack_bytes() as usize);
    let mut sample_pages = settings
        .ring_pages
        .unwrap_or_else(|| pages(ring_bytes(plan, target)))
        .max(smallest);
    let mut side_band_pages = pages(SIDE_BAND_RING_BYTES);
    let lanes = loop {
        let lanes = places.clone().map(|place| {
            map(
                place,
                if place.0 {
                    side_band_pages
                } else {
                    sample_pages
                },
            )
        });
        // Where little memory may be locked, the rings that the user has not sized shrink.
        match lanes.collect::<Result<Vec<_>, evspec::Error>>() {
            Err(evspec::Error::Ring { .. })
                if settings.ring_pages.is_none()
                    && sample_pages > smallest.max(side_band_pages) =>
            {
                sample_pages /= 2;
            }
            Err(evspec::Error::Ring { .. }) if side_band_pages > 2 => side_band_pages /= 2,
            lanes => break lanes?,
        }
    };
    attr.read_format = ReadFormat::LOST;
    let refusal = perfring::Event::open(&attr, scope(lanes[0].cpu), None).err();
    Ok((
        lanes,
        refusal.is_none_or(|cause| cause.kind() != ErrorKind::InvalidInput),
    ))
}

fn ring_bytes(plan: &Plan, target: &Target) -> usize {
    let wanted = plan.attrs.iter().map(|attr| {
        let is_trace = attr.sample_type.contains(SampleType::RAW)
            || attr.flags.contains(AttrFlags::CONTEXT_SWITCH);
        let usual = if is_trace {
            TRACE_RING_BYTES
        } else {
            SAMPLE_RING_BYTES
        };
        usual.max(attr.sample_stack_user as usize * STACK_COPIES_IN_RING)
    });
    let share = (ALL_RINGS_BYTES / target.cpus.len().next_power_of_two()).max(SAMPLE_RING_BYTES);
    wanted.max().unwrap_or_default().min(share)
}

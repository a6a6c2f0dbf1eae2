//! Runs programs at tracepoints and probes, through perf events that are never enabled.

use std::os::fd::AsFd;

use ebpf::{Program, ProgramType};
use evspec::{CpuSet, EventSpec};
use perfring::{AttrFlags, Event, Scope};
use probes::Site;
use session::Target;
use tracefs::ProbeKind;

use crate::Error;

/// Where a program runs.
#[derive(Clone, Debug)]
pub enum Point {
    Tracepoint(Box<EventSpec>),
    /// At each of these, which have no arguments. No other tool knows them.
    Probes(Vec<tracefs::Probe>),
}

/// A program at its point, until this is dropped.
#[derive(Debug)]
pub struct Attachment {
    // They close in this order. A probe can be removed only once its events are closed.
    _breakpoints: Vec<Event>,
    _holder: Event,
    _defined: EventSpec,
}

impl Point {
    pub fn at_sites(name: &str, sites: &[Site]) -> Self {
        let probe = |site: &Site| tracefs::Probe {
            kind: ProbeKind::User,
            name: name.into(),
            on_return: false,
            place: site.place(None),
            arguments: String::new(),
        };
        Self::Probes(sites.iter().map(probe).collect())
    }

    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tracepoint(one), Self::Tracepoint(other)) => {
                one.format().map(|it| it.id) == other.format().map(|it| it.id)
            }
            (Self::Probes(one), Self::Probes(other)) => one == other,
            _ => false,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Probes(probes) if probes.is_empty())
    }

    pub fn is_in_user_space(&self) -> bool {
        matches!(self, Self::Probes(probes) if probes.iter().any(|it| it.kind == ProbeKind::User))
    }

    pub fn program_type(&self) -> ProgramType {
        match self {
            Self::Tracepoint(_) => ProgramType::Tracepoint,
            Self::Probes(_) => ProgramType::Probe,
        }
    }

    /// A program runs wherever its point fires, whichever CPU or task its event is on. The events
    /// only decide which processes get a uprobe's breakpoints: the tasks of `target`, or else all.
    pub fn attach(&self, program: &Program, target: Option<&Target>) -> Result<Attachment, Error> {
        let defined = match self {
            Self::Tracepoint(event) => (**event).clone(),
            Self::Probes(probes) => EventSpec::of_probes(&probes[0].name, probes.clone())?,
        };
        let mut attr = defined.attr(None).unwrap_or_default();
        attr.flags |= AttrFlags::DISABLED;
        let on_tasks = target
            .filter(|_| self.is_in_user_space())
            .and_then(|target| {
                let open = |scope, flags| {
                    let mut attr = attr;
                    attr.flags |= flags;
                    defined.open(&attr, scope, None)
                };
                let mut inherit = AttrFlags::empty();
                inherit.set(AttrFlags::INHERIT, target.inherit);
                let open_inherited = |session::Thread { tid, .. }| {
                    Ok(open(Scope::Thread { tid, cpu: None }, inherit)?)
                };
                let attached = target
                    .tasks()?
                    .attach(target.inherit, open_inherited)
                    .ok()?;
                // The program gets an event of its own, since an inherited copy would detach it when
                // its task exits. Detaching takes some 70 ms, so that event is not on the target, whose
                // breakpoints can then go at once. With this flag the kernel puts none into our process.
                let holder = open(Scope::THIS_THREAD, AttrFlags::ENABLE_ON_EXEC).ok()?;
                let is_complete = attached.warnings().is_empty();
                is_complete.then(|| (Vec::from_iter(attached.threads.into_values()), holder))
            });
        let (breakpoints, mut holder) = match on_tasks {
            Some(events) => events,
            None => {
                let cpu = CpuSet::online()?.iter().next().unwrap_or(0);
                (Vec::new(), defined.open(&attr, Scope::Cpu(cpu), None)?)
            }
        };
        let attached = holder.set_bpf(program.as_fd());
        attached.map_err(|cause| Error::Attach {
            event: defined.name.clone(),
            cause,
        })?;
        Ok(Attachment {
            _breakpoints: breakpoints,
            _holder: holder,
            _defined: defined,
        })
    }
}

//! All the open counters of one run.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use evspec::{Kind, Refusal};
use perfring::{AttrFlags, Scope};
use session::{Change, Closer, Session, Subject, Target, Tasks, Thread};

use crate::inherited::{InheritedCounters, MOST_RINGS, Method, Root};
use crate::plan::{Counter, CounterSet, Plan};
use crate::tally::{Source, Tallies};
use crate::traced::TracedThreads;
use crate::{Conflict, CountSettings, Error, Warning};

/// Closing this many takes longer than starting a child that does it.
const MANY_COUNTERS: usize = 512;

#[derive(Default)]
pub(crate) struct Meter {
    /// Those of CPUs have no thread.
    sets: Vec<(Option<Thread>, CounterSet)>,
    names: HashMap<Thread, String>,
    /// Takes the place of `sets` when later threads need rows of their own.
    inherited: Option<InheritedCounters>,
    /// Holds the later threads of a launched command, where `inherited` could not be exact.
    traced: Option<TracedThreads>,
    /// The last readings of the counters that have been replaced.
    closed: Tallies,
    pub warnings: Vec<Warning>,
}

impl Meter {
    pub fn open(
        plan: &mut Plan,
        target: &Target,
        session: &Session,
        settings: &CountSettings,
    ) -> Result<Self, Error> {
        let mut meter = Self::default();
        match session.subject() {
            Subject::Tasks(tasks) => meter.attach(plan, tasks, target, settings)?,
            Subject::System if settings.per_thread => {
                meter.attach(plan, &Tasks::all()?, target, settings)?;
            }
            Subject::Cgroup(_) if settings.per_thread => {
                return Err(Conflict::CgroupPerThread.into());
            }
            _ => {
                for scope in session.scopes() {
                    meter.sets.push((None, plan.open_on_cpu(scope)?));
                }
            }
        }
        Ok(meter)
    }

    fn attach(
        &mut self,
        plan: &mut Plan,
        tasks: &Tasks,
        target: &Target,
        settings: &CountSettings,
    ) -> Result<(), Error> {
        let mut inherit = target.inherit;
        if settings.per_thread && inherit {
            let ends_early = settings.interval.is_some() || settings.duration.is_some();
            let method = Method::new(plan, tasks, ends_early || !target.starts_at_exec())?;
            let workload = target.workload().filter(|_| target.starts_at_exec());
            self.traced = workload
                .filter(|_| !method.has_exit_counts)
                .and_then(|it| TracedThreads::open(plan, it));
            inherit = self.traced.is_none();
            if inherit && self.follow(plan, tasks, &method)? {
                return Ok(());
            }
        }
        let mut flags = AttrFlags::empty();
        flags.set(AttrFlags::INHERIT, inherit);
        let attached = tasks.attach(inherit, |thread| plan.open_on_thread(thread, flags))?;
        self.warn(attached.warnings());
        self.sets.extend(
            attached
                .threads
                .into_iter()
                .map(|(thread, set)| (Some(thread), set)),
        );
        if settings.per_thread {
            self.refresh_names();
        }
        Ok(())
    }

    /// Attaches so that later threads get rows of their own, unless something is in short supply.
    fn follow(&mut self, plan: &mut Plan, tasks: &Tasks, method: &Method) -> Result<bool, Error> {
        let shortage = match method.rings {
            rings @ MOST_RINGS.. => format!("it would take {rings} rings to tell them apart"),
            _ => match tasks.attach(true, |thread| Root::open(plan, thread, method)) {
                Ok(attached) => {
                    self.warn(attached.warnings());
                    self.inherited = Some(InheritedCounters::new(
                        Vec::from_iter(attached.threads),
                        method,
                    )?);
                    return Ok(true);
                }
                Err(error) if is_shortage(&error) => error.to_string(),
                Err(error) => return Err(error.into()),
            },
        };
        self.warnings.push(Warning::ThreadsMerged(shortage));
        Ok(false)
    }

    fn warn(&mut self, warnings: impl IntoIterator<Item = session::Warning>) {
        self.warnings
            .extend(warnings.into_iter().map(Warning::Target));
    }

    pub fn refresh_names(&mut self) {
        let threads = self.sets.iter().filter_map(|&(thread, _)| thread);
        self.names
            .extend(threads.filter_map(|thread| Some((thread, thread.comm()?))));
    }

    pub fn names(&self) -> &HashMap<Thread, String> {
        self.inherited.as_ref().map_or(&self.names, |it| &it.names)
    }

    fn all_sets(&self) -> impl DoubleEndedIterator<Item = &CounterSet> {
        let own = self.sets.iter().map(|(_, set)| set);
        own.chain(self.inherited.iter().flat_map(InheritedCounters::sets))
    }

    /// Warnings about the events that other tools' BPF programs can hide from us.
    pub fn screened(&self, plan: &Plan) -> Vec<String> {
        let counters = self.all_sets().take(1).flat_map(|set| &set.0);
        let warnings = counters.filter_map(|counter| match counter.source {
            Source::Event(index) => plan.events[index]
                .event
                .screening_warning(&counter.descriptor),
            Source::Presence => None,
        });
        // A thread may have a counter for each CPU.
        Vec::from_iter(BTreeSet::from_iter(warnings))
    }

    pub fn start(&self) -> io::Result<()> {
        self.all_sets().try_for_each(CounterSet::enable)
    }

    pub fn stop(&mut self) -> io::Result<()> {
        self.inherited.iter_mut().for_each(InheritedCounters::stop);
        self.traced.iter().try_for_each(TracedThreads::stop)?;
        self.all_sets().rev().try_for_each(CounterSet::disable)
    }

    /// Readable when [`follow_changes`](Self::follow_changes) has threads to take on.
    pub fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.inherited.as_ref().map(AsFd::as_fd)
    }

    /// Covers the threads, the CPUs and the cgroup that have come.
    pub fn follow_changes(&mut self, plan: &mut Plan, session: &mut Session) -> Result<(), Error> {
        self.inherited
            .iter_mut()
            .try_for_each(|it| it.read_rings(plan))?;
        let counts_threads = self.inherited.is_some() || self.sets.iter().any(|it| it.0.is_some());
        while let Some(change) = session.next_change() {
            let scopes = match change {
                Change::CpuOnline {
                    cpu, is_watched, ..
                } if is_watched && counts_threads => {
                    let missed = session::Warning::cpu_missed(cpu, "it was added to the machine");
                    self.warn(plan.misses_threads_on(cpu).then_some(missed));
                    continue;
                }
                Change::CpuOnline {
                    cpu, is_watched, ..
                } if is_watched => Vec::from_iter(session.scope_on(cpu)),
                Change::CgroupReplaced { .. } => session.scopes().collect(),
                _ => continue,
            };
            scopes
                .into_iter()
                .try_for_each(|scope| self.reopen(plan, scope))?;
        }
        self.warn(session.take_warnings());
        Ok(())
    }

    /// Replaces the counters of one CPU, keeping their counts.
    fn reopen(&mut self, plan: &mut Plan, scope: Scope<'_>) -> io::Result<()> {
        // Opened before the old ones close, so that no tracepoint is left unused, which is slow.
        let new = match plan.open_on_cpu(scope) {
            Ok(new) => new,
            Err(error) => {
                self.warn(
                    scope
                        .cpu()
                        .map(|cpu| session::Warning::cpu_missed(cpu, error)),
                );
                return Ok(());
            }
        };
        let is_old = |set: &CounterSet| set.0.iter().any(|counter| counter.cpu == scope.cpu());
        for (_, mut old) in self.sets.extract_if(.., |(_, set)| is_old(set)) {
            old.read(None, &mut self.closed)?;
        }
        new.enable()?;
        self.sets.push((None, new));
        Ok(())
    }

    /// The counts since the start, split as `settings` asks.
    pub fn read(&mut self, plan: &mut Plan, settings: &CountSettings) -> Result<Tallies, Error> {
        if let Some(inherited) = &mut self.inherited {
            return Ok(inherited.read(plan)?);
        }
        let later = self.traced.as_ref().map(|it| it.read(&mut self.names));
        let mut readings = later.transpose()?.unwrap_or_else(|| self.closed.clone());
        for (thread, set) in &mut self.sets {
            set.read(thread.filter(|_| settings.per_thread), &mut readings)?;
        }
        Ok(plan.settle(&readings))
    }

    /// Closes everything, leaving what is slow to `closer`.
    pub fn close(self, plan: &Plan, closer: Closer) {
        let followed = self
            .inherited
            .map(InheritedCounters::into_sets)
            .unwrap_or_default();
        let sets = self.sets.into_iter().map(|(_, set)| set).chain(followed);
        let counters: Vec<_> = sets.flat_map(|set| set.0).collect();
        let are_many = counters.len() > MANY_COUNTERS;
        let can_wait = |counter: &Counter| match counter.source {
            Source::Event(index) => {
                let event = &plan.events[index].event;
                event.is_slow_to_close() || are_many && event.kind != Kind::Probe
            }
            Source::Presence => are_many,
        };
        let slow = counters.into_iter().filter(can_wait);
        closer.close(slow.map(|counter| counter.descriptor).collect());
    }
}

fn is_shortage(error: &session::Error) -> bool {
    matches!(error, session::Error::Ring { .. }) || error.refusal() == Some(Refusal::Descriptors)
}

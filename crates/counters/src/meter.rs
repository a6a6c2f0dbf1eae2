//! All the open counters of one run.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use evspec::{Kind, Refusal};
use perfring::AttrFlags;
use session::hotplug::{Change, Hotplug};
use session::{Subject, Target, Tasks, Thread};

use crate::lineage::{Lineage, MOST_RINGS, Method, Root};
use crate::nursery::Nursery;
use crate::plan::{Bank, Counter, Plan};
use crate::tally::{Source, Tallies};
use crate::{Error, Settings};

/// Closing this many takes longer than starting a child that does it.
const MANY_COUNTERS: usize = 512;

#[derive(Default)]
pub(crate) struct Meter {
    /// Those of CPUs have no thread.
    banks: Vec<(Option<Thread>, Bank)>,
    names: HashMap<Thread, String>,
    /// Takes the place of `banks` when later threads need rows of their own.
    lineage: Option<Lineage>,
    /// Holds the later threads of a launched command, where `lineage` could not be exact.
    nursery: Option<Nursery>,
    hotplug: Option<Hotplug>,
    pub warnings: Vec<String>,
}

impl Meter {
    pub fn open(plan: &mut Plan, target: &Target, settings: &Settings) -> Result<Self, Error> {
        let mut meter = Self::default();
        match &target.subject {
            Subject::Tasks(tasks) => meter.attach(plan, tasks, target, settings)?,
            Subject::System if settings.per_thread => {
                meter.attach(plan, &Tasks::all()?, target, settings)?;
            }
            Subject::Cgroup(_) if settings.per_thread => {
                return Err(Error::Settings(
                    "--per-thread does not work with --cgroup; use -p".into(),
                ));
            }
            _ => {
                meter.hotplug = Hotplug::listen();
                for scope in target.cpu_scopes() {
                    meter.banks.push((None, plan.open_on_cpu(scope)?));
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
        settings: &Settings,
    ) -> Result<(), Error> {
        let mut inherit = target.inherit;
        if settings.per_thread && inherit {
            let ends_early = settings.interval.is_some() || settings.duration.is_some();
            let method = Method::new(plan, tasks, ends_early || !target.starts_at_exec())?;
            let workload = target.workload().filter(|_| target.starts_at_exec());
            self.nursery = workload
                .filter(|_| !method.has_exit_counts)
                .and_then(|it| Nursery::open(plan, it));
            inherit = self.nursery.is_none();
            if inherit && self.follow(plan, tasks, &method)? {
                return Ok(());
            }
        }
        let mut flags = AttrFlags::empty();
        flags.set(AttrFlags::INHERIT, inherit);
        let attached = tasks.attach(inherit, |thread| plan.open_on_thread(thread, flags))?;
        self.warnings.extend(attached.warning());
        self.banks.extend(
            attached
                .threads
                .into_iter()
                .map(|(thread, bank)| (Some(thread), bank)),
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
                    self.warnings.extend(attached.warning());
                    self.lineage = Some(Lineage::new(attached.threads, method)?);
                    return Ok(true);
                }
                Err(error) if is_shortage(&error) => error.to_string(),
                Err(error) => return Err(error.into()),
            },
        };
        self.warnings.push(format!(
            "a thread that starts later counts as the thread that started it \
             (--no-inherit leaves it out): {shortage}"
        ));
        Ok(false)
    }

    pub fn refresh_names(&mut self) {
        let threads = self.banks.iter().filter_map(|&(thread, _)| thread);
        self.names
            .extend(threads.filter_map(|thread| Some((thread, thread.comm()?))));
    }

    pub fn names(&self) -> &HashMap<Thread, String> {
        self.lineage.as_ref().map_or(&self.names, |it| &it.names)
    }

    fn all_banks(&self) -> impl DoubleEndedIterator<Item = &Bank> {
        let own = self.banks.iter().map(|(_, bank)| bank);
        own.chain(self.lineage.iter().flat_map(Lineage::banks))
    }

    /// Warnings about the events that other tools' BPF programs can hide from us.
    pub fn screened(&self, plan: &Plan) -> Vec<String> {
        let counters = self.all_banks().take(1).flat_map(|bank| &bank.0);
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
        self.all_banks().try_for_each(Bank::enable)
    }

    pub fn stop(&mut self) -> io::Result<()> {
        self.lineage.iter_mut().for_each(Lineage::stop);
        self.nursery.iter().try_for_each(Nursery::stop)?;
        self.all_banks().rev().try_for_each(Bank::disable)
    }

    /// Readable when [`attend`](Self::attend) has work to do.
    pub fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        let of_hotplug = self.hotplug.as_ref().map(AsFd::as_fd);
        self.lineage.as_ref().map(AsFd::as_fd).or(of_hotplug)
    }

    /// Takes on the threads and the CPUs that have arrived.
    pub fn attend(&mut self, plan: &mut Plan, target: &Target) -> Result<(), Error> {
        self.lineage.iter_mut().try_for_each(|it| it.listen(plan))?;
        let changes = Vec::from_iter(std::iter::from_fn(|| self.hotplug.as_ref()?.next()));
        let arrivals = changes.into_iter().filter_map(|change| match change {
            Change::Online(cpu) => Some(cpu),
            Change::Offline(_) | Change::Missed => None,
        });
        for cpu in arrivals.filter(|&cpu| !target.has_chosen_cpus || target.cpus.contains(cpu)) {
            // A CPU that came just before its counters were opened must not count twice.
            let is_there = |bank: &&Bank| bank.0.iter().any(|counter| counter.cpu == Some(cpu));
            self.all_banks()
                .filter(is_there)
                .try_for_each(Bank::disable)?;
            match target.scope_on(cpu).map(|scope| plan.open_on_cpu(scope)) {
                Some(Ok(bank)) => {
                    bank.enable()?;
                    self.banks.push((None, bank));
                }
                Some(Err(error)) => self
                    .warnings
                    .push(format!("CPU {cpu} came online: {error}")),
                None => {}
            }
        }
        Ok(())
    }

    /// The counts since the start, split as `settings` asks.
    pub fn read(&mut self, plan: &mut Plan, settings: &Settings) -> Result<Tallies, Error> {
        if let Some(lineage) = &mut self.lineage {
            return Ok(lineage.read(plan)?);
        }
        let later = self.nursery.as_ref().map(|it| it.read(&mut self.names));
        let mut readings = later.transpose()?.unwrap_or_default();
        for (thread, bank) in &mut self.banks {
            bank.read(thread.filter(|_| settings.per_thread), &mut readings)?;
        }
        Ok(plan.settle(&readings))
    }

    /// Closes everything, without waiting for what is slow.
    pub fn close(self, plan: &Plan) {
        let followed = self.lineage.map(Lineage::into_banks).unwrap_or_default();
        let banks = self.banks.into_iter().map(|(_, bank)| bank).chain(followed);
        let counters: Vec<_> = banks.flat_map(|bank| bank.0).collect();
        let are_many = counters.len() > MANY_COUNTERS;
        let can_wait = |counter: &Counter| match counter.source {
            Source::Event(index) => {
                let event = &plan.events[index].event;
                event.is_slow_to_close() || are_many && event.kind != Kind::Probe
            }
            Source::Presence => are_many,
        };
        let slow = counters.into_iter().filter(can_wait);
        session::close_in_background(slow.map(|counter| counter.descriptor).collect());
    }
}

fn is_shortage(error: &evspec::Error) -> bool {
    matches!(error, evspec::Error::Ring { .. }) || error.refusal() == Some(Refusal::Descriptors)
}

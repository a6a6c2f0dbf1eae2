//! Takes what a trigger finds to the listener, the profile, the snapshots and the hook.

use std::collections::BTreeMap;
use std::fmt::Display;

use calltree::{Collector, EventId};
use ksym::{Location, Symbolizer};
use perfring::SampleFields;
use resolve::Resolver;

use crate::snapshots::Snapshots;
use crate::{Hook, Incident, Lengths, Listener, Report, Tally, Thread, Totals, Trigger};

/// What a profile is for, which decides how large it may get.
#[derive(Clone, Copy)]
pub(crate) enum ProfileUse {
    Summary,
    /// The main result of a watch, which may run for weeks.
    LiveDocument,
    /// That of a replay, which has an end.
    ReplayDocument,
}

impl ProfileUse {
    /// In entries of some 60 bytes.
    fn limit(self) -> usize {
        match self {
            Self::Summary => 40_000,
            Self::LiveDocument => 160_000,
            Self::ReplayDocument => 8_000_000,
        }
    }
}

/// What a watch keeps between two reports. Live watches and replays share it.
pub(crate) struct State<T: Trigger> {
    /// What to add to a record's time to get the wall clock's.
    pub unix_offset_ns: u64,
    pub snapshots: Option<Snapshots<T::Detail>>,
    pub hook: Option<Hook>,
    /// The first error. It ends the watch.
    pub failure: Option<T::Error>,
    /// Those that have been announced have `is_open` set.
    open: BTreeMap<u64, Incident<T::Detail>>,
    begun: u64,
    lengths: Lengths,
    collector: Collector<Location>,
    event: EventId,
}

impl<T: Trigger> State<T> {
    pub fn new(profile_use: ProfileUse, unix_offset_ns: u64) -> Self {
        let mut collector = Collector::bounded(profile_use.limit());
        let (name, unit) = T::PROFILE_EVENT;
        Self {
            unix_offset_ns,
            snapshots: None,
            hook: None,
            failure: None,
            open: BTreeMap::new(),
            begun: 0,
            lengths: Lengths::default(),
            event: collector.event(name, unit),
            collector,
        }
    }

    pub fn reporter<'a>(
        &'a mut self,
        resolver: &'a mut Resolver,
        listener: &'a mut dyn Listener<T>,
    ) -> Reporter<'a, T> {
        Reporter {
            state: self,
            resolver,
            listener,
        }
    }

    /// A number that grows whenever an incident begins or ends.
    pub fn changes(&self) -> u64 {
        self.begun + self.lengths.count
    }

    pub fn totals(&self, tally: T::Tally, unprinted: u64) -> Totals<T::Tally> {
        Totals {
            tally,
            incidents: self.begun,
            lengths: self.lengths.clone(),
            unprinted,
        }
    }

    pub fn into_report(self, totals: Totals<T::Tally>, resolver: &mut Resolver) -> Report<T> {
        let mut profile = self.collector.finish(namer(resolver.symbolizer()));
        profile.lost = totals.tally.lost();
        let capped = totals.tally.capped();
        if capped > 0 {
            let note = format!("{capped} more beyond the rate limit, counted but not shown");
            profile.warnings.push(note);
        }
        Report {
            totals,
            profile,
            event: self.event,
        }
    }
}

fn namer(symbolizer: &mut Symbolizer) -> impl FnMut(Location, &mut Vec<calltree::Frame>) {
    |location, frames| {
        let named = symbolizer.frames(location);
        frames.extend(named.iter().map(recording::profile::frame));
    }
}

/// Where a [`Trigger`] reports. A `key` is any number that tells its open incidents apart.
pub struct Reporter<'a, T: Trigger> {
    state: &'a mut State<T>,
    resolver: &'a mut Resolver,
    listener: &'a mut dyn Listener<T>,
}

impl<T: Trigger> Reporter<'_, T> {
    /// The resolver that names the watch's stacks. It needs the trigger's records.
    pub fn resolver(&mut self) -> &mut Resolver {
        self.resolver
    }

    /// A thread with its name and cgroup as of `time_ns`, and no stack yet.
    pub fn thread(&mut self, pid: u32, tid: u32, time_ns: u64) -> Thread {
        Thread {
            pid,
            tid,
            host_tid: tid,
            comm: self.resolver.thread_name(pid, tid, time_ns).cloned(),
            cgroup: self.resolver.cgroup(pid, tid, time_ns).cloned(),
            ..Thread::default()
        }
    }

    /// A record's time on the wall clock.
    pub fn unix_ns(&self, time_ns: u64) -> u64 {
        time_ns.wrapping_add(self.state.unix_offset_ns)
    }

    /// Passes a hit on to the listener.
    pub fn hit(&mut self, hit: &T::Hit<'_>) {
        self.listener.hit(hit, self.resolver.symbolizer());
    }

    /// Adds the thread's stack to the profile, with a weight in [`Trigger::PROFILE_EVENT`]'s unit.
    pub fn add_to_profile(&mut self, thread: &Thread, cpu: u32, weight: u64) {
        let task = calltree::Task {
            pid: Some(thread.pid),
            tid: Some(thread.tid),
            comm: calltree::Task::name_or_number(thread.comm.as_ref(), Some(thread.tid)),
            ..calltree::Task::default()
        };
        self.state.collector.add(calltree::Sample {
            event: self.state.event,
            task: &task,
            cpu: Some(cpu),
            weight,
            stack: thread.stack.locations(),
            truncated: thread.stack.is_truncated(),
        });
        self.state.collector.name(namer(self.resolver.symbolizer()));
    }

    /// Reports an incident whole: announces it if it [`is_open`](Incident::is_open), and else ends
    /// it. It replaces the open incident of `key` if the two have the same start.
    pub fn report(&mut self, key: u64, incident: Incident<T::Detail>) {
        let is_open = incident.is_open;
        match self.incident_mut(key) {
            Some(open) if open.start_ns == incident.start_ns => {
                open.end_ns = incident.end_ns;
                open.detail = incident.detail;
            }
            _ => self.begin(key, incident),
        }
        match is_open {
            true => self.announce(key),
            false => self.end(key),
        }
    }

    /// Opens an incident, and starts its snapshot. An earlier one of `key` ends.
    pub fn begin(&mut self, key: u64, mut incident: Incident<T::Detail>) {
        self.end(key);
        incident.is_open = false;
        incident.start_unix_ns = self.unix_ns(incident.start_ns);
        if let Some(snapshots) = &mut self.state.snapshots {
            snapshots.join(&mut incident);
        }
        self.state.begun += 1;
        self.state.open.insert(key, incident);
    }

    /// The open incident of `key`, to add to.
    pub fn incident_mut(&mut self, key: u64) -> Option<&mut Incident<T::Detail>> {
        self.state.open.get_mut(&key)
    }

    /// Whether [`add_to_snapshot`](Self::add_to_snapshot) is of any use.
    pub fn takes_snapshots(&self) -> bool {
        self.state.snapshots.is_some()
    }

    /// Keeps a hit in the snapshot of the open incident of `key`. Its period is the time that it covers.
    pub fn add_to_snapshot(&mut self, key: u64, hit: &SampleFields<'_>, thread: &Thread) {
        let State {
            snapshots, open, ..
        } = self.state;
        if let Some((snapshots, incident)) = snapshots.as_mut().zip(open.get(&key)) {
            snapshots.add_hit(incident, hit, thread, self.resolver);
        }
    }

    /// Tells the listener that the incident of `key` is going on, unless it has been told.
    pub fn announce(&mut self, key: u64) {
        let Some(incident) = self.state.open.get_mut(&key).filter(|it| !it.is_open) else {
            return;
        };
        incident.is_open = true;
        // A path is given out only once its file is there.
        let snapshots = self.state.snapshots.as_ref();
        let is_unsaved = snapshots.is_some_and(|snapshots| snapshots.is_pending(incident));
        let unsaved = incident.snapshot.take_if(|_| is_unsaved);
        self.listener.incident(incident, self.resolver.symbolizer());
        if is_unsaved {
            incident.snapshot = unsaved;
        }
    }

    /// Ends the incident of `key`. The listener and the hook get it once its snapshot is saved.
    pub fn end(&mut self, key: u64) {
        let Some(mut incident) = self.state.open.remove(&key) else {
            return;
        };
        incident.is_open = false;
        self.state.lengths.add(incident.length_ns());
        let ready = match &mut self.state.snapshots {
            Some(snapshots) => snapshots.hold(incident, self.resolver),
            None => Some(incident),
        };
        if let Some(incident) = ready {
            self.deliver(&incident);
        }
    }

    fn deliver(&mut self, incident: &Incident<T::Detail>) {
        let symbolizer = self.resolver.symbolizer();
        self.listener.incident(incident, symbolizer);
        if let Some(hook) = &mut self.state.hook {
            hook.run(incident, || self.listener.json(incident, symbolizer));
        }
    }

    /// Passes on something that changes what the results mean.
    pub fn warn(&mut self, warning: &dyn Display) {
        self.listener.warn(warning);
    }

    /// Makes snapshots cover a CPU that has come online.
    pub fn cpu_online(&mut self, cpu: u32) {
        if let Some(snapshots) = &mut self.state.snapshots
            && let Err(error) = snapshots.add_cpu(cpu)
        {
            self.listener.warn(&error);
        }
    }

    /// Ends the watch with `error`, after all that has been found is reported and saved.
    pub fn fail(&mut self, error: T::Error) {
        self.state.failure.get_or_insert(error);
    }

    /// Saves a snapshot that is due, collects hooks that have ended, and passes warnings on.
    pub(crate) fn run_due(&mut self, is_last: bool) {
        if let Some(snapshots) = &mut self.state.snapshots {
            let open = self.state.open.values_mut();
            let warn = |warning: &dyn Display| self.listener.warn(warning);
            for incident in snapshots.save_if_due(is_last, open, self.resolver, warn) {
                self.deliver(&incident);
            }
        }
        if let Some(hook) = &mut self.state.hook {
            hook.reap();
            hook.take_warnings().for_each(|it| self.listener.warn(&it));
        }
        for warning in self.resolver.take_warnings() {
            self.listener.warn_about_names(&warning);
        }
    }

    /// Ends the open incidents, oldest first, and delivers all that waits for a snapshot.
    pub(crate) fn finish(&mut self) {
        let open = self.state.open.iter();
        let mut keys: Vec<_> = open.map(|(key, it)| (it.end_ns, *key)).collect();
        keys.sort_unstable();
        keys.into_iter().for_each(|(_, key)| self.end(key));
        self.run_due(true);
    }
}

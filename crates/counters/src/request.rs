//! What to count, and how to report it.

use std::time::Duration;

use evspec::{Catalog, CpuSet, Group};

use crate::{Conflict, Error, SortKey};

/// The cache events of perf's `-d`, `-dd` and `-ddd`.
const DETAILS: [&str; 3] = [
    "{L1-dcache-loads,L1-dcache-load-misses},{LLC-loads,LLC-load-misses}",
    "{L1-icache-loads,L1-icache-load-misses},{dTLB-loads,dTLB-load-misses},\
     {iTLB-loads,iTLB-load-misses}",
    "{L1-dcache-prefetches,L1-dcache-prefetch-misses}",
];

/// The two sides of each ratio share a group, so that it holds under multiplexing too.
const DEFAULTS: [&str; 3] = [
    "task-clock,context-switches,cpu-migrations,page-faults",
    match cfg!(target_arch = "aarch64") {
        true => "{cycles,instructions},stalled-cycles-frontend,stalled-cycles-backend",
        false => "{cycles,instructions}",
    },
    "{branches,branch-misses}",
];

/// A group to count.
#[derive(Clone, Debug)]
pub struct Request {
    /// Its events.
    pub group: Group,
    /// Counts it only on these of the target's CPUs.
    pub cpus: Option<CpuSet>,
    /// Whether the user named it. A default event that this machine lacks earns no warning.
    pub is_named: bool,
}

impl From<Group> for Request {
    fn from(group: Group) -> Self {
        Self {
            group,
            cpus: None,
            is_named: true,
        }
    }
}

/// Collects requests in the order of a command line, where options refer to their neighbours.
#[derive(Debug)]
pub struct RequestList<'a> {
    catalog: &'a Catalog,
    requests: Vec<Request>,
    cpus: Option<CpuSet>,
    has_used_cpus: bool,
    /// Where the last list's requests start.
    last_list: usize,
}

impl<'a> RequestList<'a> {
    /// An empty list, whose names `catalog` looks up.
    pub fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
            requests: Vec::new(),
            cpus: None,
            has_used_cpus: false,
            last_list: 0,
        }
    }

    /// Adds the events of a list.
    pub fn add(&mut self, list: &str) -> Result<(), Error> {
        self.extend(self.catalog.parse(list)?, true);
        Ok(())
    }

    /// Adds the events of a list as one group.
    pub fn add_group(&mut self, list: &str) -> Result<(), Error> {
        let events = self.catalog.events(&[list])?;
        self.extend(vec![Group { events }], true);
        Ok(())
    }

    /// Binds the events that follow to `cpus`; if none do, it binds those that are not yet bound.
    pub fn bind(&mut self, cpus: CpuSet) {
        self.cpus = Some(cpus);
        self.has_used_cpus = false;
    }

    /// Filters the last event, or all that its glob selected.
    pub fn filter_last(&mut self, filter: &str) -> Result<(), Error> {
        let requests = self.requests[self.last_list..].iter_mut();
        let mut events = Group::last_named(requests.map(|request| &mut request.group)).peekable();
        events.peek().ok_or(Conflict::FilterWithoutEvent)?;
        Ok(events.try_for_each(|event| event.add_filter(filter))?)
    }

    /// The requests, or the default events if there are none, and `details` levels of cache events.
    pub fn finish(mut self, details: usize) -> Result<Vec<Request>, Error> {
        if !self.has_used_cpus {
            let unbound = self.requests.iter_mut().filter(|it| it.cpus.is_none());
            unbound.for_each(|request| request.cpus.clone_from(&self.cpus));
        }
        let defaults = DEFAULTS.iter().filter(|_| self.requests.is_empty());
        for list in Vec::from_iter(defaults.chain(DETAILS.iter().take(details))) {
            self.extend(self.catalog.parse(list)?, false);
        }
        Ok(self.requests)
    }

    fn extend(&mut self, groups: Vec<Group>, is_named: bool) {
        self.last_list = self.requests.len();
        self.has_used_cpus = true;
        self.requests
            .extend(groups.into_iter().map(|group| Request {
                group,
                cpus: self.cpus.clone(),
                is_named,
            }));
    }
}

/// Reports while counting.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    /// The time between reports.
    pub length: Duration,
    /// Whether a report holds all since the start, rather than since the last report.
    pub is_cumulative: bool,
}

/// How to split, order and time the counts.
#[derive(Clone, Debug)]
pub struct CountSettings {
    /// A row for each thread.
    pub per_thread: bool,
    /// A row for each logical CPU.
    pub per_cpu: bool,
    /// The order of each event's rows.
    pub sort: Vec<SortKey>,
    /// Leaves out the start of each run, and does not count it towards the duration.
    pub delay: Duration,
    /// Ends a run after this time.
    pub duration: Option<Duration>,
    /// Reports while counting.
    pub interval: Option<Interval>,
    /// How many runs to average.
    pub runs: u32,
}

impl Default for CountSettings {
    fn default() -> Self {
        Self {
            per_thread: false,
            per_cpu: false,
            sort: SortKey::DEFAULT.into(),
            delay: Duration::ZERO,
            duration: None,
            interval: None,
            runs: 1,
        }
    }
}

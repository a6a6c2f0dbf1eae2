//! Adds incidents up by their keys, and in the end merges the keys that differ only by chance.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::merger::Merger;
use crate::site::{Key, Site};
use crate::{Bucket, Group, History, Incident, SnapshotPath};

/// Beyond this many keys, new ones are told apart by their cause alone.
const MAX_KEYS: usize = 5000;
/// Room for those remainders. A log that has more causes than this is none of ours.
const MAX_CAUSES: usize = 100;

/// What an incident adds to its group.
#[derive(Clone, Debug)]
pub(crate) struct Occurrence {
    group: usize,
    pub is_open: bool,
    pub start_unix_ns: u64,
    pub length_ns: u64,
    pub host: Option<Arc<str>>,
}

#[derive(Default)]
pub(crate) struct Grouping {
    groups: Vec<(Key<'static>, Group)>,
    /// The hosts of each group, which get their order at the end.
    group_hosts: Vec<FxHashSet<Arc<str>>>,
    positions: FxHashMap<Vec<u8>, usize>,
    hosts: FxHashSet<Arc<str>>,
    key_bytes: Vec<u8>,
}

/// Of two that are equally long, the earlier is the worst, whatever the order of the inputs.
fn badness(incident: &Incident<'_>) -> impl Ord + use<> {
    (incident.length_ns, Reverse(incident.start_unix_ns))
}

impl Grouping {
    /// Finds the incident's group and offers it as the worst, which may be done more than once.
    pub fn classify(&mut self, incident: &Incident<'_>) -> Occurrence {
        let group = self.position(incident);
        let worst = &mut self.groups[group].1.worst;
        // A log knows more about an incident than its snapshot, and is read later.
        if badness(incident) > badness(worst)
            || incident.identity == worst.identity && incident.length_ns == worst.length_ns
        {
            *worst = incident.to_static();
        }
        Occurrence {
            group,
            is_open: incident.is_open,
            start_unix_ns: incident.start_unix_ns,
            length_ns: incident.length_ns,
            host: incident.host.as_deref().map(|name| self.host(name)),
        }
    }

    fn host(&mut self, name: &str) -> Arc<str> {
        self.hosts.get(name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.hosts.insert(name.clone());
            name
        })
    }

    fn position(&mut self, incident: &Incident<'_>) -> usize {
        let mut key = Key::of(incident);
        if let Some(position) = self.find(&key) {
            return position;
        }
        let is_remainder = self.groups.len() >= MAX_KEYS;
        if is_remainder {
            key.sites = Default::default();
            // No task has this name, so the remainder stays apart from incidents without a site.
            key.sites[0].task = "\0".into();
            if let Some(position) = self.find(&key) {
                return position;
            } else if self.groups.len() >= MAX_KEYS + MAX_CAUSES {
                return self.groups.len() - 1;
            }
        }
        let group = Group::empty(incident.to_static(), is_remainder);
        let position = self.groups.len();
        self.positions.insert(self.key_bytes.clone(), position);
        self.groups.push((key.shortened(), group));
        self.group_hosts.push(FxHashSet::default());
        position
    }

    fn find(&mut self, key: &Key<'_>) -> Option<usize> {
        self.key_bytes.clear();
        key.write(&mut self.key_bytes);
        self.positions.get(&self.key_bytes).copied()
    }

    /// Counts an incident. This is done once for each.
    pub fn count(&mut self, incident: &Occurrence) {
        let group = &mut self.groups[incident.group].1;
        group.count += 1;
        group.unfinished += u64::from(incident.is_open);
        group.total_ns = group.total_ns.saturating_add(incident.length_ns);
        group.max_ns = group.max_ns.max(incident.length_ns);
        group.first_unix_ns = group.first_unix_ns.min(incident.start_unix_ns);
        group.last_unix_ns = group.last_unix_ns.max(incident.start_unix_ns);
        let hosts = &mut self.group_hosts[incident.group];
        if let Some(host) = incident.host.as_ref().filter(|it| !hosts.contains(*it)) {
            hosts.insert(host.clone());
        }
        let bucket = Bucket {
            count: 1,
            total_ns: incident.length_ns,
        };
        group.history.add(incident.start_unix_ns, bucket);
    }

    /// The best snapshot so far of the incident's group.
    pub fn snapshot(&mut self, incident: &Occurrence) -> &mut Option<SnapshotPath> {
        &mut self.groups[incident.group].1.snapshot
    }

    /// The groups, the costliest first.
    pub fn finish(mut self) -> Vec<Group> {
        for ((_, group), hosts) in self.groups.iter_mut().zip(self.group_hosts) {
            group.hosts = hosts.into_iter().collect();
        }
        self.groups.retain(|(_, group)| group.count > 0);
        let merger = Merger::new(self.groups.iter().map(|(key, group)| (key, group.count)));
        let mut merged = BTreeMap::<Key<'_>, Group>::new();
        let mut whole = History::default();
        for (key, mut group) in self.groups {
            let merged_key = merger.key(&key);
            group.set_places(&key, &merged_key);
            whole.merge(&group.history);
            match merged.get_mut(&merged_key) {
                Some(other) => other.absorb(group),
                None => drop(merged.insert(merged_key, group)),
            }
        }
        let mut groups = Vec::from_iter(merged.into_values());
        for group in &mut groups {
            group.history.match_width(&whole);
            group.rank_inner_places();
        }
        groups.sort_by_key(|group| Reverse(group.total_ns));
        groups
    }
}

impl Group {
    fn empty(worst: Incident<'static>, is_remainder: bool) -> Self {
        Self {
            count: 0,
            unfinished: 0,
            total_ns: 0,
            max_ns: 0,
            first_unix_ns: u64::MAX,
            last_unix_ns: 0,
            hosts: BTreeSet::new(),
            worst,
            place: None,
            culprit_place: None,
            inner_places: Vec::new(),
            is_remainder,
            snapshot: None,
            history: History::default(),
        }
    }

    fn set_places(&mut self, key: &Key<'_>, merged: &Key<'_>) {
        let place =
            |site: &Site<'_>| Some(site.functions[0].to_string()).filter(|it| !it.is_empty());
        [self.place, self.culprit_place] = merged.sites.each_ref().map(place);
        let sites = key.sites.iter().zip(&merged.sites);
        let moved = sites.filter(|(site, merged)| site.functions[0] != merged.functions[0]);
        let inner = moved.filter_map(|(site, _)| Some((place(site)?, self.total_ns)));
        self.inner_places = inner.collect();
    }

    fn absorb(&mut self, mut other: Self) {
        self.count += other.count;
        self.unfinished += other.unfinished;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.first_unix_ns = self.first_unix_ns.min(other.first_unix_ns);
        self.last_unix_ns = self.last_unix_ns.max(other.last_unix_ns);
        self.hosts.append(&mut other.hosts);
        self.history.merge(&other.history);
        self.max_ns = self.max_ns.max(other.max_ns);
        if badness(&other.worst) > badness(&self.worst) {
            self.worst = other.worst;
        }
        let snapshots = [self.snapshot.take(), other.snapshot].into_iter();
        self.snapshot = snapshots.flatten().max_by_key(SnapshotPath::rank);
        self.inner_places.append(&mut other.inner_places);
    }

    /// Adds up the times of each inner place, and puts the costliest first.
    fn rank_inner_places(&mut self) {
        let mut totals = BTreeMap::<String, u64>::new();
        for (name, added_ns) in self.inner_places.drain(..) {
            let total_ns = totals.entry(name).or_default();
            *total_ns = total_ns.saturating_add(added_ns);
        }
        self.inner_places.extend(totals);
        self.inner_places.sort_by_key(|(_, ns)| Reverse(*ns));
    }
}

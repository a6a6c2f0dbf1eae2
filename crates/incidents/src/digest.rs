//! The result: groups of incidents.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{History, Incident};

/// All incidents that were read.
#[derive(Clone, Debug, Default)]
pub struct Digest {
    /// The costliest first.
    pub groups: Vec<Group>,
    /// How many lines of the logs no watch wrote, or were cut off.
    pub skipped_lines: u64,
    /// The files that were read as recordings or as logs.
    pub sources: Vec<PathBuf>,
}

impl Digest {
    /// How many incidents there were.
    pub fn count(&self) -> u64 {
        self.groups.iter().map(|group| group.count).sum()
    }

    /// Their lengths, added up.
    pub fn total_ns(&self) -> u64 {
        let totals = self.groups.iter().map(|group| group.total_ns);
        totals.fold(0, u64::saturating_add)
    }

    /// When the first and the last began.
    pub fn span_unix_ns(&self) -> Option<[u64; 2]> {
        let groups = self.groups.iter();
        let first = groups.clone().map(|group| group.first_unix_ns).min()?;
        Some([first, groups.map(|group| group.last_unix_ns).max()?])
    }

    /// The hosts that had any.
    pub fn hosts(&self) -> BTreeSet<&str> {
        let hosts = self.groups.iter().flat_map(|group| &group.hosts);
        hosts.map(|host| &**host).collect()
    }
}

/// The incidents with one cause, in one place.
#[derive(Clone, Debug)]
pub struct Group {
    /// How many there were.
    pub count: u64,
    /// How many of them have no end in the logs. They count with their length so far.
    pub unfinished: u64,
    /// Their lengths, added up.
    pub total_ns: u64,
    /// The length of the longest.
    pub max_ns: u64,
    /// When the first began, in nanoseconds since 1970.
    pub first_unix_ns: u64,
    /// When the last began.
    pub last_unix_ns: u64,
    /// Where they happened, as far as that is known.
    pub hosts: BTreeSet<Arc<str>>,
    /// The longest.
    pub worst: Incident<'static>,
    /// The function that the victims were in, unless that is chance.
    pub place: Option<String>,
    /// The function that the last culprits were in.
    pub culprit_place: Option<String>,
    /// The places that fell together under these two, each with its time, the costliest first.
    pub inner_places: Vec<(String, u64)>,
    /// Whether it holds all of its cause for which there was no room in other groups.
    pub is_remainder: bool,
    /// That of the longest which has one.
    pub snapshot: Option<SnapshotPath>,
    /// When they happened. All groups of a digest have buckets of one width.
    pub history: History,
}

impl Group {
    /// Such as `lock, shop in look_up, by compactor in write_log`. Escape it before showing it.
    pub fn title(&self) -> String {
        let at = |place: &Option<String>| place.as_ref().map(|it| format!(" in {it}"));
        let cause = self.worst.cause.as_deref().map(|it| format!("{it}, "));
        let mut title = cause.unwrap_or_default();
        if self.is_remainder {
            return title + "in other places";
        }
        title += self.worst.victim.name();
        title.extend(at(&self.place));
        if let Some(culprit) = self.worst.last_culprit() {
            title += ", by ";
            title += culprit.name();
            title.extend(at(&self.culprit_place));
        }
        title
    }
}

/// Where an incident's snapshot is.
#[derive(Clone, Debug)]
pub struct SnapshotPath {
    /// Where it was found, or else where the log says that it was saved.
    pub path: Arc<PathBuf>,
    /// Whether it is on this machine.
    pub is_here: bool,
    /// The host that saved it.
    pub host: Option<Arc<str>>,
    /// The incident's length.
    pub length_ns: u64,
}

impl SnapshotPath {
    /// The shell command that makes a timeline of it. Escape it before showing it.
    pub fn command(&self) -> String {
        let quoter = shlex::bytes::Quoter::new().allow_nul(true);
        let path = quoter.quote(self.path.as_os_str().as_bytes());
        let path = path.expect("only NUL can be refused");
        let path = String::from_utf8_lossy(&path);
        format!("perfwhen timeline -i {path} -o timeline.html")
    }

    /// One that can be opened beats one that cannot, and then the longer incident wins.
    pub(crate) fn rank(&self) -> (bool, u64) {
        (self.is_here, self.length_ns)
    }
}

//! Counts each incident once, though a snapshot, an announcement and several logs may tell of it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::grouping::{Grouping, Occurrence};
use crate::incident::Identity;
use crate::{Group, Incident, SnapshotPath};

/// How many logged incidents are remembered, in about 5 MB, to tell when another log repeats them.
pub(crate) const MAX_REMEMBERED: usize = 400_000;
/// Beyond that, only each log's first few are. The end of an incident that was announced in the
/// log before is among them, and so is the start of any overlap.
const ALWAYS_REMEMBERED: usize = 100;

/// An incident in a snapshot.
struct Saved {
    occurrence: Occurrence,
    path: Arc<PathBuf>,
    is_logged: bool,
}

/// Takes the snapshots' incidents first, and then each log's.
pub(crate) struct Ledger {
    span_unix_ns: RangeInclusive<u64>,
    grouping: Grouping,
    saved: BTreeMap<Identity, Saved>,
    /// The incidents that were announced and have not ended, by their fingerprints.
    open: BTreeMap<u64, Incident<'static>>,
    /// The fingerprints of those that have ended.
    in_earlier_logs: FxHashSet<u64>,
    in_this_log: FxHashSet<u64>,
    has_forgotten: bool,
    has_repeats: bool,
    /// The last folder that a log named and that this machine lacks.
    missing_folder: Option<PathBuf>,
}

impl Ledger {
    pub fn new(span_unix_ns: RangeInclusive<u64>) -> Self {
        Self {
            span_unix_ns,
            grouping: Grouping::default(),
            saved: BTreeMap::new(),
            open: BTreeMap::new(),
            in_earlier_logs: FxHashSet::default(),
            in_this_log: FxHashSet::default(),
            has_forgotten: false,
            has_repeats: false,
            missing_folder: None,
        }
    }

    fn is_in_span(&self, incident: &Incident<'_>) -> bool {
        let end_unix_ns = incident.start_unix_ns.saturating_add(incident.length_ns);
        end_unix_ns >= *self.span_unix_ns.start()
            && incident.start_unix_ns <= *self.span_unix_ns.end()
    }

    pub fn add_saved(&mut self, incident: &Incident<'_>, path: &Arc<PathBuf>) {
        if self.is_in_span(incident) {
            let occurrence = self.grouping.classify(incident);
            self.saved.entry(incident.identity).or_insert(Saved {
                occurrence,
                path: path.clone(),
                is_logged: false,
            });
        }
    }

    pub fn add_logged(&mut self, incident: &Incident<'_>) {
        let mut hasher = DefaultHasher::new();
        let host = incident.host.as_deref();
        (incident.identity, incident.start_unix_ns, host).hash(&mut hasher);
        let fingerprint = hasher.finish();
        let is_repeat = self.in_earlier_logs.contains(&fingerprint);
        if incident.is_open {
            if !is_repeat && !self.in_this_log.contains(&fingerprint) {
                self.open.insert(fingerprint, incident.to_static());
            }
        } else if is_repeat {
            self.has_repeats = true;
        } else {
            self.open.remove(&fingerprint);
            self.remember(fingerprint);
            self.count_logged(incident);
        }
    }

    fn remember(&mut self, fingerprint: u64) {
        let count = self.in_this_log.len();
        if count < ALWAYS_REMEMBERED || count + self.in_earlier_logs.len() < MAX_REMEMBERED {
            self.in_this_log.insert(fingerprint);
        } else {
            self.has_forgotten = true;
        }
    }

    pub fn end_log(&mut self) {
        let mut ended = std::mem::take(&mut self.in_this_log);
        if ended.len() > self.in_earlier_logs.len() {
            std::mem::swap(&mut ended, &mut self.in_earlier_logs);
        }
        self.in_earlier_logs.extend(ended);
    }

    fn count_logged(&mut self, incident: &Incident<'_>) {
        let is_in_span = self.is_in_span(incident);
        let saved = self.saved.get_mut(&incident.identity);
        let saved = saved.filter(|saved| saved.is(incident)).map(|saved| {
            saved.is_logged |= is_in_span || !incident.is_open;
            (saved.occurrence.clone(), saved.path.clone())
        });
        if !is_in_span {
            return;
        }
        let mut occurrence = self.grouping.classify(incident);
        if let Some((saved, path)) = saved {
            occurrence.host = occurrence.host.or(saved.host);
            // The snapshot of an unfinished incident was saved after its announcement.
            occurrence.length_ns = occurrence.length_ns.max(saved.length_ns);
            self.offer(&occurrence, true, || path);
        } else if let Some(path) = incident.snapshot.as_deref().map(Path::new) {
            let best = self.grouping.snapshot(&occurrence).as_ref();
            let could_win = best.is_none_or(|best| best.rank() < (true, occurrence.length_ns));
            let is_here = could_win && self.is_here(path);
            self.offer(&occurrence, is_here, || Arc::new(path.into()));
        }
        self.grouping.count(&occurrence);
    }

    /// Another host's log names the same missing folder in every line, which is looked for once.
    fn is_here(&mut self, path: &Path) -> bool {
        let folder = path.parent().unwrap_or(path);
        if self.missing_folder.as_deref() == Some(folder) {
            return false;
        }
        let is_here = path.is_file();
        if !is_here && folder.is_absolute() && !folder.exists() {
            self.missing_folder = Some(folder.into());
        }
        is_here
    }

    fn offer(&mut self, incident: &Occurrence, is_here: bool, path: impl FnOnce() -> Arc<PathBuf>) {
        let best = self.grouping.snapshot(incident);
        if (best.as_ref()).is_none_or(|best| best.rank() < (is_here, incident.length_ns)) {
            *best = Some(SnapshotPath {
                path: path(),
                is_here,
                host: incident.host.clone(),
                length_ns: incident.length_ns,
            });
        }
    }

    /// Whether some repeated incidents may have been counted twice.
    pub fn may_have_missed_repeats(&self) -> bool {
        self.has_repeats && self.has_forgotten
    }

    /// Counts what never ended and what no log has, and returns the groups.
    pub fn finish(mut self) -> Vec<Group> {
        for incident in std::mem::take(&mut self.open).into_values() {
            self.count_logged(&incident);
        }
        let saved = std::mem::take(&mut self.saved).into_values();
        for saved in saved.filter(|saved| !saved.is_logged) {
            self.offer(&saved.occurrence, true, || saved.path);
            self.grouping.count(&saved.occurrence);
        }
        self.grouping.finish()
    }
}

impl Saved {
    /// Whether a logged incident with the same identity is this one, and not another host's.
    fn is(&self, logged: &Incident<'_>) -> bool {
        let host = logged.host.as_deref();
        let name = logged.snapshot.as_deref().map(Path::new);
        host.is_none()
            || host == self.occurrence.host.as_deref()
            || name.and_then(Path::file_name) == self.path.file_name()
    }
}

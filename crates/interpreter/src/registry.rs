//! Our side of the table in which the kernel looks a process's interpreter up.

use std::sync::atomic::Ordering::{Relaxed, Release};

use ebpf::Record;
use rustc_hash::FxHashSet;

use crate::Warning;
use crate::find::{self, Place, Sighting};
use crate::shared::{BUCKETS, LAYOUTS, Maps};

/// A run that lasts for weeks must not fill a log.
const MAX_WARNINGS: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct Registry {
    layouts: Vec<Vec<u64>>,
    /// The keys that are of no use once their processes have gone.
    library_keys: FxHashSet<u64>,
    /// Why no frames can be copied, which matters only once there is an interpreter.
    refusal: Option<Warning>,
    warnings: Vec<Warning>,
    warnings_taken: usize,
}

impl Registry {
    pub fn add(&mut self, maps: &Maps, sighting: Sighting) {
        let added = sighting.0.and_then(|place| self.add_place(maps, &place));
        added.unwrap_or_else(|warning| self.warn(warning));
    }

    fn add_place(&mut self, maps: &Maps, place: &Place) -> Result<(), Warning> {
        let shared = [maps.buckets.share(), maps.layouts.share()];
        let shared = shared.into_iter().collect::<Result<(), _>>();
        shared.map_err(|error| Warning::Refused(error.to_string()))?;
        let full = || Warning::Refused("there are too many interpreters to follow them all".into());
        let layout = self.layout_index(maps, place).ok_or_else(full)?;
        let ways = maps.buckets.shared(place.key as usize % BUCKETS);
        let wanted = [place.key, place.runtime, place.runtime_bytes, layout];
        let known = maps.buckets.read(place.key as usize % BUCKETS);
        if known.iter().any(|entry| entry.words() == wanted) {
            return Ok(());
        }
        let free = || ways.iter().find(|entry| entry.key.load(Relaxed) == 0);
        if free().is_none() {
            self.forget_exited(maps);
        }
        let entry = free().ok_or_else(full)?;
        entry.runtime.store(place.runtime, Relaxed);
        entry.runtime_bytes.store(place.runtime_bytes, Relaxed);
        entry.layout.store(layout, Relaxed);
        // The kernel reads the rest once it finds the key.
        entry.key.store(place.key, Release);
        self.library_keys
            .extend(place.is_library.then_some(place.key));
        maps.totals.shared(0).has_entries.store(1, Release);
        Ok(())
    }

    fn layout_index(&mut self, maps: &Maps, place: &Place) -> Option<u64> {
        let words = place.layout.words();
        if let Some(index) = self.layouts.iter().position(|known| *known == words) {
            return Some(index as u64);
        }
        let index = Some(self.layouts.len()).filter(|index| *index < LAYOUTS)?;
        for (shared, word) in maps.layouts.shared(index).words().into_iter().zip(&words) {
            shared.store(*word, Relaxed);
        }
        self.layouts.push(words);
        Some(index as u64)
    }

    /// A key outlives the process that it came from if that has forked, so all are looked at.
    fn forget_exited(&mut self, maps: &Maps) {
        let running = find::all_processes()
            .into_iter()
            .filter_map(find::process_key);
        let running = FxHashSet::from_iter(running.map(|(key, _)| key));
        for key in self.library_keys.extract_if(|key| !running.contains(key)) {
            for entry in maps.buckets.shared(key as usize % BUCKETS) {
                _ = entry.key.compare_exchange(key, 0, Relaxed, Relaxed);
            }
        }
    }

    pub fn refuse(&mut self, reason: String) {
        self.refusal = Some(Warning::Refused(reason));
    }

    pub fn warn(&mut self, warning: Warning) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn take_warnings(&mut self) -> Vec<Warning> {
        if let Some(refusal) = self.refusal.take_if(|_| !self.layouts.is_empty()) {
            self.warn(refusal);
        }
        let taken = std::mem::replace(&mut self.warnings_taken, self.warnings.len());
        self.warnings[taken..].to_vec()
    }
}

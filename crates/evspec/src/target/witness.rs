//! Finds out which events a new thread has inherited.
//!
//! One witness is opened before a thread's real events and one after. Both are inherited, and
//! write a record whenever their thread gets a CPU. So a thread that has run with the second has
//! all the real events, and one that has run without the first has none.

use std::collections::HashMap;

use perfring::{Attr, AttrFlags, Layout, Record, Ring, SampleType, Scope};

use super::Thread;
use crate::{CpuSet, Error, EventSpec, explain_ring};

const RING_PAGES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Heritage {
    Nothing,
    /// It started while the events of `root` were being opened.
    Part {
        root: Thread,
    },
    Everything,
    /// It has not run yet, or records were lost.
    Unknown,
}

pub(super) struct Witnesses {
    layout: Layout,
    rings: Vec<(u32, perfring::Event, Ring)>,
    open: HashMap<Thread, Vec<perfring::Event>>,
    /// By event id: what a record from that witness proves.
    meanings: HashMap<u64, Heritage>,
    /// By tid: the ids of the witnesses that it has run with.
    seen: HashMap<u32, Vec<u64>>,
    has_lost_records: bool,
}

impl Witnesses {
    pub fn new() -> Result<Self, Error> {
        let mut attr = Attr::dummy();
        attr.flags = AttrFlags::EXCLUDE_KERNEL;
        let mut rings = Vec::new();
        for cpu in CpuSet::online()?.iter() {
            let owner = EventSpec::dummy().open(&attr, on(0, cpu), None)?;
            let ring = Ring::map(&owner, RING_PAGES).map_err(|it| explain_ring(RING_PAGES, it))?;
            rings.push((cpu, owner, ring));
        }
        attr.flags |= AttrFlags::INHERIT | AttrFlags::CONTEXT_SWITCH | AttrFlags::SAMPLE_ID_ALL;
        attr.sample_type = SampleType::TID | SampleType::IDENTIFIER;
        Ok(Self {
            layout: Layout::new(&attr),
            rings,
            open: HashMap::new(),
            meanings: HashMap::new(),
            seen: HashMap::new(),
            has_lost_records: false,
        })
    }

    /// Calls `open` between the two witnesses of `root`.
    pub fn around<T>(
        &mut self,
        root: Thread,
        open: impl FnOnce(Thread) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let first = self.summon(root)?;
        let events = open(root)?;
        let second = self.summon(root)?;
        let meanings = first.iter().map(|it| (it.id(), Heritage::Part { root }));
        self.meanings
            .extend(meanings.chain(second.iter().map(|it| (it.id(), Heritage::Everything))));
        self.open
            .insert(root, first.into_iter().chain(second).collect());
        self.listen();
        Ok(events)
    }

    /// Forgets what the witnesses of `root` said, once its real events are closed.
    pub fn dismiss(&mut self, root: Thread) {
        for witness in self.open.remove(&root).unwrap_or_default() {
            self.meanings.remove(&witness.id());
        }
    }

    pub fn heritage(&mut self, thread: Thread) -> Heritage {
        // Asked first, so that its records are in the rings by the time we look.
        let has_run = thread.has_run();
        self.listen();
        let ids = self.seen.get(&thread.tid).into_iter().flatten();
        let proofs: Vec<_> = ids
            .filter_map(|id| self.meanings.get(id).copied())
            .collect();
        match proofs.first() {
            _ if proofs.contains(&Heritage::Everything) => Heritage::Everything,
            _ if !has_run || self.has_lost_records => Heritage::Unknown,
            Some(&part) => part,
            None => Heritage::Nothing,
        }
    }

    fn summon(&self, root: Thread) -> Result<Vec<perfring::Event>, Error> {
        let dummy = EventSpec::dummy();
        let witnesses = self.rings.iter().map(|(cpu, owner, _)| {
            let witness = dummy.open(self.layout.attr(), on(root.tid, *cpu), None)?;
            witness
                .set_output(owner)
                .map_err(|cause| explain_ring(RING_PAGES, cause))?;
            Ok(witness)
        });
        witnesses.collect()
    }

    fn listen(&mut self) {
        for (.., ring) in &mut self.rings {
            self.has_lost_records |= ring.may_have_overflowed();
            let Ok(batch) = ring.batch() else {
                self.has_lost_records = true;
                continue;
            };
            for raw in batch.records() {
                let identity = self.layout.sample_id(raw);
                match (self.layout.decode(raw), identity.tid, identity.id) {
                    (Ok(Record::Switch(_)), Some(tid), Some(id)) => {
                        let ids = self.seen.entry(tid).or_default();
                        if !ids.contains(&id) {
                            ids.push(id);
                        }
                    }
                    _ => self.has_lost_records = true,
                }
            }
        }
    }
}

fn on(tid: u32, cpu: u32) -> Scope<'static> {
    let cpu = Some(cpu);
    Scope::Thread { tid, cpu }
}

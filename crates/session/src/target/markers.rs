//! Finds out which events a new thread has inherited.
//!
//! One marker event is opened before a thread's real events and one after. Both are inherited, and
//! write a record whenever their thread gets a CPU. So a thread that has run with the second has
//! all the real events, and one that has run without the first has none.

use std::collections::HashMap;

use evspec::CpuSet;
use perfring::{Attr, AttrFlags, Event, Layout, Record, RecordError};

use super::Thread;
use crate::{Error, RingKind, RingPlan, RingSet, RingSize, stamped};

const RING_PAGES: usize = 32;

/// Which of the real events a thread has inherited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Inherited {
    Nothing,
    /// It started while the events of `ancestor` were being opened.
    Part {
        ancestor: Thread,
    },
    Everything,
    /// It has not run yet, or records were lost.
    Unknown,
}

pub(super) struct Markers {
    layout: Layout,
    cpus: CpuSet,
    rings: RingSet,
    events: HashMap<Thread, Vec<Event>>,
    /// By event id: what a record from that marker proves.
    meanings: HashMap<u64, Inherited>,
    /// By tid: the ids of the markers that it has run with.
    seen: HashMap<u32, Vec<u64>>,
    has_lost_records: bool,
}

impl Markers {
    pub fn new() -> Result<Self, Error> {
        let size = RingSize::of_pages(RING_PAGES);
        let mut rings = RingSet::new(RingPlan {
            whole_cpus: false,
            ..RingPlan::new(size, size)
        });
        let cpus = CpuSet::online()?;
        let wanted = cpus.iter().map(|cpu| RingKind::SideBand.on(cpu));
        rings.add(&Vec::from_iter(wanted))?;
        let mut attr = Attr::dummy();
        attr.flags = AttrFlags::EXCLUDE_KERNEL | AttrFlags::INHERIT | AttrFlags::CONTEXT_SWITCH;
        Ok(Self {
            layout: Layout::new(&stamped(attr)),
            cpus,
            rings,
            events: HashMap::new(),
            meanings: HashMap::new(),
            seen: HashMap::new(),
            has_lost_records: false,
        })
    }

    /// Calls `open` between the two markers of `thread`.
    pub fn around<T>(
        &mut self,
        thread: Thread,
        open: impl FnOnce(Thread) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let first = self.open_marker(thread)?;
        let opened = open(thread)?;
        let second = self.open_marker(thread)?;
        let part = Inherited::Part { ancestor: thread };
        for (marker, meaning) in [(first, part), (second, Inherited::Everything)] {
            let meanings = marker.iter().map(|event| (event.id(), meaning));
            self.meanings.extend(meanings);
            self.events.entry(thread).or_default().extend(marker);
        }
        self.read_rings();
        Ok(opened)
    }

    /// Closes the markers of `thread` and forgets their records, once its real events are closed.
    pub fn close(&mut self, thread: Thread) {
        for event in self.events.remove(&thread).unwrap_or_default() {
            self.meanings.remove(&event.id());
        }
    }

    pub fn inherited_by(&mut self, thread: Thread) -> Inherited {
        // Asked first, so that its records are in the rings by the time we look.
        let has_run = thread.has_run();
        self.read_rings();
        let ids = self.seen.get(&thread.tid).into_iter().flatten();
        let proofs = Vec::from_iter(ids.filter_map(|id| self.meanings.get(id).copied()));
        match proofs.first() {
            _ if proofs.contains(&Inherited::Everything) => Inherited::Everything,
            _ if !has_run || self.has_lost_records => Inherited::Unknown,
            Some(&part) => part,
            None => Inherited::Nothing,
        }
    }

    /// A marker is one event for each CPU.
    fn open_marker(&self, thread: Thread) -> Result<Vec<Event>, Error> {
        let attr = self.layout.attr();
        let open = |scope| self.rings.open("a marker", attr, scope, RingKind::SideBand);
        let scopes = self.cpus.iter().map(|cpu| thread.scope_on(cpu));
        scopes.map(open).collect()
    }

    fn read_rings(&mut self) {
        let drained = self.rings.drain(|_, batch, may_have_dropped| {
            self.has_lost_records |= may_have_dropped;
            for raw in batch.records() {
                let identity = self.layout.sample_id(raw);
                match (self.layout.decode(raw)?, identity.tid, identity.id) {
                    (Record::Switch(_), Some(tid), Some(id)) => {
                        let ids = self.seen.entry(tid).or_default();
                        if !ids.contains(&id) {
                            ids.push(id);
                        }
                    }
                    _ => self.has_lost_records = true,
                }
            }
            Ok::<_, RecordError>(())
        });
        self.has_lost_records |= drained.is_err();
    }
}

//! Ends the calls that leave a function where it has no probe, at the instructions they return to.
//!
//! A function may end by jumping through a pointer. Then its entry reports each new return address,
//! and that gets a probe. The same takes over when a function that it jumps to is a hot one.

use std::sync::atomic::Ordering::Relaxed;

use ebpf::{Array, Builder, HashMap, Host, Place, Program, Value, Var};
use probes::Site;
use session::Target;

use super::attach::{Attachment, Point};
use super::timing::Hit;
use crate::kernel::maps::Output;
use crate::kernel::state::message;

const REQUESTS: usize = 256;
const KNOWN_ADDRESSES: usize = 4096;
const MOST_SITES: usize = 1024;
/// Each batch takes a descriptor for each thread, and a tenth of a second to remove.
const MOST_BATCHES: usize = 16;
/// The pause after a batch starts at this, and doubles with each.
const BATCH_PAUSE_NS: u64 = 1_000_000;
/// Other callers' hits on shared returns cost about 1% of a CPU at this rate.
const MOST_SHARED_HITS_EACH_SECOND: u64 = 5000;

ebpf::record! {
    struct Request { tid: u64, address: u64 }

    struct Shared {
        is_learning: u64,
        last_learnt_ns: u64,
        shared_hits: u64,
        requested: u64,
        requests: [Request; REQUESTS],
    }
}

/// The maps that the function's programs share with [`ReturnProbes`].
#[derive(Debug)]
pub struct ReturnSites {
    shared: Array<Shared>,
    /// Each process's return addresses that have been reported.
    known: HashMap<u64>,
}

impl ReturnSites {
    pub fn new() -> Result<Self, ebpf::Error> {
        Ok(Self {
            shared: Array::new(Host::Kernel, "why_returns", 1)?,
            known: HashMap::evicting(Host::Kernel, "why_callers", KNOWN_ADDRESSES)?,
        })
    }

    pub fn start_learning(&self, code: &mut Builder<'_>) {
        let shared = self.shared.first(code);
        code.set(shared.is_learning, 1);
    }

    pub fn last_learnt_ns(&self, code: &mut Builder<'_>) -> Place {
        self.shared.first(code).last_learnt_ns
    }

    pub fn count_shared_hit(&self, code: &mut Builder<'_>) {
        let shared = self.shared.first(code);
        code.add(shared.shared_hits, 1);
    }

    /// At the function's entry: reports `address` if it is new.
    pub fn note(&self, code: &mut Builder<'_>, hit: Hit<'_>, address: Var) {
        code.block(|code, done| {
            let shared = self.shared.first(code);
            code.leave_if(shared.is_learning.is_zero(), done);
            let host_pid = code.member(hit.task, "tgid");
            let key = code.keep(address ^ host_pid << 42);
            code.block(|code, missing| {
                self.known.get(code, key, missing);
                code.leave(done);
            });
            let word = code.local::<u64>();
            self.known.insert(code, key, word);
            let tid = hit.hook.number_of(code, hit.task, "thread_pid");
            let earlier = code.fetch_add(shared.requested, 1);
            let request = code.element(&shared.requests, earlier % REQUESTS);
            code.set(request.address, address);
            code.set(request.tid, tid);
            code.set(word, message::WAKE_READER);
            hit.hook.write(code, Output::Urgent, word);
        });
    }
}

/// The probes on return sites.
#[derive(Debug)]
pub struct ReturnProbes {
    pub maps: ReturnSites,
    pub program: Program,
    /// The probes on the returns of other functions, until they prove too costly.
    pub on_shared_returns: Option<Attachment>,
    /// The sites that were found in the file, until they are needed.
    in_reserve: Vec<Site>,
    wanted: Vec<Site>,
    probed: Vec<Site>,
    batches: Vec<Attachment>,
    seen_requests: u64,
    next_batch_ns: u64,
    /// A time, and the counts of shared hits and of spans then.
    last_look: [u64; 3],
}

impl ReturnProbes {
    pub fn new(
        maps: ReturnSites,
        program: Program,
        direct_callers: &[Site],
        is_needed: bool,
    ) -> Self {
        maps.shared
            .shared(0)
            .is_learning
            .store(is_needed.into(), Relaxed);
        Self {
            maps,
            program,
            on_shared_returns: None,
            in_reserve: direct_callers
                .iter()
                .take(MOST_SITES / 2)
                .cloned()
                .collect(),
            wanted: Vec::new(),
            probed: Vec::new(),
            batches: Vec::new(),
            seen_requests: 0,
            next_batch_ns: 0,
            last_look: [ksym::now_ns(), 0, 0],
        }
    }

    pub fn last_learnt_ns(&self) -> u64 {
        self.maps.shared.shared(0).last_learnt_ns.load(Relaxed)
    }

    /// Probes the sites that have been asked for. `spans` counts the calls so far.
    pub fn update(&mut self, target: &Target, spans: impl FnOnce() -> u64) {
        let is_too_costly = self.are_shared_returns_hot(spans);
        let shared = self.maps.shared.shared(0);
        if is_too_costly {
            shared.is_learning.store(1, Relaxed);
        } else if shared.is_learning.load(Relaxed) == 0 {
            return;
        }
        self.wanted.append(&mut self.in_reserve);
        let requested = shared.requested.load(Relaxed);
        for number in self
            .seen_requests
            .max(requested.saturating_sub(REQUESTS as u64))..requested
        {
            let request = shared.requests[number as usize % REQUESTS];
            let tid = request.tid.swap(0, Relaxed);
            let site = Site::of_return_address(tid as u32, request.address.load(Relaxed));
            let is_new = |site: &Site| !self.probed.contains(site) && !self.wanted.contains(site);
            let site = site.filter(is_new);
            self.wanted.extend(site);
        }
        self.seen_requests = requested;
        self.wanted.truncate(MOST_SITES - self.probed.len());
        let has_room = self.batches.len() < MOST_BATCHES && ksym::now_ns() >= self.next_batch_ns;
        if has_room && !self.wanted.is_empty() {
            // The kernel cannot probe every instruction. Calls that return to such a one are counted
            // as unfinished.
            let point = Point::at_sites("return_site", &self.wanted);
            self.batches
                .extend(point.attach(&self.program, Some(target)));
            self.probed.append(&mut self.wanted);
            let now_ns = ksym::now_ns();
            shared.last_learnt_ns.store(now_ns, Relaxed);
            self.next_batch_ns = now_ns + (BATCH_PAUSE_NS << self.batches.len());
        }
        if is_too_costly {
            self.on_shared_returns = None;
        }
    }

    fn are_shared_returns_hot(&mut self, spans: impl FnOnce() -> u64) -> bool {
        let [then_ns, hits_then, spans_then] = self.last_look;
        let elapsed_ms = (ksym::now_ns() - then_ns) / 1_000_000;
        if self.on_shared_returns.is_none() || elapsed_ms < 200 {
            return false;
        }
        let hits = self.maps.shared.shared(0).shared_hits.load(Relaxed);
        let spans = spans();
        self.last_look = [ksym::now_ns(), hits, spans];
        let of_others = hits
            .saturating_sub(hits_then)
            .saturating_sub(2 * (spans - spans_then));
        of_others > MOST_SHARED_HITS_EACH_SECOND * elapsed_ms / 1000
    }
}

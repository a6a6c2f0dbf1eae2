//! Chooses where the end of a call is seen: at the function's returns, or in its callers.
//!
//! The returns are known from the start, so they come first. The callers are learnt: the function's
//! entry reports each new return address, and that gets a probe. They are needed if the function may
//! end by jumping through a pointer. They are also cheaper, since the kernel steps through an x86
//! `ret` but emulates a jump, so they take over when the returns are hit often.

use std::sync::atomic::Ordering::Relaxed;

use ebpf::{Array, Builder, HashMap, Host, Place, Program, Value, Var};
use probes::ReturnSite;
use session::Target;

use super::attach::{Attachment, Point};
use super::function::{ExitKind, UserFunction};
use super::timing::{Hit, NamedPlan};
use crate::Error;
use crate::kernel::hook::Hook;
use crate::kernel::state::message;

const REQUESTS: usize = 256;
const KNOWN_ADDRESSES: usize = 4096;
const FIRST_ADDRESSES: usize = 256;
pub const MOST_SITES: usize = 1024;
/// Each batch takes a descriptor for each thread, and a tenth of a second to remove.
const MOST_BATCHES: usize = 16;
/// The returns are judged after this many hits, and are hit often if those came within the time.
const JUDGED_HITS: u64 = 512;
const OFTEN_NS: u64 = 250_000_000;
/// What a probe costs, in units of one on an emulated instruction.
const STEP_COST: u64 = 8;
const RETURN_COST: u64 = if cfg!(target_arch = "aarch64") {
    1
} else {
    STEP_COST
};

ebpf::record! {
    struct Request { tid: u64, address: u64 }

    struct Shared {
        is_learning: u64,
        last_learnt_ns: u64,
        return_hits: u64,
        site_hits: u64,
        /// The reader is woken at this count of `return_hits`, unless it is 0.
        wake_at: u64,
        requested: u64,
        requests: [Request; REQUESTS],
        /// The first known key of each hash. They spare most calls the look-up, and are never written
        /// again, so that CPUs do not pass them back and forth.
        first_known: [u64; FIRST_ADDRESSES],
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

    /// Counts a hit by any process, while the costs are being compared.
    pub fn count_hit(&self, code: &mut Builder<'_>, named: NamedPlan<'_>, kind: ExitKind) {
        let shared = self.shared.first(code);
        code.when(shared.wake_at.is_set(), |code| match kind {
            ExitKind::ReturnSite => code.atomic_add(shared.site_hits, 1),
            ExitKind::Return => {
                let earlier = code.fetch_add(shared.return_hits, 1);
                code.when(earlier.equals(shared.wake_at), |code| {
                    let hook = Hook::begin(code, named.plan);
                    hook.wake_reader(code, message::WAKE_READER);
                });
            }
            ExitKind::Landing | ExitKind::GoPanic => {}
        });
    }

    /// At the function's entry: reports `address` if it is new.
    pub fn note(&self, code: &mut Builder<'_>, hit: Hit<'_>, address: Var) {
        code.block(|code, done| {
            let shared = self.shared.first(code);
            code.leave_if(shared.is_learning.is_zero(), done);
            let host_pid = code.member(hit.task, "tgid");
            let key = code.keep(address ^ host_pid << 42);
            let first = code.element(
                &shared.first_known,
                (key ^ key >> 8 ^ key >> 42) & (FIRST_ADDRESSES - 1),
            );
            code.leave_if(first.equals(key), done);
            code.when(first.is_zero(), |code| code.set(first, key));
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
            hit.hook.wake_reader(code, message::WAKE_READER);
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The returns have probes, and are not hit often.
    AtReturns,
    /// The callers have them too, to compare the costs.
    Comparing,
    /// Only the callers have them.
    InCallers,
    /// The returns keep them, since the callers cost more or cannot all be probed.
    Settled,
}

/// The probes that end a function's calls.
#[derive(Debug)]
pub struct ReturnProbes {
    maps: ReturnSites,
    stage: Stage,
    returns: Point,
    /// For the returns, and for the callers.
    programs: [Program; 2],
    on_returns: Option<Attachment>,
    /// Whether calls would be missed without the callers.
    needs_callers: bool,
    wanted: Vec<ReturnSite>,
    probed: Vec<ReturnSite>,
    batches: Vec<Attachment>,
    seen_requests: u64,
    /// When the counts of hits were last set to zero.
    counted_since_ns: u64,
}

impl ReturnProbes {
    pub fn new(function: &UserFunction, maps: ReturnSites, programs: [Program; 2]) -> Self {
        let exits = &function.exits;
        let returns = [&exits.own_returns[..], &exits.shared_returns].concat();
        Self {
            maps,
            stage: Stage::AtReturns,
            returns: Point::at_sites("return", &returns),
            programs,
            on_returns: None,
            needs_callers: exits.has_unknown_exits,
            wanted: function.return_sites.clone(),
            probed: Vec::new(),
            batches: Vec::new(),
            seen_requests: 0,
            counted_since_ns: 0,
        }
    }

    pub fn attach(&mut self, target: &Target) -> Result<(), Error> {
        self.probe_returns(target)?;
        self.restart_counting();
        let shared = self.maps.shared.shared(0);
        shared.is_learning.store(self.needs_callers.into(), Relaxed);
        self.update(target)
    }

    pub fn last_learnt_ns(&self) -> u64 {
        self.maps.shared.shared(0).last_learnt_ns.load(Relaxed)
    }

    /// Probes the callers that have been reported, and moves on to the next stage if that is due.
    pub fn update(&mut self, target: &Target) -> Result<(), Error> {
        let shared = self.maps.shared.shared(0);
        let return_hits = shared.return_hits.load(Relaxed);
        let site_hits = shared.site_hits.load(Relaxed);
        let is_due = return_hits > JUDGED_HITS;
        if self.stage == Stage::AtReturns && is_due {
            if ksym::now_ns() - self.counted_since_ns < OFTEN_NS * (return_hits / JUDGED_HITS) {
                self.needs_callers |= shared.is_learning.swap(1, Relaxed) != 0;
                self.stage = Stage::Comparing;
                self.probe_callers(target);
            }
            self.restart_counting();
            return Ok(());
        } else if shared.is_learning.load(Relaxed) == 0 {
            return Ok(());
        }
        let batches = self.batches.len();
        let has_all_callers = self.probe_callers(target);
        match self.stage {
            Stage::InCallers | Stage::Comparing if !has_all_callers => self.settle(target)?,
            Stage::Comparing if self.batches.len() > batches => self.restart_counting(),
            Stage::Comparing if is_due => {
                // Which of them were hit is not known, so a stepped one counts if most are.
                let stepped = self.probed.iter().filter(|it| !it.is_emulated).count();
                let site_cost = if 2 * stepped > self.probed.len() {
                    STEP_COST
                } else {
                    1
                };
                if 3 * site_hits * site_cost > 2 * return_hits * RETURN_COST {
                    return self.settle(target);
                }
                self.stage = Stage::InCallers;
                self.maps.shared.shared(0).wake_at.store(0, Relaxed);
                self.on_returns = None;
            }
            _ => {}
        }
        Ok(())
    }

    fn restart_counting(&mut self) {
        let shared = self.maps.shared.shared(0);
        self.counted_since_ns = ksym::now_ns();
        shared.return_hits.store(0, Relaxed);
        shared.site_hits.store(0, Relaxed);
        shared.wake_at.store(JUDGED_HITS, Relaxed);
    }

    fn settle(&mut self, target: &Target) -> Result<(), Error> {
        self.stage = Stage::Settled;
        self.probe_returns(target)?;
        let shared = self.maps.shared.shared(0);
        shared.wake_at.store(0, Relaxed);
        if !self.needs_callers {
            shared.is_learning.store(0, Relaxed);
            self.wanted.append(&mut self.probed);
            self.batches.clear();
        }
        Ok(())
    }

    fn probe_returns(&mut self, target: &Target) -> Result<(), Error> {
        if self.on_returns.is_none() && !self.returns.is_empty() {
            self.on_returns = Some(self.returns.attach(&self.programs[0], Some(target))?);
        }
        Ok(())
    }

    /// Returns whether each of the newly reported callers could be probed.
    fn probe_callers(&mut self, target: &Target) -> bool {
        let shared = self.maps.shared.shared(0);
        let requested = shared.requested.load(Relaxed);
        let oldest_kept = requested.saturating_sub(REQUESTS as u64);
        let mut has_all = self.seen_requests >= oldest_kept;
        for number in self.seen_requests.max(oldest_kept)..requested {
            let request = shared.requests[number as usize % REQUESTS];
            let tid = request.tid.swap(0, Relaxed);
            match ReturnSite::of_address(tid as u32, request.address.load(Relaxed)) {
                Some(site) if self.probed.contains(&site) || self.wanted.contains(&site) => {}
                Some(site) => self.wanted.push(site),
                None => has_all = false,
            }
        }
        self.seen_requests = requested;
        if self.wanted.is_empty() {
            return has_all;
        } else if self.batches.len() == MOST_BATCHES
            || self.probed.len() + self.wanted.len() > MOST_SITES
        {
            self.wanted.clear();
            return false;
        }
        let sites: Vec<_> = self.wanted.iter().map(|it| it.site.clone()).collect();
        // The kernel cannot probe every instruction.
        let attached = Point::at_sites("caller", &sites).attach(&self.programs[1], Some(target));
        has_all &= attached.is_ok();
        self.batches.extend(attached);
        self.probed.append(&mut self.wanted);
        shared.last_learnt_ns.store(ksym::now_ns(), Relaxed);
        has_all
    }
}

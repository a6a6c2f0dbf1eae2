//! Finds the holder of Python's GIL. Its waiters wake every 5 ms by a timer, so a waker says little.

use super::Explainer;
use super::account::{End, Piece};
use super::culprits::Account;
use crate::kernel::state::{Identity, message};
use crate::{Doing, Obstacle};

const EVIDENCE: &str = "the interpreter records it as the GIL's holder";
/// A holder is sampled less often than its waiters wake.
const REACH_NS: u64 = 5_000_000;

impl Explainer<'_> {
    /// The thread that held the GIL during `wait`, and how we know.
    pub(super) fn gil_holder(&mut self, wait: &Piece) -> Option<(Identity, &'static str)> {
        let waiter = wait.observation.subject;
        let futex = wait.observation.wait.object;
        let is_sibling = |it: &Identity| it.pid == waiter.pid && it.host_tid != waiter.host_tid;
        let end_ns = wait.observation.time_ns;
        let during = self.evidence.since(end_ns.saturating_sub(wait.weight_ns));
        let mut during =
            during.take_while(|it| it.observation.time_ns <= end_ns + wait.weight_ns + REACH_NS);
        let holder = during.find_map(|seen| {
            let observation = &seen.observation;
            // A wake-up has the stack of the task that was running, which is not its subject.
            let running = match observation.message {
                message::WAKE_UP => observation.other,
                _ => observation.subject,
            };
            let holds = || Some(self.resolver.gil_held_in(&seen.sample()?)?.contains(&futex));
            (is_sibling(&running) && holds()?).then_some(running)
        });
        Some((holder?, EVIDENCE))
    }

    /// If `account` is of waits for a GIL that still go on: its holder now, and the last of them.
    /// A holder that sleeps gives no sample.
    pub(super) fn present_gil_holder(
        &mut self,
        account: &Account,
    ) -> Option<(Identity, &'static str, Piece)> {
        let end = &account.pieces.last()?.end;
        let is_gil = account.doing == Doing::Blocked(Obstacle::InterpreterLock);
        (is_gil && matches!(end, End::Open(_))).then_some(())?;
        let wait = account.main_pieces().next_back()?;
        let futex = wait.observation.wait.object;
        let mut tids = session::Thread::of_process(account.thread.pid as u32).map(|it| it.tid);
        let holds = |tid: &u32| {
            self.resolver
                .gil_held_by(*tid)
                .is_some_and(|gil| gil.contains(&futex))
        };
        let tid = tids
            .find(holds)
            .filter(|tid| u64::from(*tid) != account.thread.tid)?;
        let open = Piece {
            end: end.clone(),
            ..wait.clone()
        };
        Some((self.look_at(tid)?.state.subject, EVIDENCE, open))
    }
}

//! Follows a stall to the threads that caused it. No culprit is better than a wrong one.

use std::ops::Range;
use std::sync::Arc;

use ksym::Stack;
use rustc_hash::FxHashMap;

use super::account::{End, Piece, by_thread, length, main_activity, sampled_ns};
use super::evidence::Seen;
use super::{Explainer, owners};
use crate::kernel::state::{Identity, Surveyed, message, wait_kind};
use crate::{Cause, Culprit, Doing, Obstacle};

const MAX_CULPRITS: usize = 6;
/// How many tasks are named for a share of a CPU or of a quota.
const MAX_SHARERS: usize = 3;
/// How many other waiters for the same lock are passed over, on the way to its holder.
const MAX_WAITERS: usize = 256;
/// The usual period of a CPU quota.
const QUOTA_PERIOD_NS: u64 = 100_000_000;

/// One thread that another waited for.
struct Link {
    thread: Identity,
    /// When the other waited for it.
    window: Range<u64>,
    evidence: &'static str,
    /// The wait that it ended, or that still goes on.
    wait: Piece,
}

/// A thread's time in a window, and what most of it was.
pub(super) struct Account {
    pub thread: Identity,
    pub window: Range<u64>,
    pub pieces: Vec<Piece>,
    pub doing: Doing,
}

impl Account {
    pub fn main_pieces(&self) -> impl DoubleEndedIterator<Item = &Piece> {
        self.pieces
            .iter()
            .filter(|piece| piece.doing.cause() == self.doing.cause())
    }
}

impl Explainer<'_> {
    /// The culprits of a victim, nearest first.
    pub(super) fn culprits(&mut self, mut account: Account) -> Vec<Culprit> {
        let mut culprits: Vec<Culprit> = Vec::new();
        let mut visited = vec![account.thread.host_tid];
        while culprits.len() < MAX_CULPRITS && visited.len() < MAX_WAITERS {
            let held_up = culprits.len().checked_sub(1);
            if matches!(account.doing, Doing::WaitingForCpu | Doing::Throttled) {
                culprits.extend(self.sharers(&account, held_up));
                break;
            }
            let Some(link) = self.link(&account) else {
                break;
            };
            if visited.contains(&link.thread.host_tid) {
                if let (Some(last), End::Open(_)) = (culprits.last_mut(), &link.wait.end) {
                    last.closes_a_cycle = true;
                    last.evidence +=
                        "; it waits for a lock that an earlier thread holds, which is a deadlock";
                }
                break;
            }
            visited.push(link.thread.host_tid);
            let (next, doing_ns) = self.account_of(&link);
            let is_fellow_waiter = next
                .main_pieces()
                .any(|wait| is_same_lock(wait, &link.wait));
            if !is_fellow_waiter || self.link(&next).is_none() {
                let stack = match (&link.wait.end, next.doing) {
                    (End::Woken(waker, _), Doing::LettingGo) => {
                        waker.resolve(self.resolver).0.clone()
                    }
                    _ => {
                        self.heaviest_stack(next.pieces.iter().filter(|it| it.doing == next.doing))
                    }
                };
                culprits.push(Culprit {
                    party: self.party(link.thread, link.window.end, (next.doing, doing_ns), stack),
                    held_up,
                    evidence: link.evidence.into(),
                    closes_a_cycle: false,
                });
            }
            account = next;
        }
        culprits
    }

    /// What the thread of `link` did while it was waited for.
    fn account_of(&mut self, link: &Link) -> (Account, u64) {
        let is_open = matches!(link.wait.end, End::Open(_));
        let now = is_open
            .then(|| self.look_at(link.thread.tid as u32))
            .flatten();
        // A thread that we have never seen switch has been in its wait all along.
        let now = now.map(|mut surveyed| {
            if surveyed.state.since_ns >= link.window.end {
                surveyed.state.since_ns = link.window.start;
            }
            surveyed
        });
        let pieces = self.pieces(link.thread.host_tid, &link.window, now.as_ref());
        let times: Vec<_> = pieces
            .iter()
            .map(|piece| (piece.doing, piece.weight_ns))
            .collect();
        let seen_ns: u64 = times.iter().map(|(_, time_ns)| time_ns).sum();
        let unseen = match &link.wait.end {
            End::Woken(waker, _) if waker.has_user_stack() => Doing::LettingGo,
            _ => Doing::Unobserved,
        };
        let main = main_activity(&times).filter(|_| seen_ns >= length(&link.window) / 8);
        let (doing, doing_ns) = main.unwrap_or((unseen, 0));
        let account = Account {
            thread: link.thread,
            window: link.window.clone(),
            pieces,
            doing,
        };
        (account, doing_ns)
    }

    /// The thread that most of the account's main waits were for, if that is known.
    fn link(&mut self, account: &Account) -> Option<Link> {
        let mut links = Vec::new();
        let present = self.present_gil_holder(account);
        let mut later = present
            .as_ref()
            .map(|(thread, evidence, wait)| (*thread, *evidence, wait));
        for piece in account.main_pieces().rev() {
            let found = self
                .blame(piece)
                .map(|(thread, evidence)| (thread, evidence, piece));
            // A waiter that wakes by itself to look around goes back to waiting for the same thread.
            let same_wait = |(.., ended): &(_, _, &Piece)| {
                piece.observation.message == message::WAKE_UP
                    && piece.observation.wait.syscall == ended.observation.wait.syscall
                    && piece.doing == ended.doing
            };
            later = found.or(later.filter(same_wait));
            links.extend(later.map(|(thread, evidence, ended)| {
                (thread, piece.weight_ns, (evidence, ended, piece))
            }));
        }
        let total_ns: u64 = account.main_pieces().map(|piece| piece.weight_ns).sum();
        let (thread, blamed_ns, waits) = by_thread(links).into_iter().next()?;
        let &(evidence, ended, last) = waits.first().filter(|_| blamed_ns >= total_ns / 4)?;
        let first = waits.last()?.2.observation;
        let start_ns = match first.message {
            message::SAMPLE => first.time_ns.saturating_sub(first.weight_ns),
            _ => first.since_ns,
        };
        // Only some of the short waits for a GIL are observed, and the holder's own may end later.
        let end_ns = match last.doing {
            Doing::Blocked(Obstacle::InterpreterLock) => last.observation.time_ns + last.weight_ns,
            _ => last.observation.time_ns,
        };
        Some(Link {
            thread,
            window: start_ns.max(account.window.start)..end_ns.min(account.window.end),
            evidence,
            wait: ended.clone(),
        })
    }

    /// The thread that one wait was for, and how we know.
    fn blame(&mut self, piece: &Piece) -> Option<(Identity, &'static str)> {
        if piece.doing == Doing::Blocked(Obstacle::InterpreterLock)
            && let Some(holder) = self.gil_holder(piece)
        {
            return Some(holder);
        }
        let observation = &piece.observation;
        let cause = piece.doing.cause();
        let (thread, evidence) = match (&piece.end, piece.doing) {
            (End::Woken(_, waker), _) => {
                let is_awaited_exit =
                    piece.doing == Doing::Blocked(Obstacle::Child) && waker.is_a_childs_exit();
                let by_signal = waker.is_signal() && !is_awaited_exit;
                let is_task = observation.other.is_kernel_thread == 0;
                let evidence =
                    match piece.doing {
                        _ if !waker.is_own_act() => return None,
                        Doing::Stopped => "it let the thread go on",
                        // A signal interrupts any wait, but a poll may be waiting for that very signal.
                        _ if by_signal && observation.wait.kind < wait_kind::POLL => return None,
                        _ if observation.wait.kind == wait_kind::SLEEP => return None,
                        _ if cause == Cause::Lock => "it released the lock",
                        Doing::Blocked(Obstacle::Child) if is_task => {
                            "it is the child, which ended the wait"
                        }
                        Doing::Blocked(
                            Obstacle::EmptyPipe | Obstacle::FullPipe | Obstacle::Socket,
                        ) if is_task => "it is at the other end, and ended the wait",
                        _ if cause == Cause::Peer && is_task || cause == Cause::Kernel => {
                            "it ended the wait"
                        }
                        _ => return None,
                    };
                (observation.other, evidence)
            }
            (_, Doing::Spinning(Obstacle::MmapLock) | Doing::Blocked(Obstacle::MmapLock)) => {
                (observation.other, OWNER)
            }
            (End::Open(owner), Doing::Blocked(Obstacle::KernelLock)) => (*owner, OWNER),
            (End::Open(_), Doing::Blocked(_)) if cause == Cause::Lock => {
                (self.owner(piece)?.state.subject, OWNER)
            }
            _ => return None,
        };
        (thread.host_tid != 0 && thread.host_tid != observation.subject.host_tid)
            .then_some((thread, evidence))
    }

    /// The recorded owner of the mutex or file lock that an open wait is for.
    pub(super) fn owner(&mut self, piece: &Piece) -> Option<Surveyed> {
        let subject = piece.observation.subject;
        let wait = &piece.observation.wait;
        let tid = match wait.kind {
            wait_kind::MUTEX => owners::of_mutex(subject.pid as u32, wait)?,
            wait_kind::FILE_LOCK => owners::of_file_lock(subject.pid as u32)?,
            _ => return None,
        };
        self.look_at(tid)
    }

    /// The tasks that had the CPU that the thread waited for, or that spent its quota.
    fn sharers(&mut self, account: &Account, held_up: Option<usize>) -> Vec<Culprit> {
        let is_quota = account.doing == Doing::Throttled;
        let mut shares: Vec<(Identity, u64, Option<Arc<Seen>>)> = Vec::new();
        let mut counted_until_ns = 0;
        for piece in account.main_pieces() {
            let waited = &piece.observation;
            let stay = waited.longest_stay;
            let window = match is_quota {
                true => {
                    waited
                        .since_ns
                        .saturating_sub(QUOTA_PERIOD_NS)
                        .max(counted_until_ns)..waited.time_ns
                }
                false => {
                    stay.start_ns.max(account.window.start)
                        ..(stay.start_ns + stay.length_ns).min(account.window.end)
                }
            };
            counted_until_ns = window.end;
            // The last run before the switch is known exactly, and earlier ones from samples.
            let has_last_run = !is_quota
                && stay.cpu == waited.cpu
                && waited.other_since_ns > 0
                && window.end >= waited.time_ns;
            let last_run = match has_last_run {
                true => waited.other_since_ns.max(window.start)..window.end,
                false => window.end..window.end,
            };
            shares.push((waited.other, length(&last_run), None));
            let mut sampled_until_ns = FxHashMap::default();
            let during = self.evidence.since(window.start);
            for seen in during.take_while(|it| it.observation.time_ns < window.end) {
                let run = &seen.observation;
                let is_sharer = match run.message {
                    message::SAMPLE | message::THROTTLE if is_quota => run.group == waited.group,
                    message::SAMPLE => {
                        run.cpu == stay.cpu && run.subject.host_tid != waited.subject.host_tid
                    }
                    _ => continue,
                };
                let from_ns = sampled_until_ns
                    .insert(run.cpu, run.time_ns)
                    .unwrap_or(window.start);
                let is_counted = last_run.contains(&run.time_ns);
                let weight_ns = if is_counted {
                    0
                } else {
                    sampled_ns(run, from_ns)
                };
                shares.extend(is_sharer.then(|| (run.subject, weight_ns, Some(seen.clone()))));
            }
        }

        let mut sharers = by_thread(shares);
        let seen_ns: u64 = sharers.iter().map(|(_, share_ns, _)| share_ns).sum();
        let waited_ns: u64 = account
            .main_pieces()
            .map(|piece| length(&piece.within(&account.window)))
            .sum();
        let total_ns = if is_quota {
            seen_ns
        } else {
            seen_ns.max(waited_ns)
        };
        sharers.retain(|&(thread, share_ns, _)| thread.host_tid != 0 && share_ns > total_ns / 8);
        let describe = |(thread, share_ns, samples): (Identity, u64, Vec<Option<Arc<Seen>>>)| {
            let sampled = |seen: Arc<Seen>| Piece {
                doing: Doing::Running,
                weight_ns: seen.observation.weight_ns,
                observation: seen.observation,
                stack: Some(seen),
                end: End::Other,
            };
            let pieces: Vec<_> = samples.into_iter().flatten().map(sampled).collect();
            let stack: Stack = self.heaviest_stack(pieces.iter());
            let milliseconds = share_ns.div_ceil(1_000_000);
            Culprit {
                party: self.party(
                    thread,
                    account.window.end,
                    (Doing::Running, share_ns),
                    stack,
                ),
                held_up,
                closes_a_cycle: false,
                evidence: match is_quota {
                    true => format!("it was seen to use about {milliseconds} ms of the quota"),
                    false => format!("it had the CPU for about {milliseconds} ms of the wait"),
                },
            }
        };
        sharers
            .into_iter()
            .take(MAX_SHARERS)
            .map(describe)
            .collect()
    }
}

const OWNER: &str = "the lock records it as its owner";

/// A lock is handed from waiter to waiter, so the one that woke a thread may have held it only briefly.
fn is_same_lock(one: &Piece, other: &Piece) -> bool {
    let key = |piece: &Piece| {
        (
            piece.doing,
            piece.observation.subject.pid,
            piece.observation.wait.object,
        )
    };
    match one.doing {
        Doing::Blocked(Obstacle::Mutex) => key(one) == key(other),
        Doing::Blocked(Obstacle::MmapLock) => {
            one.doing == other.doing && key(one).1 == key(other).1
        }
        _ => false,
    }
}

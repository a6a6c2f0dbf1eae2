//! Turns a long span and the observations around it into a cause, a stack and culprits.

mod account;
mod culprits;
mod evidence;
mod frames;
mod gil;
mod keyed;
mod owners;

use ksym::Stack;
use resolve::Resolver;
use rustc_hash::FxHashMap;

use self::account::{End, Piece, length, main_activity};
use self::culprits::Account;
pub(crate) use self::evidence::Evidence;
use self::frames::Functions;
pub(crate) use self::keyed::Witness;
use crate::kernel::Kernel;
use crate::kernel::state::{Identity, LongSpan, Surveyed, doubt, message, span_kind, wait_kind};
use crate::{Doing, Obstacle, Parts, Party, Stall};

/// The scheduler's account of CPU time must miss more than this to blame the hypervisor.
const LEAST_STOLEN_NS: u64 = 5_000_000;

/// Explains the stalls of one moment.
pub(crate) struct Explainer<'a> {
    evidence: &'a Evidence,
    kernel: &'a Kernel,
    resolver: &'a mut Resolver,
    /// The threads that have been looked at, since the victims of one lock share its owner.
    surveyed: FxHashMap<u32, Option<Surveyed>>,
}

impl<'a> Explainer<'a> {
    pub fn new(evidence: &'a Evidence, kernel: &'a Kernel, resolver: &'a mut Resolver) -> Self {
        Self {
            evidence,
            kernel,
            resolver,
            surveyed: FxHashMap::default(),
        }
    }

    /// `now` is the victim's state if the span is still open. There is no stall if the thread turns
    /// out to have been idle, unless it `is_certain`.
    pub fn explain(
        &mut self,
        long: &LongSpan,
        now: Option<&Surveyed>,
        is_certain: bool,
    ) -> Option<Stall> {
        let window = long.span.start_ns..long.end_ns;
        let pieces = self.pieces(long.subject.host_tid, &window, now);
        if !is_certain && self.may_have_idled(long, &pieces) {
            return None;
        }
        let parts = parts(long);
        let times = apportion(long, parts, &pieces);
        let (doing, doing_ns) = main_activity(&times)?;
        let mut stack = self.heaviest_stack(pieces.iter().filter(|piece| piece.doing == doing));
        if stack.locations().is_empty()
            && matches!(
                doing,
                Doing::Stolen | Doing::Throttled | Doing::WaitingForCpu
            )
        {
            stack = self.heaviest_stack(
                pieces
                    .iter()
                    .filter(|it| it.observation.message != message::WAKE_UP),
            );
        }
        // An idle CPU that starts late is the hypervisor's doing, or the firmware's.
        let found_it_idle = |piece: &Piece| {
            let switch = &piece.observation;
            matches!(piece.end, End::Other)
                && switch.other.host_tid == 0
                && switch.other_since_ns <= switch.longest_stay.start_ns
                && switch.longest_stay.cpu == switch.cpu
        };
        let idle_ns: u64 = pieces
            .iter()
            .filter(|it| it.doing == Doing::WaitingForCpu && found_it_idle(it))
            .map(|it| it.weight_ns)
            .sum();
        let doing = match doing {
            Doing::WaitingForCpu if idle_ns > doing_ns / 2 => Doing::WaitingForIdleCpu,
            doing => doing,
        };
        let account = Account {
            thread: long.subject,
            window: window.clone(),
            pieces,
            doing,
        };
        Some(Stall {
            start_ns: window.start,
            end_ns: window.end,
            is_open: now.is_some(),
            began_earlier: long.span.began_earlier != 0,
            is_cut_short: false,
            span: None,
            cpu: long.cpu as u32,
            parts,
            cause: doing.cause(),
            victim: self.party(long.subject, window.end, (doing, doing_ns), stack),
            culprits: self.culprits(account),
        })
    }

    /// Whether a good part of the span went to waits that the kernel could not tell from idle ones,
    /// and that their stacks do not vouch for either.
    fn may_have_idled(&mut self, long: &LongSpan, pieces: &[Piece]) -> bool {
        let mut doubted_ns = 0;
        let mut seen_ns = 0;
        for piece in pieces
            .iter()
            .filter(|it| it.observation.message == message::WAKE_UP)
        {
            seen_ns += piece.weight_ns;
            doubted_ns += piece.weight_ns * u64::from(!self.is_real_wait(long, piece));
        }
        if long.span.doubt != doubt::NONE || long.span.began_earlier != 0 {
            doubted_ns += long.span.parts.blocked.saturating_sub(seen_ns);
        }
        doubted_ns > length(&(long.span.start_ns..long.end_ns)) / 4
    }

    fn is_real_wait(&mut self, long: &LongSpan, piece: &Piece) -> bool {
        let wait = &piece.observation.wait;
        let nothing = Functions::default();
        let functions = piece
            .stack
            .as_ref()
            .map_or(&nothing, |it| &it.resolve(self.resolver).1);
        let is_lock =
            functions.names_a_lock() || piece.doing == Doing::Blocked(Obstacle::InterpreterLock);
        if long.span.began_earlier != 0 {
            let is_open = matches!(piece.end, End::Open(_));
            return match wait.kind {
                wait_kind::MUTEX if is_open => self.owner(piece).is_some(),
                wait_kind::MUTEX => is_lock,
                wait_kind::STOPPED | wait_kind::FILE_LOCK | wait_kind::GIL => true,
                _ => wait.is_interruptible == 0,
            };
        }
        match wait.doubt {
            doubt::PROBABLY_IDLE => is_lock || functions.names_a_pause(),
            doubt::MAYBE_QUEUE_LOCK if matches!(piece.end, End::Open(_)) => {
                let owner = self.owner(piece);
                owner.is_some_and(|owner| owner.state.wait.kind != wait_kind::EVENTS)
            }
            doubt::UNUSUAL => is_lock || !piece.timed_out() || functions.names_a_sleep(),
            _ if wait.kind != wait_kind::MUTEX || is_lock || owners::is_surely_a_mutex(wait) => {
                true
            }
            _ => long.span.kind == span_kind::TURN && !functions.names_a_condition(),
        }
    }

    fn look_at(&mut self, tid: u32) -> Option<Surveyed> {
        let look = || (tid != 0).then(|| self.kernel.look_at(tid))?;
        *self.surveyed.entry(tid).or_insert_with(look)
    }

    fn party(
        &mut self,
        thread: Identity,
        time_ns: u64,
        (doing, doing_ns): (Doing, u64),
        stack: Stack,
    ) -> Party {
        let comm = thread.comm.map(u64::to_ne_bytes);
        let comm = comm.as_flattened().split(|byte| *byte == 0).next();
        let ksym::Task { pid, tid } = evidence::task(thread);
        Party {
            pid,
            tid,
            host_tid: thread.host_tid as u32,
            comm: String::from_utf8_lossy(comm.unwrap_or_default()).into(),
            cgroup: (tid != 0)
                .then(|| self.resolver.cgroup(pid, tid, time_ns).cloned())
                .flatten(),
            doing,
            doing_ns,
            stack,
        }
    }
}

/// The kernel's parts, made to add up exactly.
fn parts(long: &LongSpan) -> Parts {
    let counted = long.span.parts;
    let mut left_ns = long.end_ns.saturating_sub(long.span.start_ns);
    let [blocked, throttled, run_queue, running] = [
        counted.blocked,
        counted.throttled,
        counted.run_queue,
        counted.running,
    ]
    .map(|part_ns| {
        let part_ns = part_ns.min(left_ns);
        left_ns -= part_ns;
        part_ns
    });
    Parts {
        running,
        run_queue,
        throttled,
        blocked,
        unobserved: left_ns,
    }
}

/// Divides the exact parts among the things that the observations of each show.
fn apportion(long: &LongSpan, parts: Parts, pieces: &[Piece]) -> Vec<(Doing, u64)> {
    let stolen_ns =
        Some(parts.running.saturating_sub(long.ran_ns)).filter(|it| *it > LEAST_STOLEN_NS);
    let stolen_ns = stolen_ns.unwrap_or(0);
    let mut times = vec![
        (Doing::Stolen, stolen_ns),
        (Doing::WaitingForCpu, parts.run_queue),
        (Doing::Throttled, parts.throttled),
        (Doing::Unobserved, parts.unobserved),
    ];
    for (message, part_ns, unseen) in [
        (message::SAMPLE, parts.running - stolen_ns, Doing::Running),
        (message::WAKE_UP, parts.blocked, Doing::Unobserved),
    ] {
        let seen = pieces
            .iter()
            .filter(|it| it.observation.message == message && it.doing != Doing::Unobserved);
        let seen_ns: u64 = seen.clone().map(|piece| piece.weight_ns).sum();
        let share = |piece: &Piece| {
            (u128::from(part_ns) * u128::from(piece.weight_ns) / u128::from(seen_ns)) as u64
        };
        match seen_ns > 0 && (message == message::SAMPLE || seen_ns >= part_ns / 8) {
            true => times.extend(seen.map(|piece| (piece.doing, share(piece)))),
            false => times.push((unseen, part_ns)),
        }
    }
    times
}

//! Works out from the observations what one thread did during a stretch of time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ksym::Stack;
use rustc_hash::FxHashMap;

use super::Explainer;
use super::evidence::Seen;
use super::frames::Functions;
use crate::kernel::state::{Identity, Observation, Surveyed, message};
use crate::{Cause, Doing};

/// A thread gives its stack within this long of the end of its stall.
const LATE_NS: u64 = 5_000_000;

/// A stack is not cut to fewer functions than this, which mostly are the C library's.
const LEAST_DEPTH: usize = 5;

/// A part of a thread's time, with the observation that stands for it.
#[derive(Clone)]
pub(super) struct Piece {
    pub doing: Doing,
    pub weight_ns: u64,
    pub observation: Observation,
    /// It has the thread's own stack.
    pub stack: Option<Arc<Seen>>,
    pub end: End,
}

/// How a wait ended.
#[derive(Clone)]
pub(super) enum End {
    /// With this wake-up, which has the waker's stack and these kernel functions.
    Woken(Arc<Seen>, Arc<Functions>),
    /// It has not. This is the owner of the kernel lock that it is for, if there is one.
    Open(Identity),
    /// The piece is no blocked wait.
    Other,
}

impl Piece {
    /// When it happened, as far as that lies in `window`.
    pub fn within(&self, window: &Range<u64>) -> Range<u64> {
        self.observation.since_ns.max(window.start)..self.observation.time_ns.min(window.end)
    }

    pub fn timed_out(&self) -> bool {
        matches!(&self.end, End::Woken(_, waker) if waker.is_timer())
    }
}

/// The time since `from_ns` that a sample stands for. The run that it interrupted is known exactly,
/// and shorter ones before that only from the sample's weight.
pub(super) fn sampled_ns(sample: &Observation, from_ns: u64) -> u64 {
    let run_ns = if sample.since_ns > 0 {
        sample.time_ns.saturating_sub(sample.since_ns)
    } else {
        0
    };
    sample
        .weight_ns
        .max(run_ns)
        .min(sample.time_ns.saturating_sub(from_ns))
}

pub(super) fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

impl Explainer<'_> {
    /// What the thread did in `window`, oldest first. `now` is its state, if the window is still open.
    pub(super) fn pieces(
        &mut self,
        host_tid: u64,
        window: &Range<u64>,
        now: Option<&Surveyed>,
    ) -> Vec<Piece> {
        let all = self.evidence.since(window.start);
        let all = all.take_while(|seen| seen.observation.time_ns <= window.end + LATE_NS);
        let own: Vec<_> = all
            .filter(|seen| seen.observation.subject.host_tid == host_tid)
            .collect();
        let mut pieces = Vec::new();
        let mut resumes = own
            .iter()
            .filter(|it| it.observation.message == message::RESUME)
            .peekable();
        for &seen in &own {
            let observation = seen.observation;
            // The stack of a wait comes when the thread runs again, unless the budget was spent.
            // A timer interrupt can sample the thread just before that.
            while resumes
                .next_if(|it| it.observation.time_ns < observation.time_ns)
                .is_some()
            {}
            let resumed = resumes
                .peek()
                .filter(|it| it.observation.since_ns <= observation.time_ns)
                .map(|it| Arc::clone(it));
            match observation.message {
                message::SAMPLE if observation.time_ns <= window.end => pieces.push(Piece {
                    doing: seen.resolve(self.resolver).1.running(),
                    weight_ns: sampled_ns(
                        &observation,
                        pieces
                            .last()
                            .map_or(window.start, |it: &Piece| it.observation.time_ns),
                    ),
                    observation,
                    stack: Some(seen.clone()),
                    end: End::Other,
                }),
                message::WAKE_UP => {
                    let end =
                        End::Woken(seen.clone(), Arc::new(seen.kernel_functions(self.resolver)));
                    self.add_wait(&mut pieces, observation, window, resumed, end);
                }
                message::SWITCH_IN => {
                    self.add_wait(&mut pieces, observation, window, resumed, End::Other)
                }
                _ => {}
            }
        }
        if let Some(surveyed) = now.filter(|it| it.state.message != message::SAMPLE) {
            let stack = Some(Arc::new(Seen::of_sleeper(surveyed, self.resolver)));
            self.add_wait(
                &mut pieces,
                surveyed.state,
                window,
                stack,
                End::Open(surveyed.owner),
            );
        }
        pieces
    }

    fn add_wait(
        &mut self,
        pieces: &mut Vec<Piece>,
        observation: Observation,
        window: &Range<u64>,
        stack: Option<Arc<Seen>>,
        end: End,
    ) {
        let mut piece = Piece {
            doing: Doing::WaitingForCpu,
            weight_ns: 0,
            observation,
            stack,
            end,
        };
        let own_ns = observation.time_ns.saturating_sub(observation.since_ns);
        let inside_ns = length(&piece.within(window));
        let left_out_ns = observation.weight_ns.saturating_sub(own_ns);
        piece.weight_ns =
            inside_ns + left_out_ns.min(observation.since_ns.saturating_sub(window.start));
        if inside_ns == 0 {
            return;
        }
        if observation.message == message::WAKE_UP {
            let nothing = Functions::default();
            let functions = piece
                .stack
                .as_ref()
                .map_or(&nothing, |it| &it.resolve(self.resolver).1);
            piece.doing = functions.blocked(&observation.wait, piece.timed_out());
        } else if observation.throttled_ns > own_ns / 2 {
            piece.doing = Doing::Throttled;
        }
        pieces.push(piece);
    }

    /// The stack in which most of the weight of `pieces` lies. From the outermost function in, it
    /// follows the heaviest callee, and ends where none has half of the weight: a deeper one would be chance.
    pub(super) fn heaviest_stack<'p>(&mut self, pieces: impl Iterator<Item = &'p Piece>) -> Stack {
        let mut candidates = Vec::new();
        for piece in pieces {
            if let Some(seen) = &piece.stack {
                let (stack, functions) = seen.resolve(self.resolver);
                candidates.push((piece.weight_ns, &functions.path, stack));
            }
        }
        let total_ns: u64 = candidates.iter().map(|(weight_ns, ..)| weight_ns).sum();
        let mut depth = 0;
        loop {
            let callees = candidates
                .iter()
                .filter_map(|(weight_ns, path, _)| Some((path.get(depth)?, *weight_ns)));
            // Work that is spread over several outermost functions still has a largest part.
            match heaviest(callees)
                .filter(|&(_, weight_ns)| weight_ns * 2 >= total_ns || depth < LEAST_DEPTH)
            {
                Some((callee, _)) => {
                    let callee = callee.clone();
                    candidates.retain(|(_, path, _)| path.get(depth) == Some(&callee));
                }
                None => break,
            }
            depth += 1;
        }
        let Some((_, path, stack)) = candidates
            .into_iter()
            .max_by_key(|(weight_ns, ..)| *weight_ns)
        else {
            return Stack::default();
        };
        let mut stack = stack.clone();
        stack.drop_innermost(path.len() - depth);
        stack
    }
}

/// The key whose weights add up to most, with their sum.
pub(super) fn heaviest<K: Ord>(weights: impl IntoIterator<Item = (K, u64)>) -> Option<(K, u64)> {
    let mut sums = BTreeMap::new();
    for (key, weight) in weights {
        *sums.entry(key).or_insert(0) += weight;
    }
    sums.into_iter().max_by_key(|&(_, sum)| sum)
}

/// The cause with most time, what most of that time was spent on, and how long that was.
pub(super) fn main_activity(times: &[(Doing, u64)]) -> Option<(Doing, u64)> {
    let (cause, _) = heaviest::<Cause>(
        times
            .iter()
            .map(|&(doing, time_ns)| (doing.cause(), time_ns)),
    )?;
    heaviest(
        times
            .iter()
            .copied()
            .filter(|(doing, _)| doing.cause() == cause),
    )
}

/// Groups `pieces` by a thread that each is blamed on, the heaviest group first.
pub(super) fn by_thread<T>(
    pieces: impl IntoIterator<Item = (Identity, u64, T)>,
) -> Vec<(Identity, u64, Vec<T>)> {
    let mut groups = FxHashMap::default();
    for (identity, weight_ns, item) in pieces {
        let group = groups
            .entry(identity.host_tid)
            .or_insert((identity, 0, Vec::new()));
        group.1 += weight_ns;
        group.2.push(item);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups
        .sort_by_key(|(identity, weight_ns, _)| (std::cmp::Reverse(*weight_ns), identity.host_tid));
    groups
}

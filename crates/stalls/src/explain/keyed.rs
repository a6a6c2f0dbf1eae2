//! Explains a span that belongs to a key. No thread need have been in it all along, so first it
//! must be clear whose time is the span's. If nobody's is, its cause is unknown.

use ebpf::Record;

use super::Explainer;
use super::account::length;
use crate::kernel::state::{Identity, LongSpan, PartTimes, WOKEN_WITHIN_NS, ending, message};
use crate::{Cause, Doing, Obstacle, Parts, Stall};

/// The thread whose time may explain a keyed span.
#[derive(Clone, Copy)]
pub(crate) enum Witness<'a> {
    Nobody,
    /// The one that brought it to its end, by an act of its own.
    Ender(Identity),
    /// The one that the key names, by its id in the first pid namespace.
    Keyed(u64),
    /// The one that began it, if it then waited for the end.
    Waiter,
    /// The same, for a request to storage, whose cause is known without one.
    Storage,
    /// The one that began it, if it lost the time in this function. A goroutine may leave its thread.
    InFunction(&'a str),
}

impl Explainer<'_> {
    pub fn explain_keyed(&mut self, long: &LongSpan, witness: Witness<'_>) -> Option<Stall> {
        let explained = match witness {
            _ if long.span.named.ending != ending::ENDED => None,
            Witness::Nobody => None,
            Witness::Ender(thread) => self.explain_through(long, thread),
            Witness::Keyed(host_tid) => {
                let subjects = self.evidence.since(long.span.start_ns);
                let mut subjects = subjects.map(|seen| seen.observation.subject);
                let thread = subjects.find(|subject| subject.host_tid == host_tid);
                drop(subjects);
                thread.and_then(|thread| self.explain_through(long, thread))
            }
            Witness::Waiter => self.explain_if_awaited(long),
            Witness::Storage => self
                .explain_if_awaited(long)
                .filter(|it| it.cause == Cause::Disk),
            Witness::InFunction(name) => self.explain(long, None, true).filter(|stall| {
                let frames = self.resolver.names(&stall.victim.stack);
                frames
                    .iter()
                    .any(|it| it.symbol.as_ref().is_ok_and(|it| it.ends_with(name)))
            }),
        };
        explained.or_else(|| self.without_a_thread(long, matches!(witness, Witness::Storage)))
    }

    /// The kernel has counted only the starter's parts. Another thread's come from observations.
    fn explain_through(&mut self, long: &LongSpan, thread: Identity) -> Option<Stall> {
        let mut long = *long;
        if thread.host_tid != long.subject.host_tid {
            let mut parts: PartTimes = Record::zeroed();
            for piece in self.pieces(thread.host_tid, &(long.span.start_ns..long.end_ns), None) {
                *match piece.observation.message {
                    message::SAMPLE => &mut parts.running,
                    message::WAKE_UP => &mut parts.blocked,
                    _ if piece.doing == Doing::Throttled => &mut parts.throttled,
                    _ => &mut parts.run_queue,
                } += piece.weight_ns;
            }
            // Samples begin only once a span is overdue. A long wait before that would have been seen.
            let seen_ns = parts.words().iter().sum();
            let unseen_ns = (long.end_ns - long.span.start_ns).saturating_sub(seen_ns);
            if parts.running > seen_ns / 2 {
                parts.running += unseen_ns.min(long.span.threshold_ns / 2);
            }
            long.subject = thread;
            long.span.parts = parts;
        }
        self.explain(&long, None, true)
    }

    fn explain_if_awaited(&mut self, long: &LongSpan) -> Option<Stall> {
        let span = long.span.start_ns..long.end_ns;
        let pieces = self.pieces(long.subject.host_tid, &span, None);
        let is_awaited = pieces.iter().any(|piece| {
            piece.observation.message == message::WAKE_UP
                && piece.observation.time_ns.abs_diff(span.end) < WOKEN_WITHIN_NS
                && length(&piece.within(&span)) > length(&span) / 2
        });
        is_awaited.then(|| self.explain(long, None, true))?
    }

    fn without_a_thread(&mut self, long: &LongSpan, is_storage: bool) -> Option<Stall> {
        let mut long = *long;
        long.span.parts = Record::zeroed();
        let mut stall = self.explain(&long, None, true)?;
        stall.victim.stack = Default::default();
        stall.culprits.clear();
        if is_storage {
            stall.parts = Parts {
                blocked: stall.length_ns(),
                ..Parts::default()
            };
            stall.victim.doing = Doing::Blocked(Obstacle::Disk);
            stall.cause = Cause::Disk;
        }
        Some(stall)
    }
}

//! The bounded buffer between the rings and the slow work, and what gives way as it fills.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use interpreter::Interpreters;
use ksym::JitProcesses;
use perfring::{Layout, Merge, Mmap, RawRecord, Record, RecordError, Records, SampleId, kind};
use rustc_hash::FxHashMap;
use session::{RingId, RingKind};
use tracefile::perf::Losses;

use super::Notice;
use super::off_cpu::kernel::LastWaits;
use super::unwinder::has_copy;

/// What is left of a stack copy once the buffer is half full: enough for the innermost calls.
const CUT_STACK_BYTES: usize = 1024;
/// A record that is stamped, and not yet in its ring, gets this long to arrive.
const LATEST_ARRIVAL_NS: u64 = 10_000_000;
/// Larger allocations go back to the system after use.
const LARGEST_REUSED_BYTES: usize = 8 << 20;

/// The layout of each stream, and the stream of each record.
pub(super) struct Layouts {
    layouts: Vec<Layout>,
    stream_of_id: FxHashMap<u64, u32>,
    /// An id of the last stream, for the records that we make up.
    own_id: u64,
}

impl Layouts {
    pub fn new(attrs: &[perfring::Attr], ids: &[Vec<u64>]) -> Self {
        let numbered = ids
            .iter()
            .zip(0..)
            .flat_map(|(ids, stream)| ids.iter().map(move |&id| (id, stream)));
        Self {
            layouts: attrs.iter().map(Layout::new).collect(),
            stream_of_id: numbered.collect(),
            own_id: ids
                .last()
                .and_then(|ids| ids.first())
                .copied()
                .unwrap_or_default(),
        }
    }

    #[inline]
    pub fn get(&self, stream: u32) -> &Layout {
        &self.layouts[stream as usize]
    }

    #[inline]
    pub fn stream_of(&self, record: RawRecord<'_>) -> Option<u32> {
        self.stream_of_id
            .get(&self.layouts[0].event_id(record)?)
            .copied()
    }

    /// Adds a round's records to `merge`, and returns the time up to which all have arrived.
    pub fn merge(&self, round: &Round, merge: &mut Merge) -> u64 {
        for record in Records::new(&round.records) {
            if let Some(stream) = self.stream_of(record) {
                merge.push(
                    stream,
                    self.get(stream).time_ns(record).unwrap_or_default(),
                    record,
                );
            }
        }
        // The second bound holds even if the clock is set back.
        round
            .time_ns
            .saturating_sub(LATEST_ARRIVAL_NS)
            .max(merge.finish_round())
    }

    /// The layout and the trailer for a record that we make up.
    pub fn own(&self, time_ns: u64, cpu: u32) -> (&Layout, SampleId) {
        let id = SampleId {
            time_ns: Some(time_ns),
            cpu: Some(cpu),
            id: Some(self.own_id),
            ..SampleId::default()
        };
        (&self.layouts[self.layouts.len() - 1], id)
    }
}

/// A moment at which sampling was resumed or paused.
pub(super) struct Mark {
    pub time_ns: u64,
    pub runs: bool,
    /// At a pause, if waits are timed in the kernel.
    pub last_waits: Option<LastWaits>,
}

/// What one pass over the rings found.
#[derive(Default)]
pub(super) struct Round {
    pub records: Vec<u8>,
    /// When the pass began.
    pub time_ns: u64,
    /// The totals so far.
    pub losses: Losses,
    /// The times after which side-band records may be missing.
    pub gaps: Vec<u64>,
    pub marks: Vec<Mark>,
    pub notices: Vec<Notice>,
}

/// What a ring has lost.
#[derive(Clone, Copy, Default)]
pub(super) struct RingLosses {
    /// By the kernel's own records.
    pub in_kernel: u64,
    /// For which the recording has no record yet.
    unreported: u64,
    /// The time of the last side-band record that was kept, after which a loss begins.
    pub latest_ns: u64,
}

/// The end of the buffer that the rings are copied into.
pub(super) struct Filler {
    pub jit_processes: JitProcesses,
    /// Set if payloads may have their frames. The kernel keeps their functions' names only briefly.
    pub interpreters: Option<Arc<Interpreters>>,
    pub round: Round,
    pub sender: RoundSender,
    layouts: Layouts,
    has_stack_copies: bool,
    limit: usize,
}

/// Sends rounds to the next thread.
pub(super) struct RoundSender {
    /// The bytes of the rounds that any thread has yet to finish. It orders no other memory.
    waiting: Arc<AtomicUsize>,
    rounds: Sender<Round>,
    emptied: Receiver<Vec<u8>>,
}

/// Receives rounds from the thread before.
pub(super) struct Rounds {
    waiting: Arc<AtomicUsize>,
    rounds: Receiver<Round>,
    emptied: Sender<Vec<u8>>,
}

pub(super) fn new(limit: usize, layouts: Layouts) -> (Filler, Rounds) {
    let (sender, rounds) = link(Arc::default());
    let has_stack_copies = layouts.layouts.iter().any(|layout| has_copy(layout.attr()));
    (
        Filler {
            jit_processes: JitProcesses::default(),
            interpreters: None,
            round: Round::default(),
            sender,
            layouts,
            has_stack_copies,
            limit,
        },
        rounds,
    )
}

fn link(waiting: Arc<AtomicUsize>) -> (RoundSender, Rounds) {
    let (send_round, rounds) = channel();
    let (send_emptied, emptied) = channel();
    let sender = RoundSender {
        waiting: Arc::clone(&waiting),
        rounds: send_round,
        emptied,
    };
    (
        sender,
        Rounds {
            waiting,
            rounds,
            emptied: send_emptied,
        },
    )
}

impl Filler {
    /// Takes as much of one ring's records as there is room for, and counts the rest.
    pub fn add<'a>(
        &mut self,
        records: impl Iterator<Item = RawRecord<'a>>,
        ring: RingId,
        losses: &mut RingLosses,
    ) -> Result<(), RecordError> {
        let is_side_band = ring.kind == RingKind::SideBand;
        let waiting = self.sender.waiting.load(Ordering::Relaxed);
        let room = |limit: usize| limit.saturating_sub(waiting);
        let whole_stacks_below = room(self.limit / 2);
        let room = room(if is_side_band {
            self.limit
        } else {
            self.limit / 8 * 7
        });
        for record in records {
            let used = self.round.records.len();
            if record.kind() == kind::LOST {
                if let Record::Lost { count, .. } = self.layouts.get(0).decode(record)? {
                    self.count_kernel_loss(count, ring, losses);
                }
            } else if used >= room {
                let Losses {
                    buffer_samples,
                    buffer_other,
                    ..
                } = &mut self.round.losses;
                *if record.kind() == kind::SAMPLE {
                    buffer_samples
                } else {
                    buffer_other
                } += 1;
                self.note_loss(1, ring, losses);
            } else {
                if losses.unreported > 0 {
                    let id = self.layout_of(record).sample_id(record);
                    self.report(
                        losses,
                        id.time_ns.unwrap_or_default(),
                        id.cpu.unwrap_or_default(),
                    )?;
                }
                if is_side_band {
                    let time_ns = self.layout_of(record).time_ns(record);
                    losses.latest_ns = time_ns.unwrap_or(losses.latest_ns);
                    if record.kind() == kind::MMAP2
                        && let Record::Mmap(
                            map @ Mmap {
                                executable: true, ..
                            },
                        ) = self.layout_of(record).decode(record)?
                    {
                        self.jit_processes
                            .note_mapping(map.pid, OsStr::from_bytes(map.path).as_ref());
                    }
                }
                if let Some(interpreters) = self.interpreters.as_ref().filter(|it| it.has_any())
                    && record.kind() == kind::SAMPLE
                {
                    interpreters.remember(self.layout_of(record).sample(record)?.raw());
                }
                self.copy(record, used < whole_stacks_below)?;
            }
        }
        Ok(())
    }

    fn layout_of(&self, record: RawRecord<'_>) -> &Layout {
        self.layouts
            .get(self.layouts.stream_of(record).unwrap_or_default())
    }

    #[inline]
    fn copy(&mut self, record: RawRecord<'_>, is_whole: bool) -> Result<(), RecordError> {
        let may_have_copy = self.has_stack_copies && record.kind() == kind::SAMPLE;
        let Some(stream) = may_have_copy
            .then(|| self.layouts.stream_of(record))
            .flatten()
        else {
            self.round.records.extend_from_slice(record.bytes());
            return Ok(());
        };
        let limit = if is_whole {
            usize::MAX
        } else {
            CUT_STACK_BYTES
        };
        let sample = self.layouts.get(stream).sample(record)?;
        self.round.losses.cut_stacks +=
            u64::from(sample.encode_with_stack_limit(limit, &mut self.round.records)?);
        Ok(())
    }

    pub fn count_kernel_loss(&mut self, count: u64, ring: RingId, losses: &mut RingLosses) {
        let Losses {
            kernel_samples,
            kernel_other,
            ..
        } = &mut self.round.losses;
        *if ring.kind == RingKind::SideBand {
            kernel_other
        } else {
            kernel_samples
        } += count;
        losses.in_kernel += count;
        self.note_loss(count, ring, losses);
    }

    fn note_loss(&mut self, count: u64, ring: RingId, losses: &mut RingLosses) {
        // A loss that goes on is told in every round, so that no description is taken to end it.
        let gaps = &mut self.round.gaps;
        if ring.kind == RingKind::SideBand && count > 0 && !gaps.contains(&losses.latest_ns) {
            gaps.push(losses.latest_ns);
        }
        losses.unreported += count;
    }

    /// Adds a record that says how many were lost before `time_ns`, if any were.
    pub fn report(
        &mut self,
        losses: &mut RingLosses,
        time_ns: u64,
        cpu: u32,
    ) -> Result<(), RecordError> {
        let (layout, id) = self.layouts.own(time_ns, cpu);
        match std::mem::take(&mut losses.unreported) {
            0 => Ok(()),
            count => layout.encode(
                &Record::Lost {
                    id: self.layouts.own_id,
                    count,
                },
                &id,
                &mut self.round.records,
            ),
        }
    }

    pub fn send(&mut self, time_ns: u64) {
        let next = Round {
            records: self.sender.spare(),
            losses: self.round.losses,
            ..Round::default()
        };
        // If the other end is gone, it has halted us too.
        self.sender.send(Round {
            time_ns,
            ..std::mem::replace(&mut self.round, next)
        });
    }
}

impl Round {
    fn weight(&self) -> usize {
        self.records.len() + size_of::<Self>()
    }
}

impl RoundSender {
    /// Whether the later threads have nothing to do. Rounds without records only tell the time,
    /// and must not pile up before a writer that is stuck.
    pub fn is_drained(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) == 0
    }

    /// An empty buffer, whose pages may be in memory already.
    pub fn spare(&self) -> Vec<u8> {
        self.emptied.try_iter().last().unwrap_or_default()
    }

    /// Returns whether the other end is still there.
    pub fn send(&self, round: Round) -> bool {
        self.waiting.fetch_add(round.weight(), Ordering::Relaxed);
        self.rounds.send(round).is_ok()
    }
}

impl Rounds {
    /// A further link, whose rounds count towards the same limit.
    pub fn extend(&self) -> (RoundSender, Rounds) {
        link(Arc::clone(&self.waiting))
    }

    /// Waits for the next round; `None` after the last.
    pub fn next(&self) -> Option<Round> {
        self.rounds.recv().ok()
    }

    pub fn give_back(&self, mut round: Round) {
        self.waiting.fetch_sub(round.weight(), Ordering::Relaxed);
        if round.records.capacity() <= LARGEST_REUSED_BYTES {
            round.records.clear();
            let _ = self.emptied.send(round.records);
        }
    }
}

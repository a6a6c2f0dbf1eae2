//! The bounded buffer between the rings and the slow work, and what gives way as it fills.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use perfring::{Layout, RawRecord, Record, RecordError, SampleId, SampleType, kind};
use rustc_hash::FxHashMap;
use tracefile::perf::Losses;

use super::Notice;

/// What is left of a stack copy once the buffer is half full: enough for the innermost calls.
const CUT_STACK_BYTES: usize = 1024;
/// Larger allocations go back to the system after use.
const LARGEST_REUSED_BYTES: usize = 8 << 20;

/// The layout of each stream, and the stream of each record.
#[derive(Clone)]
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
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub time_ns: u64,
    pub runs: bool,
}

/// What one pass over the rings found.
#[derive(Default)]
pub(super) struct Round {
    pub records: Vec<u8>,
    /// When the pass began.
    pub time_ns: u64,
    /// The totals so far.
    pub losses: Losses,
    pub marks: Vec<Mark>,
    pub notices: Vec<Notice>,
}

/// What a lane has lost.
#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    /// By the kernel's own records.
    pub in_kernel: u64,
    /// For which the recording has no record yet.
    unreported: u64,
}

/// The end of the buffer that the rings are copied into.
pub(super) struct Filler {
    pub round: Round,
    layouts: Layouts,
    has_stack_copies: bool,
    limit: usize,
    /// The bytes of the rounds that are sent and not yet done with. It orders no other memory.
    waiting: Arc<AtomicUsize>,
    rounds: Sender<Round>,
    emptied: Receiver<Vec<u8>>,
}

/// The end of the buffer that is written out.
pub(super) struct Rounds {
    waiting: Arc<AtomicUsize>,
    rounds: Receiver<Round>,
    emptied: Sender<Vec<u8>>,
}

pub(super) fn new(limit: usize, layouts: Layouts) -> (Filler, Rounds) {
    let (waiting, (send_round, rounds), (send_emptied, emptied)) =
        (Arc::default(), channel(), channel());
    let copies = |layout: &Layout| layout.attr().sample_type.contains(SampleType::STACK_USER);
    let filler = Filler {
        round: Round::default(),
        has_stack_copies: layouts.layouts.iter().any(copies),
        layouts,
        limit,
        waiting: Arc::clone(&waiting),
        rounds: send_round,
        emptied,
    };
    (
        filler,
        Rounds {
            waiting,
            rounds,
            emptied: send_emptied,
        },
    )
}

impl Filler {
    /// Takes as much of one lane's records as there is room for, and counts the rest.
    pub fn add<'a>(
        &mut self,
        records: impl Iterator<Item = RawRecord<'a>>,
        is_side_band: bool,
        account: &mut Account,
    ) -> Result<(), RecordError> {
        let waiting = self.waiting.load(Ordering::Relaxed);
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
                    self.count_kernel_loss(count, is_side_band, account);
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
                account.unreported += 1;
            } else {
                if account.unreported > 0 {
                    let id = self.layout_of(record).sample_id(record);
                    self.report(
                        account,
                        id.time_ns.unwrap_or_default(),
                        id.cpu.unwrap_or_default(),
                    )?;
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

    pub fn count_kernel_loss(&mut self, count: u64, is_side_band: bool, account: &mut Account) {
        let Losses {
            kernel_samples,
            kernel_other,
            ..
        } = &mut self.round.losses;
        *if is_side_band {
            kernel_other
        } else {
            kernel_samples
        } += count;
        account.in_kernel += count;
        account.unreported += count;
    }

    /// Adds a record that says how many were lost before `time_ns`, if any were.
    pub fn report(
        &mut self,
        account: &mut Account,
        time_ns: u64,
        cpu: u32,
    ) -> Result<(), RecordError> {
        let (layout, id) = self.layouts.own(time_ns, cpu);
        match std::mem::take(&mut account.unreported) {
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

    /// Whether the other end has nothing to do.
    pub fn is_drained(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) == 0
    }

    pub fn send(&mut self, time_ns: u64) {
        let next = Round {
            records: self.emptied.try_iter().last().unwrap_or_default(),
            losses: self.round.losses,
            ..Round::default()
        };
        let round = Round {
            time_ns,
            ..std::mem::replace(&mut self.round, next)
        };
        self.waiting.fetch_add(round.weight(), Ordering::Relaxed);
        // If the other end is gone, it has halted us too.
        let _ = self.rounds.send(round);
    }
}

impl Round {
    fn weight(&self) -> usize {
        self.records.len() + size_of::<Self>()
    }
}

impl Rounds {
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

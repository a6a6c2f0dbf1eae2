//! The thread that turns stack copies into call chains.
//!
//! Naming a frame can stall on a large binary's debug info. Unwinding ahead of that shrinks each
//! sample some fiftyfold, so the buffer outlasts the stall and no stack is cut.

use ksym::Stack;
use perfring::{Attr, AttrFlags, Merge, RawRecord, RecordError, Records, SampleType, kind};

use super::buffer::{Layouts, Round, RoundSender, Rounds};
use resolve::Resolver;

/// Whether the samples of `attr` carry a copy of the user stack.
pub(super) fn has_copy(attr: &Attr) -> bool {
    attr.sample_type.contains(SampleType::STACK_USER)
}

/// The attr that describes the samples of `attr` once they are unwound.
pub(super) fn unwound(mut attr: Attr) -> Attr {
    if has_copy(&attr) {
        attr.sample_type -= SampleType::REGS_USER | SampleType::STACK_USER;
        attr.flags -= AttrFlags::EXCLUDE_CALLCHAIN_USER;
        attr.sample_regs_user = 0;
        attr.sample_stack_user = 0;
    }
    attr
}

pub(super) struct Unwinder {
    layouts: Layouts,
    resolver: Resolver,
    stack: Stack,
    chain: Vec<u64>,
}

impl Unwinder {
    /// `described` holds the records for what ran before the recording.
    pub fn new(
        layouts: Layouts,
        symbols: ksym::Options,
        described: &[u8],
    ) -> Result<Self, RecordError> {
        let mut resolver = Resolver::live(ksym::Options {
            lines: false,
            ask_jvms: false,
            ..symbols
        });
        for record in Records::new(described) {
            resolver.add(&layouts.own(0, 0).0.decode(record)?, 0);
        }
        Ok(Self {
            layouts,
            resolver,
            stack: Stack::default(),
            chain: Vec::new(),
        })
    }

    /// Passes each round on, unwound, until there are no more or nobody takes them.
    pub fn run(mut self, rounds: Rounds, sender: RoundSender) -> Result<(), RecordError> {
        let mut merge = Merge::default();
        let mut last = Round::default();
        while let Some(mut round) = rounds.next() {
            let gaps = std::mem::take(&mut round.gaps);
            for &time_ns in &gaps {
                self.resolver.add(&Resolver::GAP_START, time_ns);
            }
            let horizon_ns = self.layouts.merge(&round, &mut merge);
            let mut records = sender.spare();
            merge.release(horizon_ns, |stream, time_ns, record| {
                self.add(stream, time_ns, record, &mut records)
            })?;
            last.time_ns = horizon_ns;
            last.losses = round.losses;
            let marks = std::mem::take(&mut round.marks);
            let notices = std::mem::take(&mut round.notices);
            let is_idle =
                records.is_empty() && gaps.is_empty() && marks.is_empty() && notices.is_empty();
            rounds.give_back(round);
            if (!is_idle || sender.is_drained())
                && !sender.send(Round {
                    records,
                    gaps,
                    marks,
                    notices,
                    ..last
                })
            {
                return Ok(());
            }
        }
        merge.release(u64::MAX, |stream, time_ns, record| {
            self.add(stream, time_ns, record, &mut last.records)
        })?;
        sender.send(last);
        Ok(())
    }

    fn add(
        &mut self,
        stream: u32,
        time_ns: u64,
        record: RawRecord<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        let layout = self.layouts.get(stream);
        if !matches!(record.kind(), kind::SAMPLE | kind::LOST) {
            self.resolver.add(&layout.decode(record)?, time_ns);
            self.resolver.settle(time_ns);
        } else if record.kind() == kind::SAMPLE && has_copy(layout.attr()) {
            // The kernel's frames are passed on as they are, so its symbols are not needed here.
            let sample = layout.sample(record)?;
            match sample.extras()?.user_registers {
                Some(_) => self.resolver.user_stack(&sample, &mut self.stack),
                None => self.stack = Stack::default(),
            }
            Resolver::call_chain(&sample, &self.stack, &mut self.chain);
            return sample.encode_unwound(&self.chain, out);
        }
        out.extend_from_slice(record.bytes());
        Ok(())
    }
}

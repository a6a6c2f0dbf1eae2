//! The recent observations, with stacks that are unwound only if a stall needs them.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use ksym::{Stack, Task};
use perfring::{Layout, RawRecord, Sample, SampleType, context};
use resolve::Resolver;

use super::frames::Functions;
use crate::kernel::state::{Identity, Observation, Surveyed};

/// Beyond this, the oldest observations go.
const MAX_BYTES: usize = 8 << 20;
/// One read of full rings can bring far more. Beyond this, the oldest stack copies are cut short.
const MAX_BURST_BYTES: usize = 10 << 20;
/// Enough for the innermost calls.
const CUT_STACK_BYTES: usize = 2048;
/// Who spent a quota is known from before the stall, and a deadline comes after its span's start.
const MARGIN_NS: u64 = 1_000_000_000;

/// An observation, with the stack of the task that was running when it was made.
#[derive(Debug)]
pub(super) struct Seen {
    pub observation: Observation,
    /// The sample and its layout, unless the stack was read from outside.
    sample: Option<(Arc<Layout>, Box<[u8]>)>,
    resolved: OnceLock<(Stack, Functions)>,
}

#[derive(Debug, Default)]
pub(crate) struct Evidence {
    /// In time order.
    seen: VecDeque<Arc<Seen>>,
    /// How many at the end have come since the last sort.
    unsorted: usize,
    /// How many at the start have been cut short since then.
    cut: usize,
    bytes: usize,
    encoded: Vec<u8>,
}

impl Evidence {
    pub fn add(&mut self, observation: Observation, sample: &Sample<'_>, layout: &Arc<Layout>) {
        let record = copy(sample, usize::MAX, &mut self.encoded);
        let seen = Seen {
            observation,
            sample: record.map(|record| (layout.clone(), record)),
            resolved: OnceLock::new(),
        };
        self.bytes += seen.bytes();
        self.seen.push_back(Arc::new(seen));
        self.unsorted += 1;
        while self.bytes > MAX_BURST_BYTES
            && let Some(oldest) = self.seen.get_mut(self.cut).and_then(Arc::get_mut)
        {
            self.bytes -= oldest.bytes();
            oldest.cut_stack(&mut self.encoded);
            self.bytes += oldest.bytes();
            self.cut += 1;
        }
    }

    /// Merges what the rings have given. A record can be a little older than the last read.
    pub fn sort(&mut self) {
        self.cut = 0;
        let new = self.seen.len() - std::mem::take(&mut self.unsorted);
        let times = self.seen.range(new..).map(|seen| seen.observation.time_ns);
        let Some(oldest_ns) = times.min() else { return };
        let all = self.seen.make_contiguous();
        let from = all[..new].partition_point(|seen| seen.observation.time_ns <= oldest_ns);
        all[from..].sort_by_key(|seen| seen.observation.time_ns);
    }

    /// Drops what no span needs whose deadline is `deadline_ns` or later, and what there is no room for.
    pub fn forget_before(&mut self, deadline_ns: u64) {
        while let Some(oldest) = self.seen.front()
            && (self.bytes > MAX_BYTES || oldest.observation.time_ns + MARGIN_NS < deadline_ns)
        {
            self.bytes -= oldest.bytes();
            self.seen.pop_front();
        }
    }

    pub(super) fn since(&self, time_ns: u64) -> impl Iterator<Item = &Arc<Seen>> + Clone {
        let first = self
            .seen
            .partition_point(|seen| seen.observation.time_ns < time_ns);
        self.seen.range(first..)
    }
}

impl Seen {
    /// The stack of a thread that is off its CPU, read from outside.
    pub fn of_sleeper(surveyed: &Surveyed, resolver: &mut Resolver) -> Self {
        let observation = surveyed.state;
        let kernel = &surveyed.kernel_stack;
        let depth = kernel
            .iter()
            .take_while(|it| (1..context::FIRST_MARKER).contains(it))
            .count();
        let mut stack = Stack::default();
        let thread = task(observation.subject);
        resolver.stack_from_registers(
            thread,
            observation.time_ns,
            &kernel[..depth],
            surveyed.registers,
            &mut stack,
        );
        let functions = Functions::of(&stack, resolver);
        Self {
            observation,
            sample: None,
            resolved: (stack, functions).into(),
        }
    }

    pub fn sample(&self) -> Option<Sample<'_>> {
        let (layout, record) = self.sample.as_ref()?;
        layout.sample(RawRecord::first(record)?).ok()
    }

    fn cut_stack(&mut self, encoded: &mut Vec<u8>) {
        let cut = self
            .sample()
            .and_then(|it| copy(&it, CUT_STACK_BYTES, encoded));
        if let Some(((_, record), cut)) = self.sample.as_mut().zip(cut) {
            *record = cut;
        }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.sample.as_ref().map_or(0, |(_, record)| record.len())
    }

    /// Whether its stack has more than the kernel's part.
    pub fn has_user_stack(&self) -> bool {
        self.sample().is_some_and(|sample| {
            sample
                .layout()
                .attr()
                .sample_type
                .contains(SampleType::STACK_USER)
                || sample.callchain().iter().any(|word| word == context::USER)
        })
    }

    /// The stack without the frames of our own hook, and its functions' names.
    pub fn resolve(&self, resolver: &mut Resolver) -> &(Stack, Functions) {
        self.resolved.get_or_init(|| {
            let mut stack = Stack::default();
            self.sample()
                .iter()
                .for_each(|sample| resolver.stack(sample, &mut stack));
            let hook_frames = Functions::hook_frames(&stack, self.observation.message, resolver);
            stack.drop_innermost(hook_frames);
            let functions = Functions::of(&stack, resolver);
            (stack, functions)
        })
    }

    /// The names of the kernel's part alone, which takes no unwinding.
    pub fn kernel_functions(&self, resolver: &mut Resolver) -> Functions {
        let chain = self
            .sample()
            .into_iter()
            .flat_map(|sample| sample.callchain().iter());
        let kernel = chain.take_while(|word| *word != context::USER);
        let kernel: Vec<_> = kernel
            .filter(|word| *word < context::FIRST_MARKER)
            .collect();
        let mut stack = Stack::default();
        let nobody = Task { pid: 0, tid: 0 };
        resolver.stack_from_parts(nobody, self.observation.time_ns, &kernel, None, &mut stack);
        Functions::of(&stack, resolver)
    }
}

/// The record of `sample`, with at most `stack_bytes` of its user stack.
fn copy(sample: &Sample<'_>, stack_bytes: usize, encoded: &mut Vec<u8>) -> Option<Box<[u8]>> {
    encoded.clear();
    sample.encode_with_stack_limit(stack_bytes, encoded).ok()?;
    Some(encoded[..].into())
}

pub(super) fn task(identity: Identity) -> Task {
    Task {
        pid: identity.pid as u32,
        tid: identity.tid as u32,
    }
}

#[cfg(test)]
mod tests {
    use ebpf::Record as _;
    use perfring::{Attr, SampleFields};

    use super::*;

    #[test]
    fn a_burst_keeps_every_observation_and_the_newest_stacks_whole() {
        const STACK_BYTES: usize = 60_000;
        let layout = Arc::new(Layout::new(&Attr {
            sample_type: SampleType::STACK_USER,
            sample_stack_user: STACK_BYTES as u32,
            ..Attr::dummy()
        }));
        let size = (STACK_BYTES as u64).to_ne_bytes();
        let fields = SampleFields {
            extras: &[&size[..], &[7; STACK_BYTES], &size].concat(),
            ..SampleFields::default()
        };
        let mut record = Vec::new();
        layout.encode_sample(&fields, &mut record).unwrap();
        let sample = layout.sample(RawRecord::first(&record).unwrap()).unwrap();

        let mut evidence = Evidence::default();
        for time_ns in 0..1000 {
            let observation = Observation {
                time_ns,
                ..Observation::build(&mut || 0)
            };
            evidence.add(observation, &sample, &layout);
            assert!(evidence.bytes <= MAX_BURST_BYTES);
        }
        evidence.sort();
        let stack_bytes = |seen: &Arc<Seen>| {
            let stack = seen.sample().unwrap().extras().unwrap().user_stack;
            stack.unwrap().bytes.len()
        };
        let sizes = Vec::from_iter(evidence.since(0).map(stack_bytes));
        assert_eq!(sizes.len(), 1000);
        assert_eq!(sizes[..800], [CUT_STACK_BYTES; 800]);
        assert_eq!(sizes[900..], [STACK_BYTES; 100]);
    }
}

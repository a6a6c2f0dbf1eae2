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
/// Who spent a quota is known from before the stall, and a deadline comes after its span's start.
const MARGIN_NS: u64 = 1_000_000_000;

/// An observation, with the stack of the task that was running when it was made.
#[derive(Debug)]
pub(super) struct Seen {
    pub observation: Observation,
    /// The sample and its layout, unless the stack was read from outside.
    sample: Option<(Arc<Layout>, Vec<u8>)>,
    resolved: OnceLock<(Stack, Functions)>,
}

#[derive(Debug, Default)]
pub(crate) struct Evidence {
    /// In time order.
    seen: VecDeque<Arc<Seen>>,
    /// How many at the end have come since the last sort.
    unsorted: usize,
    bytes: usize,
}

impl Evidence {
    pub fn add(&mut self, observation: Observation, sample: &Sample<'_>, layout: &Arc<Layout>) {
        let seen = Seen {
            observation,
            sample: Some((layout.clone(), sample.to_compact())),
            resolved: OnceLock::new(),
        };
        self.bytes += seen.bytes();
        self.seen.push_back(Arc::new(seen));
        self.unsorted += 1;
    }

    /// Merges what the rings have given. A record can be a little older than the last read.
    pub fn sort(&mut self) {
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

pub(super) fn task(identity: Identity) -> Task {
    Task {
        pid: identity.pid as u32,
        tid: identity.tid as u32,
    }
}

//! From a sample to a stack, and from an unwound stack back to a call chain.
//!
//! A stored chain says three things with repeats of the `USER` marker, which other tools step over.
//! Two at the start: the chain was unwound, so the kernel's depth limit does not apply. One in the
//! middle: a signal interrupted the next frame. One at the end: the stack is truncated.

use ksym::{Address, Registers, Stack, StackBuilder};
use perfring::{AttrFlags, CpuMode, Sample, SampleType, Words, context};

use super::{Resolver, task_of};

impl Resolver {
    /// Fills `stack` from a sample's call chain, its copy of the user stack, or else its `ip` alone.
    pub fn stack(&mut self, sample: &Sample<'_>, stack: &mut Stack) {
        self.stack_with_chain(sample, sample.callchain(), stack);
        self.add_interpreted(sample, stack);
    }

    /// As [`stack`](Self::stack), for a recorder that stores call chains apart from their samples.
    pub fn stack_with_chain(&mut self, sample: &Sample<'_>, chain: Words<'_>, stack: &mut Stack) {
        self.stack_from(sample, chain, true, stack);
    }

    #[inline]
    fn stack_from(
        &mut self,
        sample: &Sample<'_>,
        chain: Words<'_>,
        with_kernel: bool,
        stack: &mut Stack,
    ) {
        let attr = sample.layout().attr();
        let mode = sample.cpu_mode();
        let max_stack = if attr.sample_max_stack > 0 {
            attr.sample_max_stack.into()
        } else {
            self.max_stack
        };
        let wants_copy = attr.sample_type.contains(SampleType::STACK_USER);
        let extras = wants_copy.then(|| sample.extras().ok()).flatten();
        let copy = extras.and_then(|it| {
            Some((
                it.user_registers?,
                it.user_stack.map_or(&[][..], |copy| copy.bytes),
            ))
        });
        let copy = copy.map(|(registers, bytes)| {
            let mask = attr.sample_regs_user;
            let values = (0..u64::BITS - mask.leading_zeros()).filter_map(|bit| registers.get(bit));
            let known = self
                .arch
                .map(|arch| Registers::from_perf(arch, mask, values));
            (known, registers.is_32_bit, bytes)
        });
        let prefers_copy = matches!(copy, Some((Some(_), false, [_, ..])));

        let mut builder = self.builder(sample, stack);
        let walk = walk(&mut builder, chain, mode, with_kernel, !prefers_copy);
        if !walk.was_unwound && !prefers_copy {
            builder.finish_walk(walk.user_frames);
        }
        if !walk.was_unwound && walk.frames == max_stack {
            builder.mark_truncated();
        }
        match copy.filter(|_| walk.user_frames == 0) {
            Some((Some(registers), false, bytes)) => {
                let user = chain.iter().skip_while(|&word| word != context::USER);
                let user = user
                    .skip(1)
                    .take_while(|&word| word < context::FIRST_MARKER);
                builder.unwind_with_walk(registers, bytes, user);
            }
            // A 32-bit stack cannot be unwound, but where it was interrupted is known.
            Some((Some(registers), true, _)) => {
                if let Some(pc) = registers.pc() {
                    builder.push_user(Address::Instruction(pc));
                }
                builder.mark_truncated();
            }
            copy => {
                let excluded = attr.flags.contains(match mode {
                    CpuMode::Kernel => AttrFlags::EXCLUDE_CALLCHAIN_KERNEL,
                    _ => AttrFlags::EXCLUDE_CALLCHAIN_USER,
                });
                if walk.frames == 0 && (!excluded || wants_copy && mode != CpuMode::Kernel) {
                    push_leaf(&mut builder, sample);
                }
                if copy.is_some() {
                    builder.mark_truncated();
                }
            }
        }
    }

    /// As [`stack`](Self::stack), for the user frames alone of a sample that has a stack copy.
    pub fn user_stack(&mut self, sample: &Sample<'_>, stack: &mut Stack) {
        self.stack_from(sample, sample.callchain(), false, stack);
    }

    /// Fills `stack` with the sample's `ip` alone, for one whose call chain leaves out the leaf.
    pub fn leaf(&mut self, sample: &Sample<'_>, stack: &mut Stack) {
        push_leaf(&mut self.builder(sample, stack), sample);
    }

    /// Fills `chain` with the call chain to store for `sample`, in place of any stack copy, given
    /// the `stack` built from it. [`stack`](Self::stack) turns that chain into the same stack.
    pub fn call_chain(sample: &Sample<'_>, stack: &Stack, chain: &mut Vec<u64>) {
        let fields = sample.layout().attr().sample_type;
        let words = sample.callchain().iter();
        chain.clear();
        let is_interpreted = || stack.locations().iter().any(|it| it.is_interpreted());
        if fields.contains(SampleType::STACK_USER) || is_interpreted() {
            chain.extend(words.take_while(|&word| word != context::USER));
            append_user_frames(stack, chain);
        } else {
            chain.extend(words);
        }
    }

    /// As [`call_chain`](Self::call_chain), for a stack that came from no sample.
    pub fn chain_of(stack: &Stack, chain: &mut Vec<u64>) {
        chain.clear();
        for (address, _) in stack.iter().filter(|(_, location)| location.is_kernel()) {
            chain.extend(chain.is_empty().then_some(context::KERNEL));
            chain.push(address);
        }
        append_user_frames(stack, chain);
    }

    #[inline]
    fn builder<'a>(&'a mut self, sample: &Sample<'_>, stack: &'a mut Stack) -> StackBuilder<'a> {
        let task = task_of(sample);
        let time_ns = sample.time_ns().unwrap_or(self.latest_ns);
        self.as_of(task, time_ns).stack(task, time_ns, stack)
    }
}

fn append_user_frames(stack: &Stack, chain: &mut Vec<u64>) {
    let kernel_words = chain.len();
    for (address, location) in stack.iter().filter(|(_, location)| !location.is_kernel()) {
        if chain.len() == kernel_words {
            chain.extend([context::USER; 2]);
        } else if !location.is_return() {
            chain.push(context::USER);
        }
        chain.push(address);
    }
    if stack.is_truncated() && chain.len() > kernel_words {
        chain.push(context::USER);
    }
}

#[derive(Default)]
struct Walk {
    frames: usize,
    user_frames: usize,
    was_unwound: bool,
}

#[inline]
fn walk(
    builder: &mut StackBuilder<'_>,
    chain: Words<'_>,
    mut mode: CpuMode,
    with_kernel: bool,
    with_user: bool,
) -> Walk {
    let mut walk = Walk::default();
    let mut previous = u64::MAX;
    for word in chain.iter() {
        let after_marker = previous >= context::FIRST_MARKER;
        match word {
            context::KERNEL => mode = CpuMode::Kernel,
            context::USER => {
                mode = CpuMode::User;
                walk.was_unwound |= previous == word;
            }
            // A cookie follows, and the user frames come in a later record.
            context::USER_DEFERRED => {
                builder.mark_truncated();
                break;
            }
            context::HYPERVISOR | context::GUEST | context::GUEST_KERNEL | context::GUEST_USER => {
                mode = CpuMode::GuestKernel;
            }
            0 | context::FIRST_MARKER.. => continue,
            _ if mode == CpuMode::User && !with_user => break,
            _ if mode != CpuMode::User && !with_kernel => walk.frames += 1,
            _ => {
                push(
                    builder,
                    mode,
                    if after_marker {
                        Address::Instruction(word)
                    } else {
                        Address::Return(word)
                    },
                );
                walk.frames += 1;
                walk.user_frames += usize::from(mode == CpuMode::User);
            }
        }
        previous = word;
    }
    if walk.was_unwound && previous == context::USER {
        builder.mark_truncated();
    }
    walk
}

fn push_leaf(builder: &mut StackBuilder<'_>, sample: &Sample<'_>) {
    if let Some(ip) = sample
        .ip()
        .filter(|ip| (1..context::FIRST_MARKER).contains(ip))
    {
        push(builder, sample.cpu_mode(), Address::Instruction(ip));
    }
}

#[inline(always)]
fn push(builder: &mut StackBuilder<'_>, mode: CpuMode, address: Address) {
    match mode {
        CpuMode::Kernel => builder.push_kernel(address),
        CpuMode::GuestKernel | CpuMode::GuestUser | CpuMode::Hypervisor => {
            builder.push_guest(address)
        }
        _ => builder.push_user(address),
    };
}

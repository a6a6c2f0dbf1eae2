//! From a sample's addresses to locations.

use std::ops::Range;
use std::sync::Arc;

use crate::code::Code;
use crate::kernel::State;
use crate::module_id::ModuleId;
use crate::process::{Mapped, jit};
use crate::procfs;
use crate::wanted::Wanted;
use crate::{Identity, Location, Mapping, Reason, Symbolizer, Task};

/// An address in a stack, and what it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// The instruction that was interrupted.
    Instruction(u64),
    /// The instruction after a call. It is named after the call.
    Return(u64),
}

impl Address {
    /// The address, and one inside the instruction meant.
    #[inline(always)]
    fn with_probe(self) -> (u64, u64) {
        match self {
            Self::Instruction(address) => (address, address),
            Self::Return(address) => (address, address.wrapping_sub(1)),
        }
    }
}

/// One sample's locations, leaf first. Reuse it to avoid allocating.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    pub(crate) locations: Vec<Location>,
    pub(crate) addresses: Vec<u64>,
    pub(crate) truncated: bool,
    pub(crate) pid: u32,
    tid: u32,
    pub(crate) time_ns: u64,
}

impl Stack {
    /// The places in code. Equal slices have equal names, whichever process they are from.
    #[inline]
    pub fn locations(&self) -> &[Location] {
        &self.locations
    }

    /// The address at which each location was sampled.
    #[inline]
    pub fn addresses(&self) -> &[u64] {
        &self.addresses
    }

    /// Each address with its location.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (u64, Location)> + ExactSizeIterator {
        self.addresses
            .iter()
            .copied()
            .zip(self.locations.iter().copied())
    }

    /// Leaves out the innermost `count` locations, such as those of the hook that took the stack.
    pub fn drop_innermost(&mut self, count: usize) {
        self.locations.drain(..count);
        self.addresses.drain(..count);
    }

    /// Whether callers are known to be missing at the root.
    #[inline]
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }
}

/// Addresses that belong to one module.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u64,
    len: u64,
    /// What to subtract from an address to get its offset.
    bias: u64,
    module: ModuleId,
}

impl Span {
    #[inline]
    fn new(range: Range<u64>, bias: u64, module: ModuleId) -> Self {
        Self {
            start: range.start,
            len: range.end.saturating_sub(range.start),
            bias,
            module,
        }
    }

    #[inline]
    fn nowhere(reason: Reason) -> Self {
        Self::new(0..0, 0, ModuleId::unknown(reason))
    }

    #[inline(always)]
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }
}

/// A live symbolizer looks a span up again after this long, so that its module counts as used.
const LIVE_SPAN_NS: u64 = 20_000_000;

/// The spans last used by a few processes, whose stacks mostly stay within a few modules.
#[derive(Default)]
pub(crate) struct Recent([ProcessSpans; 16]);

#[derive(Default)]
struct ProcessSpans {
    pid: u32,
    spans: [Span; 4],
    /// The times of the live samples that they hold for. An earlier one may be from before them.
    times_ns: Range<u64>,
    /// [`Modules::closings`](crate::modules::Modules::closings) when they were found.
    closings: u64,
}

impl Recent {
    #[inline]
    pub fn forget(&mut self, pid: u32) {
        *self.slot(pid) = ProcessSpans {
            pid,
            ..ProcessSpans::default()
        };
    }

    /// Forgets the spans of a live process, unless they hold at `time_ns` and their files are open.
    #[inline]
    fn advance(&mut self, pid: u32, time_ns: u64, closings: u64) {
        let slot = self.slot(pid);
        if !slot.times_ns.contains(&time_ns) || slot.closings != closings {
            slot.spans = Default::default();
            slot.times_ns.end = time_ns.saturating_add(LIVE_SPAN_NS);
            slot.closings = closings;
        }
        slot.times_ns.start = time_ns;
    }

    #[inline(always)]
    fn slot(&mut self, pid: u32) -> &mut ProcessSpans {
        &mut self.0[pid as usize % 16]
    }
}

/// Fills a [`Stack`], leaf first.
pub struct StackBuilder<'a> {
    pub(crate) symbolizer: &'a mut Symbolizer,
    pub(crate) stack: &'a mut Stack,
    task: Task,
    in_kernel_entry: bool,
}

impl Symbolizer {
    /// Empties `stack`, to fill it with what `task` was running at `time_ns`.
    #[inline]
    pub fn stack<'a>(
        &'a mut self,
        task: Task,
        time_ns: u64,
        stack: &'a mut Stack,
    ) -> StackBuilder<'a> {
        self.modules.trim(self.files.live);
        stack.locations.clear();
        stack.addresses.clear();
        stack.truncated = false;
        stack.time_ns = time_ns;
        stack.pid = task.pid;
        stack.tid = task.tid;
        if self.recent.slot(task.pid).pid != task.pid {
            self.recent.forget(task.pid);
        }
        if self.files.live {
            self.recent
                .advance(task.pid, time_ns, self.modules.closings);
        }
        StackBuilder {
            symbolizer: self,
            stack,
            task,
            in_kernel_entry: false,
        }
    }

    /// The parts of mappings that hold the user frames of `stack`, but for those that have gone since.
    /// A recording that has no other record of the process needs them.
    pub fn mappings_of(&mut self, stack: &Stack) -> Vec<Mapping> {
        let task = Task {
            pid: stack.pid,
            tid: stack.tid,
        };
        let mut mappings = Vec::<Mapping>::new();
        let is_mapped = |it: &Location| !it.kernel && !it.is_interpreted();
        for (address, location) in stack.iter().filter(|(_, location)| is_mapped(location)) {
            let probe = address.wrapping_sub(location.is_return.into());
            if !mappings
                .iter()
                .any(|mapping| mapping.range().contains(&probe))
                && let Ok((range, mapped)) = self.processes.find(task, probe, stack.time_ns)
            {
                mappings.push(mapped.mapping.part(range));
            }
        }
        mappings
    }

    fn function_span(&mut self, code: &Arc<Code>) -> Span {
        // Newer code may cover a part of this function, so the span holds for no other address.
        Span::new(0..0, code.range.start, self.modules.bind_function(code))
    }

    fn file_span(&mut self, range: Range<u64>, mapped: &Mapped, task: Option<Task>) -> Span {
        let mapping = &mapped.mapping;
        let module = self.modules.bind_file(&mapped.binding, &self.files, || {
            let mut wanted = Wanted {
                path: mapping.path.clone(),
                identity: mapping.identity,
                mapped_at: match self.files.live {
                    true => Some(mapped.time_ns)
                        .filter(|&time_ns| time_ns > 0)
                        .and_then(procfs::time_of_day),
                    false => self.recording.ended,
                },
                tasks: task
                    .map(|task| self.processes.relatives(task))
                    .unwrap_or_default(),
                range: mapping.range(),
                file_offset: mapping.file_offset,
            };
            if !matches!(mapping.identity, Identity::BuildId(_)) {
                let open = |id| {
                    let build = Wanted {
                        identity: Identity::BuildId(id),
                        ..wanted.clone()
                    };
                    self.files.open_mapped(&build).ok()
                };
                let alias = self.embedded.alias(&mapping.path, mapping.identity);
                let listed = || self.listed.choose(mapping, open).map(Identity::BuildId);
                wanted.identity = alias.or_else(listed).unwrap_or(mapping.identity);
            }
            wanted
        });
        Span::new(
            range,
            mapping.start.wrapping_sub(mapping.file_offset),
            module,
        )
    }

    fn user_span(&mut self, task: Task, address: u64, time_ns: u64) -> Span {
        let (range, mapped) = match self.processes.find(task, address, time_ns) {
            Ok((range, mapped)) => (range, mapped.clone()),
            Err(reason) => {
                return self
                    .jit_span(task, address, time_ns, false)
                    .unwrap_or(Span::nowhere(reason));
            }
        };
        let path = &mapped.mapping.path;
        let unnamed = Span::nowhere(Reason::NoJitSymbol);
        if jit::is_anonymous(path) {
            return self
                .jit_span(task, address, time_ns, true)
                .unwrap_or(unnamed);
        } else if jit::is_memfd(path)
            && let Some(span) = self.jit_span(task, address, time_ns, true)
        {
            return span;
        }
        let range = if jit::is_memfd(path) { 0..0 } else { range };
        self.file_span(range, &mapped, Some(task))
    }

    fn jit_span(
        &mut self,
        task: Task,
        address: u64,
        time_ns: u64,
        read_files: bool,
    ) -> Option<Span> {
        let embedded = self.embedded.functions.get_mut(&task.pid);
        let has_names = embedded.is_some();
        let code = embedded
            .and_then(|it| it.get(address, time_ns).cloned())
            .or_else(|| {
                let source = read_files.then(|| self.jit_source())?;
                let jit = self.processes.jit(task, time_ns, &self.files, source)?;
                let code = jit.get(address, time_ns, &self.files);
                if code.is_none() && !has_names {
                    jit.explain_missing_name(&self.files);
                }
                code
            })?;
        Some(self.function_span(&code))
    }

    fn jit_source(&self) -> jit::Source {
        // A recording says little about its boot if it has no kernel samples, or its reader no privileges.
        let seems_local = || self.is_from_this_host && self.kernel.may_be_this_boot();
        match self.files.live {
            true => jit::Source::Live,
            false if self.kernel.is_this_boot() || seems_local() => jit::Source::ThisBoot {
                ended: self.recording.ended.unwrap_or(self.created),
            },
            false => jit::Source::Elsewhere,
        }
    }

    fn kernel_span(&mut self, address: u64, time_ns: u64) -> Span {
        if let Some(code) = self.kernel.function(address, time_ns) {
            return self.function_span(&code);
        }
        match self.kernel.modules.get(address) {
            Some((_, mapped)) => self.file_span(0..0, &mapped.clone(), None),
            None => Span::new(0..0, 0, ModuleId::KERNEL),
        }
    }
}

impl StackBuilder<'_> {
    /// Adds a frame of the kernel. Where its symbols are hidden, all such frames become one.
    #[inline]
    pub fn push_kernel(&mut self, mut address: Address) -> &mut Self {
        let (value, probe) = address.with_probe();
        let symbolizer = &mut *self.symbolizer;
        let span = match symbolizer.kernel.state(&symbolizer.files.warnings) {
            State::Ready(symbols) if symbols.range.contains(&probe) => {
                // What comes after an interrupt's entry stub was interrupted, and made no call.
                if std::mem::replace(
                    &mut self.in_kernel_entry,
                    symbols.entry_code.contains(&probe),
                ) {
                    address = Address::Instruction(value);
                }
                Span::new(0..0, 0, ModuleId::KERNEL)
            }
            State::Hidden if self.stack.locations.last().is_some_and(|last| last.kernel) => {
                return self;
            }
            State::Hidden => {
                address = Address::Instruction(value);
                Span::new(0..0, value, ModuleId::HIDDEN_KERNEL)
            }
            _ => symbolizer.kernel_span(probe, self.stack.time_ns),
        };
        self.push(address, span, true);
        self
    }

    /// Adds a frame of the task's own code.
    #[inline(always)]
    pub fn push_user(&mut self, address: Address) -> &mut Self {
        let (value, probe) = address.with_probe();
        for span in &self.symbolizer.recent.slot(self.task.pid).spans {
            if span.holds(probe) {
                let span = *span;
                self.push(address, span, false);
                return self;
            }
        }
        let mut span = match self.symbolizer.interpreted.get(value) {
            Some(_) => Span::new(0..0, 0, ModuleId::INTERPRETED),
            None => self.look_up(probe),
        };
        // A walk that strays ends at another address each time, which would make each stack distinct.
        if self.symbolizer.files.functions_only && span.module.reason().is_some() {
            span.bias = value;
        }
        self.push(address, span, false);
        self
    }

    /// Adds a frame of a virtual machine or a hypervisor, which cannot be named from here.
    pub fn push_guest(&mut self, address: Address) -> &mut Self {
        self.push(address, Span::nowhere(Reason::Guest), false);
        self
    }

    /// Says that callers are missing.
    pub fn mark_truncated(&mut self) {
        self.stack.truncated = true;
    }

    /// Whether the last frame is in no code at all, though the process's mappings are known. A walk
    /// of frame pointers ends that way when it meets a function that keeps none.
    #[inline]
    pub fn has_strayed(&self) -> bool {
        let is_unmapped =
            |location: &Location| location.module == ModuleId::unknown(Reason::Unmapped);
        let locations = &self.stack.locations;
        let is_mapped = |it: &Location| !it.kernel && !is_unmapped(it);
        locations.last().is_some_and(is_unmapped) && locations.iter().any(is_mapped)
    }

    fn look_up(&mut self, address: u64) -> Span {
        let span = self
            .symbolizer
            .user_span(self.task, address, self.stack.time_ns);
        if span.len > 0 {
            let recent = &mut self.symbolizer.recent.slot(self.task.pid).spans;
            recent.rotate_right(1);
            recent[0] = span;
        } else if span.module == ModuleId::unknown(Reason::Unmapped)
            // Only the innermost frame is certain to be code, and skid can put it in the kernel.
            && self.stack.locations.last().is_none_or(|last| last.kernel)
            && address.cast_signed() > 0
        {
            self.symbolizer.processes.note_unmapped_code(self.task.pid);
            self.symbolizer.recent.forget(self.task.pid);
        }
        span
    }

    #[inline(always)]
    fn push(&mut self, address: Address, span: Span, kernel: bool) {
        let (value, probe) = address.with_probe();
        let module = span.module;
        let offset = value.wrapping_sub(span.bias);
        self.stack.locations.push(Location {
            module,
            offset,
            is_return: value != probe,
            kernel,
        });
        self.stack.addresses.push(value);
    }
}

//! Unwinds a copy of a user stack.
//!
//! Every register is tracked, since the dynamic loader, realigned stacks and signal frames keep the
//! frame's address in others than the frame pointer. A stack is whole only if it ends at a frame
//! that is known to have no caller.

use std::ops::Range;

use gimli::{EndianSlice, EvaluationResult, Expression, LittleEndian, Value};

use crate::cfi::{Arch, Cfa, Registers, Row, Rule, Step, follows_call};
use crate::embedded::WalkEnd;
use crate::module_id::ModuleId;
use crate::modules::Module;
use crate::{Address, Location, Reason, StackBuilder, Symbolizer};

/// A 64 kB copy holds no more, at 16 bytes a frame.
const MAX_FRAMES: usize = 4096;
/// musl's functions that start a thread have smaller frames than this.
const MAX_STARTER_WORDS: u64 = 32;
/// Above these bits, arm64 keeps a pointer's signature.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

/// The stack from the sampled stack pointer up.
struct Memory<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl Memory<'_> {
    #[inline]
    fn read(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_le_bytes(
            *self.bytes.get(offset..)?.first_chunk()?,
        ))
    }
}

enum Outcome {
    Caller(Address),
    Root,
    Cut,
}

impl StackBuilder<'_> {
    /// Adds the user frames found in `stack`, a copy of the bytes from the stack pointer up, and marks
    /// the stack as truncated unless they reach its root.
    pub fn unwind(&mut self, registers: Registers, stack: &[u8]) {
        self.unwind_with_walk(registers, stack, []);
    }

    /// As [`unwind`](Self::unwind), given also the `walk` of frame pointers that the kernel made at
    /// the same instant, from the leaf up. That continues a stack which leaves the copy: one that is
    /// deeper, or that goes on elsewhere, as a goroutine's does from the stack of its thread.
    pub fn unwind_with_walk(
        &mut self,
        mut registers: Registers,
        stack: &[u8],
        walk: impl IntoIterator<Item = u64>,
    ) {
        let arch = registers.arch;
        let first = self.stack.locations.len();
        let (fp, sp, pc) = arch.fp_sp_pc();
        let (Some(start), Some(leaf)) = (registers.get(sp), registers.get(pc)) else {
            return self.mark_truncated();
        };
        let memory = Memory {
            start,
            bytes: stack,
        };
        let mut address = Address::Instruction(leaf);
        let mut by_frame_pointer = false;
        let first_record = registers.get(fp);
        // The frame pointer of the last frame, if it keeps one.
        let mut record = None;
        for depth in 0..MAX_FRAMES {
            self.push_user(address);
            let location = &mut self.stack.locations[first + depth];
            if depth > 0 && location.module == ModuleId::unknown(Reason::Unmapped) {
                // Not a return address after all.
                self.pop();
                return self.mark_truncated();
            }
            let (step, is_known) = self.symbolizer.step(*location, arch);
            // A file that cannot be read may keep no frame pointers, and then callers go missing.
            self.stack.truncated |= !is_known;
            record = registers.get(fp).filter(|_| step.has_frame_record());
            let outcome = match step {
                Step::Root => Outcome::Root,
                Step::Row(row) => {
                    location.is_return &= !row.is_signal;
                    if std::mem::take(&mut by_frame_pointer) && arch == Arch::Arm64 {
                        recover_stack_pointer(row, &mut registers);
                    }
                    follow_row(row, location.is_return, &mut registers, &memory)
                        .unwrap_or(Outcome::Cut)
                }
                Step::FramePointer => 'step: {
                    if let Some(outcome) = self.caller_of_trampoline(&mut registers, &memory) {
                        break 'step outcome;
                    }
                    // A chain of frame pointers ends with zero, but a lone zero may be any value.
                    if by_frame_pointer && registers.get(fp) == Some(0) {
                        break 'step Outcome::Root;
                    }
                    by_frame_pointer = true;
                    (self.frameless_caller(&mut registers, &memory))
                        .or_else(|| follow_frame_pointer(&mut registers, &memory))
                        .or_else(|| self.root_above(&registers, &memory))
                        .unwrap_or(Outcome::Cut)
                }
            };
            match outcome {
                Outcome::Caller(caller) => address = caller,
                Outcome::Root => return,
                Outcome::Cut => break,
            }
        }
        let mut walk = walk.into_iter().skip(1);
        let meets = first_record.zip(record);
        let meets = meets.and_then(|(from, to)| skip_records(&mut walk, from..to, &memory));
        if meets.is_none() || !self.follow_walk(walk, arch) {
            self.mark_truncated();
        }
    }

    /// Adds return addresses for as long as their functions keep frame pointers. Returns whether
    /// that reached the root.
    #[cold]
    fn follow_walk(&mut self, walk: impl Iterator<Item = u64>, arch: Arch) -> bool {
        for address in walk {
            self.push_user(Address::Return(address));
            let location = self.stack.locations[self.stack.locations.len() - 1];
            if location.module == ModuleId::unknown(Reason::Unmapped) {
                self.pop();
                break;
            }
            if matches!(
                self.symbolizer.walk_end(location),
                Some(WalkEnd::Root | WalkEnd::GoRoot)
            ) {
                return true;
            }
            let (step, is_known) = self.symbolizer.step(location, arch);
            if !is_known || !step.has_frame_record() {
                break;
            }
        }
        false
    }

    /// The caller of an x86-64 function that has neither tables nor a frame pointer, if the nearest
    /// return address on the stack is that of a root. musl starts its threads that way.
    #[cold]
    fn root_above(&mut self, registers: &Registers, memory: &Memory<'_>) -> Option<Outcome> {
        let arch = Some(registers.arch).filter(|&arch| arch == Arch::X86_64)?;
        let sp = registers.get(arch.fp_sp_pc().1)?;
        let last = *self.stack.locations.last()?;
        (self.symbolizer.walk_end(last)? == WalkEnd::Root).then_some(())?;
        for slot in 0..MAX_STARTER_WORDS {
            let address = Address::Return(memory.read(sp.checked_add(8 * slot)?)?);
            self.push_user(address);
            let location = self.pop()?;
            let symbolizer = &mut *self.symbolizer;
            if let Some(Module::File(file)) = symbolizer.modules.touch(location.module)
                && let image = file.image_quietly(&symbolizer.files).ok()?
                && follows_call(&image.elf, location.offset)
            {
                let is_root = matches!(image.step(location, arch, &symbolizer.files), Step::Root);
                return is_root.then_some(Outcome::Caller(address));
            }
        }
        None
    }

    /// On x86-64, some versions' trampolines of `python -X perf` push padding and no frame pointer.
    fn caller_of_trampoline(
        &self,
        registers: &mut Registers,
        memory: &Memory<'_>,
    ) -> Option<Outcome> {
        let (fp, sp, _) = registers.arch.fp_sp_pc();
        let last = *self.stack.locations.last()?;
        let has_padding = registers.arch == Arch::X86_64
            && registers.get(fp) != registers.get(sp)
            && self.symbolizer.is_python_trampoline(last);
        has_padding
            .then(|| skip_trampoline(last.is_return, registers, memory).unwrap_or(Outcome::Cut))
    }

    /// The caller of an interrupted arm64 function that has no tables and has pushed no frame, as in
    /// the vDSO. The link register then points into another function, which the last frame record does not.
    #[cold]
    fn frameless_caller(
        &mut self,
        registers: &mut Registers,
        memory: &Memory<'_>,
    ) -> Option<Outcome> {
        let (fp, _, pc) = registers.arch.fp_sp_pc();
        let leaf = *self
            .stack
            .locations
            .last()
            .filter(|it| registers.arch == Arch::Arm64 && !it.is_return)?;
        let link = registers.get(gimli::AArch64::X30.0)? & ADDRESS_BITS;
        let saved_link = registers
            .get(fp)
            .and_then(|record| memory.read(record.checked_add(8)?));
        if saved_link.is_some_and(|saved| saved & ADDRESS_BITS == link) {
            return None;
        }
        self.push_user(Address::Return(link));
        let linked = self.pop().filter(|it| it.module.reason().is_none())?;
        let mut function_start = |location: Location| {
            let function = self
                .symbolizer
                .frames(location)
                .last()
                .filter(|it| it.symbol.is_ok())?;
            Some(location.offset.wrapping_sub(function.offset))
        };
        (linked.module != leaf.module || function_start(linked)? != function_start(leaf)?).then(
            || {
                registers.set(pc, Some(link));
                Outcome::Caller(Address::Return(link))
            },
        )
    }

    fn pop(&mut self) -> Option<Location> {
        self.stack.addresses.pop();
        self.stack.locations.pop()
    }
}

impl Symbolizer {
    /// How to get from `location` to its caller, and whether its code could be examined.
    #[inline]
    fn step(&mut self, location: Location, arch: Arch) -> (&Step, bool) {
        let Some(Module::File(file)) = self.modules.touch(location.module) else {
            return (&Step::FramePointer, true);
        };
        match file.image_quietly(&self.files) {
            Ok(image) => {
                let has_code = image.elf.has_code;
                (image.step(location, arch, &self.files), has_code)
            }
            Err(_) => (&Step::FramePointer, false),
        }
    }
}

impl Step {
    #[inline]
    fn has_frame_record(&self) -> bool {
        match self {
            Self::Row(row) => row.has_frame_record,
            Self::Root => false,
            Self::FramePointer => true,
        }
    }
}

/// Takes from `walk` what the kernel read from the first of these frame records until it came to
/// the last. `None` if it never did.
fn skip_records(
    walk: &mut impl Iterator<Item = u64>,
    records: Range<u64>,
    memory: &Memory<'_>,
) -> Option<()> {
    let mut record = records.start;
    while record != records.end {
        let caller = memory.read(record.checked_add(8)?)?;
        ((walk.next()? ^ caller) & ADDRESS_BITS == 0).then_some(())?;
        record = memory.read(record)?;
    }
    Some(())
}

#[inline]
fn follow_row(
    row: &Row,
    made_call: bool,
    registers: &mut Registers,
    memory: &Memory<'_>,
) -> Option<Outcome> {
    let (_, sp, pc) = registers.arch.fp_sp_pc();
    let callee = registers.clone();
    let cfa = match &row.cfa {
        Cfa::Register(register, offset) => callee.get(*register)?.wrapping_add_signed(*offset),
        Cfa::Expression(code) => evaluate(code, None, &callee, memory)?,
    };
    registers.set(sp, Some(cfa));
    // In an epilogue, tables still point to slots that were popped, and are below the copy.
    let saved = |address: u64, register| match !made_call && address < memory.start {
        true => callee.get(register),
        false => memory.read(address),
    };
    for (register, rule) in &row.rules {
        let value = match rule {
            Rule::Undefined => None,
            Rule::Saved(offset) => saved(cfa.wrapping_add_signed(*offset), *register),
            Rule::Value(offset) => Some(cfa.wrapping_add_signed(*offset)),
            Rule::Register(other) => callee.get(*other),
            Rule::SavedAt(code) => {
                evaluate(code, Some(cfa), &callee, memory).and_then(|at| saved(at, *register))
            }
            Rule::ValueOf(code) => evaluate(code, Some(cfa), &callee, memory),
        };
        registers.set(*register, value);
    }
    let mut caller = registers.get(row.return_register)?;
    if row.is_signed {
        // The stack lies at the top of the address space, so it shows how many bits that has.
        caller &= u64::MAX.checked_shr(memory.start.leading_zeros())?;
    }
    registers.set(pc, Some(caller));
    let before = callee.get(sp)?;
    let after = registers.get(sp)?;
    Some(match caller {
        _ if row.is_signal => Outcome::Caller(Address::Instruction(caller)),
        // Only a leaf may have no frame of its own.
        _ if after < before
            || (after == before && (made_call || callee.get(pc) == Some(caller))) =>
        {
            Outcome::Cut
        }
        0 => Outcome::Root,
        _ => Outcome::Caller(Address::Return(caller)),
    })
}

/// On arm64 a frame's record may lie anywhere in it, so following one leaves the caller's stack
/// pointer unknown. The caller's own record, and where its table says that is, give it back.
fn recover_stack_pointer(row: &Row, registers: &mut Registers) {
    let (fp, sp, _) = registers.arch.fp_sp_pc();
    if let Cfa::Register(base, frame_size) = row.cfa
        && base == sp
    {
        let record = row.rules.iter().find_map(|(register, rule)| match rule {
            Rule::Saved(offset) if *register == fp => Some(offset.wrapping_add(frame_size)),
            _ => None,
        });
        let value =
            record.and_then(|offset| registers.get(fp)?.checked_add_signed(offset.wrapping_neg()));
        registers.set(sp, value.filter(|&value| Some(value) >= registers.get(sp)));
    }
}

/// An interrupted trampoline may not have made its frame yet.
fn skip_trampoline(
    made_call: bool,
    registers: &mut Registers,
    memory: &Memory<'_>,
) -> Option<Outcome> {
    let (_, sp, pc) = registers.arch.fp_sp_pc();
    let padding = registers.get(sp).filter(|_| made_call)?;
    let caller = memory.read(padding.checked_add(8)?)?;
    registers.set(sp, padding.checked_add(16));
    registers.set(pc, Some(caller));
    Some(Outcome::Caller(Address::Return(caller)))
}

/// Follows the pair of frame pointer and return address that both architectures push.
fn follow_frame_pointer(registers: &mut Registers, memory: &Memory<'_>) -> Option<Outcome> {
    let (fp, sp, pc) = registers.arch.fp_sp_pc();
    let frame = registers
        .get(fp)
        .filter(|&frame| frame % 8 == 0 && Some(frame) >= registers.get(sp))?;
    let caller_frame = memory.read(frame)?;
    let mut caller = memory.read(frame.checked_add(8)?)?;
    if registers.arch == Arch::Arm64 {
        caller &= ADDRESS_BITS;
    }
    registers.set(fp, Some(caller_frame));
    registers.set(sp, frame.checked_add(16));
    registers.set(pc, Some(caller));
    Some(match (caller, caller_frame) {
        (0, 0) => Outcome::Root,
        _ => Outcome::Caller(Address::Return(caller)),
    })
}

fn evaluate(
    code: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    memory: &Memory<'_>,
) -> Option<u64> {
    let encoding = gimli::Encoding {
        address_size: 8,
        format: gimli::Format::Dwarf32,
        version: 4,
    };
    let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(64);
    cfa.into_iter()
        .for_each(|cfa| evaluation.set_initial_value(cfa));
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
            EvaluationResult::RequiresMemory {
                address, size: 8, ..
            } => evaluation.resume_with_memory(Value::Generic(memory.read(address)?)),
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
            }
            _ => return None,
        };
    }
}

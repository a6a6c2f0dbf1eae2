//! Finds the rules that recover a caller's registers, in `.eh_frame` or `.debug_frame`.

mod registers;
mod roots;
mod startup;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Expression, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use object::elf::{EM_X86_64, PT_GNU_EH_FRAME};
use rustc_hash::FxHashMap;

pub use self::registers::{Arch, Registers};
pub(crate) use self::startup::{direct_calls, follows_call};
use crate::Location;
use crate::elf::{Elf, Reader, Section, SignalReturn, Stubs};
use crate::footprint::Footprint;
use crate::go::GoTable;
use crate::ranges::RangeMap;

const MAX_CACHED_STEPS: usize = 100_000;
/// A step that restores a few registers, with its place in a map.
const USUAL_STEP_BYTES: usize = 256;
const USUAL_RANGE_BYTES: usize = 40;
/// The dynamic loader's entry point calls out twice within this many bytes, and has no tables.
const ENTRY_BYTES: u64 = 128;

/// How to get from a frame to its caller.
pub(crate) enum Step {
    Row(Row),
    /// The frame has no caller.
    Root,
    /// Nothing is known, but it may keep a frame pointer.
    FramePointer,
}

pub(crate) struct Row {
    pub cfa: Cfa,
    pub rules: Box<[(u16, Rule)]>,
    pub return_register: u16,
    /// Whether the caller was interrupted by a signal, and made no call.
    pub is_signal: bool,
    /// Whether arm64's pointer authentication has signed the return address.
    pub is_signed: bool,
    /// Whether the frame pointer leads to this frame's saved frame pointer and return address.
    pub has_frame_record: bool,
}

impl Row {
    /// For a frame of `size` bytes, with registers `saved` at these offsets from its end.
    pub fn above_sp(arch: Arch, size: i64, saved: &[(u16, i64)], return_register: u16) -> Self {
        let rules = saved
            .iter()
            .map(|&(register, offset)| (register, Rule::Saved(offset)));
        Self {
            cfa: Cfa::Register(arch.fp_sp_pc().1, size),
            rules: rules.collect(),
            return_register,
            is_signal: false,
            is_signed: false,
            has_frame_record: false,
        }
    }
}

pub(crate) enum Cfa {
    Register(u16, i64),
    Expression(Box<[u8]>),
}

pub(crate) enum Rule {
    Undefined,
    /// Saved at this offset from the CFA.
    Saved(i64),
    /// The CFA plus this.
    Value(i64),
    Register(u16),
    SavedAt(Box<[u8]>),
    ValueOf(Box<[u8]>),
}

/// One image's call frame information.
#[derive(Default)]
pub(crate) struct CallFrames {
    eh_frame: Option<Option<Table>>,
    debug_frame: Option<Option<Table>>,
    steps: FxHashMap<(u64, bool), Step>,
    /// For the code of some functions, whether all of it has a caller.
    with_caller: RangeMap<bool>,
}

impl CallFrames {
    /// `debug` opens the file with the debug sections of `elf`.
    #[inline]
    pub(crate) fn step<'a>(
        &mut self,
        location: Location,
        arch: Arch,
        elf: &Elf,
        go: Option<&GoTable>,
        debug: impl FnOnce() -> &'a Elf,
    ) -> &Step {
        let key = (location.offset, location.is_return);
        if !self.steps.contains_key(&key) {
            if self.steps.len() >= MAX_CACHED_STEPS {
                self.steps.clear();
            }
            // Go's `.debug_frame` knows neither where a stack starts nor where it is switched.
            let go = go.filter(|_| elf.machine == arch.machine());
            let step = (go.filter(|_| !SignalReturn::at(elf, location.offset)))
                .and_then(|go| go.step(elf, location, arch))
                .or_else(|| self.find_step(location, arch, elf, debug))
                .unwrap_or(Step::FramePointer);
            self.steps.insert(key, step);
        }
        &self.steps[&key]
    }

    pub(crate) fn footprint(&self) -> Footprint {
        let tables = [&self.eh_frame, &self.debug_frame]
            .into_iter()
            .flatten()
            .flatten();
        let answers =
            self.steps.len() * USUAL_STEP_BYTES + self.with_caller.len() * USUAL_RANGE_BYTES;
        Footprint::of_caches(answers) + tables.map(Table::footprint).sum()
    }

    pub(crate) fn clear_caches(&mut self) {
        self.steps = FxHashMap::default();
        self.with_caller = RangeMap::default();
        for table in [&mut self.eh_frame, &mut self.debug_frame]
            .into_iter()
            .flatten()
            .flatten()
        {
            table.section.clear_caches();
            if let Index::Header(header) = &mut table.index {
                header.clear_caches();
            }
        }
    }

    /// Whether `location` is where a C library on x86-64 calls `main` or a thread's function.
    pub(crate) fn is_starter(&mut self, location: Location, elf: &Elf) -> bool {
        let address = elf.address_of(location.probe());
        let Some(address) = address.filter(|_| location.is_return && elf.machine == EM_X86_64)
        else {
            return false;
        };
        let table = self
            .eh_frame
            .get_or_insert_with(|| Table::eh_frame(elf, Arch::X86_64));
        let start = table
            .as_ref()
            .and_then(|table| table.function_start(address));
        match start.and_then(|start| location.probe().checked_sub(address - start)) {
            Some(start) => startup::is_glibc_starter(elf, start..location.offset),
            None => startup::is_musl_starter(elf, location.offset),
        }
    }

    fn find_step<'a>(
        &mut self,
        location: Location,
        arch: Arch,
        elf: &Elf,
        debug: impl FnOnce() -> &'a Elf,
    ) -> Option<Step> {
        let address = elf
            .address_of(location.probe())
            .filter(|_| elf.machine == arch.machine())?;
        let (_, _, pc) = arch.fp_sp_pc();
        let row = |size, saved: Vec<(u16, i64)>, return_register, is_signal| {
            Step::Row(Row {
                is_signal,
                ..Row::above_sp(arch, size, &saved, return_register)
            })
        };
        // musl and arm64's vDSO have no tables for the trampoline, so it is known by its code.
        let system_call = if arch == Arch::X86_64 { 7 } else { 4 };
        if SignalReturn::at(elf, location.offset)
            || !location.is_return
                && SignalReturn::at(elf, location.offset.wrapping_sub(system_call))
        {
            return Some(row(0, arch.signal_context(), pc, true));
        }
        let eh_frame = self
            .eh_frame
            .get_or_insert_with(|| Table::eh_frame(elf, arch));
        if let Some(step) = eh_frame
            .as_ref()
            .and_then(|table| table.step(address, arch))
        {
            return Some(step);
        } else if Stubs::section_at(elf, address).is_some() {
            // lld and mold write no tables for stubs, which leave the stack as the call did.
            return Some(match arch {
                Arch::X86_64 => row(8, vec![(pc, -8)], pc, false),
                Arch::Arm64 => row(0, Vec::new(), gimli::AArch64::X30.0, false),
            });
        }
        if self.debug_frame.is_none() {
            let table = Table::debug_frame(elf, arch).or_else(|| Table::debug_frame(debug(), arch));
            self.debug_frame = Some(table);
        }
        let step = self
            .debug_frame
            .as_ref()?
            .as_ref()
            .and_then(|table| table.step(address, arch));
        let frameless = || {
            let offset =
                (arch == Arch::X86_64 && !location.is_return).then_some(location.offset)?;
            let depth = x86_64_frameless_depth(&elf.code(offset, 5)?)?;
            Some(row(depth, vec![(pc, -8)], pc, false))
        };
        step.or_else(frameless).or_else(|| {
            let is_clone = || location.is_return && startup::is_musl_clone(elf, location.offset);
            (is_entry(elf, address) || is_clone()).then_some(Step::Root)
        })
    }
}

/// Whether `address`, which has no tables, is in the code with which the program starts.
pub(crate) fn is_entry(elf: &Elf, address: u64) -> bool {
    elf.entry > 0 && address.wrapping_sub(elf.entry) < ENTRY_BYTES
}

struct Table {
    section: Section,
    bases: BaseAddresses,
    index: Index,
}

enum Index {
    /// The linker's, in `.eh_frame_hdr`.
    Header(Section),
    /// Each entry's first address and offset, sorted.
    EhFrame(Vec<(u64, usize)>),
    DebugFrame(Vec<(u64, usize)>),
}

impl Table {
    fn footprint(&self) -> Footprint {
        let index = match &self.index {
            Index::Header(header) => header.footprint(),
            Index::EhFrame(index) | Index::DebugFrame(index) => {
                Footprint::of_tables(size_of_val(&**index))
            }
        };
        self.section.footprint() + index
    }

    fn eh_frame(elf: &Elf, arch: Arch) -> Option<Self> {
        Self::from_header(elf).or_else(|| {
            let header = elf.header(".eh_frame")?;
            let section = elf.section(header)?;
            let bases = BaseAddresses::default().set_eh_frame(header.address);
            let index = Index::EhFrame(index(&eh_frame(&section, arch), &bases));
            Some(Self {
                section,
                bases,
                index,
            })
        })
    }

    /// Needs no section headers, which some strippers remove.
    fn from_header(elf: &Elf) -> Option<Self> {
        let segment = elf
            .segments
            .iter()
            .find(|segment| segment.kind == PT_GNU_EH_FRAME)?;
        let header = Section::plain(elf, segment.offset, segment.size)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address);
        let parsed = EhFrameHdr::from(header.reader()).parse(&bases, 8).ok()?;
        let address = parsed.table().and(parsed.eh_frame_ptr().direct().ok())?;
        let load = elf
            .loads()
            .find(|load| address.wrapping_sub(load.address) < load.size)?;
        let skip = address.wrapping_sub(load.address);
        let section = Section::plain(elf, load.offset.checked_add(skip)?, load.size - skip)?;
        Some(Self {
            section,
            bases: bases.set_eh_frame(address),
            index: Index::Header(header),
        })
    }

    fn debug_frame(elf: &Elf, arch: Arch) -> Option<Self> {
        let section = elf.section(elf.debug_header(".debug_frame")?)?;
        let bases = BaseAddresses::default();
        let index = Index::DebugFrame(index(&debug_frame(&section, arch), &bases));
        Some(Self {
            section,
            bases,
            index,
        })
    }

    fn step(&self, address: u64, arch: Arch) -> Option<Step> {
        let offset = self.entry_offset(address)?;
        match self.index {
            Index::DebugFrame(_) => {
                self.step_at(&debug_frame(&self.section, arch), offset, address, arch)
            }
            _ => self.step_at(&eh_frame(&self.section, arch), offset, address, arch),
        }
    }

    /// For an x86-64 `.eh_frame`.
    fn function_start(&self, address: u64) -> Option<u64> {
        let offset = self.entry_offset(address)?.into();
        let section = eh_frame(&self.section, Arch::X86_64);
        let entry = section
            .fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset)
            .ok()?;
        entry.contains(address).then(|| entry.initial_address())
    }

    /// Where the only entry is that can cover `address`.
    fn entry_offset(&self, address: u64) -> Option<usize> {
        let search = |index: &[(u64, usize)]| {
            Some(
                index[..index.partition_point(|it| it.0 <= address)]
                    .last()?
                    .1,
            )
        };
        match &self.index {
            Index::Header(header) => {
                let header = EhFrameHdr::from(header.reader())
                    .parse(&self.bases, 8)
                    .ok()?;
                let entry = header
                    .table()?
                    .lookup(address, &self.bases)
                    .ok()?
                    .direct()
                    .ok()?;
                entry
                    .checked_sub(header.eh_frame_ptr().direct().ok()?)?
                    .try_into()
                    .ok()
            }
            Index::EhFrame(index) | Index::DebugFrame(index) => search(index),
        }
    }

    fn step_at<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        section: &S,
        offset: usize,
        address: u64,
        arch: Arch,
    ) -> Option<Step> {
        let entry = section
            .fde_from_offset(&self.bases, offset.into(), S::cie_from_offset)
            .ok()?;
        if !entry.contains(address) {
            return None;
        }
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(section, &self.bases, &mut context, address)
            .ok()?;
        let code = |expression: &UnwindExpression<usize>| {
            let Expression(reader) = expression.get(section).ok()?;
            reader.bytes().ok().map(Box::from)
        };
        let return_register = entry.cie().return_address_register();
        if row.register(return_register) == Some(RegisterRule::Undefined) {
            return Some(Step::Root);
        }
        let rule = |(Register(register), rule): &(Register, RegisterRule<usize>)| {
            let rule = match rule {
                RegisterRule::SameValue | RegisterRule::Constant(_) => return None,
                RegisterRule::Offset(offset) => Rule::Saved(*offset),
                RegisterRule::ValOffset(offset) => Rule::Value(*offset),
                RegisterRule::Register(other) => Rule::Register(other.0),
                RegisterRule::Expression(it) => code(it).map_or(Rule::Undefined, Rule::SavedAt),
                RegisterRule::ValExpression(it) => code(it).map_or(Rule::Undefined, Rule::ValueOf),
                _ => Rule::Undefined,
            };
            (*register <= gimli::AArch64::PC.0).then_some((*register, rule))
        };
        let fp = Register(arch.fp_sp_pc().0);
        let has_frame_record = match (arch, row.register(fp), row.register(return_register)) {
            (Arch::X86_64, ..) => {
                *row.cfa()
                    == CfaRule::RegisterAndOffset {
                        register: fp,
                        offset: 16,
                    }
            }
            (Arch::Arm64, Some(RegisterRule::Offset(fp)), Some(RegisterRule::Offset(link))) => {
                link.wrapping_sub(fp) == 8
            }
            (Arch::Arm64, ..) => false,
        };
        Some(Step::Row(Row {
            has_frame_record,
            cfa: match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    Cfa::Register(register.0, *offset)
                }
                CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
            },
            rules: row.registers().filter_map(rule).collect(),
            return_register: return_register.0,
            is_signal: entry.is_signal_trampoline(),
            is_signed: row.register(gimli::AArch64::RA_SIGN_STATE)
                == Some(RegisterRule::Constant(1)),
        }))
    }
}

/// The bytes on the stack, if `code` is a prologue that has not yet set the frame pointer, or a return.
fn x86_64_frameless_depth(code: &[u8]) -> Option<i64> {
    match code {
        // `ret`, `push %rbp; mov %rsp, %rbp`, and `endbr64; push %rbp`.
        [0xc3, ..] | [0x55, 0x48, 0x89, 0xe5, _] | [0xf3, 0x0f, 0x1e, 0xfa, 0x55] => Some(8),
        // `mov %rsp, %rbp`
        [0x48, 0x89, 0xe5, ..] => Some(16),
        _ => None,
    }
}

fn vendor(arch: Arch) -> Vendor {
    if arch == Arch::Arm64 {
        Vendor::AArch64
    } else {
        Vendor::Default
    }
}

fn eh_frame(section: &Section, arch: Arch) -> EhFrame<Reader<'_>> {
    let mut frames = EhFrame::from(section.reader());
    frames.set_address_size(8);
    frames.set_vendor(vendor(arch));
    frames
}

fn debug_frame(section: &Section, arch: Arch) -> DebugFrame<Reader<'_>> {
    let mut frames = DebugFrame::from(section.reader());
    frames.set_address_size(8);
    frames.set_vendor(vendor(arch));
    frames
}

fn index<'a, S: UnwindSection<Reader<'a>>>(
    section: &S,
    bases: &BaseAddresses,
) -> Vec<(u64, usize)> {
    let mut entries = section.entries(bases);
    let mut index = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() > 0
            && entry.len() > 0
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}

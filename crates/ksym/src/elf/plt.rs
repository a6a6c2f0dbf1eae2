//! Names for PLT stubs, which have no symbols.
//!
//! Each linker lays its stubs out differently, so they are decoded: a stub jumps through a slot, and
//! that slot's relocation names the target.

use std::sync::Arc;

use object::elf::{self, Rela64, Sym64};
use object::read::elf::{Rela, Sym};
use object::{Endian, Endianness};

use super::{Elf, Header, Section, read_array};
use crate::demangle::demangle;
use crate::open::MAX_READ_BYTES;

/// A large library has megabytes of them, and few fill a slot.
const RELOCATIONS_PER_READ: u64 = 2048;

/// Where a stub leads.
enum Target {
    Named(Vec<u8>),
    /// An indirect function, whose resolver is at this address.
    Resolver(u64),
}

/// The relocations that fill slots, sorted by slot.
pub(crate) struct Stubs(Vec<(u64, Rela64<Endianness>)>);

impl Stubs {
    /// The section of stubs that holds `address`.
    pub fn section_at(elf: &Elf, address: u64) -> Option<&Header> {
        let holds = |it: &&Header| (it.address..it.end()).contains(&address);
        let is_plt =
            |it: &&Header| matches!(elf.name(it), b".plt" | b".plt.sec" | b".plt.got" | b".iplt");
        elf.headers
            .iter()
            .filter(holds)
            .find(is_plt)
            .filter(|_| elf.has_code)
    }

    pub fn read(elf: &Elf) -> Self {
        let tables = elf
            .headers
            .iter()
            .filter(|it| elf.is_64 && it.kind == elf::SHT_RELA);
        let pieces = |table: &Header| {
            let size = size_of::<Rela64<Endianness>>() as u64;
            let offset = table.offset;
            let count = table.size / size;
            let firsts = (0..count).step_by(RELOCATIONS_PER_READ as usize);
            firsts.map_while(move |first| {
                let len = RELOCATIONS_PER_READ.min(count - first);
                read_array(&elf.source, offset + first * size, len)
            })
        };
        let fills_slot = |relocation: &Rela64<Endianness>| {
            let kinds = match elf.machine {
                elf::EM_X86_64 => [
                    elf::R_X86_64_JUMP_SLOT,
                    elf::R_X86_64_GLOB_DAT,
                    elf::R_X86_64_IRELATIVE,
                ],
                _ => [
                    elf::R_AARCH64_JUMP_SLOT,
                    elf::R_AARCH64_GLOB_DAT,
                    elf::R_AARCH64_IRELATIVE,
                ],
            };
            kinds.contains(&relocation.r_type(elf.endian, false))
        };
        let mut slots: Vec<_> = tables
            .filter(|table| table.flags & elf::SHF_ALLOC.0 != 0)
            .take(4)
            .filter(|table| {
                table.size <= MAX_READ_BYTES && elf.source.holds(table.offset, table.size)
            })
            .flat_map(pieces)
            .flatten()
            .filter(fills_slot)
            .map(|relocation| (relocation.r_offset(elf.endian), relocation))
            .collect();
        slots.sort_unstable_by_key(|(slot, _)| *slot);
        Self(slots)
    }

    /// The start and name of the stub at `address`. `function_at` names an indirect function's resolver.
    pub fn get(
        &self,
        elf: &Elf,
        address: u64,
        function_at: impl FnOnce(u64) -> Option<Arc<str>>,
    ) -> Option<(u64, Arc<str>)> {
        let (start, slot) = Self::slot_at(elf, address)?;
        let name = match self.target(elf, slot)? {
            Target::Named(name) => demangle(&name),
            Target::Resolver(resolver) => function_at(resolver)?,
        };
        Some((start, format!("{name}@plt").into()))
    }

    /// The start of the stub at `address`, and the slot that it jumps through.
    pub fn slot_at(elf: &Elf, address: u64) -> Option<(u64, u64)> {
        let section = Self::section_at(elf, address)?;
        match elf.machine {
            elf::EM_X86_64 => x86_64_stub(elf, section, address),
            elf::EM_AARCH64 => arm64_stub(elf, section, address),
            _ => None,
        }
    }

    /// The mangled name of the symbol that fills `slot`.
    pub fn symbol_for(&self, elf: &Elf, slot: u64) -> Option<Vec<u8>> {
        match self.target(elf, slot)? {
            Target::Named(name) => Some(name),
            Target::Resolver(_) => None,
        }
    }

    fn target(&self, elf: &Elf, slot: u64) -> Option<Target> {
        let (_, relocation) = self.0[self.0.binary_search_by_key(&slot, |(slot, _)| *slot).ok()?];
        let index = u64::from(relocation.r_sym(elf.endian, false));
        if index == 0 {
            return Some(Target::Resolver(relocation.r_addend(elf.endian) as u64));
        }
        let table = elf.header_of_kind(elf::SHT_DYNSYM)?;
        let offset = table
            .offset
            .checked_add(index * size_of::<Sym64<Endianness>>() as u64)?;
        let symbol: Sym64<Endianness> = read_array(&elf.source, offset, 1)?.pop()?;
        let strings: Section = elf.section(elf.headers.get(table.link)?)?;
        let name = strings.string(symbol.st_name(elf.endian) as usize)?;
        Some(Target::Named(name.to_vec()))
    }
}

/// Up to `len` bytes of `section` from `address` on.
fn code(elf: &Elf, section: &Header, address: u64, len: u64) -> Option<Vec<u8>> {
    let offset = section
        .offset
        .checked_add(address.checked_sub(section.address)?)?;
    elf.source
        .read(offset, len.min(section.end().checked_sub(address)?))
}

/// The start of the stub and the slot of its `jmp *slot(%rip)`.
fn x86_64_stub(elf: &Elf, section: &Header, address: u64) -> Option<(u64, u64)> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    // Stubs that never bind lazily are a jump and a two-byte no-op.
    let short = matches!(
        code(elf, section, section.address, 8)?[..],
        [0xff, 0x25, .., 0x66, 0x90]
    );
    let size = if short || section.entry_size == 8 {
        8
    } else {
        16
    };
    let start = address - (address - section.address) % size;
    let stub = code(elf, section, start, size)?;
    let rest = stub.strip_prefix(ENDBR64).unwrap_or(&stub);
    // mold first loads the stub's index: `mov $index, %r11d`.
    let rest = rest
        .strip_prefix(&[0x41, 0xbb])
        .map_or(Some(rest), |rest| rest.get(4..))?;
    let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest);
    let (displacement, rest) = rest.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
    let next = start.checked_add((stub.len() - rest.len()) as u64)?;
    Some((
        start,
        next.wrapping_add_signed(i32::from_le_bytes(*displacement).into()),
    ))
}

/// The start of the stub and the slot of its `adrp x16, page; ldr x17, [x16, offset]`.
fn arm64_stub(elf: &Elf, section: &Header, address: u64) -> Option<(u64, u64)> {
    const BTI_C: u32 = 0xd503_245f;
    let word =
        |at: u64| Some(Endianness::Little.read_u32(code(elf, section, at, 4)?.try_into().ok()?));
    let address = address & !3;
    let last = if word(address)? == BTI_C {
        address.checked_add(4)?
    } else {
        address
    };
    let is_adrp = |at: &u64| word(*at).is_some_and(|word| word & 0x9f00_001f == 0x9000_0010);
    let start = (0..6)
        .filter_map(|back| last.checked_sub(4 * back))
        .find(is_adrp)?;
    let adrp = word(start)?;
    let ldr = word(start.checked_add(4)?)?;
    let pages = ((adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3) as i32;
    let page = (start & !0xfff).wrapping_add_signed(i64::from(pages << 11 >> 11) << 12);
    let slot = page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8);
    let landing = start
        .checked_sub(4)
        .filter(|&before| word(before) == Some(BTI_C));
    (ldr & 0xffc0_03ff == 0xf940_0211).then_some((landing.unwrap_or(start), slot))
}

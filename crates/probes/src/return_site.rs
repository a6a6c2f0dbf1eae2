//! Where to see, in the caller, that a call has returned.

use ksym::{ElfFile, Mapping};

use crate::binary::Binary;
use crate::decode::{self, Flow};
use crate::function::Definition;
use crate::{Function, Site};

/// An instruction that a caller reaches right after a call has returned.
#[derive(Clone, Debug, PartialEq)]
pub struct ReturnSite {
    /// It lies at most [`REACH`](Self::REACH) bytes after the return address.
    pub site: Site,
    /// Whether the kernel emulates it. To step through another costs several times as much.
    pub is_emulated: bool,
}

impl ReturnSite {
    /// How far an emulated instruction is looked for.
    pub const REACH: u64 = 64;

    /// The site for the return address `address` of the thread `tid`, if that follows a call in a file.
    pub fn of_address(tid: u32, address: u64) -> Option<Self> {
        let mappings = Mapping::of_task(tid).ok()?;
        let mapping = mappings.iter().find(|it| it.range().contains(&address))?;
        let binary = Binary::new(ElfFile::open_mapped(tid, mapping).ok()?).ok()?;
        let offset = address - mapping.start + mapping.file_offset;
        Self::after_call(&binary, binary.elf.address_of(offset)?)
    }

    /// Decodes the whole caller, since a probe in the middle of an instruction would corrupt it.
    fn after_call(binary: &Binary, address: u64) -> Option<Self> {
        let caller = binary.range_at(address.checked_sub(1)?)?;
        let instructions = binary.decode(caller).ok()?;
        let is_call =
            |it: &decode::Instruction| it.end == address && matches!(it.flow, Flow::Call(_));
        let rest = &instructions[instructions.iter().position(is_call)? + 1..];
        let emulated = rest.iter().find(|it| it.is_emulated || !it.is_brief);
        let emulated = emulated.filter(|it| it.is_emulated && it.address - address <= Self::REACH);
        Some(Self {
            site: binary.site(emulated.or(rest.first())?.address)?,
            is_emulated: emulated.is_some(),
        })
    }
}

impl Function {
    /// The sites of the first `most` direct calls of it in its own file.
    pub fn return_sites(&self, most: usize) -> Vec<ReturnSite> {
        let mut sites = Vec::new();
        for Definition {
            binary, address, ..
        } in &self.copies
        {
            let start = binary.elf.section_range(".text").unwrap_or_default().start;
            let text = binary.elf.section(".text").unwrap_or_default();
            let returns = decode::possible_returns(&text, start, *address).into_iter();
            let found = returns.filter_map(|it| ReturnSite::after_call(binary, it));
            sites.extend(found.take(most - sites.len()));
        }
        sites.sort_by_key(|it| it.site.key());
        sites.dedup();
        sites
    }
}

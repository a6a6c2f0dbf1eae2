//! The symbols of one kernel: from its own answers where it gives them, and otherwise from a list.

use std::io::BufRead;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::kallsyms::{self, Core};
use super::local::{PROC_KALLSYMS, open};
use super::running::Running;
use super::{BPF, IMAGE, unreadable};
use crate::code::Code;
use crate::demangle::demangle;
use crate::ranges::RangeMap;
use crate::table::SymbolTable;
use crate::warning::Warning;

const MAX_GUESSED_BPF_BYTES: u64 = 4096;

#[derive(Default)]
pub(crate) struct Symbols {
    /// The image's code, in sampled addresses.
    pub range: Range<u64>,
    pub entry_code: Range<u64>,
    running: Option<Running>,
    /// Empty if the kernel answers.
    core: Core,
    /// What to add to a sampled address to get one in `core`, for a list from another boot.
    shift: u64,
    unread: Option<Box<dyn BufRead + Send>>,
    others: SymbolTable,
    bpf_ranges: Option<Vec<Range<u64>>>,
    /// The answers, and the entries of `others`, that samples have touched.
    found: RangeMap<Arc<Code>>,
}

impl Symbols {
    /// `list` is read only for code that the kernel lists but does not name, such as ftrace's.
    pub(super) fn ask(running: Running, list: Box<dyn BufRead + Send>) -> Self {
        Self {
            range: running.code.clone(),
            entry_code: running.entry_code.clone(),
            running: Some(running),
            unread: Some(list),
            ..Self::default()
        }
    }

    /// `anchor` is one of [`Core::anchors`], with the address that it had in a recording.
    pub(super) fn read(
        mut list: Box<dyn BufRead + Send>,
        path: &Path,
        is_copy: bool,
        anchor: Option<(usize, u64)>,
    ) -> Result<Self, Warning> {
        let mut others = SymbolTable::default();
        let core = Core::read(&mut list, &mut others).map_err(|error| unreadable(path, error))?;
        if core.range().is_empty() {
            return Err(match is_copy {
                _ if core.lines == 0 => unreadable(path, "it lists no kernel symbols"),
                true => unreadable(path, "its addresses are hidden; copy it as root"),
                false => Warning::KernelHidden,
            });
        }
        let shift = anchor
            .and_then(|(index, then)| Some(core.anchors[index]?.wrapping_sub(then)))
            .unwrap_or(0);
        let sampled =
            |range: Range<u64>| range.start.wrapping_sub(shift)..range.end.wrapping_sub(shift);
        Ok(Self {
            range: sampled(core.range()),
            entry_code: sampled(core.entry_code.clone()),
            core,
            shift,
            unread: Some(list),
            others,
            ..Self::default()
        })
    }

    /// The start and name of the function at `address` of the kernel's own image.
    pub(super) fn in_image(&mut self, address: u64) -> Option<(u64, Arc<str>)> {
        if self.running.is_some() && self.range.contains(&address) {
            let code = self.known(address)?;
            return Some((code.range.start, code.name.clone()));
        }
        let (start, name) = self.core.get(address.wrapping_add(self.shift))?;
        Some((start.wrapping_sub(self.shift), demangle(&name)))
    }

    /// The function at an address outside the image. `bpf_functions` gives true sizes, if it is set.
    pub(super) fn outside_image(
        &mut self,
        address: u64,
        bpf_functions: Option<fn() -> Vec<Range<u64>>>,
    ) -> Option<Arc<Code>> {
        self.known(address).or_else(|| {
            let code = self.listed(address, bpf_functions)?;
            self.found.insert(code.range.clone(), code.clone());
            Some(code)
        })
    }

    /// Forgets all about the running kernel's modules and programs.
    pub(super) fn refresh(&mut self) {
        (self.others, self.found, self.bpf_ranges) = Default::default();
        self.unread = open(Path::new(PROC_KALLSYMS)).ok();
    }

    fn known(&mut self, address: u64) -> Option<Arc<Code>> {
        if let Some((_, code)) = self.found.get(address) {
            return Some(code.clone());
        }
        let code = self.running.as_mut()?.function(address)?;
        self.found.insert(code.range.clone(), code.clone());
        Some(code)
    }

    fn listed(
        &mut self,
        address: u64,
        bpf_functions: Option<fn() -> Vec<Range<u64>>>,
    ) -> Option<Arc<Code>> {
        // Modules land elsewhere at each boot.
        if self.shift != 0 {
            return None;
        }
        if let Some(mut unread) = self.unread.take()
            && kallsyms::read_others(&mut unread, self.range.clone(), &mut self.others).is_err()
        {
            self.others = SymbolTable::default();
        }
        let symbol = self.others.get(address)?;
        let text = String::from_utf8_lossy(symbol.name);
        let (name, module) = text.split_once(['\t', ' ']).unwrap_or((&text, IMAGE));
        let mut size = symbol.size;
        // Seccomp filters have no symbols, and lie among the programs that do.
        if module == BPF {
            let loaded = bpf_functions.map(|list| self.bpf_ranges.get_or_insert_with(list));
            let exact = loaded.and_then(|all| all.iter().find(|it| it.start == symbol.start));
            size = exact.map_or(size.min(MAX_GUESSED_BPF_BYTES), |it| it.end - it.start);
        }
        let name = demangle(name.as_bytes());
        let module = module.trim_start().into();
        (address - symbol.start < size).then(|| Code::new(symbol.start, size, name, module))
    }
}

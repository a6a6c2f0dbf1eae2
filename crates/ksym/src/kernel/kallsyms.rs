//! Reads `/proc/kallsyms`, a copy of it, or a `System.map`.

use std::cmp::Ordering;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use super::names::Names;
use crate::table::{Symbol, SymbolTable, underscores};

/// The symbols by which recordings say where the kernel was.
pub(crate) const ANCHORS: [&str; 2] = ["_text", "_stext"];
/// The symbols around the stubs through which interrupts enter.
pub(super) const ENTRY_CODE: [&str; 2] = ["__entry_text_start", "__entry_text_end"];
const RESERVED_FUNCTIONS: usize = 1 << 19;
const MAX_LINE_BYTES: u64 = 4096;
const PAGE: u64 = 4096;
/// No function is this long, so a larger gap is not code.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;

struct Line<'a> {
    address: u64,
    kind: u8,
    /// For a module's symbol, followed by a tab and `[module]`.
    name: &'a [u8],
}

impl<'a> Line<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let (digits, rest) = line.split_at(memchr::memchr(b' ', line)?);
        let address = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        let [b' ', kind, b' ', name @ ..] = rest else {
            return None;
        };
        Some(Self {
            address,
            kind: *kind,
            name: name.trim_ascii_end(),
        })
    }

    fn is_function(&self) -> bool {
        matches!(self.kind, b'T' | b't' | b'W' | b'w') && !is_label(self.name)
    }
}

/// Whether a symbol in code is padding, or a mark of the assembler or the linker script.
pub(super) fn is_label(name: &[u8]) -> bool {
    name.first().is_none_or(|first| b"$.".contains(first))
        || name[0] == b'_'
            && (name.starts_with(b"__pfx_")
                || name.starts_with(b"__cfi_")
                || [&b"_text_start"[..], b"_text_end", b"__text"]
                    .iter()
                    .any(|end| name.ends_with(end))
                || matches!(
                    name,
                    b"_text" | b"_stext" | b"_etext" | b"_sinittext" | b"_einittext"
                ))
}

/// The functions of the kernel's own image. There are over 100,000, so they are stored tightly.
#[derive(Default)]
pub(crate) struct Core {
    base: u64,
    /// From `base`, sorted.
    offsets: Vec<u32>,
    /// One for each offset. An empty one only marks where the previous function ends.
    names: Names,
    /// The best name so far for the last offset, and whether it is weak.
    last: (Vec<u8>, bool),
    /// The addresses of the [`ANCHORS`].
    pub anchors: [Option<u64>; 2],
    /// The stubs through which interrupts enter.
    pub entry_code: Range<u64>,
    pub lines: usize,
}

impl Core {
    /// Reads up to the end of the image's code. The kernel takes far longer to list symbols than we
    /// take to parse them, so the rest is left for whoever needs it.
    pub fn read(input: &mut dyn BufRead, others: &mut SymbolTable) -> io::Result<Self> {
        let mut core = Self {
            offsets: Vec::with_capacity(RESERVED_FUNCTIONS),
            ..Self::default()
        };
        for_each_line(input, |line| {
            core.lines += 1;
            if !core.push(&line) {
                push_other(others, &line);
            }
            line.name != b"_etext" || line.address == 0
        })?;
        core.offsets.shrink_to_fit();
        core.names.finish();
        Ok(core)
    }

    /// Returns whether `line` belongs here.
    fn push(&mut self, line: &Line<'_>) -> bool {
        if line.address == 0 || line.name.ends_with(b"]") {
            return false;
        }
        match line.name {
            b"_text" => self.anchors[0] = Some(line.address),
            b"_stext" => self.anchors[1] = Some(line.address),
            name if name == ENTRY_CODE[0].as_bytes() => self.entry_code.start = line.address,
            name if name == ENTRY_CODE[1].as_bytes() => self.entry_code.end = line.address,
            _ => {}
        }
        let is_function = line.is_function();
        if self.offsets.is_empty() {
            if !is_function {
                return true;
            }
            self.base = line.address;
        }
        let Ok(offset) = u32::try_from(line.address.wrapping_sub(self.base)) else {
            return false;
        };
        let name = if is_function { line.name } else { b"" };
        let is_weak = matches!(line.kind, b'W' | b'w');
        let (rival, rival_is_weak) = &mut self.last;
        match self.offsets.last().map(|last| offset.cmp(last)) {
            Some(Ordering::Less) => return false,
            Some(Ordering::Equal) => {
                // As the kernel orders them, so that its answers and its list give the same names.
                let order = |name: &[u8], is_weak| (name.is_empty(), is_weak, underscores(name));
                if order(rival, *rival_is_weak) <= order(name, is_weak) {
                    return true;
                }
            }
            Some(Ordering::Greater) => {
                self.names.push(rival);
                self.offsets.push(offset);
            }
            None => self.offsets.push(offset),
        }
        name.clone_into(rival);
        *rival_is_weak = is_weak;
        true
    }

    pub fn range(&self) -> Range<u64> {
        self.offsets.last().map_or(0..0, |&last| {
            self.base..self.base.saturating_add(last.into())
        })
    }

    pub fn get(&self, address: u64) -> Option<(u64, Vec<u8>)> {
        let offset = self
            .range()
            .contains(&address)
            .then(|| (address - self.base) as u32)?;
        let index = self.offsets.partition_point(|&start| start <= offset) - 1;
        let name = self.names.get(index).filter(|name| !name.is_empty())?;
        Some((self.base + u64::from(self.offsets[index]), name))
    }
}

/// The addresses of the [`ANCHORS`], which come just after any per-CPU variables.
pub(crate) fn read_anchors(input: &mut dyn BufRead) -> io::Result<[Option<u64>; 2]> {
    let mut core = Core::default();
    let mut functions = 0;
    for_each_line(input, |line| {
        core.push(&line);
        functions += usize::from(line.is_function());
        functions < 64
    })?;
    Ok(core.anchors)
}

/// Adds to `others` the remaining symbols outside `core`: those of modules, BPF programs and trampolines.
pub(crate) fn read_others(
    input: &mut dyn BufRead,
    core: Range<u64>,
    others: &mut SymbolTable,
) -> io::Result<()> {
    let mut after_data = false;
    for_each_line(input, |line| {
        // One marker is enough for a run of the image's data.
        let is_data = !line.is_function() && !line.name.ends_with(b"]");
        if !(core.contains(&line.address) || is_data && after_data) {
            push_other(others, &line);
        }
        after_data = is_data;
        true
    })?;
    // The list has no sizes. The last function of a module can only be trusted to the end of its page.
    others.finish(|symbol, next| {
        let gap = next.map_or(u64::MAX, |next| next.start - symbol.start);
        if gap <= MAX_FUNCTION_BYTES {
            gap
        } else if symbol.name.starts_with(b"bpf_prog_") {
            // Far past any page. The caller asks the kernel for the true size.
            MAX_FUNCTION_BYTES
        } else {
            PAGE - symbol.start % PAGE
        }
    });
    Ok(())
}

fn push_other(others: &mut SymbolTable, line: &Line<'_>) {
    if line.address != 0 {
        let name = if line.is_function() { line.name } else { b"" };
        others.push(Symbol {
            start: line.address,
            size: 0,
            name,
        });
    }
}

/// Calls `visit` for each well-formed line until it returns false.
fn for_each_line(
    input: &mut dyn BufRead,
    mut visit: impl FnMut(Line<'_>) -> bool,
) -> io::Result<()> {
    let mut text = Vec::new();
    loop {
        let buffer = input.fill_buf()?;
        let more = match memchr::memchr(b'\n', buffer) {
            Some(end) => {
                let more = Line::parse(&buffer[..end]).is_none_or(&mut visit);
                input.consume(end + 1);
                more
            }
            None => {
                text.clear();
                let len = input.take(MAX_LINE_BYTES).read_until(b'\n', &mut text)?;
                if len as u64 == MAX_LINE_BYTES {
                    return Err(io::Error::other("it is not a list of kernel symbols"));
                }
                len > 0 && Line::parse(&text).is_none_or(&mut visit)
            }
        };
        if !more {
            return Ok(());
        }
    }
}

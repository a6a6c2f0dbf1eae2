//! Names the frames in a payload, from the functions in the kernel's log.

use std::ops::Range;
use std::sync::Arc;

use ebpf::Record;
use rustc_hash::FxHashMap;

use crate::copy::GIL_BYTES;
use crate::shared::{
    self, CHUNK_BYTES, CHUNK_WORDS, CopiedFrame, FunctionHeader, LOG_CHUNKS, MAX_TEXT_BYTES, Maps,
    Trailer, frame_flag, stack_flag,
};
use crate::{Interpreters, LineTable, locked};

/// The functions that are remembered take up to twice this.
const GENERATION_BYTES: usize = 2 << 20;

/// A Python function, class body or module.
#[derive(Debug)]
pub struct Function {
    /// Qualified from 3.11 on.
    pub name: Arc<str>,
    /// As the interpreter has it, which may be no path, such as `<string>`.
    pub file: Arc<str>,
    minor_version: u8,
    first_line: i32,
    lines: LineTable,
}

/// One call of a function.
#[derive(Clone, Debug)]
pub struct Frame {
    /// `None` if its memory could not be read.
    pub function: Option<Arc<Function>>,
    /// The line that it is at.
    pub line: Option<u32>,
    /// Which native call of the interpreter's loop runs it, counted from the innermost.
    pub loop_index: usize,
}

/// What a thread does for the interpreter itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It runs the cycle collector.
    Collecting,
    /// It sleeps until the GIL changes hands.
    WaitingForGil,
}

/// A thread's Python frames at one instant.
#[derive(Clone, Debug, Default)]
pub struct CallStack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// How many native calls of the interpreter's loop run them.
    pub loops: usize,
    /// Whether outer frames are missing.
    pub is_cut: bool,
    /// What the innermost frame was interrupted for.
    pub activity: Option<Activity>,
    /// The addresses of the GIL, if the thread holds it.
    pub held_gil: Option<Range<u64>>,
}

/// By hash. What has not been used for a whole generation is forgotten.
#[derive(Debug, Default)]
pub(crate) struct Functions {
    recent: FxHashMap<u64, Arc<Function>>,
    older: FxHashMap<u64, Arc<Function>>,
    recent_bytes: usize,
}

impl Interpreters {
    /// The frames that [`output`](Self::output) appended to the payload `raw`, if it did.
    pub fn frames(&self, raw: &[u8]) -> Option<CallStack> {
        let (copies, trailer) = self.split(raw)?;
        let has = |flag| trailer.flags & flag != 0;
        let mut stack = CallStack {
            frames: Vec::with_capacity(trailer.frames as usize),
            loops: 0,
            is_cut: has(stack_flag::CUT),
            activity: (has(stack_flag::WAITS_FOR_GIL).then_some(Activity::WaitingForGil))
                .or(has(stack_flag::COLLECTING).then_some(Activity::Collecting)),
            held_gil: trailer.held_gil(),
        };
        let mut functions = locked(&self.functions);
        for copy in copies {
            let has = |flag| copy.details & flag != 0;
            let function = functions.get(self.maps()?, copy);
            if !has(frame_flag::HIDDEN) && !function.as_ref().is_some_and(|it| it.is_shim()) {
                let with_lines = function.as_ref().filter(|_| !has(frame_flag::NO_LINE));
                stack.frames.push(Frame {
                    line: with_lines.and_then(|it| it.line(copy.details as i32)),
                    function,
                    loop_index: stack.loops,
                });
            }
            stack.loops += usize::from(has(frame_flag::ENTRY));
        }
        Some(stack)
    }

    /// Only [`CallStack::held_gil`] of a payload's frames.
    pub fn held_gil(&self, raw: &[u8]) -> Option<Range<u64>> {
        self.split(raw)?.1.held_gil()
    }

    /// Takes the functions of a payload out of the kernel's log, which newer ones overwrite. Call
    /// it as a sample leaves its ring, if that will be named much later.
    pub fn remember(&self, raw: &[u8]) {
        if let Some(((copies, _), maps)) = self.split(raw).zip(self.maps()) {
            let mut functions = locked(&self.functions);
            copies.for_each(|copy| _ = functions.get(maps, copy));
        }
    }

    fn split<'a>(
        &self,
        raw: &'a [u8],
    ) -> Option<(impl Iterator<Item = CopiedFrame> + 'a, Trailer)> {
        let magic = self.maps()?.magic;
        // The kernel pads a payload with four bytes.
        let words = raw.as_chunks::<8>().0;
        let (words, trailer) = words.split_at(words.len().checked_sub(<Trailer>::WORDS)?);
        let trailer =
            <Trailer>::from_bytes(trailer.as_flattened()).filter(|it| it.magic == magic)?;
        let len = (trailer.frames as usize).checked_mul(<CopiedFrame>::WORDS)?;
        let copies = words[words.len().checked_sub(len)?..].chunks(<CopiedFrame>::WORDS);
        Some((
            copies.filter_map(|it| Record::from_bytes(it.as_flattened())),
            trailer,
        ))
    }
}

impl Trailer {
    fn held_gil(&self) -> Option<Range<u64>> {
        let is_held = self.flags & stack_flag::HOLDS_GIL != 0;
        is_held.then(|| self.gil..self.gil.saturating_add(GIL_BYTES))
    }
}

impl Functions {
    fn get(&mut self, maps: &Maps, copy: CopiedFrame) -> Option<Arc<Function>> {
        if let Some(function) = self.recent.get(&copy.hash) {
            return Some(function.clone());
        }
        let function = self.older.remove(&copy.hash);
        let function = function.or_else(|| Function::read(maps, copy).map(Arc::new))?;
        self.recent_bytes += function.heap_bytes();
        if self.recent_bytes > GENERATION_BYTES {
            self.older = std::mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
        self.recent.insert(copy.hash, function.clone());
        Some(function)
    }
}

impl Function {
    /// `None` unless the log still has what the hash was made of.
    fn read(maps: &Maps, copy: CopiedFrame) -> Option<Self> {
        (copy.hash != 0).then(|| maps.log.share().ok())??;
        let mut chunks = (copy.details as usize >> 32..).map(|at| maps.log.read(at % LOG_CHUNKS));
        let mut first = chunks.next()?.into_iter();
        let header = <FunctionHeader>::build(&mut || first.next().unwrap_or(0));
        let mut words = header.words();
        let mut texts = [const { Vec::new() }; 3];
        for ((text, len), limit) in texts.iter_mut().zip(header.bytes).zip(MAX_TEXT_BYTES) {
            let len = Some(len).filter(|len| *len <= limit)? as usize;
            let count = len.div_ceil(CHUNK_BYTES);
            words.extend(chunks.by_ref().take(count).flatten());
            let added = &words[words.len() - count * CHUNK_WORDS..];
            text.extend(added.iter().flat_map(|word| word.to_ne_bytes()).take(len));
        }
        (shared::hash(words) == copy.hash).then_some(())?;
        let [name, file, lines] = texts;
        let minor_version = header.minor_version as u8;
        let first_line = header.first_line as i32;
        let is_whole = header.bytes[2] < MAX_TEXT_BYTES[2];
        Some(Self {
            name: decode(&name, header.widths[0]),
            file: decode(&file, header.widths[1]),
            minor_version,
            first_line,
            lines: LineTable::parse(minor_version, first_line, &lines, is_whole),
        })
    }

    /// `instruction` counts in bytes, but in 3.10 in pairs of them.
    fn line(&self, instruction: i32) -> Option<u32> {
        match instruction {
            // The function has yet to run its first instruction.
            -2 | -1 => u32::try_from(self.first_line).ok().filter(|line| *line > 0),
            ..0 => None,
            _ if self.minor_version == 10 => self.lines.line(2 * instruction.cast_unsigned()),
            _ => self.lines.line(instruction.cast_unsigned()),
        }
    }

    /// From 3.13, a frame that no traceback shows lies under the `__init__` of a new object.
    fn is_shim(&self) -> bool {
        &*self.file == "__init__" && self.name == self.file
    }

    fn heap_bytes(&self) -> usize {
        2 * size_of::<Self>() + self.name.len() + self.file.len() + self.lines.heap_bytes()
    }
}

/// A string's characters are code points of one `width`, which may be lone surrogates.
fn decode(bytes: &[u8], width: u64) -> Arc<str> {
    let points = bytes.chunks_exact(width.clamp(1, 4) as usize);
    let points = points.map(|it| {
        it.iter()
            .rev()
            .fold(0, |point, byte| point << 8 | u32::from(*byte))
    });
    let characters =
        points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER));
    String::from_iter(characters).into()
}

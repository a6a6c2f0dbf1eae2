//! Writes the names that stacks use, each once.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{KERNEL_PID, MAGIC, VERSION, tag};
use crate::code::Code;
use crate::module_id::ModuleId;
use crate::modules::Module;
use crate::table::push_number;
use crate::{Frame, Identity, Interpreted, Location, Stack, Symbolizer};

/// A chunk fits a perf.data record, whose size has 16 bits, with room to spare.
const MAX_CHUNK_BYTES: usize = 60_000;
/// Forgetting what was exported only costs repeats.
const MAX_REMEMBERED: usize = 400_000;
const USUAL_ENTRY_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Exporter {
    seen: FxHashSet<Location>,
    #[cfg(feature = "unwind")]
    walk_ends: FxHashSet<Location>,
    aliases: FxHashSet<(PathBuf, Identity, Identity)>,
    open: Chunk,
    full: VecDeque<Vec<u8>>,
}

impl Symbolizer {
    /// Names the locations of `stack` that are new, and adds them to what [`take_exported`](Self::take_exported) returns.
    pub fn export(&mut self, stack: &Stack) {
        self.processes.track_jit();
        self.export_stack(stack);
    }

    fn export_stack(&mut self, stack: &Stack) {
        if self.exporter.seen.len() > MAX_REMEMBERED {
            self.exporter.seen.clear();
            self.exporter.aliases.clear();
            #[cfg(feature = "unwind")]
            self.exporter.walk_ends.clear();
        }
        for alias in std::mem::take(&mut self.modules.aliases) {
            if self.exporter.aliases.insert(alias.clone()) {
                self.exporter.add(|chunk| {
                    let path = numbers([chunk.path(&alias.0)]);
                    chunk.entry(
                        tag::ALIAS,
                        &[path, identity(alias.1), identity(alias.2)].concat(),
                    );
                });
            }
        }
        for &location in stack.locations() {
            // A walk that has strayed ends at another address each time, and none has a name.
            if location.has_module() && self.exporter.seen.insert(location) {
                self.export_location(location, stack);
            }
        }
        #[cfg(feature = "unwind")]
        self.export_walk_end(stack);
    }

    /// Lets a reader without the file judge the walk as we did.
    #[cfg(feature = "unwind")]
    fn export_walk_end(&mut self, stack: &Stack) {
        if let Some(&last) = stack.locations().last()
            && last.has_module()
            && !self.exporter.walk_ends.contains(&last)
            && let Some(&Some(end)) = self.walks.ends.get(&last)
            && let module @ Some(_) = self.modules.get(last.module)
        {
            self.exporter.walk_ends.insert(last);
            self.exporter.add(|chunk| {
                chunk.select(last.module, module);
                let fields = [last.offset, last.is_return.into(), end as u64];
                chunk.entry(tag::WALK_END, &numbers(fields));
            });
        }
    }

    /// The next chunk of exported names, of at most 60,000 bytes, for [`import`](Self::import).
    /// A reader needs it before the samples that it is for. Call this a few times a second and at the
    /// end: it also picks up names that a JIT runtime has written only after their samples.
    pub fn take_exported(&mut self) -> Option<Vec<u8>> {
        for (pid, code, since_ns) in self.processes.late_functions(&self.files) {
            self.exporter
                .add(|chunk| chunk.function(pid, since_ns, &code));
        }
        self.exporter.take()
    }

    /// The chunks for a recording of `stacks` alone. An export that is under way stays as it is.
    pub fn export_apart<'a>(
        &mut self,
        stacks: impl IntoIterator<Item = &'a Stack>,
    ) -> Vec<Vec<u8>> {
        let under_way = std::mem::take(&mut self.exporter);
        self.modules
            .aliases
            .extend(under_way.aliases.iter().cloned());
        stacks
            .into_iter()
            .for_each(|stack| self.export_stack(stack));
        let chunks = std::iter::from_fn(|| self.exporter.take()).collect();
        let apart = std::mem::replace(&mut self.exporter, under_way);
        self.modules.aliases.extend(apart.aliases);
        chunks
    }

    fn export_location(&mut self, location: Location, stack: &Stack) {
        let frames = self.frames_once(location);
        let module = self.modules.get(location.module);
        let exporter = &mut self.exporter;
        match (location.module, module) {
            (id, Some(Module::Function(code))) => {
                // One entry serves the whole function. No location has this offset.
                let whole = Location {
                    module: id,
                    offset: u64::MAX,
                    is_return: false,
                    ..location
                };
                if exporter.seen.insert(whole) {
                    let pid = if location.kernel {
                        KERNEL_PID
                    } else {
                        stack.pid
                    };
                    exporter.add(|chunk| chunk.function(pid, stack.time_ns, code));
                }
            }
            (ModuleId::INTERPRETED, _) => {
                if let Some(frame) = self.interpreted.get(location.offset) {
                    exporter.add(|chunk| chunk.interpreted(location.offset, frame));
                }
            }
            (ModuleId::HIDDEN_KERNEL, _) => {
                exporter.add(|chunk| chunk.entry(tag::HIDDEN_KERNEL, &[]))
            }
            (ModuleId::KERNEL, _) | (_, Some(_)) => {
                // Only a monstrous nest of inlined calls overflows a chunk. Its function is still kept.
                let text_bytes = |frame: &Frame| {
                    frame
                        .symbol
                        .iter()
                        .chain(&frame.file)
                        .map(|it| it.len() + 24)
                        .sum::<usize>()
                };
                let fits = frames.iter().map(text_bytes).sum::<usize>() < MAX_CHUNK_BYTES * 3 / 4;
                let frames = if fits {
                    &frames[..]
                } else {
                    &frames[frames.len() - 1..]
                };
                exporter.add(|chunk| {
                    chunk.select(location.module, module);
                    chunk.place(location, frames);
                });
            }
            _ => {}
        }
    }
}

impl Exporter {
    fn take(&mut self) -> Option<Vec<u8>> {
        let open = || Some(std::mem::take(&mut self.open).bytes).filter(|bytes| !bytes.is_empty());
        self.full.pop_front().or_else(open)
    }

    fn add(&mut self, write: impl Fn(&mut Chunk)) {
        let before = self.open.bytes.len();
        write(&mut self.open);
        if self.open.bytes.len() > MAX_CHUNK_BYTES {
            let mut full = std::mem::take(&mut self.open).bytes;
            full.truncate(before);
            if before > 0 {
                self.full.push_back(full);
                self.add(write);
            }
        }
    }
}

#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    strings: FxHashMap<Arc<str>, u64>,
    /// Bytes hash faster than a path's components.
    paths: FxHashMap<OsString, u64>,
    selected: Option<ModuleId>,
}

impl Chunk {
    fn entry(&mut self, tag: u64, fields: &[u8]) {
        if self.bytes.is_empty() {
            self.bytes = [MAGIC, &numbers([VERSION])].concat();
        }
        push_number(&mut self.bytes, tag);
        push_number(&mut self.bytes, fields.len() as u64);
        self.bytes.extend_from_slice(fields);
    }

    fn new_string(&mut self, bytes: &[u8]) -> u64 {
        self.entry(tag::STRING, bytes);
        (self.strings.len() + self.paths.len() + 1) as u64
    }

    fn string(&mut self, text: Option<&Arc<str>>) -> u64 {
        let Some(text) = text else { return 0 };
        self.strings.get(text).copied().unwrap_or_else(|| {
            let position = self.new_string(text.as_bytes());
            *self.strings.entry(text.clone()).or_insert(position)
        })
    }

    fn select(&mut self, id: ModuleId, module: Option<&Module>) {
        if self.selected.replace(id) == Some(id) {
            return;
        }
        let Some(Module::File(file)) = module else {
            return self.entry(tag::KERNEL, &[]);
        };
        let path = self.path(&file.wanted.path);
        self.entry(
            tag::FILE,
            &[numbers([path]), identity(file.wanted.identity)].concat(),
        );
    }

    fn path(&mut self, path: &Path) -> u64 {
        let path = path.as_os_str();
        self.paths.get(path).copied().unwrap_or_else(|| {
            let position = self.new_string(path.as_encoded_bytes());
            *self.paths.entry(path.to_owned()).or_insert(position)
        })
    }

    fn function(&mut self, pid: u32, since_ns: u64, code: &Code) {
        let [name, module] = [&code.name, &code.module].map(|text| self.string(Some(text)));
        let Range { start, end } = code.range;
        self.entry(
            tag::FUNCTION,
            &numbers([pid.into(), since_ns, start, end - start, name, module]),
        );
    }

    fn interpreted(&mut self, address: u64, frame: &Interpreted) {
        let [name, file] = [&frame.symbol, &frame.file].map(|text| self.string(text.as_ref()));
        let line = frame.line.unwrap_or(0).into();
        self.entry(
            tag::INTERPRETED,
            &numbers([address, frame.runtime as u64, name, file, line]),
        );
    }

    fn place(&mut self, location: Location, frames: &[Frame]) {
        let Some(function) = frames.last() else {
            return;
        };
        let reason = function
            .symbol
            .as_ref()
            .map_or_else(|reason| *reason as u64 + 1, |_| 0);
        let offset = if function.symbol.is_ok() {
            function.offset
        } else {
            0
        };
        let mut fields = numbers([
            location.offset,
            location.is_return.into(),
            reason,
            offset,
            frames.len() as u64,
        ]);
        for frame in frames {
            let name = self.string(frame.symbol.as_ref().ok());
            let file = self.string(frame.file.as_ref());
            for number in [name, file, frame.line.unwrap_or(0).into()] {
                push_number(&mut fields, number);
            }
        }
        self.entry(tag::PLACE, &fields);
    }
}

fn identity(identity: Identity) -> Vec<u8> {
    match identity {
        Identity::Unknown => vec![0],
        Identity::BuildId(id) => [&[1], &id.0[..]].concat(),
        Identity::Inode {
            major,
            minor,
            inode,
            generation,
        } => numbers([2, major.into(), minor.into(), inode, generation]),
    }
}

fn numbers(values: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_ENTRY_BYTES);
    values
        .into_iter()
        .for_each(|value| push_number(&mut bytes, value));
    bytes
}

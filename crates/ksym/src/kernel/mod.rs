//! The kernel's code: its own image, modules, and programs that come and go.

mod kallsyms;
mod names;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Cursor};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use self::kallsyms::{ANCHORS, Core};
use crate::code::{Code, CodeMap};
use crate::demangle::demangle;
use crate::modules::ModuleId;
use crate::process::{Mapping, Space, now_ns};
use crate::ranges::RangeMap;
use crate::table::SymbolTable;
use crate::warning::{Warning, Warnings};
use crate::{BuildId, Identity, Location};

pub(crate) const IMAGE: &str = "[kernel.kallsyms]";
const BPF: &str = "[bpf]";
const MAX_IMAGE_BYTES: u64 = 256 << 20;
const MAX_GUESSED_BPF_BYTES: u64 = 4096;
const PROC_KALLSYMS: &str = "/proc/kallsyms";
/// No record tells of a module, so their list is compared this often while their code is seen.
const MODULE_CHECK_NS: u64 = 50_000_000;

/// Where the kernel's symbols may come from.
pub(crate) enum Origin {
    /// This machine's, live or if the recording is from this boot.
    Local,
    /// A file that the user named.
    File(PathBuf),
    /// A list that a recording holds.
    Text(Vec<u8>),
    /// None, since a recording names every address itself.
    Embedded,
    /// None, since they were hidden from the recorder.
    Hidden,
}

pub(crate) struct Symbols {
    core: Core,
    /// What to add to a sampled address to get one in `core`, for a list from another boot.
    shift: u64,
    /// The image's code, in sampled addresses.
    pub range: Range<u64>,
    pub entry_code: Range<u64>,
    unread: Option<Box<dyn BufRead + Send>>,
    others: SymbolTable,
    /// The entries of `others` that samples have touched.
    found: RangeMap<Arc<Code>>,
}

pub(crate) enum State {
    Unread,
    /// On another thread, since the kernel takes some 40 ms to list its symbols.
    Reading {
        thread: JoinHandle<Result<State, Warning>>,
        /// The image's code, if a recording says so and the symbols are sure to be visible.
        image: Range<u64>,
    },
    Ready(Box<Symbols>),
    Hidden,
    Missing,
}

pub(crate) struct Kernel {
    live: bool,
    origin: Origin,
    state: State,
    /// Programs that records told of; `None` where one was unloaded.
    programs: RangeMap<Option<Arc<Code>>>,
    /// What a recording's own symbols name.
    pub embedded: CodeMap,
    /// Modules as a recording lists them.
    pub modules: Space,
    /// Which of [`Core::anchors`] a recording gave, and its address then.
    anchor: Option<(usize, u64)>,
    recorded_image: Range<u64>,
    pub build_id: Option<BuildId>,
    /// See [`Options::bpf_functions`](crate::Options::bpf_functions).
    bpf_functions: fn() -> Vec<Range<u64>>,
    bpf_ranges: Option<Vec<Range<u64>>>,
    /// What the recording's boot id says, if it has one.
    same_boot: Option<bool>,
    seems_same_boot: OnceLock<bool>,
    loaded_modules: Option<Vec<(String, Range<u64>)>>,
    modules_checked_ns: u64,
}

impl Kernel {
    pub fn new(
        live: bool,
        origin: Origin,
        same_boot: Option<bool>,
        bpf_functions: fn() -> Vec<Range<u64>>,
    ) -> Self {
        Self {
            live,
            origin,
            state: State::Unread,
            programs: RangeMap::default(),
            embedded: CodeMap::default(),
            modules: Space::default(),
            anchor: None,
            recorded_image: 0..0,
            build_id: None,
            bpf_functions,
            bpf_ranges: None,
            same_boot,
            seems_same_boot: OnceLock::new(),
            loaded_modules: None,
            modules_checked_ns: 0,
        }
    }

    /// Takes symbols from a recording, unless the user named a file.
    pub fn offer(&mut self, origin: Origin) {
        let repeats = matches!(
            (&self.origin, &origin),
            (Origin::Embedded, Origin::Embedded)
        );
        if !matches!(self.origin, Origin::File(_)) && !repeats {
            (self.origin, self.state) = (origin, State::Unread);
        }
    }

    pub fn map(&mut self, mapping: Mapping) {
        let name = mapping.path.as_os_str().as_encoded_bytes();
        let Some(anchor) = name.strip_prefix(IMAGE.as_bytes()) else {
            return self.modules.map(mapping, 0);
        };
        // The offset field holds the address of the symbol that ends the name.
        if let Some(index) = ANCHORS.iter().position(|name| name.as_bytes() == anchor) {
            self.anchor = self
                .anchor
                .or(Some((index, mapping.file_offset)).filter(|it| it.1 != 0));
        }
        // Old recordings let the image span the modules too.
        if mapping.start == mapping.file_offset && mapping.len <= MAX_IMAGE_BYTES {
            self.recorded_image = mapping.range();
        }
        if let Identity::BuildId(id) = mapping.identity {
            self.build_id = Some(id);
        }
    }

    pub fn load_program(&mut self, range: Range<u64>, name: Option<&[u8]>) {
        let code = name.map(|name| {
            let module = if name.starts_with(b"bpf_") {
                BPF
            } else {
                IMAGE
            };
            Code::new(
                range.start,
                range.end - range.start,
                demangle(name),
                module.into(),
            )
        });
        self.programs.insert(range, code);
    }

    /// Forgets what may have been unloaded unnoticed.
    pub fn distrust(&mut self) {
        self.programs = RangeMap::default();
        (self.loaded_modules, self.modules_checked_ns) = (Some(vec![Default::default()]), 0);
    }

    /// Whether the addresses are those of the running kernel.
    pub fn is_this_boot(&self) -> bool {
        // Without a boot id, the same build at the same random address has to do.
        let seems_so = || {
            let Some(((index, address), id)) = self.anchor.zip(self.build_id) else {
                return false;
            };
            local_build_id() == Some(id) && local_anchors()[index] == Some(address)
        };
        self.live
            || self
                .same_boot
                .unwrap_or_else(|| *self.seems_same_boot.get_or_init(seems_so))
    }

    /// The symbols, which may still be being read.
    #[inline]
    pub fn state(&mut self, warnings: &Warnings) -> &State {
        if let State::Unread = self.state {
            self.state = settle(self.start_reading(), warnings);
        }
        &self.state
    }

    /// The symbols, once they have been read.
    pub fn wait(&mut self, warnings: &Warnings) -> &State {
        if let State::Reading { .. } = self.state(warnings)
            && let State::Reading { thread, .. } =
                std::mem::replace(&mut self.state, State::Missing)
        {
            let result = thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.state = settle(result, warnings);
        }
        &self.state
    }

    fn start_reading(&mut self) -> Result<State, Warning> {
        let is_local = matches!(self.origin, Origin::Local);
        if is_local && !self.is_this_boot() {
            return Err(Warning::OtherKernel);
        }
        let (path, is_copy) = match &self.origin {
            Origin::File(path) => (path.clone(), true),
            _ => (PROC_KALLSYMS.into(), false),
        };
        let input = match &mut self.origin {
            Origin::Embedded => return Ok(State::Missing),
            Origin::Hidden => return Err(Warning::KernelHidden),
            Origin::Text(text) => Box::new(Cursor::new(std::mem::take(text))),
            Origin::File(_) | Origin::Local => {
                open(&path).map_err(|error| unreadable(&path, error))?
            }
        };
        if self.live {
            self.modules_changed();
        }
        let is_visible = is_local && !self.live && local_anchors() != [None; 2];
        let image = if is_visible {
            self.recorded_image.clone()
        } else {
            0..0
        };
        let (anchor, source) = (self.anchor, path.clone());
        let thread = std::thread::Builder::new()
            .spawn(move || Symbols::read(input, &source, is_copy, anchor));
        Ok(State::Reading {
            thread: thread.map_err(|error| unreadable(&path, error))?,
            image,
        })
    }

    /// `location` as it would be had the symbols been there: see [`pending`].
    pub fn settled(&mut self, location: Location, warnings: &Warnings) -> Location {
        let start = self.recorded_image.start;
        let (callee, address) = (
            start + (location.offset >> 32),
            start + (location.offset & 0xffff_ffff),
        );
        let was_interrupted =
            matches!(self.wait(warnings), State::Ready(it) if it.entry_code.contains(&callee));
        Location {
            module: ModuleId::KERNEL,
            offset: address,
            is_return: !was_interrupted,
            kernel: true,
        }
    }

    /// The start and name of the function at `address` of the kernel's own image.
    pub fn symbol(&mut self, address: u64, warnings: &Warnings) -> Option<Option<(u64, Arc<str>)>> {
        let State::Ready(symbols) = self.wait(warnings) else {
            return None;
        };
        let found = symbols.core.get(address.wrapping_add(symbols.shift));
        Some(found.map(|(start, name)| (start.wrapping_sub(symbols.shift), demangle(&name))))
    }

    /// The function at an address outside the kernel's own image.
    pub fn function(&mut self, address: u64, time_ns: u64) -> Option<Arc<Code>> {
        if let Some((_, program)) = self.programs.get(address) {
            return program.clone();
        } else if let Some(code) = self.embedded.get(address, time_ns) {
            return Some(code.clone());
        }
        let is_local = matches!(self.origin, Origin::Local);
        let due = self.live && time_ns > self.modules_checked_ns + MODULE_CHECK_NS;
        let outdated = is_local && (due || self.loaded_modules.is_none()) && self.modules_changed();
        let State::Ready(symbols) = &mut self.state else {
            return None;
        };
        if outdated {
            (symbols.others, symbols.found, self.bpf_ranges) = Default::default();
            symbols.unread = open(Path::new(PROC_KALLSYMS)).ok();
        }
        if let Some((_, code)) = symbols.found.get(address) {
            return Some(code.clone());
        }
        // Modules land elsewhere at each boot.
        if symbols.shift != 0 {
            return None;
        }
        if let Some(mut unread) = symbols.unread.take()
            && kallsyms::read_others(&mut unread, symbols.core.range(), &mut symbols.others)
                .is_err()
        {
            symbols.others = SymbolTable::default();
        }
        let symbol = symbols.others.get(address)?;
        let text = String::from_utf8_lossy(symbol.name);
        let (name, module) = text.split_once(['\t', ' ']).unwrap_or((&text, IMAGE));
        // What is loaded now says nothing about a recording's programs, nor about modules that have moved.
        let still_loaded = || {
            let recorded = self
                .modules
                .get(address)
                .map(|(_, mapped)| mapped.mapping.start);
            let mut loaded = self.loaded_modules.iter().flatten();
            loaded.any(|(name, range)| {
                name == module.trim_matches(['[', ']']) && Some(range.start) == recorded
            })
        };
        if is_local && !self.live && module != IMAGE && !still_loaded() {
            return None;
        }
        // Seccomp filters have no symbols, and lie among the programs that do.
        let exact = (is_local && module == BPF).then(|| {
            let ranges = self.bpf_ranges.get_or_insert_with(self.bpf_functions);
            Some(ranges.iter().find(|range| range.start == symbol.start)?.end - symbol.start)
        });
        let guess = if module == BPF {
            symbol.size.min(MAX_GUESSED_BPF_BYTES)
        } else {
            symbol.size
        };
        let size = exact.flatten().unwrap_or(guess);
        if address - symbol.start >= size {
            return None;
        }
        let code = Code::new(
            symbol.start,
            size,
            demangle(name.as_bytes()),
            module.trim_start().into(),
        );
        symbols.found.insert(code.range.clone(), code.clone());
        Some(code)
    }

    /// Reads the list of modules, and says whether it differs from the last one read.
    fn modules_changed(&mut self) -> bool {
        self.modules_checked_ns = now_ns();
        let now = loaded_modules();
        self.loaded_modules
            .replace(now.clone())
            .is_some_and(|before| before != now)
    }
}

impl Symbols {
    fn read(
        mut input: Box<dyn BufRead + Send>,
        path: &Path,
        is_copy: bool,
        anchor: Option<(usize, u64)>,
    ) -> Result<State, Warning> {
        let mut others = SymbolTable::default();
        let core = Core::read(&mut input, &mut others).map_err(|error| unreadable(path, error))?;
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
        let (range, entry_code) = (sampled(core.range()), sampled(core.entry_code.clone()));
        let (unread, found) = (Some(input), RangeMap::default());
        Ok(State::Ready(Box::new(Self {
            core,
            shift,
            range,
            entry_code,
            unread,
            others,
            found,
        })))
    }
}

/// The location of a return address in `image`, while the symbols are being read.
///
/// One that may be a function's start is either just past a call that never returns, or where an
/// interrupt struck. Only the symbols can tell from the `callee`, so that is kept too.
#[inline]
pub(crate) fn pending(image: &Range<u64>, callee: u64, address: u64) -> Option<Location> {
    (address.is_multiple_of(16) && image.contains(&callee)).then(|| Location {
        module: ModuleId::PENDING_KERNEL,
        offset: (callee - image.start) << 32 | (address - image.start),
        is_return: true,
        kernel: true,
    })
}

fn settle(result: Result<State, Warning>, warnings: &Warnings) -> State {
    result.unwrap_or_else(|warning| {
        let state = if warning == Warning::KernelHidden {
            State::Hidden
        } else {
            State::Missing
        };
        warnings.add(warning);
        state
    })
}

fn unreadable(path: &Path, cause: impl ToString) -> Warning {
    Warning::KernelUnreadable {
        path: path.to_owned(),
        cause: cause.to_string(),
    }
}

fn open(path: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    Ok(Box::new(BufReader::with_capacity(
        32 << 10,
        File::open(path)?,
    )))
}

fn loaded_modules() -> Vec<(String, Range<u64>)> {
    let module = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let start = u64::from_str_radix(fields.get(5)?.strip_prefix("0x")?, 16).ok()?;
        Some((
            fields[0].to_owned(),
            start..start.saturating_add(fields[1].parse().ok()?),
        ))
    };
    fs::read_to_string("/proc/modules")
        .unwrap_or_default()
        .lines()
        .filter_map(module)
        .collect()
}

fn local_anchors() -> [Option<u64>; 2] {
    let read = |mut input| kallsyms::read_anchors(&mut input);
    open(Path::new(PROC_KALLSYMS))
        .and_then(read)
        .unwrap_or_default()
}

/// The build id of the running kernel.
fn local_build_id() -> Option<BuildId> {
    crate::elf::native_build_id(&fs::read("/sys/kernel/notes").ok()?)
}

impl Mapping {
    /// The running kernel's image and modules as recordings list them. Empty if they are hidden.
    pub fn of_kernel() -> Vec<Self> {
        let mut anchors = ANCHORS.into_iter().zip(local_anchors());
        let Some((anchor, start)) = anchors.find_map(|(name, address)| Some((name, address?)))
        else {
            return Vec::new();
        };
        let modules = loaded_modules();
        // Finding where the image ends would take reading the whole list.
        let above = modules
            .iter()
            .map(|(_, range)| range.start)
            .filter(|&module| module > start);
        let end = above
            .min()
            .unwrap_or(u64::MAX)
            .min(start.saturating_add(MAX_IMAGE_BYTES));
        let identity = local_build_id().map_or(Identity::Unknown, Identity::BuildId);
        let image = Self {
            start,
            len: end - start,
            file_offset: start,
            path: format!("{IMAGE}{anchor}").into(),
            identity,
        };
        let module = |(name, range): (String, Range<u64>)| Self {
            start: range.start,
            len: range.end - range.start,
            file_offset: 0,
            path: format!("[{name}]").into(),
            identity: Identity::Unknown,
        };
        [image]
            .into_iter()
            .chain(modules.into_iter().map(module))
            .collect()
    }
}

//! The kernel's code: its own image, modules, and programs that come and go.

mod kallsyms;
mod local;
mod names;
mod running;
mod symbols;

use std::io::Cursor;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use self::kallsyms::ANCHORS;
use self::local::{PROC_KALLSYMS, loaded_modules, local_anchors, local_build_id, open};
use self::running::Running;
use self::symbols::Symbols;
use crate::code::{Code, CodeMap};
use crate::demangle::demangle;
use crate::options::RunningKernel;
use crate::process::Space;
use crate::ranges::RangeMap;
use crate::warning::{Warning, Warnings};
use crate::{BuildId, Identity, Mapping, Options, now_ns};

pub(crate) const IMAGE: &str = "[kernel.kallsyms]";
const BPF: &str = "[bpf]";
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

pub(crate) enum State {
    Unread,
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
    /// Which of the [`ANCHORS`] a recording gave, and its address then.
    anchor: Option<(usize, u64)>,
    pub build_id: Option<BuildId>,
    bpf_functions: fn() -> Vec<Range<u64>>,
    running_kernel: fn() -> Option<Box<dyn RunningKernel>>,
    /// What the recording's boot id says, if it has one.
    same_boot: Option<bool>,
    seems_same_boot: OnceLock<bool>,
    may_be_same_boot: OnceLock<bool>,
    loaded_modules: Option<Vec<(String, Range<u64>)>>,
    modules_checked_ns: u64,
}

impl Kernel {
    pub fn new(live: bool, same_boot: Option<bool>, options: &Options) -> Self {
        Self {
            live,
            origin: options.kallsyms.clone().map_or(Origin::Local, Origin::File),
            state: State::Unread,
            programs: RangeMap::default(),
            embedded: CodeMap::default(),
            modules: Space::default(),
            anchor: None,
            build_id: None,
            bpf_functions: options.bpf_functions,
            running_kernel: options.running_kernel,
            same_boot,
            seems_same_boot: OnceLock::new(),
            may_be_same_boot: OnceLock::new(),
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
            self.origin = origin;
            self.state = State::Unread;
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
        self.loaded_modules = Some(vec![Default::default()]);
        self.modules_checked_ns = 0;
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

    /// Whether nothing that the recording says rules out the running kernel.
    pub fn may_be_this_boot(&self) -> bool {
        let is_possible = || {
            let ids = self.build_id.zip(local_build_id());
            let addresses = self
                .anchor
                .and_then(|(index, address)| Some((address, local_anchors()[index]?)));
            ids.is_none_or(|(theirs, ours)| theirs == ours)
                && addresses.is_none_or(|(theirs, ours)| theirs == ours)
        };
        self.same_boot
            .unwrap_or_else(|| *self.may_be_same_boot.get_or_init(is_possible))
    }

    /// Gets the symbols, the first time.
    #[inline]
    pub fn state(&mut self, warnings: &Warnings) -> &mut State {
        if let State::Unread = self.state {
            self.state = settle(self.load(), warnings);
        }
        &mut self.state
    }

    #[cold]
    fn load(&mut self) -> Result<State, Warning> {
        let is_local = matches!(self.origin, Origin::Local);
        if is_local && !self.is_this_boot() {
            return Err(Warning::OtherKernel);
        }
        let (path, is_copy) = match &self.origin {
            Origin::File(path) => (path.clone(), true),
            _ => (PROC_KALLSYMS.into(), false),
        };
        let list = match &mut self.origin {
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
        let running = is_local.then(self.running_kernel).flatten();
        let symbols = match running.and_then(Running::new) {
            Some(running) => Symbols::ask(running, list),
            None => Symbols::read(list, &path, is_copy, self.anchor)?,
        };
        Ok(State::Ready(Box::new(symbols)))
    }

    /// The start and name of the function at `address` of the kernel's own image.
    pub fn symbol(&mut self, address: u64, warnings: &Warnings) -> Option<Option<(u64, Arc<str>)>> {
        match self.state(warnings) {
            State::Ready(symbols) => Some(symbols.in_image(address)),
            _ => None,
        }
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
            symbols.refresh();
        }
        let code = symbols.outside_image(address, is_local.then_some(self.bpf_functions))?;
        // What is loaded now says nothing about a recording's programs, nor about modules that have moved.
        let still_loaded = || {
            let recorded = self.modules.get(address).map(|(_, it)| it.mapping.start);
            let mut loaded = self.loaded_modules.iter().flatten();
            loaded.any(|(name, range)| {
                Some(range.start) == recorded && name == code.module.trim_matches(['[', ']'])
            })
        };
        (!is_local || self.live || &*code.module == IMAGE || still_loaded()).then_some(code)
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

//! Frames that an interpreter runs, and that so have no machine address.
//!
//! Each gets a made-up address from its names. That lets it pass through stacks, call chains and
//! recordings like any other, and other tools show it as unknown.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::module_id::ModuleId;
use crate::{Frame, Location, Reason, Stack, Symbolizer};

/// The top byte of the made-up addresses, which no code can have.
const TAG: u64 = 0x70;
/// A live symbolizer forgets a frame that has not been among this many, or twice that.
const GENERATION: usize = 16_384;

/// An interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Runtime {
    /// CPython.
    Python,
}

impl Runtime {
    /// Stored symbols hold positions in this list, so it only ever grows at its end.
    pub(crate) const ALL: [Self; 1] = [Self::Python];

    /// Its name, in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Python => "python",
        }
    }
}

/// What an interpreter says about one of its frames.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interpreted {
    /// Which interpreter.
    pub runtime: Runtime,
    /// The function. Without a `file` it is no call, but a note such as `[garbage collection]`.
    pub symbol: Option<Arc<str>>,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The source line.
    pub line: Option<u32>,
}

/// By made-up address.
#[derive(Default)]
pub(crate) struct InterpretedFrames {
    recent: FxHashMap<u64, Interpreted>,
    older: FxHashMap<u64, Interpreted>,
}

impl InterpretedFrames {
    #[inline]
    pub fn get(&self, address: u64) -> Option<&Interpreted> {
        (address >> 56 == TAG).then_some(())?;
        self.recent
            .get(&address)
            .or_else(|| self.older.get(&address))
    }

    pub fn import(&mut self, address: u64, frame: Interpreted) {
        self.recent.insert(address, frame);
    }

    fn add(&mut self, frame: Interpreted) -> u64 {
        let hash = FxBuildHasher.hash_one(&frame);
        let mut addresses = (0..).map(|step| TAG << 56 | hash.wrapping_add(step) << 8 >> 8);
        let address = addresses.find(|&it| self.get(it).is_none_or(|known| *known == frame));
        let address = address.expect("there are more addresses than frames");
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.entry(address).or_insert(frame);
        address
    }

    /// The file stands in for the module, so that functions of one name stay apart.
    pub fn name(&self, location: Location) -> Option<Frame> {
        let frame = self.get(location.offset)?;
        let module = || format!("[{}]", frame.runtime.as_str()).into();
        let is_note = frame.symbol.is_some() && frame.file.is_none();
        Some(Frame {
            symbol: frame.symbol.clone().ok_or(Reason::NoSymbol),
            offset: 0,
            module: frame.file.clone().unwrap_or_else(module),
            kernel: false,
            file: frame.file.clone(),
            line: frame.line,
            inline: false,
            runtime: (!is_note).then_some(frame.runtime),
        })
    }
}

impl Location {
    /// Whether this is an interpreter's frame, or a note among those.
    #[inline]
    pub fn is_interpreted(self) -> bool {
        self.module == ModuleId::INTERPRETED
    }
}

impl Symbolizer {
    /// Whether `location` is in the stub through which `python -X perf` calls a function.
    #[cfg(feature = "unwind")]
    #[inline]
    pub(crate) fn is_python_trampoline(&self, location: Location) -> bool {
        let module = self.modules.get(location.module);
        matches!(module, Some(crate::modules::Module::Function(code)) if code.name.starts_with("py::"))
    }

    /// Puts an interpreter's frame into `stack`, at `index`.
    pub fn insert_interpreted(&mut self, stack: &mut Stack, index: usize, frame: Interpreted) {
        let address = self.interpreted.add(frame);
        let location = Location {
            module: ModuleId::INTERPRETED,
            offset: address,
            is_return: true,
            kernel: false,
        };
        stack.locations.insert(index, location);
        stack.addresses.insert(index, address);
    }
}

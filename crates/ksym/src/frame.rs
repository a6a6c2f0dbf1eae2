//! Places in code, and their names.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::module_id::ModuleId;
use crate::{Reason, Runtime};

/// A place in code: a module and an offset in it. Only its [`Symbolizer`](crate::Symbolizer) can name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub(crate) module: ModuleId,
    /// Into the file or function; the address itself where the module is neither.
    pub(crate) offset: u64,
    pub(crate) is_return: bool,
    pub(crate) kernel: bool,
}

impl Location {
    /// Whether the code runs in the kernel.
    #[inline]
    pub fn is_kernel(self) -> bool {
        self.kernel
    }

    /// Whether this is where a call will return to, rather than an interrupted instruction.
    #[inline]
    pub fn is_return(self) -> bool {
        self.is_return
    }

    /// Whether the address is known to lie in a file, a function or the kernel.
    #[inline]
    pub fn has_module(self) -> bool {
        self.module.reason().is_none()
    }

    /// An offset inside the instruction meant: what follows a call may be another line or function.
    #[inline]
    pub(crate) fn probe(self) -> u64 {
        self.offset.wrapping_sub(self.is_return.into())
    }
}

impl Hash for Location {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let module = u64::from(self.module.0) << 1 | u64::from(self.is_return);
        state.write_u64(self.offset ^ module.rotate_right(22));
    }
}

/// One function at a location. A location has one frame for each inlined call, then one for its function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The demangled name, or why there is none.
    pub symbol: Result<Arc<str>, Reason>,
    /// Bytes into the enclosing symbol; without one, into the module's file, or else the address.
    pub offset: u64,
    /// A path, or a name in brackets such as `[kernel.kallsyms]` or `[vdso]`.
    pub module: Arc<str>,
    /// Whether the code runs in the kernel.
    pub kernel: bool,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The source line; for a caller, the line of the call.
    pub line: Option<u32>,
    /// Whether this function was inlined into the next frame.
    pub inline: bool,
    /// The interpreter that runs it, unless it is machine code.
    pub runtime: Option<Runtime>,
}

impl Frame {
    /// The symbol and module of the one frame that stands for a kernel whose symbols are hidden.
    pub const HIDDEN_KERNEL: &str = "[kernel]";
}

//! Places in code, and their names.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustix::io::Errno;

use crate::modules::ModuleId;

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
}

impl Frame {
    /// The symbol and module of the one frame that stands for a kernel whose symbols are hidden.
    pub const HIDDEN_KERNEL: &str = "[kernel]";
}

/// Why a frame has no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// No executable mapping holds the address.
    Unmapped,
    /// The process exited or changed before its mappings could be read.
    ProcessGone,
    /// Records that described the process were lost.
    RecordsLost,
    /// The mapped file was not found.
    FileMissing,
    /// The mapped file, or the process's list of mappings, may not be read.
    Denied,
    /// The file at that path is not the one that was mapped.
    FileChanged,
    /// The recording has no build id or inode to check a file against.
    Unverified,
    /// The file is not a well-formed ELF file.
    Malformed,
    /// No symbol covers the address.
    NoSymbol,
    /// The code was generated at run time, and no perf map or jitdump names it.
    NoJitSymbol,
    /// The kernel's symbols are not at hand.
    NoKernelSymbols,
    /// The code ran in a guest or a hypervisor.
    Guest,
    /// The location is from so long ago that a live symbolizer has dropped its module.
    Expired,
    /// No descriptor was left for opening the mapped file.
    OutOfDescriptors,
}

impl Reason {
    /// Stored symbols hold positions in this list, so it only ever grows at its end.
    pub(crate) const ALL: [Self; 14] = [
        Self::Unmapped,
        Self::ProcessGone,
        Self::RecordsLost,
        Self::FileMissing,
        Self::Denied,
        Self::FileChanged,
        Self::Unverified,
        Self::Malformed,
        Self::NoSymbol,
        Self::NoJitSymbol,
        Self::NoKernelSymbols,
        Self::Guest,
        Self::Expired,
        Self::OutOfDescriptors,
    ];

    /// A few stable words, for people and scripts.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unmapped => "not mapped",
            Self::ProcessGone => "process gone",
            Self::RecordsLost => "records lost",
            Self::FileMissing => "file not found",
            Self::Denied => "permission denied",
            Self::FileChanged => "file differs from the one mapped",
            Self::Unverified => "no build id recorded",
            Self::Malformed => "malformed file",
            Self::NoSymbol => "no symbol",
            Self::NoJitSymbol => "no JIT symbol",
            Self::NoKernelSymbols => "no kernel symbols",
            Self::Guest => "guest code",
            Self::Expired => "module expired",
            Self::OutOfDescriptors => "too many open files",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl From<std::io::Error> for Reason {
    fn from(error: std::io::Error) -> Self {
        match (error.kind(), Errno::from_io_error(&error)) {
            (std::io::ErrorKind::PermissionDenied, _) => Self::Denied,
            (_, Some(Errno::MFILE | Errno::NFILE)) => Self::OutOfDescriptors,
            _ => Self::FileMissing,
        }
    }
}

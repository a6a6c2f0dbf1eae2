//! Why a frame has no name.

use std::fmt;

use rustix::io::Errno;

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

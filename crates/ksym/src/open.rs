//! Opens and reads files that other users control, without blocking and without mapping them.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// One read of a file this small costs less than several of its parts.
const MAX_COPIED_BYTES: u64 = 32 << 10;
/// A sparse file can claim any size.
pub(crate) const MAX_READ_BYTES: u64 = 1 << 30;

/// Whether the last part of a path may be a symlink: only if the contents get checked.
#[derive(Clone, Copy)]
pub(crate) enum Links {
    Follow,
    Refuse,
}

/// The root folder that a task sees.
pub(crate) fn root_of(task: u32) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(
        format!("/proc/{task}/root"),
        HANDLE,
        Mode::empty(),
    )?)
}

/// The `/tmp` inside `root`.
pub(crate) fn tmp_of(root: &OwnedFd) -> Option<OwnedFd> {
    let flags = HANDLE | OFlags::DIRECTORY | OFlags::NOFOLLOW;
    rustix::fs::openat(root, "tmp", flags, Mode::empty()).ok()
}

/// Opens `path`, inside `root` if there is one. Anything but a regular file is `InvalidInput`.
pub(crate) fn regular(root: Option<&OwnedFd>, path: &Path, links: Links) -> io::Result<File> {
    let open = |flags: OFlags| {
        let flags = match links {
            Links::Follow => flags,
            Links::Refuse => flags | OFlags::NOFOLLOW,
        };
        let Some(root) = root else {
            return rustix::fs::openat(CWD, path, flags, Mode::empty());
        };
        match rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
            // Before Linux 5.6, or under a seccomp filter of that age.
            Err(Errno::NOSYS | Errno::PERM) => {
                let relative = path.strip_prefix("/").unwrap_or(path);
                rustix::fs::openat(root, relative, flags, Mode::empty())
            }
            result => result,
        }
    };
    // Merely opening a device or a FIFO has effects, so look first.
    let handle = require_regular(open(HANDLE)?)?;
    match File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
            Ok(require_regular(open(flags)?)?.into())
        }
        result => result,
    }
}

fn require_regular<F: AsFd>(file: F) -> io::Result<F> {
    match FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) {
        FileType::RegularFile => Ok(file),
        _ => Err(ErrorKind::InvalidInput.into()),
    }
}

/// Changes when a file is written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let size = metadata.len();
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self { size, modified }
    }
}

/// The bytes of a file as it was when opened. Once it changes, every read fails.
///
/// A mapping would be simpler, but raises SIGBUS when the file shrinks.
pub(crate) enum Source {
    File {
        file: File,
        stamp: Stamp,
        changed: AtomicBool,
    },
    Memory(Vec<u8>, Option<Stamp>),
}

impl Source {
    pub fn new(file: File) -> io::Result<Self> {
        let stamp = Stamp::of(&file.metadata()?);
        let changed = AtomicBool::new(false);
        let source = Self::File {
            file,
            stamp,
            changed,
        };
        let whole = (stamp.size <= MAX_COPIED_BYTES).then(|| source.read(0, stamp.size));
        Ok(whole
            .flatten()
            .map_or(source, |bytes| Self::Memory(bytes, Some(stamp))))
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::File { stamp, .. } => stamp.size,
            Self::Memory(bytes, _) => bytes.len() as u64,
        }
    }

    pub fn stamp(&self) -> Option<Stamp> {
        match self {
            Self::File { stamp, .. } => Some(*stamp),
            Self::Memory(_, stamp) => *stamp,
        }
    }

    /// Whether a read has found the file changed.
    pub fn has_changed(&self) -> bool {
        matches!(self, Self::File { changed, .. } if changed.load(Ordering::Relaxed))
    }

    /// What the open file is like now, unless it was written to. A copy in memory cannot say.
    pub fn metadata_if_unchanged(&self) -> Option<Metadata> {
        let Self::File { file, stamp, .. } = self else {
            return None;
        };
        file.metadata().ok().filter(|now| Stamp::of(now) == *stamp)
    }

    pub fn holds(&self, offset: u64, len: u64) -> bool {
        offset.checked_add(len).is_some_and(|end| end <= self.len())
    }

    pub fn read(&self, offset: u64, len: u64) -> Option<Vec<u8>> {
        if len > MAX_READ_BYTES || !self.holds(offset, len) {
            return None;
        }
        match self {
            Self::Memory(bytes, _) => Some(bytes[offset as usize..][..len as usize].to_vec()),
            Self::File { file, changed, .. } => {
                let mut bytes = vec![0; len as usize];
                let intact = file.read_exact_at(&mut bytes, offset).is_ok()
                    && self.metadata_if_unchanged().is_some();
                changed.fetch_or(!intact, Ordering::Relaxed);
                intact.then_some(bytes)
            }
        }
    }
}

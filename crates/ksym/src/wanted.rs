//! The file that a mapping named, and the proof by inode that an open file is that one.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::open::Source;
use crate::{Identity, procfs};

/// On these, `stat` and the kernel's mappings disagree about a file's device.
const OVERLAYFS: u32 = 0x794c_7630;
const BTRFS: u32 = 0x9123_683e;
/// File times come from a coarser clock than a record's.
const CLOCK_SLACK: Duration = Duration::from_millis(20);

/// Who keeps a file open, so that its inode cannot have been reused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Nobody,
    /// The process, as its program.
    Process,
    /// The process, at the addresses of the wanted mapping.
    Mapping,
}

/// The file that a mapping named.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub path: PathBuf,
    pub identity: Identity,
    /// A file known only by its inode may have been overwritten if it changed after this.
    pub mapped_at: Option<SystemTime>,
    /// Tasks that, if they still run, probably see the same root folder. The first one made the mapping.
    pub tasks: Vec<u32>,
    pub range: Range<u64>,
    pub file_offset: u64,
}

impl Wanted {
    /// Whether `source`, which is open and so keeps its inode's number, is the very file meant.
    pub fn is(&self, source: &Source) -> bool {
        source.metadata_if_unchanged().is_some_and(|now| {
            self.identity.inode() == Some((now.dev(), now.ino())) && !self.was_rewritten(&now)
        })
    }

    /// Whether `file` has the wanted inode, and cannot have been given other contents since.
    pub fn has_inode_of(&self, file: &File, holder: Holder) -> io::Result<bool> {
        let Some((device, inode)) = self.identity.inode() else {
            return Ok(false);
        };
        let metadata = file.metadata()?;
        let is_rewritten = self.was_rewritten(&metadata);
        let is_on = |kind| rustix::fs::fstatfs(file).is_ok_and(|fs| fs.f_type as u32 == kind);
        let is_same = if metadata.ino() == inode {
            metadata.dev() == device || is_on(OVERLAYFS) || is_on(BTRFS)
        } else {
            // Once overlayfs has copied a file up, as for a chmod, `stat` still gives the original's
            // inode, and older kernels give the copy's for a mapping. Later ones do so in their
            // records alone, and there only the process can vouch for the file.
            is_on(OVERLAYFS)
                && (holder == Holder::Mapping && !is_rewritten && self.is_path_of(file)
                    || inode_when_mapped(file) == Some((device, inode)))
        };
        Ok(is_same && (holder != Holder::Nobody || !is_rewritten))
    }

    fn is_path_of(&self, file: &File) -> bool {
        let path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        path.is_ok_and(|path| path == self.path)
    }

    fn was_rewritten(&self, metadata: &Metadata) -> bool {
        self.mapped_at
            .is_some_and(|at| changed_at(metadata) > at + CLOCK_SLACK)
    }
}

/// The change time, which unlike the modification time cannot be set back.
fn changed_at(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

/// The device and inode that `/proc` shows for a mapping of `file`. The mapping is never read.
fn inode_when_mapped(file: &File) -> Option<(u64, u64)> {
    let map = memmap2::MmapOptions::new()
        .len(1)
        .map_raw_read_only(file)
        .ok()?;
    let mappings = procfs::read_maps("self", false).ok()?;
    let own = mappings.iter().find(|it| it.start == map.as_ptr() as u64)?;
    own.identity.inode()
}

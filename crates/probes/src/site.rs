//! One instruction in a file.

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file that stays open for as long as a site in it is known.
#[derive(Debug)]
pub(crate) struct OpenFile {
    pub path: PathBuf,
    /// Its device and inode.
    pub id: (u64, u64),
    handle: File,
}

impl OpenFile {
    pub fn new(file: &File, path: &Path) -> io::Result<Self> {
        let status = file.metadata()?;
        Ok(Self {
            path: path.into(),
            id: (status.dev(), status.ino()),
            handle: file.try_clone()?,
        })
    }
}

/// An instruction that can be probed. It displays as `0xOFFSET@PATH`.
#[derive(Clone, Debug)]
pub struct Site {
    pub(crate) file: Arc<OpenFile>,
    /// Where in its file it lies.
    pub offset: u64,
}

impl Site {
    /// The file's path, as the target sees it.
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// A path that leads this process to the file, and that tracefs accepts, while the site exists.
    ///
    /// The file may be deleted, or in a container.
    pub fn path_for_kernel(&self) -> String {
        let is_same = |path: &&str| {
            let status = fs::metadata(path);
            status.is_ok_and(|it| (it.dev(), it.ino()) == self.file.id)
        };
        let is_plain = |path: &&str| path.bytes().all(|it| it.is_ascii_graphic() && it != b'#');
        match self.path().to_str().filter(is_plain).filter(is_same) {
            Some(path) if path.starts_with('/') => path.into(),
            _ => format!("/proc/self/fd/{}", self.file.handle.as_raw_fd()),
        }
    }

    /// Its place in a definition for tracefs, with the offset of a USDT probe's `semaphore`.
    pub fn place(&self, semaphore: Option<u64>) -> String {
        let semaphore = semaphore.map_or(String::new(), |offset| format!("({offset:#x})"));
        format!("{}:{:#x}{semaphore}", self.path_for_kernel(), self.offset)
    }

    pub(crate) fn key(&self) -> ((u64, u64), u64) {
        (self.file.id, self.offset)
    }
}

impl PartialEq for Site {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl fmt::Display for Site {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}@{}", self.offset, self.path().display())
    }
}

/// Sorts `sites`, and drops repeats.
pub(crate) fn distinct(mut sites: Vec<Site>) -> Vec<Site> {
    sites.sort_by_key(Site::key);
    sites.dedup();
    sites
}

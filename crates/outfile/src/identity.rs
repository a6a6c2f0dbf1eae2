//! Tells whether two names lead to one file.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Stat};

use crate::place::Place;

/// Equal for all names of one regular file or pipe, also before it exists.
///
/// Devices, sockets and folders have none, since they can be shared without harm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity(Key);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Key {
    File(Inode),
    /// A free name in this folder.
    Vacancy(Inode, OsString),
    /// Its folder does not exist either.
    Path(PathBuf),
}

type Inode = (u64, u64);

impl Identity {
    /// The file that `path` leads to, or would create.
    pub fn of(path: &Path) -> Option<Self> {
        match fs::stat(path) {
            Ok(status) => Self::of_status(&status),
            Err(errno) if errno.kind() != ErrorKind::NotFound => None,
            Err(_) => match Place::find(path.components().as_path()) {
                Ok(place) => Self::of_vacancy(place),
                Err(_) => Some(Self(Key::Path(std::path::absolute(path).ok()?))),
            },
        }
    }

    /// The file that is open as `descriptor`.
    pub fn of_open(descriptor: impl AsFd) -> Option<Self> {
        Self::of_status(&fs::fstat(descriptor).ok()?)
    }

    /// The file that [`Pending::commit_keeping_old`](crate::Pending::commit_keeping_old) would replace
    /// with the present contents of `path`.
    pub fn of_old(path: &Path) -> Option<Self> {
        let mut place = Place::find(path).ok()?;
        if place.status().ok()?.st_size == 0 {
            return None;
        }
        place.name.push(".old");
        match place.status() {
            Ok(status) => Self::of_status(&status),
            Err(_) => Self::of_vacancy(place),
        }
    }

    fn of_status(status: &Stat) -> Option<Self> {
        let file_type = FileType::from_raw_mode(status.st_mode);
        matches!(file_type, FileType::RegularFile | FileType::Fifo)
            .then_some(Self(Key::File((status.st_dev, status.st_ino))))
    }

    fn of_vacancy(place: Place) -> Option<Self> {
        let folder = fs::fstat(&place.folder).ok()?;
        let inode = (folder.st_dev, folder.st_ino);
        Some(Self(Key::Vacancy(inode, place.name)))
    }
}

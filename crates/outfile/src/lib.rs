//! Creates result files safely, also as root in a folder that other users control.
//!
//! Nothing is written through another user's symlink, FIFO or hard link. Under sudo, what is
//! created belongs to the user who ran sudo. Every error names its path.
#![forbid(unsafe_code)]

mod place;

use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;

use place::{Occupant, Place};

/// Who may read a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Mode 0600, for anything that holds stacks or addresses.
    Private,
    /// Mode 0644.
    Public,
}

impl Access {
    fn mode(self) -> Mode {
        Mode::from_raw_mode(match self {
            Self::Private => 0o600,
            Self::Public => 0o644,
        })
    }
}

/// Creates an empty file in place of any old one. A device or FIFO is opened as it is.
pub fn create(path: &Path, access: Access) -> io::Result<File> {
    at(path, |place| match place.occupant {
        Occupant::Nothing => place.create(&place.name, access),
        Occupant::Stream => place.open_stream(),
        // A new inode shuts out whoever owns, links to or has opened the old one.
        Occupant::File => match fs::unlinkat(&place.folder, &place.name, AtFlags::empty()) {
            Ok(()) => place.create(&place.name, access),
            Err(_) => {
                let file = place.open_own_file(access)?;
                file.set_len(0)?;
                Ok(file)
            }
        },
    })
}

/// Opens a file of ours at its end, or creates it: what a log needs after it was rotated.
pub fn append(path: &Path, access: Access) -> io::Result<File> {
    at(path, |place| match place.occupant {
        Occupant::Nothing => place.create(&place.name, access),
        Occupant::Stream => place.open_stream(),
        Occupant::File => place.open_own_file(access),
    })
}

/// Creates a folder with mode 0700, and its parents, unless it exists.
pub fn create_folder(path: &Path) -> io::Result<()> {
    place::create_folder(path).map_err(|error| naming(path, &error))
}

/// A file that takes its name, in one step, only when it is committed.
///
/// Until then an older file of that name stays whole, and dropping this leaves nothing behind.
/// A device or FIFO is written directly.
#[derive(Debug)]
pub struct Pending {
    path: PathBuf,
    place: Place,
    temporary: Option<OsString>,
}

impl Pending {
    /// Returns the file to write, and the handle that gives it its name.
    pub fn create(path: &Path, access: Access) -> io::Result<(File, Self)> {
        at(path, |place| {
            let (file, temporary) = if place.occupant == Occupant::Stream {
                (place.open_stream()?, None)
            } else {
                let name = format!(".perfwhen-{:016x}.tmp", RandomState::new().hash_one(()));
                let name = OsString::from(name);
                (place.create(&name, access)?, Some(name))
            };
            let path = path.to_owned();
            Ok((
                file,
                Self {
                    path,
                    place,
                    temporary,
                },
            ))
        })
    }

    /// Whether the file is a device or a FIFO, which cannot be relied on to seek.
    pub fn is_stream(&self) -> bool {
        self.temporary.is_none()
    }

    /// Replaces the older file. The new one may still be written to afterwards.
    pub fn commit(mut self) -> io::Result<()> {
        if let Some(temporary) = &self.temporary {
            let Place { folder, name, .. } = &self.place;
            fs::renameat(folder, temporary, folder, name)
                .map_err(|errno| naming(&self.path, &errno.into()))?;
            self.temporary = None;
        }
        Ok(())
    }

    /// Like [`commit`](Self::commit), but an older file that is not empty becomes `NAME.old`.
    pub fn commit_keeping_old(self) -> io::Result<()> {
        let Place { folder, name, .. } = &self.place;
        if self.temporary.is_some()
            && fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|old| old.st_size > 0)
        {
            let mut old = name.clone();
            old.push(".old");
            match fs::renameat(folder, name, folder, &old) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => return Err(naming(&self.path.with_file_name(old), &errno.into())),
            }
        }
        self.commit()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = fs::unlinkat(&self.place.folder, temporary, AtFlags::empty());
        }
    }
}

fn at<T>(path: &Path, open: impl FnOnce(Place) -> io::Result<T>) -> io::Result<T> {
    Place::find(path)
        .and_then(open)
        .map_err(|error| naming(path, &error))
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("cannot write {}: {error}", path.display()),
    )
}

fn refused(reason: String) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, reason)
}

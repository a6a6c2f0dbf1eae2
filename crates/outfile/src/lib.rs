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
/// Nor does SIGKILL, where the file system has `O_TMPFILE`.
/// A device or FIFO is written directly.
#[derive(Debug)]
pub struct Pending {
    path: PathBuf,
    place: Place,
    draft: Draft,
}

#[derive(Debug)]
enum Draft {
    /// The result is in its place.
    None,
    Nameless(File),
    Named(OsString),
}

impl Pending {
    /// Returns the file to write, and the handle that gives it its name.
    pub fn create(path: &Path, access: Access) -> io::Result<(File, Self)> {
        at(path, |place| {
            let (file, draft) = if place.occupant == Occupant::Stream {
                (place.open_stream()?, Draft::None)
            } else if let Some(file) = place.create_nameless(access) {
                (file.try_clone()?, Draft::Nameless(file))
            } else {
                let name = temporary_name();
                (place.create(&name, access)?, Draft::Named(name))
            };
            let path = path.to_owned();
            Ok((file, Self { path, place, draft }))
        })
    }

    /// Whether the file is a device or a FIFO, which cannot be relied on to seek.
    pub fn is_stream(&self) -> bool {
        matches!(self.draft, Draft::None)
    }

    /// Replaces the older file. The new one may still be written to afterwards.
    pub fn commit(mut self) -> io::Result<()> {
        self.take_name()
            .map_err(|errno| naming(&self.path, &errno.into()))
    }

    fn take_name(&mut self) -> Result<(), Errno> {
        let Place { folder, name, .. } = &self.place;
        if let Draft::Nameless(file) = &self.draft {
            match self.place.link(file, name) {
                // Only a rename replaces a file.
                Err(Errno::EXIST) => {}
                result => return result,
            }
            let temporary = temporary_name();
            self.place.link(file, &temporary)?;
            self.draft = Draft::Named(temporary);
        }
        if let Draft::Named(temporary) = &self.draft {
            fs::renameat(folder, temporary, folder, name)?;
            self.draft = Draft::None;
        }
        Ok(())
    }

    /// Like [`commit`](Self::commit), but an older file that is not empty becomes `NAME.old`.
    pub fn commit_keeping_old(self) -> io::Result<()> {
        let Place { folder, name, .. } = &self.place;
        if !self.is_stream()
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
        if let Draft::Named(temporary) = &self.draft {
            let _ = fs::unlinkat(&self.place.folder, temporary, AtFlags::empty());
        }
    }
}

fn temporary_name() -> OsString {
    format!(".perfwhen-{:016x}.tmp", RandomState::new().hash_one(())).into()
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

//! Creates result files safely, also as root in a folder that other users control.
//!
//! Nothing is written through another user's symlink, FIFO or hard link. Under sudo, what is
//! created belongs to the user who ran sudo. Every error names its path.
//!
//! A document is a [`Pending`] file until it is whole. A [`Log`] is appended to, and never waits for
//! its reader. An [`Identity`] tells whether an output is also an input.
#![forbid(unsafe_code)]

mod identity;
mod log;
mod nonblocking;
mod place;
mod spool;

use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, Stat};
use rustix::io::Errno;

pub use identity::Identity;
pub use log::{Log, LogCheck};
pub use nonblocking::NonBlocking;
use place::{Occupant, Place};
pub use spool::Spool;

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

    /// Why an existing file must not be given such contents.
    fn objection(self, status: &Stat) -> Option<String> {
        let allowed = self.mode().as_raw_mode();
        let mode = status.st_mode & 0o777;
        if !place::is_trusted(status) {
            Some("it is another user's file".into())
        } else if status.st_nlink > 1 {
            Some("it has hard links".into())
        } else if mode & 0o066 & !allowed != 0 {
            Some(format!(
                "its mode {mode:o} lets other users read or change it (chmod {allowed:o} stops that)"
            ))
        } else {
            None
        }
    }
}

/// Creates an empty file in place of any old one. A device or FIFO is opened as it is.
pub fn create(path: &Path, access: Access) -> io::Result<File> {
    at(path, |place| match place.occupant {
        Occupant::Nothing => place.create(&place.name, access),
        Occupant::Stream => place.open_stream(),
        Occupant::File => place.replace(access),
    })
}

/// Fails where [`create`] would, and changes nothing. A device or FIFO is opened and returned.
pub fn prepare(path: &Path, access: Access) -> io::Result<Option<File>> {
    at(path, |place| match place.occupant {
        Occupant::Stream => place.open_stream().map(Some),
        _ if place.is_folder_writable() => Ok(None),
        Occupant::Nothing => place.create(&place.name, access).map(Some),
        Occupant::File => place.open_own_file().map(|_| None),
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

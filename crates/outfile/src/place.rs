//! Walks a path one descriptor at a time, so that what was checked is what gets used.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::{Access, refused};

/// The kernel's own limit on symlinks in one path.
const MAX_LINKS: usize = 40;
const LOOK: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
pub(crate) const WRITE: OFlags = OFlags::WRONLY.union(OFlags::CLOEXEC).union(OFlags::NOCTTY);

/// What has a name now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occupant {
    Nothing,
    File,
    /// A device, a FIFO, or an open descriptor such as `/dev/stdout`.
    Stream,
}

/// A name in an open folder, reached through trusted symlinks only.
#[derive(Debug)]
pub(crate) struct Place {
    pub folder: OwnedFd,
    pub name: OsString,
    pub occupant: Occupant,
}

impl Place {
    pub fn find(path: &Path) -> io::Result<Self> {
        if path.as_os_str().is_empty() {
            return Err(Errno::NOENT.into());
        }
        if path.as_os_str().as_bytes().ends_with(b"/") {
            return Err(Errno::ISDIR.into());
        }
        walk(path, false)?.ok_or_else(|| Errno::ISDIR.into())
    }

    pub fn create(&self, name: &OsStr, access: Access) -> io::Result<File> {
        self.create_with(name, OFlags::CREATE | OFlags::EXCL, access)
    }

    /// A file that vanishes with its last descriptor, unless it is given a name by [`link`](Self::link).
    /// `None` on a file system that has no such files, as NFS and FAT, or without `/proc`.
    pub fn create_nameless(&self, access: Access) -> Option<File> {
        let file = self
            .create_with(".".as_ref(), OFlags::TMPFILE, access)
            .ok()?;
        fs::stat(path_in_proc(&file)).is_ok().then_some(file)
    }

    pub fn link(&self, nameless: &File, name: &OsStr) -> Result<(), Errno> {
        fs::linkat(
            CWD,
            path_in_proc(nameless),
            &self.folder,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )
    }

    fn create_with(&self, name: &OsStr, how: OFlags, access: Access) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CLOEXEC | how;
        let file = fs::openat(&self.folder, name, flags, access.mode())?;
        // This undoes the umask. File systems without modes refuse it.
        let _ = fs::fchmod(&file, access.mode());
        give_to_sudo_user(&file);
        Ok(file.into())
    }

    pub fn status(&self) -> io::Result<Stat> {
        Ok(fs::statat(
            &self.folder,
            &self.name,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }

    pub fn is_folder_writable(&self) -> bool {
        fs::accessat(&self.folder, ".", fs::Access::WRITE_OK, AtFlags::EACCESS).is_ok()
    }

    /// Puts an empty file in place of the one that is there.
    pub fn replace(&self, access: Access) -> io::Result<File> {
        // A new inode shuts out whoever owns, links to or has opened the old one.
        if fs::unlinkat(&self.folder, &self.name, AtFlags::empty()).is_ok() {
            return self.create(&self.name, access);
        }
        let file = self.open_own_file()?;
        fs::fchmod(&file, access.mode())?;
        file.set_len(0)?;
        Ok(file)
    }

    pub fn open_file(&self, mode: OFlags) -> io::Result<File> {
        let flags = OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let flags = mode | flags | OFlags::CLOEXEC;
        let file = fs::openat(&self.folder, &self.name, flags, Mode::empty())?;
        if occupant(&fs::fstat(&file)?)? != Occupant::File {
            return Err(refused("it was replaced while it was being opened".into()));
        }
        Ok(file.into())
    }

    pub fn open_own_file(&self) -> io::Result<File> {
        let file = self.open_file(OFlags::WRONLY)?;
        let status = fs::fstat(&file)?;
        if !is_trusted(&status) || status.st_nlink > 1 {
            return Err(refused(
                "it is another user's file, or has hard links".into(),
            ));
        }
        Ok(file)
    }

    pub fn open_stream(&self) -> io::Result<File> {
        if is_proc(&self.folder)? {
            let flags = WRITE | OFlags::APPEND;
            return Ok(fs::openat(&self.folder, &self.name, flags, Mode::empty())?.into());
        }
        let file = fs::openat(
            &self.folder,
            &self.name,
            WRITE | OFlags::NOFOLLOW,
            Mode::empty(),
        )?;
        if occupant(&fs::fstat(&file)?)? != Occupant::Stream {
            return Err(refused("it was replaced while it was being opened".into()));
        }
        Ok(file.into())
    }
}

pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    match walk(path, true)? {
        None => Ok(()),
        Some(_) => Err(Errno::NOTDIR.into()),
    }
}

/// Follows `path` to its last name; `None` if that is a folder.
fn walk(path: &Path, create_folders: bool) -> io::Result<Option<Place>> {
    let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let mut folder = fs::openat(
        CWD,
        if path.is_absolute() { "/" } else { "." },
        LOOK,
        Mode::empty(),
    )?;
    let mut ahead = reversed(path);
    let mut links = 0;
    while let Some(name) = ahead.pop() {
        let is_last = ahead.is_empty();
        let entry = match fs::openat(&folder, &name, LOOK | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOENT) if create_folders => make_folder(&folder, &name)?,
            Err(Errno::NOENT) if is_last => {
                return Ok(Some(Place {
                    folder,
                    name,
                    occupant: Occupant::Nothing,
                }));
            }
            entry => entry?,
        };
        let status = fs::fstat(&entry)?;
        match FileType::from_raw_mode(status.st_mode) {
            FileType::Directory => folder = entry,
            FileType::Symlink if !is_trusted(&status) => {
                return Err(refused(format!(
                    "{} is another user's symlink",
                    name.display()
                )));
            }
            // The links in /proc lead to open files, which their text does not name.
            FileType::Symlink if is_proc(&folder)? => {
                if is_last {
                    return Ok(Some(Place {
                        folder,
                        name,
                        occupant: Occupant::Stream,
                    }));
                }
                folder = fs::openat(&folder, &name, LOOK, Mode::empty())?;
            }
            FileType::Symlink => {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
                let target = fs::readlinkat(&entry, "", Vec::new())?;
                ahead.extend(reversed(OsStr::from_bytes(target.as_bytes()).as_ref()));
            }
            _ if is_last => {
                return Ok(Some(Place {
                    folder,
                    name,
                    occupant: occupant(&status)?,
                }));
            }
            _ => return Err(Errno::NOTDIR.into()),
        }
    }
    Ok(None)
}

fn make_folder(parent: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    fs::mkdirat(parent, name, Mode::RWXU)?;
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = fs::openat(parent, name, flags, Mode::empty())?;
    give_to_sudo_user(&folder);
    Ok(folder)
}

fn occupant(status: &Stat) -> io::Result<Occupant> {
    match FileType::from_raw_mode(status.st_mode) {
        FileType::RegularFile => Ok(Occupant::File),
        FileType::CharacterDevice => Ok(Occupant::Stream),
        FileType::Fifo if is_trusted(status) => Ok(Occupant::Stream),
        FileType::Fifo => Err(refused("it is another user's FIFO".into())),
        _ => Err(refused(
            "it is not a file, a FIFO or a character device".into(),
        )),
    }
}

pub(crate) fn path_in_proc(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn is_proc(folder: &OwnedFd) -> io::Result<bool> {
    Ok(fs::fstatfs(folder)?.f_type == fs::PROC_SUPER_MAGIC)
}

/// Whether root, this user or the user who ran sudo owns it.
pub(crate) fn is_trusted(status: &Stat) -> bool {
    [Some(0), Some(geteuid().as_raw()), sudo_id("SUDO_UID")].contains(&Some(status.st_uid))
}

fn sudo_id(variable: &str) -> Option<u32> {
    let id = std::env::var(variable).ok()?.parse().ok()?;
    (geteuid().is_root() && id != u32::MAX).then_some(id)
}

fn give_to_sudo_user(file: impl AsFd) {
    if let Some(user) = sudo_id("SUDO_UID") {
        // Where owners cannot change (FAT, squashed NFS), the result is still worth having.
        let _ = fs::fchown(
            file,
            Some(Uid::from_raw(user)),
            sudo_id("SUDO_GID").map(Gid::from_raw),
        );
    }
}

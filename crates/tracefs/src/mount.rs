//! Locates the running kernel's tracefs without changing anybody's mount table.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::Error;

const USUAL_ROOT: &str = "/sys/kernel/tracing";

/// Returns tracefs's root, and the descriptor that keeps a private mount alive.
pub(crate) fn find() -> Result<(PathBuf, Option<OwnedFd>), Error> {
    let mut denied = None;
    let mut usable = |root: &PathBuf| match fs::read_dir(root.join("events")) {
        Ok(_) => true,
        Err(error) => {
            if error.kind() == ErrorKind::PermissionDenied {
                denied.get_or_insert(root.clone());
            }
            false
        }
    };
    let usual = PathBuf::from(USUAL_ROOT);
    if usable(&usual) {
        return Ok((usual, None));
    }
    let table = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    if let Some(root) = mount_points(&table, "tracefs").find(&mut usable) {
        return Ok((root, None));
    }
    let refusal = match mount_detached() {
        Ok(mount) => {
            let root = format!("/proc/self/fd/{}", mount.as_raw_fd());
            return Ok((root.into(), Some(mount)));
        }
        Err(errno) => errno,
    };
    // Last, since looking there makes the kernel mount tracefs for everybody.
    let mut in_debugfs = mount_points(&table, "debugfs").map(|root| root.join("tracing"));
    if let Some(root) = in_debugfs.find(|root| root.join("events").is_dir()) {
        return Ok((root, None));
    }
    Err(match (denied, refusal) {
        (Some(root), _) => Error::Denied(root),
        (None, Errno::NODEV) => Error::Unsupported,
        (None, errno) => Error::NotMounted(io::Error::from(errno)),
    })
}

fn mount_points<'a>(table: &'a str, file_system: &'a str) -> impl Iterator<Item = PathBuf> + 'a {
    table.lines().filter_map(move |line| {
        let mut columns = line.split(' ').skip(1);
        let point = columns.next()?;
        let kind = columns.next()?;
        (kind == file_system).then(|| Path::new(&point.replace(r"\040", " ")).into())
    })
}

/// A mount that is attached nowhere: it ends with its descriptor, which no exec inherits.
fn mount_detached() -> Result<OwnedFd, Errno> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let flags = FsMountFlags::FSMOUNT_CLOEXEC;
    fsmount(&context, flags, MountAttrFlags::empty())
}

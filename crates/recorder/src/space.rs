//! How large a recording may grow.

use std::fs::File;

use super::{Error, StopReason};

/// A tenth of the space that was free at the start stays so, within these bounds.
const SPARED_BYTES: (u64, u64) = (64 << 10, 256 << 20);

pub(super) struct Space {
    max_size: u64,
    /// The recording, and how much of its disk to spare.
    disk: Option<(File, u64)>,
}

impl Space {
    pub fn new(max_size: Option<u64>) -> Self {
        Self {
            max_size: max_size.unwrap_or(u64::MAX),
            disk: None,
        }
    }

    /// Keeps `file` from filling its disk.
    pub fn watch_disk(&mut self, file: &File) -> Result<(), Error> {
        let Some(free) = free_bytes(file) else {
            return Ok(());
        };
        let spared = (free / 10).clamp(SPARED_BYTES.0, SPARED_BYTES.1);
        if free <= spared {
            return Err(Error::NoRoom);
        }
        self.disk = Some((file.try_clone().map_err(Error::Create)?, spared));
        Ok(())
    }

    /// How many bytes may follow the `size` that are on the disk, and what happens then.
    pub fn room(&self, size: u64) -> (u64, StopReason) {
        let allowed = self.max_size.saturating_sub(size);
        match self
            .disk
            .as_ref()
            .and_then(|(file, spared)| Some(free_bytes(file)?.saturating_sub(*spared)))
        {
            Some(free) if free < allowed => (free, StopReason::DiskFull),
            _ => (allowed, StopReason::MaxSize),
        }
    }
}

/// `None` on a file system that does not tell its size.
fn free_bytes(file: &File) -> Option<u64> {
    let disk = rustix::fs::fstatvfs(file)
        .ok()
        .filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

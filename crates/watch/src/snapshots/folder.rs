//! The folder of snapshots: names them, and keeps ours within a size.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use outfile::{Access, Pending};

const PREFIX: &str = "perfwhen-";
const SUFFIX: &str = ".data";

pub(super) struct Folder {
    path: PathBuf,
    max_bytes: u64,
}

impl Folder {
    /// Creates the folder if need be, and tries it.
    pub fn open(path: &Path, max_bytes: u64) -> io::Result<Self> {
        outfile::create_folder(path)?;
        let folder = Self {
            path: std::path::absolute(path)?,
            max_bytes,
        };
        Pending::create(&folder.name(0), Access::Private).map(|_| folder)
    }

    /// The path for a snapshot of this moment. Names sort by time.
    pub fn name(&self, unix_ns: u64) -> PathBuf {
        let time = humantime::format_rfc3339_micros(
            SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns),
        );
        self.path.join(format!(
            "{PREFIX}{}{SUFFIX}",
            time.to_string().replace([':', '-'], "")
        ))
    }

    /// Writes a snapshot whole or not at all, and then deletes our oldest until the rest fit.
    pub fn save(
        &self,
        path: &Path,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        outfile::create_folder(&self.path)?;
        let (mut file, pending) = Pending::create(path, Access::Private)?;
        write(&mut file)?;
        let (bytes, limit) = (file.metadata()?.len(), self.max_bytes);
        let Some(room) = limit.checked_sub(bytes) else {
            let message = format!("its {bytes} bytes alone exceed the folder's limit of {limit}");
            return Err(io::Error::other(message));
        };
        let mut kept_bytes = 0;
        for (old, size) in self.ours()?.into_iter().rev() {
            kept_bytes += size;
            if kept_bytes > room {
                // Another watch on the same folder may have been faster.
                let _ = fs::remove_file(old);
            }
        }
        pending.commit()
    }

    /// Each snapshot with its size, oldest first.
    fn ours(&self) -> io::Result<Vec<(PathBuf, u64)>> {
        let entries = fs::read_dir(&self.path)?
            .flatten()
            .filter(|entry| entry.file_name().to_str().is_some_and(is_ours));
        let sized = entries.filter_map(|entry| {
            Some((
                entry.path(),
                entry.metadata().ok().filter(fs::Metadata::is_file)?.len(),
            ))
        });
        let mut snapshots: Vec<_> = sized.collect();
        snapshots.sort_unstable();
        Ok(snapshots)
    }
}

/// Whether `name` has exactly the shape that [`Folder::name`] gives. A renamed snapshot is the user's.
fn is_ours(name: &str) -> bool {
    let shape = name.replace(|letter: char| letter.is_ascii_digit(), "0");
    shape == format!("{PREFIX}00000000T000000.000000Z{SUFFIX}")
}

//! Finds a cgroup in the hierarchy that perf events use, be it v1 or v2.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use perfring::Scope;

use crate::Error;

/// An open cgroup, whose descriptor stands in for a pid when opening events.
#[derive(Debug)]
pub struct Cgroup(File);

impl Cgroup {
    /// Opens the cgroup's folder, or a name as in `/proc/PID/cgroup` such as `/system.slice`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let root = Self::hierarchy()?;
        let device = |folder: &Path| {
            let metadata = fs::metadata(folder).ok();
            metadata.filter(|it| it.is_dir()).map(|it| it.dev())
        };
        let below_root = root.join(path.strip_prefix("/").unwrap_or(path));
        let mut candidates = [below_root.as_path(), path].into_iter();
        match candidates.find(|folder| device(folder) == device(&root)) {
            Some(folder) => File::open(folder).map(Self).map_err(Error::file(folder)),
            None => Err(Error::NoSuchCgroup {
                path: path.into(),
                root,
            }),
        }
    }

    /// The cgroup's tasks on `cpu`.
    pub fn scope(&self, cpu: u32) -> Scope<'_> {
        let folder = &self.0;
        Scope::Cgroup { folder, cpu }
    }

    /// Where the hierarchy with the `perf_event` controller is mounted.
    pub fn hierarchy() -> Result<PathBuf, Error> {
        let path = Path::new("/proc/self/mounts");
        let mounts = fs::read(path).map_err(Error::file(path))?;
        let mounts = String::from_utf8_lossy(&mounts);
        let mut unified = None;
        for line in mounts.lines() {
            let [_, folder, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            // A v1 mount takes the controller away from v2.
            if kind == "cgroup" && options.split(',').any(|option| option == "perf_event") {
                return Ok(folder.into());
            }
            unified = unified.or((kind == "cgroup2").then_some(folder));
        }
        unified.map(PathBuf::from).ok_or(Error::NoCgroups)
    }
}

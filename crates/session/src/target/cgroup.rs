//! Finds a cgroup in the hierarchy that perf events use, be it v1 or v2.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use perfring::Scope;

use crate::Error;

/// An open cgroup, whose descriptor stands in for a pid when opening events.
#[derive(Clone, Debug)]
pub struct Cgroup {
    folder: Arc<File>,
    path: PathBuf,
    id: u64,
    mount: Mount,
}

/// The mount of the hierarchy that has the `perf_event` controller.
#[derive(Clone, Debug)]
struct Mount {
    point: PathBuf,
    /// The name of the cgroup at `point`. In a container it need not be `/`.
    root: PathBuf,
    is_v2: bool,
}

impl Mount {
    fn find() -> Result<Self, Error> {
        let mounts = fs::read("/proc/self/mountinfo").map_err(Error::during("list the mounts"))?;
        let mut unified = None;
        for line in String::from_utf8_lossy(&mounts).lines() {
            let fields: Vec<_> = line.split(' ').collect();
            let [_, _, _, root, point, .., kind, _, options] = fields[..] else {
                continue;
            };
            let mount = || Self {
                point: point.into(),
                root: root.into(),
                is_v2: kind == "cgroup2",
            };
            // A v1 mount takes the controller away from v2.
            if kind == "cgroup" && options.split(',').any(|option| option == "perf_event") {
                return Ok(mount());
            }
            unified = unified.or((kind == "cgroup2").then(mount));
        }
        unified.ok_or(Error::NoCgroups)
    }
}

impl Cgroup {
    /// Opens the cgroup's folder, or a name as in `/proc/PID/cgroup` such as `/system.slice`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mount = Mount::find()?;
        let device = |folder: &Path| {
            let metadata = fs::metadata(folder).ok();
            metadata.filter(|it| it.is_dir()).map(|it| it.dev())
        };
        let below_root = path.strip_prefix(&mount.root).or(path.strip_prefix("/"));
        let by_name = mount.point.join(below_root.unwrap_or(path));
        let mut candidates = [by_name.as_path(), path].into_iter();
        match candidates.find(|folder| device(folder) == device(&mount.point)) {
            Some(folder) => Self::at(folder, mount).map_err(Error::during("open the cgroup")),
            None => Err(Error::NoSuchCgroup {
                path: path.into(),
                root: mount.point,
            }),
        }
    }

    fn at(path: &Path, mount: Mount) -> std::io::Result<Self> {
        let folder = File::open(path)?;
        Ok(Self {
            id: folder.metadata()?.ino(),
            folder: Arc::new(folder),
            path: path.canonicalize()?,
            mount,
        })
    }

    /// The cgroup that has this one's path now.
    pub(crate) fn reopen(&self) -> Option<Self> {
        Self::at(&self.path, self.mount.clone()).ok()
    }

    /// The folders above it, nearest first.
    pub(crate) fn parents(&self) -> Vec<&Path> {
        let device = |folder: &Path| fs::metadata(folder).ok().map(|it| it.dev());
        let own = device(&self.mount.point);
        let is_inside = |folder: &&Path| device(folder).is_none_or(|found| Some(found) == own);
        let parents = self.path.ancestors().skip(1);
        parents.take_while(is_inside).collect()
    }

    /// Where the hierarchy with the `perf_event` controller is mounted.
    pub fn hierarchy() -> Result<PathBuf, Error> {
        Ok(Mount::find()?.point)
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its name, as in `/proc/PID/cgroup`.
    pub fn name(&self) -> PathBuf {
        let below_root = self.path.strip_prefix(&self.mount.point);
        below_root.map_or(self.path.clone(), |rest| self.mount.root.join(rest))
    }

    /// How many cgroups lie above it, up to the root of our cgroup namespace.
    pub fn level(&self) -> usize {
        self.name().components().count() - 1
    }

    /// Its folder's inode, which under v2 is the id that BPF programs see.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether it is in the unified hierarchy.
    pub fn is_v2(&self) -> bool {
        self.mount.is_v2
    }

    /// The cgroup's tasks on `cpu`.
    pub fn scope(&self, cpu: u32) -> Scope<'_> {
        let folder = &self.folder;
        Scope::Cgroup { folder, cpu }
    }

    /// The ids of the threads in it and below it.
    pub fn threads(&self) -> Vec<u32> {
        let list = if self.is_v2() {
            "cgroup.threads"
        } else {
            "tasks"
        };
        let mut tids = Vec::new();
        let mut folders = vec![self.path.clone()];
        while let Some(folder) = folders.pop() {
            let members = fs::read_to_string(folder.join(list)).unwrap_or_default();
            tids.extend(members.lines().filter_map(|tid| tid.parse::<u32>().ok()));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let children = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(children.map(|child| child.path()));
        }
        tids
    }
}

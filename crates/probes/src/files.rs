//! The programs and libraries of a target.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fmt, fs, io};

use ksym::{ElfFile, Identity, Mapping};

use crate::binary::Binary;
use crate::{Error, command};

/// The files in which names are looked for. Each is opened when it is first needed.
///
/// The default has none, so that each name needs a path.
#[derive(Default)]
pub struct TargetFiles {
    files: Vec<TargetFile>,
    programs: Vec<Program>,
    is_whole_machine: bool,
}

struct TargetFile {
    path: PathBuf,
    /// A process that has it mapped, and where.
    mapped: Option<(u32, Mapping)>,
    opened: OnceCell<Option<Rc<Binary>>>,
}

/// The files of a process, or of several that have the same ones.
struct Program {
    pid: Option<u32>,
    /// The executable comes first.
    files: Vec<usize>,
}

/// Files that one process loads together, the executable first.
pub(crate) type Loaded = Vec<Rc<Binary>>;

impl TargetFiles {
    /// The files that the processes have mapped now. Those that cannot be read are passed over.
    pub fn of_processes(pids: impl IntoIterator<Item = u32>) -> Self {
        let mut all = Self::default();
        let mut known = HashMap::new();
        for pid in pids {
            let mut mappings = Mapping::of_task(pid).unwrap_or_default();
            let executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
            mappings.retain(|mapping| mapping.identity != Identity::Unknown);
            mappings.sort_by_key(|mapping| mapping.path != executable);
            let index = |mapping: Mapping| {
                let identity = mapping.identity;
                let add = || all.add_file(mapping.path.clone(), Some((pid, mapping)));
                *known.entry(identity).or_insert_with(add)
            };
            let files = mappings.into_iter().map(index).collect();
            all.add_program(Some(pid), files);
        }
        all
    }

    /// The same for the processes of these threads, whose main threads may have exited.
    pub fn of_threads(tids: impl IntoIterator<Item = u32>) -> Self {
        let mut covered = HashSet::new();
        let is_first_alive = |tid: &u32| {
            let is_first =
                !covered.contains(tid) && fs::read_link(format!("/proc/{tid}/exe")).is_ok();
            if is_first {
                covered.extend(numbered_entries(&format!("/proc/{tid}/task")));
            }
            is_first
        };
        Self::of_processes(tids.into_iter().filter(is_first_alive))
    }

    /// The files of every other process. A path means our own file, not one in each container.
    pub fn of_machine() -> Self {
        let pids = numbered_entries("/proc");
        Self {
            is_whole_machine: true,
            ..Self::of_processes(pids.filter(|&pid| pid != std::process::id()))
        }
    }

    /// The files that a command will load at its start. This runs the command's dynamic linker.
    pub fn of_command(words: &[OsString]) -> Self {
        Self::default().and_command(words)
    }

    /// These files, and those of a command.
    #[must_use]
    pub fn and_command(mut self, words: &[OsString]) -> Self {
        for paths in command::programs(words) {
            let index = |path: PathBuf| {
                let is_it = |file: &TargetFile| file.path == path && file.mapped.is_none();
                let known = self.files.iter().position(is_it);
                known.unwrap_or_else(|| self.add_file(path, None))
            };
            let files = paths.into_iter().map(index).collect();
            self.add_program(None, files);
        }
        self
    }

    fn add_file(&mut self, path: PathBuf, mapped: Option<(u32, Mapping)>) -> usize {
        let opened = OnceCell::new();
        self.files.push(TargetFile {
            path,
            mapped,
            opened,
        });
        self.files.len() - 1
    }

    fn add_program(&mut self, pid: Option<u32>, mut files: Vec<usize>) {
        files.dedup();
        if !files.is_empty() && self.programs.iter().all(|known| known.files != files) {
            self.programs.push(Program { pid, files });
        }
    }

    fn binary(&self, index: usize) -> Option<Rc<Binary>> {
        let file = &self.files[index];
        let open = || {
            let elf = match &file.mapped {
                Some((pid, mapping)) => ElfFile::open_mapped(*pid, mapping),
                None => ElfFile::open(None, &file.path),
            };
            elf.and_then(Binary::new).ok().map(Rc::new)
        };
        file.opened.get_or_init(open).clone()
    }

    /// The files of each different process.
    pub(crate) fn loaded(&self) -> impl Iterator<Item = Loaded> {
        let open = |program: &Program| {
            let binaries = program.files.iter().map(|&index| self.binary(index));
            binaries.flatten().collect()
        };
        self.programs.iter().map(open)
    }

    /// `binary`, and every file that is loaded beside it.
    pub(crate) fn beside(&self, binary: &Rc<Binary>) -> Vec<Rc<Binary>> {
        let has_it = |loaded: &Loaded| loaded.iter().any(|it| it.file.id == binary.file.id);
        let others = self.loaded().filter(has_it).flatten();
        distinct(others.chain([binary.clone()]))
    }

    /// Where to look for a name: in each process's files, or in the file that `path` means to it.
    pub(crate) fn search(&self, path: Option<&str>) -> Result<Vec<Loaded>, Error> {
        let Some(path) = path else {
            let loaded: Vec<_> = self.loaded().filter(|it| !it.is_empty()).collect();
            return (!loaded.is_empty()).then_some(loaded).ok_or(Error::NoFiles);
        };
        let mut found = self.at(Path::new(path));
        if found.is_empty() {
            let ours = fs::canonicalize(path).and_then(|path| open(None, &path));
            let path = path.into();
            found.push(ours.map_err(|cause| Error::File { path, cause })?);
        }
        Ok(distinct(found).into_iter().map(|it| vec![it]).collect())
    }

    /// The target's own files at `path`, which may be deleted, in a container, or just `libc`.
    fn at(&self, path: &Path) -> Vec<Rc<Binary>> {
        let ours = fs::canonicalize(path).ok();
        let text = path.to_string_lossy();
        let is_meant = |file: &TargetFile| {
            let known = file.path.to_string_lossy();
            let known = Path::new(known.strip_suffix(" (deleted)").unwrap_or(&known));
            let name = known.file_name().unwrap_or_default().to_string_lossy();
            let rest = name.strip_prefix(&*text);
            let is_short_name = rest.is_some_and(|it| it.is_empty() || it.starts_with(".so"));
            match self.is_whole_machine {
                true => ours.is_none() && is_short_name,
                false => known == path || Some(known) == ours.as_deref() || is_short_name,
            }
        };
        let mut found = Vec::new();
        for program in &self.programs {
            let mapped = program.files.iter().find(|&&it| is_meant(&self.files[it]));
            let has_root =
                |pid: &u32| path.is_absolute() && !self.is_whole_machine && !shares_root(*pid);
            let in_root = || open(Some(program.pid.filter(has_root)?), path).ok();
            found.extend(mapped.and_then(|&it| self.binary(it)).or_else(in_root));
        }
        found
    }
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn shares_root(pid: u32) -> bool {
    let id = |path: &str| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let theirs = ["root", "ns/mnt"].map(|link| id(&format!("/proc/{pid}/{link}")));
    theirs == [id("/"), id("/proc/self/ns/mnt")]
}

fn open(pid: Option<u32>, path: &Path) -> io::Result<Rc<Binary>> {
    let elf = ElfFile::open(pid, path).map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidInput => io::Error::other("not a file"),
        _ => cause,
    });
    Binary::new(elf?).map(Rc::new)
}

/// Each file once, in the order of its first appearance.
pub(crate) fn distinct(binaries: impl IntoIterator<Item = Rc<Binary>>) -> Vec<Rc<Binary>> {
    let mut seen = HashSet::new();
    let binaries = binaries.into_iter();
    binaries.filter(|it| seen.insert(it.file.id)).collect()
}

/// What a message calls the places that were searched.
pub(crate) fn describe(searched: &[Loaded]) -> String {
    let first = searched[0][0].elf.path().display();
    match searched {
        [only] if only.len() == 1 => first.to_string(),
        [_] => format!("{first} or its libraries"),
        _ => "the target's programs or their libraries".into(),
    }
}

impl fmt::Debug for TargetFiles {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths = self.files.iter().map(|file| &file.path);
        formatter.debug_list().entries(paths).finish()
    }
}

//! Finds the file behind a mapping, and its debug files, and proves that each is the right one.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::Endian;

use crate::debuginfod::Debuginfod;
use crate::dwarf::Split;
use crate::elf::Elf;
use crate::identity::hex;
use crate::open::{self, Links, Source};
use crate::procfs;
use crate::table::name_at;
use crate::wanted::{Holder, Wanted};
use crate::warning::Warnings;
use crate::{BuildId, Identity, Reason};

const DEBUG_ROOT: &str = "/usr/lib/debug";
const VDSO: &str = "[vdso]";
/// Where to look for files. Naming threads share it.
pub(crate) struct Files {
    pub live: bool,
    pub lines: bool,
    pub functions_only: bool,
    /// Whether the caller has limited the memory for files.
    pub saves_memory: bool,
    pub asks_jvms: bool,
    pub symfs: Option<PathBuf>,
    /// perf's copies of the files that it recorded.
    pub build_id_cache: Option<PathBuf>,
    pub debuginfod: Option<Debuginfod>,
    pub warnings: Warnings,
}

impl Files {
    pub fn open_mapped(&self, wanted: &Wanted) -> Result<Elf, Reason> {
        let mut worst = Reason::FileMissing;
        let mut keep = |attempt: Result<Elf, Reason>| {
            attempt
                .inspect_err(|&reason| {
                    worst = if worst == Reason::FileMissing {
                        reason
                    } else {
                        worst
                    }
                })
                .ok()
        };
        let by_id = |path: Option<PathBuf>| {
            self.check(
                open::regular(None, &path.ok_or(Reason::FileMissing)?, Links::Follow),
                wanted,
                Holder::Nobody,
            )
        };
        let found = keep(self.open_in_symfs(wanted))
            .or_else(|| keep(self.open_in_place(wanted)))
            .or_else(|| {
                let Identity::BuildId(id) = wanted.identity else {
                    return None;
                };
                let cached = self
                    .build_id_cache
                    .as_ref()
                    .map(|it| it.join(build_id_path(id.bytes(), "/elf")));
                keep(by_id(cached))
                    .or_else(|| keep(by_id(self.fetch("executable", id.bytes()))))
                    .or_else(|| self.open_debug_alone(id, wanted))
            });
        found.ok_or(worst)
    }

    /// A debug file in place of its missing binary. It has names, but no code to unwind through.
    fn open_debug_alone(&self, id: BuildId, wanted: &Wanted) -> Option<Elf> {
        let found = self.search(wanted, &[debug_path(id.bytes())], |it| it.id() == Some(id));
        let (debug, _) = found.or_else(|| self.fetch_debug(id.bytes()))?;
        debug.standing_in(wanted.file_offset, wanted.range.end - wanted.range.start)
    }

    /// Without a build id, the user's word has to do: a copy has another inode.
    fn open_in_symfs(&self, wanted: &Wanted) -> Result<Elf, Reason> {
        let symfs = self.symfs.as_ref().ok_or(Reason::FileMissing)?;
        let file = open::regular(None, &under(symfs, &wanted.path), Links::Follow)?;
        match wanted.identity {
            Identity::BuildId(_) => self.check(Ok(file), wanted, Holder::Nobody),
            _ => Elf::parse(Source::new(file)?).ok_or(Reason::Malformed),
        }
    }

    fn open_in_place(&self, wanted: &Wanted) -> Result<Elf, Reason> {
        if wanted.path == Path::new(VDSO) {
            // A 32-bit process has another vDSO, and a recording may be from another kernel.
            let same_kind = self.live && wanted.range.start > u32::MAX.into();
            let is_same =
                |own: &Elf| same_kind || own.id().map(Identity::BuildId) == Some(wanted.identity);
            return own_vdso().filter(is_same).ok_or(Reason::FileMissing);
        } else if !wanted.path.is_absolute() {
            return Err(Reason::FileMissing);
        }
        // The kernel's paths hold no symlinks. A recording's may have gained some.
        let links = if self.live {
            Links::Refuse
        } else {
            Links::Follow
        };
        let open_under = |root: Option<&OwnedFd>| {
            let file = open::regular(root, &wanted.path, links);
            self.check(file, wanted, Holder::Nobody)
        };
        // A recording's processes have mostly gone, and its files are mostly where they were.
        if !self.live
            && let Ok(elf) = open_under(None)
        {
            return Ok(elf);
        }
        // These lead to the very file that is mapped, deleted or not. The first needs privileges.
        let open_link = |name: &str, holder| {
            let link = format!("/proc/{}/{name}", wanted.tasks.first()?);
            let file = open::regular(None, Path::new(&link), Links::Follow);
            // A recording's pid may have gone to another process since.
            let holder = if self.live { holder } else { Holder::Nobody };
            self.check(file, wanted, holder).ok()
        };
        let Range { start, end } = wanted.range;
        if let Some(elf) = open_link(&format!("map_files/{start:x}-{end:x}"), Holder::Mapping) {
            return Ok(elf);
        }
        let mut reason = Reason::FileMissing;
        for root in roots(&wanted.tasks) {
            match open_under(root.as_ref()) {
                Ok(elf) => return Ok(elf),
                Err(cause) if reason == Reason::FileMissing => reason = cause,
                Err(_) => {}
            }
        }
        open_link("exe", Holder::Process).ok_or(reason)
    }

    fn check(
        &self,
        file: io::Result<File>,
        wanted: &Wanted,
        holder: Holder,
    ) -> Result<Elf, Reason> {
        let file = file.map_err(|error| match error.kind() {
            ErrorKind::InvalidInput => Reason::FileChanged,
            _ => error.into(),
        })?;
        match wanted.identity {
            Identity::Unknown => return Err(Reason::Unverified),
            Identity::Inode { .. } if !wanted.has_inode_of(&file, holder)? => {
                return Err(Reason::FileChanged);
            }
            _ => {}
        }
        let elf = Elf::parse(Source::new(file)?).ok_or(Reason::Malformed)?;
        match wanted.identity {
            Identity::BuildId(id) if elf.id() != Some(id) => Err(Reason::FileChanged),
            _ => Ok(elf),
        }
    }

    /// The separate debug file of `elf`: by build id, by debuglink, or else from debuginfod.
    pub fn open_debug(&self, elf: &Elf, wanted: &Wanted) -> Option<(Elf, PathBuf)> {
        let same_id = |debug: &Elf| debug.build_id == elf.build_id;
        let id = elf.build_id.as_deref();
        let by_id = || self.search(wanted, &[debug_path(id?)], same_id);
        let by_link = || {
            let link = elf.read_named(".gnu_debuglink")?;
            let name = Path::new(OsStr::from_bytes(name_at(&link, 0))).file_name()?;
            let checksum = elf.endian.read_u32(*link.last_chunk()?);
            let folder = wanted.path.parent()?;
            let folders = [
                folder.to_owned(),
                folder.join(".debug"),
                under(Path::new(DEBUG_ROOT), folder),
            ];
            let paths: Vec<_> = folders
                .iter()
                .map(|it| it.join(name))
                .filter(|it| *it != wanted.path)
                .collect();
            self.search(wanted, &paths, |debug| {
                match id.is_some() && debug.build_id.is_some() {
                    true => same_id(debug),
                    false => crc32(&debug.source) == Some(checksum),
                }
            })
        };
        by_id().or_else(by_link).or_else(|| self.fetch_debug(id?))
    }

    /// The file into which `dwz` moved what several debug files had in common.
    pub fn open_supplement(&self, debug: &Elf, debug_path: &Path, wanted: &Wanted) -> Option<Elf> {
        let link = debug.read_named(".gnu_debugaltlink")?;
        let name = name_at(&link, 0);
        let id = link.get(name.len() + 1..).filter(|id| id.len() >= 2)?;
        let paths = [
            debug_path.parent()?.join(OsStr::from_bytes(name)),
            self::debug_path(id),
        ];
        let found = self.search(wanted, &paths, |elf| elf.build_id.as_deref() == Some(id));
        Some(found.or_else(|| self.fetch_debug(id))?.0)
    }

    /// The caller checks the id of the unit inside.
    pub fn open_split(&self, split: Split<'_>, wanted: &Wanted) -> Option<Elf> {
        let paths = match split {
            Split::Package => vec![wanted.path.with_added_extension("dwp")],
            Split::Object(path) => vec![
                path.to_owned(),
                wanted.path.with_file_name(path.file_name()?),
            ],
        };
        Some(self.search(wanted, &paths, |_| true)?.0)
    }

    fn fetch(&self, kind: &str, id: &[u8]) -> Option<PathBuf> {
        self.debuginfod.as_ref()?.find(kind, id, &self.warnings)
    }

    fn fetch_debug(&self, id: &[u8]) -> Option<(Elf, PathBuf)> {
        let path = self.fetch("debuginfo", id)?;
        Some((
            self.try_debug(None, &path, |elf| elf.build_id.as_deref() == Some(id))?,
            path,
        ))
    }

    /// The first of `paths` that is right: in the symfs, as the process sees them, or as we do.
    fn search(
        &self,
        wanted: &Wanted,
        paths: &[PathBuf],
        is_right: impl Fn(&Elf) -> bool,
    ) -> Option<(Elf, PathBuf)> {
        let roots: Vec<_> = roots(&wanted.tasks).collect();
        paths.iter().find_map(|path| {
            let in_symfs = self
                .symfs
                .as_ref()
                .and_then(|symfs| self.try_debug(None, &under(symfs, path), &is_right));
            let found = in_symfs.or_else(|| {
                roots
                    .iter()
                    .find_map(|root| self.try_debug(root.as_ref(), path, &is_right))
            });
            Some((found?, path.clone()))
        })
    }

    fn try_debug(
        &self,
        root: Option<&OwnedFd>,
        path: &Path,
        is_right: impl Fn(&Elf) -> bool,
    ) -> Option<Elf> {
        let problem = match open::regular(root, path, Links::Follow)
            .and_then(Source::new)
            .map(Elf::parse)
        {
            Ok(Some(elf)) if is_right(&elf) => return Some(elf),
            Ok(Some(_)) => "it is from another build",
            Ok(None) => "it is malformed",
            Err(error) if error.kind() == ErrorKind::InvalidInput => "it is not a regular file",
            Err(_) => return None,
        };
        self.warnings.ignored(path, problem);
        None
    }
}

/// The root folder of the first task that still has one, then ours.
fn roots(tasks: &[u32]) -> impl Iterator<Item = Option<OwnedFd>> {
    let theirs = tasks.iter().find_map(|&task| open::root_of(task).ok());
    theirs.map(Some).into_iter().chain([None])
}

pub(crate) fn under(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.strip_prefix("/").unwrap_or(path))
}

fn build_id_path(id: &[u8], suffix: &str) -> String {
    format!(".build-id/{}/{}{suffix}", hex(&id[..1]), hex(&id[1..]))
}

fn debug_path(id: &[u8]) -> PathBuf {
    Path::new(DEBUG_ROOT).join(build_id_path(id, ".debug"))
}

fn crc32(source: &Source) -> Option<u32> {
    const STEP: u64 = 1 << 18;
    let mut hasher = crc32fast::Hasher::new();
    for offset in (0..source.len().min(8 * open::MAX_READ_BYTES)).step_by(STEP as usize) {
        hasher.update(&source.read(offset, STEP.min(source.len() - offset))?);
    }
    Some(hasher.finalize())
}

fn own_vdso() -> Option<Elf> {
    let mappings = procfs::mappings("self").ok()?;
    let vdso = mappings
        .iter()
        .find(|mapping| mapping.path == Path::new(VDSO))?;
    let mut bytes = vec![0; vdso.len as usize];
    File::open("/proc/self/mem")
        .ok()?
        .read_exact_at(&mut bytes, vdso.start)
        .ok()?;
    Elf::parse(Source::Memory(bytes, None))
}

pub(crate) fn display(path: &Path) -> Arc<str> {
    path.to_string_lossy().into()
}

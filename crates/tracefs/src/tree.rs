//! A tracefs tree, live or saved: which tracepoints it has, and their formats.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use glob::Pattern;

use spelling::{misspelt, nearest};

use crate::{Error, Format, mount};

/// The name of a tracepoint, shown as `system:name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tracepoint {
    /// The subsystem, such as `sched`.
    pub system: String,
    /// The event, such as `sched_switch`.
    pub name: String,
}

impl fmt::Display for Tracepoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.system, self.name)
    }
}

/// A handle on a tracefs tree. Clones share a private mount, which ends with the last of them.
#[derive(Clone, Debug)]
pub struct Tracefs {
    root: PathBuf,
    events: PathBuf,
    private_mount: Option<Arc<OwnedFd>>,
}

impl Tracefs {
    /// Finds the running kernel's tracefs.
    ///
    /// If none is mounted, root gets a mount that no other process sees or inherits.
    pub fn find() -> Result<Self, Error> {
        let (root, private_mount) = mount::find()?;
        Ok(Self {
            events: root.join("events"),
            root,
            private_mount: private_mount.map(Arc::new),
        })
    }

    /// Uses the tree at `folder`: a tracefs root or its `events` folder, live or a copy.
    pub fn at(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let below = folder.join("events");
        let tree = |root, events| Self {
            root,
            events,
            private_mount: None,
        };
        if below.is_dir() {
            return Ok(tree(folder.into(), below));
        }
        let tree = tree(folder.join(".."), folder.into());
        let systems = subfolders(folder).map_err(|cause| Error::Io {
            path: folder.into(),
            cause,
        })?;
        let has_events = |system: &String| {
            let names = subfolders(&folder.join(system)).unwrap_or_default();
            let mut formats = names.iter().map(|name| tree.format_path(system, name));
            formats.any(|format| format.is_file())
        };
        if systems.iter().any(has_events) {
            Ok(tree)
        } else {
            Err(Error::NotTracefs(folder.into()))
        }
    }

    /// The tree's root. For a private mount, this path works in this process only.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether [`find`](Self::find) had to mount tracefs for itself.
    pub fn is_private(&self) -> bool {
        self.private_mount.is_some()
    }

    /// Reads a file below the root, such as `events/header_page` or `printk_formats`.
    pub fn read(&self, file: &str) -> Result<Vec<u8>, Error> {
        let path = match file.strip_prefix("events/") {
            Some(rest) => self.events.join(rest),
            None => self.root.join(file),
        };
        fs::read(&path).map_err(|cause| self.io_error(path, cause))
    }

    /// Every tracepoint, sorted. Only folders are read.
    pub fn list(&self) -> Result<Vec<Tracepoint>, Error> {
        self.select(|_| true, |_| true)
    }

    /// The tracepoints that match two shell globs, sorted. Finding none is an error.
    pub fn matching(&self, system: &str, name: &str) -> Result<Vec<Tracepoint>, Error> {
        let system_glob = compile_glob(system)?;
        let name_glob = compile_glob(name)?;
        let found = self.select(
            |system| system_glob.matches(system),
            |name| name_glob.matches(name),
        )?;
        if found.is_empty() {
            return Err(self.unknown(system, name));
        }
        Ok(found)
    }

    /// One tracepoint's format, which holds its id.
    pub fn format(&self, system: &str, name: &str) -> Result<Format, Error> {
        let is_name = |part: &str| !part.is_empty() && !part.contains('/') && part != "..";
        if !is_name(system) || !is_name(name) {
            return Err(self.unknown(system, name));
        }
        let path = self.format_path(system, name);
        let absent = [ErrorKind::NotFound, ErrorKind::NotADirectory];
        match fs::read(&path) {
            Ok(text) => Format::parse(system, &String::from_utf8_lossy(&text)),
            Err(error) if absent.contains(&error.kind()) => Err(self.unknown(system, name)),
            Err(cause) => Err(self.io_error(path, cause)),
        }
    }

    /// The `system:name` that `typed`, with or without its system, most likely means.
    pub fn nearest(&self, typed: &str) -> Option<String> {
        let all = self.list().ok()?;
        let (system, name) = typed.split_once(':').unwrap_or(("", typed));
        let closest_in = |only: Option<&str>| {
            let wanted = |event: &&Tracepoint| only.is_none_or(|system| event.system == system);
            let events = all.iter().filter(wanted);
            let names = events.clone().map(|event| event.name.as_str());
            // Outside the system that was named, a like name is most often another thing.
            let best = match only.is_none() && !system.is_empty() {
                true => misspelt(name, names),
                false => nearest(name, names),
            }?;
            events.into_iter().find(|event| event.name == best)
        };
        let system = nearest(system, all.iter().map(|event| event.system.as_str()));
        let found = all.iter().find(|event| event.name == name);
        let found = found.or_else(|| closest_in(Some(system?)));
        match (found.or_else(|| closest_in(None)), system) {
            (_, Some(system)) if name == "*" => Some(format!("{system}:*")),
            (found, _) => found.map(Tracepoint::to_string),
        }
    }

    fn select(
        &self,
        wants_system: impl Fn(&str) -> bool,
        wants_name: impl Fn(&str) -> bool,
    ) -> Result<Vec<Tracepoint>, Error> {
        let systems = subfolders(&self.events);
        let systems = systems.map_err(|cause| self.io_error(self.events.clone(), cause))?;
        let mut found = Vec::new();
        for system in systems.iter().filter(|system| wants_system(system)) {
            let folder = self.events.join(system);
            let names = match subfolders(&folder) {
                // A module or a probe left since the first listing.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                names => names.map_err(|cause| self.io_error(folder, cause))?,
            };
            let wanted = names.into_iter().filter(|name| wants_name(name));
            found.extend(wanted.map(|name| Tracepoint {
                system: system.clone(),
                name,
            }));
        }
        found.sort_unstable();
        Ok(found)
    }

    fn format_path(&self, system: &str, name: &str) -> PathBuf {
        self.events.join(system).join(name).join("format")
    }

    fn unknown(&self, system: &str, name: &str) -> Error {
        let name = format!("{system}:{name}");
        let nearest = self.nearest(&name).filter(|nearest| *nearest != name);
        Error::UnknownEvent { name, nearest }
    }

    pub(crate) fn io_error(&self, path: PathBuf, cause: io::Error) -> Error {
        match cause.kind() {
            ErrorKind::PermissionDenied => Error::Denied(self.root.clone()),
            _ => Error::Io { path, cause },
        }
    }
}

fn compile_glob(glob: &str) -> Result<Pattern, Error> {
    Pattern::new(glob).map_err(|error| Error::Glob {
        glob: glob.into(),
        reason: error.msg,
    })
}

fn subfolders(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(names)
}

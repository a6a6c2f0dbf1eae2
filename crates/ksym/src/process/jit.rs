//! Names for code generated at run time: which perf maps and jitdumps are a process's own.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::jit_log::{Functions, Log};
use super::jit_processes::{Seen, foreign_tmp};
use super::jvm::MapRequests;
use super::{Space, Task};
use crate::Warning;
use crate::code::Code;
use crate::files::{Files, under};
use crate::open::{self, Links};
use crate::procfs::{self, Owner};

/// A process's start is known only to a clock tick, and some file systems round times.
const CLOCK_SLACK: Duration = Duration::from_secs(1);
/// How many generations of forks inherit a perf map. A daemon's worker is the third.
pub(super) const MAX_ANCESTORS: usize = 4;

/// Where and when the process ran.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Live,
    /// On this machine since it booted, in a recording that ended then.
    ThisBoot {
        ended: SystemTime,
    },
    /// Only the symfs can have its files.
    Elsewhere,
}

impl Source {
    /// What `/proc` says about the process, unless its pid may be another's by now.
    fn owner(self, pid: u32) -> Option<Owner> {
        match self {
            Self::Live => procfs::owner(pid),
            Self::ThisBoot { ended } => procfs::owner(pid).filter(|it| it.started < Some(ended)),
            Self::Elsewhere => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Runtime {
    Jvm,
    Node,
}

impl Runtime {
    fn of(path: &Path) -> Option<Self> {
        match path.file_name()?.to_str()?.split('.').next()? {
            "libjvm" => Some(Self::Jvm),
            "node" | "nodejs" | "libnode" => Some(Self::Node),
            _ => None,
        }
    }
}

/// What the records say about a process.
pub(super) struct History {
    pub in_procfs: bool,
    /// When it began to run its program, if that was seen.
    pub started: Option<SystemTime>,
    /// The processes that it is a fork of, nearest first, and then zeros.
    pub ancestors: [u32; MAX_ANCESTORS],
    pub seen: Option<Seen>,
}

/// The JIT code of one process.
pub(crate) struct Jit {
    task: Task,
    source: Source,
    code: Functions,
    owner: Owner,
    runtime: Option<Runtime>,
    /// The perf map, then any jitdumps.
    logs: Vec<Log>,
    /// A container's `/tmp`, which we keep from vanishing before a map written at exit is read.
    tmp: Option<Arc<OwnedFd>>,
    requests: MapRequests,
    /// Code that ran before this time has been read, if it was written down at all.
    read_ns: Option<u64>,
    /// Whether anyone takes the late functions.
    exporting: bool,
    has_explained: bool,
}

impl Jit {
    pub(super) fn new(
        task: Task,
        history: History,
        source: Source,
        exporting: bool,
        files: &Files,
    ) -> Self {
        let find = |pid| history.in_procfs.then(|| source.owner(pid))?;
        let owner_of = |pid| {
            find(pid).unwrap_or(Owner {
                inner_pid: pid,
                users: Vec::new(),
                started: None,
                forked_from: None,
            })
        };
        let mut owner = owner_of(task.pid);
        let root = root_of(task, &owner);
        let mut tmp = root.as_ref().filter(|_| exporting).and_then(foreign_tmp);
        if let Some(seen) = history.seen.filter(|_| root.is_none()) {
            owner = seen.owner;
            tmp = seen.tmp;
        }
        owner.started = history.started.or(owner.started);
        let mut ancestors = Vec::from_iter(history.ancestors.into_iter().take_while(|&it| it != 0));
        // Forks that are older than the records show in `/proc`.
        while ancestors.len() < MAX_ANCESTORS
            && let Some(parent) =
                find(*ancestors.last().unwrap_or(&task.pid)).and_then(|it| it.forked_from)
        {
            ancestors.push(parent);
        }
        let mut jit = Self {
            task,
            source,
            code: Functions::default(),
            runtime: None,
            logs: vec![Log::perf_map(owner.inner_pid)],
            owner,
            tmp,
            requests: MapRequests::default(),
            read_ns: None,
            exporting,
            has_explained: false,
        };
        // A fork runs the code that its parent had generated. What the parent adds later is not the
        // child's, so that map is read only once.
        for ancestor in ancestors.into_iter().rev().map(owner_of) {
            let mut log = Log::perf_map(ancestor.inner_pid);
            let open = |log: &Log| open_log(root.as_ref(), &log.path, &ancestor, source);
            read_log(&mut log, open, false, &mut jit.code, files);
        }
        jit
    }

    pub fn get(&mut self, address: u64, time_ns: u64, files: &Files) -> Option<Arc<Code>> {
        let code = self.code.get(address, time_ns, self.exporting);
        if !self.asks_jvm(files) {
            return code;
        }
        match code {
            Some(_) => self.requests.check_age(),
            None => self.requests.is_wanted = true,
        }
        if !self.requests.is_due() {
            return code;
        }
        self.read_logs(files);
        self.code.get(address, time_ns, self.exporting)
    }

    /// Warns of what the runtime must be told, if it is one that we know.
    pub fn explain_missing_name(&mut self, files: &Files) {
        if std::mem::replace(&mut self.has_explained, true) {
            return;
        }
        let pid = self.task.pid;
        let writes_at_exit = || {
            let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            self.exporting && memchr::memmem::find(&words, b"+DumpPerfMapAtExit").is_some()
        };
        match self.runtime {
            Some(Runtime::Jvm) if !files.asks_jvms && !writes_at_exit() => {
                files.warnings.add(Warning::JvmUnnamed { pid });
            }
            Some(Runtime::Node) if self.logs.len() == 1 && !self.logs[0].was_found() => {
                files.warnings.add(Warning::NodeUnnamed);
            }
            _ => {}
        }
    }

    /// `has_exited` says that no more will come.
    pub fn take_late(&mut self, has_exited: bool) -> Vec<(Arc<Code>, u64)> {
        self.tmp.take_if(|_| has_exited);
        std::mem::take(&mut self.code.late)
    }

    /// Reads what the runtime has written since, unless that cannot concern `time_ns`.
    pub(super) fn refresh<'a>(
        &mut self,
        time_ns: u64,
        spaces: impl Iterator<Item = &'a Space>,
        files: &Files,
    ) {
        if self
            .read_ns
            .is_some_and(|read_ns| !files.live || read_ns >= time_ns)
        {
            return;
        }
        self.read_ns = Some(procfs::now_ns());
        if self.logs.len() == 1 {
            // A runtime announces its jitdump by mapping it.
            let name = format!("jit-{}.dump", self.owner.inner_pid);
            for path in spaces.flat_map(Space::values).map(|it| &it.mapping.path) {
                self.runtime = self.runtime.or_else(|| Runtime::of(path));
                if self.logs.len() == 1
                    && path
                        .as_os_str()
                        .as_encoded_bytes()
                        .ends_with(name.as_bytes())
                {
                    self.logs.push(Log::new(path.clone(), true));
                }
            }
        }
        self.read_logs(files);
    }

    fn read_logs(&mut self, files: &Files) {
        let root = root_of(self.task, &self.owner);
        let pid = self.task.pid;
        if self.requests.is_due()
            && let Some(tmp) = root.as_ref().and_then(open::tmp_of)
            && let Err(cause) = self.requests.ask(pid, self.owner.inner_pid, &tmp)
        {
            let cause = cause.to_string();
            files.warnings.add(Warning::JvmRefused { pid, cause });
        }
        let open = |log: &Log| match (&root, &self.tmp, log.path.strip_prefix("/tmp")) {
            (None, Some(tmp), Ok(name)) => open_log(Some(tmp), name, &self.owner, self.source),
            // Our own file of that name is another process's.
            (None, ..) if self.owner.inner_pid != pid && !log.is_dump => {
                Err(ErrorKind::NotFound.into())
            }
            _ => open_log(root.as_ref(), &log.path, &self.owner, self.source),
        };
        for log in &mut self.logs {
            // The map that a JVM writes when asked lists all its code.
            let is_whole = self.runtime == Some(Runtime::Jvm) && !log.is_dump && files.asks_jvms;
            read_log(log, open, is_whole, &mut self.code, files);
        }
    }

    fn asks_jvm(&self, files: &Files) -> bool {
        files.asks_jvms && self.runtime == Some(Runtime::Jvm)
    }
}

/// The process's root folder, while it runs.
fn root_of(task: Task, owner: &Owner) -> Option<OwnedFd> {
    let mut tasks = [task.tid, task.pid]
        .into_iter()
        .filter(|_| !owner.users.is_empty());
    tasks.find_map(|task| open::root_of(task).ok())
}

/// Reads the symfs's copy of `log`, or else the one that `open` finds.
fn read_log(
    log: &mut Log,
    open: impl Fn(&Log) -> io::Result<File>,
    is_whole: bool,
    code: &mut Functions,
    files: &Files,
) {
    let copy = files.symfs.as_ref().map(|symfs| under(symfs, &log.path));
    let copy = copy.and_then(|copy| open::regular(None, &copy, Links::Refuse).ok());
    let file = copy.map_or_else(|| open(log), Ok);
    let Err(error) = file.and_then(|file| log.read(file, is_whole, code)) else {
        return;
    };
    let problem = match error.kind() {
        ErrorKind::NotFound => return,
        ErrorKind::InvalidInput => "it is not a regular file",
        ErrorKind::PermissionDenied => {
            "it must be readable, and belong to the process's user or root"
        }
        ErrorKind::StaleNetworkFileHandle => "it is older than the process",
        ErrorKind::FileTooLarge => "it is larger than 1 GiB",
        _ => "it is malformed",
    };
    files.warnings.ignored(&log.path, problem);
}

/// Opens `path` in `folder`, if the process can have written it.
fn open_log(
    folder: Option<&OwnedFd>,
    path: &Path,
    owner: &Owner,
    source: Source,
) -> io::Result<File> {
    if let Source::Elsewhere = source {
        return Err(ErrorKind::NotFound.into());
    }
    let file = open::regular(folder, path, Links::Refuse)?;
    let metadata = file.metadata()?;
    let modified = metadata.modified()?;
    // The user of a process that has gone is unknown, so any file made while it ran will do.
    let is_of_its_time = || {
        let created = metadata.created().unwrap_or(modified);
        match source {
            Source::ThisBoot { ended } => created < ended + CLOCK_SLACK,
            _ => owner
                .started
                .is_some_and(|started| created + CLOCK_SLACK > started),
        }
    };
    let is_owner = |user| match &owner.users[..] {
        [] => user == rustix::process::geteuid().as_raw() || is_of_its_time(),
        users => users.contains(&user),
    };
    if metadata.nlink() > 1 {
        // A hard link can show another's file just as a symlink can.
        Err(ErrorKind::InvalidInput.into())
    } else if metadata.uid() != 0 && !is_owner(metadata.uid()) {
        Err(ErrorKind::PermissionDenied.into())
    } else if owner
        .started
        .is_some_and(|started| modified + CLOCK_SLACK < started)
    {
        Err(ErrorKind::StaleNetworkFileHandle.into())
    } else {
        Ok(file)
    }
}

/// Whether a mapping of that name can hold generated code.
pub(crate) fn is_anonymous(path: &Path) -> bool {
    let prefixes = [
        "//anon",
        "[anon",
        "[heap",
        "[stack",
        "/dev/zero",
        "/anon_hugepage",
        "/SYSV",
    ];
    let path = path.as_os_str().as_encoded_bytes();
    path.is_empty()
        || prefixes
            .iter()
            .any(|prefix| path.starts_with(prefix.as_bytes()))
}

/// Whether a mapping of that name may be either an ELF file or generated code.
pub(crate) fn is_memfd(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
}

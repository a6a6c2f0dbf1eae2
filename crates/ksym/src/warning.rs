//! Things that cost names, as values for the caller to show.

use std::mem::discriminant;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Reason;

/// A run that lasts for weeks must not fill a log, nor this list.
const MAX_WARNINGS: usize = 24;

/// Something that costs names. Each is given once. Paths in it are other people's text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// The kernel shows this user no addresses.
    #[error(
        "kernel frames are shown as [kernel]: /proc/kallsyms hides its addresses; run as root or \
         with CAP_SYSLOG, with kernel.kptr_restrict below 2"
    )]
    KernelHidden,
    /// The kernel's symbols could not be read.
    #[error("kernel frames have no names: {}: {cause}", path.display())]
    KernelUnreadable {
        /// The list of symbols.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A recording holds no kernel symbols, and was not made during this boot.
    /// [`Options::kallsyms`](crate::Options::kallsyms) can supply them.
    #[error(
        "kernel frames have no names: the recording holds no kernel symbols and is not known to be \
         from this boot"
    )]
    OtherKernel,
    /// A mapped file cannot be used.
    #[error("no names from {}: {reason}", path.display())]
    Module {
        /// The file.
        path: PathBuf,
        /// Why not.
        reason: Reason,
    },
    /// The symfs, a debug file, a perf map or a jitdump cannot be used, or only in part.
    #[error("cannot use {}: {problem}", path.display())]
    Ignored {
        /// The file.
        path: PathBuf,
        /// Why not.
        problem: &'static str,
    },
    /// A JVM has run code that its perf map, if it has one, does not name.
    /// [`Options::ask_jvms`](crate::Options::ask_jvms) keeps that up to date.
    #[error(
        "Java frames have no names until the JVM writes its perf map: run `jcmd {pid} Compiler.perfmap`"
    )]
    JvmUnnamed {
        /// The first such JVM.
        pid: u32,
    },
    /// A JVM was asked for its perf map in vain, and is not asked again.
    #[error("JVM {pid} wrote no perf map: {cause}")]
    JvmRefused {
        /// The first such JVM.
        pid: u32,
        /// Why not.
        cause: String,
    },
    /// Node writes neither a perf map nor a jitdump.
    #[error(
        "JavaScript frames have no names: start node with --perf-basic-prof --interpreted-frames-native-stack"
    )]
    NodeUnnamed,
    /// debuginfod is not asked again.
    #[error("DEBUGINFOD_URLS is set, but {0}")]
    Debuginfod(String),
    /// The last warning.
    #[error("more files cannot be used; each unknown frame gives its own reason")]
    TooMany,
}

impl Warning {
    fn path(&self) -> Option<&Path> {
        match self {
            Self::Module { path, .. } | Self::Ignored { path, .. } => Some(path),
            _ => None,
        }
    }
}

/// Collects warnings from every naming thread, at most one for each file.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<Given>);

#[derive(Default)]
struct Given {
    all: Vec<Warning>,
    taken: usize,
}

impl Warnings {
    pub fn add(&self, mut warning: Warning) {
        let all = &mut self.lock().all;
        let path = warning.path();
        if path.is_some() && all.iter().any(|given| given.path() == path) {
            return;
        }
        if path.is_some() && all.len() >= MAX_WARNINGS {
            warning = Warning::TooMany;
        }
        let is_about_jvm = matches!(
            warning,
            Warning::JvmUnnamed { .. } | Warning::JvmRefused { .. }
        );
        let repeats = |given: &Warning| {
            *given == warning || is_about_jvm && discriminant(given) == discriminant(&warning)
        };
        if !all.iter().any(repeats) {
            all.push(warning);
        }
    }

    pub fn ignored(&self, path: &Path, problem: &'static str) {
        let path = path.to_owned();
        self.add(Warning::Ignored { path, problem });
    }

    pub fn take(&self) -> Vec<Warning> {
        let mut given = self.lock();
        let fresh = given.all[given.taken..].to_vec();
        given.taken = given.all.len();
        fresh
    }

    fn lock(&self) -> MutexGuard<'_, Given> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

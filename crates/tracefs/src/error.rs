//! What can go wrong, worded so that the user knows what to change.

use std::io;
use std::path::PathBuf;

use crate::FilterError;

/// A failure to find, read or change tracefs.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// tracefs is not mounted, and this user cannot mount it.
    #[error(
        "tracepoints need tracefs, which is not mounted and could not be mounted ({0}); \
         run as root, or mount it: sudo mount -t tracefs nodev /sys/kernel/tracing"
    )]
    NotMounted(io::Error),
    /// The kernel was built without tracefs.
    #[error("this kernel has no tracefs; tracepoints need CONFIG_EVENT_TRACING")]
    Unsupported,
    /// tracefs is closed to this user.
    #[error(
        "no permission to read {0}; run as root, or open it to your group: \
         sudo mount -o remount,mode=750,gid=$(id -g) {0}"
    )]
    Denied(PathBuf),
    /// A folder that was given as a tracefs tree is not one.
    #[error("{0} is neither a tracefs root nor its `events` folder")]
    NotTracefs(PathBuf),
    /// No tracepoint has this name, or matches this glob.
    #[error("unknown tracepoint `{name}`{}", instead_of(.name, .nearest))]
    UnknownEvent {
        /// What was asked for, as `system:name`.
        name: String,
        /// The closest tracepoint that exists.
        nearest: Option<String>,
    },
    /// A glob is malformed.
    #[error("bad glob `{glob}`: {reason}")]
    Glob {
        /// The glob as given.
        glob: String,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// A format text is malformed.
    #[error("bad tracepoint format: {0}")]
    Format(String),
    /// A filter is not one that the kernel would accept.
    #[error(transparent)]
    Filter(#[from] FilterError),
    /// A probe's definition is malformed, or the kernel refused it.
    #[error("bad probe `{definition}`: {reason}")]
    Probe {
        /// The probe, in the kernel's syntax.
        definition: String,
        /// What is wrong with it.
        reason: String,
    },
    /// Probes cannot be added here at all.
    #[error("cannot define a probe: {0}")]
    NoProbes(&'static str),
    /// Any other failure of a file.
    #[error("cannot use {path}: {cause}")]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
}

impl Error {
    /// Whether the fault lies in what the user typed, rather than in the machine.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::UnknownEvent { .. } | Self::Glob { .. } | Self::Filter(_) | Self::Probe { .. }
        )
    }
}

/// The events that `perf probe` defines are probes here, and like no tracepoint.
fn instead_of(name: &str, nearest: &Option<String>) -> String {
    let (system, event) = name.split_once(':').unwrap_or_default();
    let (function, on_return) = match event.strip_suffix("__return") {
        Some(function) => (function, "ret"),
        None => (event, ""),
    };
    let probe = match system.split_once('_') {
        _ if system == "probe" => format!("k{on_return}probe:{function}"),
        Some(("probe", _)) => format!("u{on_return}probe:{function}@PATH"),
        _ => return did_you_mean(nearest),
    };
    format!("; a probe needs no definition here: write `{probe}`")
}

pub(crate) fn did_you_mean(nearest: &Option<String>) -> String {
    let hint = |name| format!("; did you mean `{name}`?");
    nearest.as_ref().map(hint).unwrap_or_default()
}

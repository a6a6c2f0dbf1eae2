//! What BPF asks of the kernel and of this process, and why it is refused.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::{Subject, Target};

/// The first kernel that charges BPF's memory to the cgroup, and not to `RLIMIT_MEMLOCK`.
const CHARGES_THE_CGROUP: (u32, u32) = (5, 11);

/// Which threads a program that sees all of them must take for the target's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Targets {
    /// Every thread.
    All,
    /// Those of a cgroup.
    Cgroup {
        /// Whether it is in the unified hierarchy.
        is_v2: bool,
    },
    /// Those that were listed.
    Tasks {
        /// Whether their later threads and children are targets too.
        inherit: bool,
    },
}

impl Targets {
    /// The kind that `target` is.
    pub fn of(target: &Target) -> Self {
        match &target.subject {
            Subject::System => Self::All,
            Subject::Cgroup(cgroup) => Self::Cgroup {
                is_v2: cgroup.is_v2(),
            },
            Subject::Tasks(_) => Self::Tasks {
                inherit: target.inherit,
            },
        }
    }
}

/// The running kernel's major and minor version.
pub fn kernel_release() -> (u32, u32) {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let parts = release.split(|letter: char| !letter.is_ascii_digit());
    let mut numbers = parts.map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// The position of `TIF_NEED_RESCHED` in `thread_info.flags`, if it is known.
///
/// The flag is a macro, which BTF does not describe. Linux 6.18 began to move architectures to
/// common numbers, x86 first; a later arm64 kernel's configuration says whether it has followed.
pub fn need_resched_bit() -> Option<u32> {
    const COMMON: u32 = 4;
    let has_common_numbers = || {
        let uname = rustix::system::uname();
        let path = format!("/boot/config-{}", uname.release().to_string_lossy());
        let config = std::fs::read_to_string(path).ok()?;
        Some(config.contains("CONFIG_HAVE_GENERIC_TIF_BITS=y"))
    };
    match (std::env::consts::ARCH, kernel_release() >= (6, 18)) {
        ("x86_64", true) => Some(COMMON),
        ("x86_64", false) => Some(3),
        ("aarch64", true) => has_common_numbers().map(|common| if common { COMMON } else { 1 }),
        ("aarch64", false) => Some(1),
        _ => None,
    }
}

/// Whether tasks have the same ids here as in the kernel's own structs.
pub fn in_first_pid_namespace() -> bool {
    /// The kernel's `PROC_PID_INIT_INO`.
    const FIRST: u64 = 0xefff_fffc;
    // A kernel without the file has no other namespace.
    rustix::fs::stat("/proc/self/ns/pid").map_or(true, |namespace| namespace.st_ino == FIRST)
}

/// On a kernel that counts BPF as locked memory, raises this process's limit as far as it may.
pub fn raise_memlock_limit() {
    if kernel_release() >= CHARGES_THE_CGROUP {
        return;
    }
    let raise_to = |bytes| {
        let limit = Rlimit {
            current: bytes,
            maximum: bytes,
        };
        setrlimit(Resource::Memlock, limit)
    };
    // If the limit stays too low, the refusal says so.
    _ = raise_to(None).or_else(|_| raise_to(getrlimit(Resource::Memlock).maximum));
}

/// Whether this process has the capabilities that tracing with BPF takes.
pub fn is_privileged() -> bool {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
}

/// The kernel's refusal, with what would change it.
pub fn explain(error: &ebpf::Error) -> String {
    remedy_for(error).map_or(error.to_string(), |remedy| format!("{error}; {remedy}"))
}

pub(crate) fn remedy_for(error: &ebpf::Error) -> Option<String> {
    let is_privileged = is_privileged();
    let memlock_bytes = getrlimit(Resource::Memlock).current;
    remedy(
        error.errno(),
        kernel_release(),
        is_privileged,
        memlock_bytes,
    )
}

fn remedy(
    errno: Option<i32>,
    release: (u32, u32),
    is_privileged: bool,
    memlock_bytes: Option<u64>,
) -> Option<String> {
    let is_denied = errno == Some(rustix::io::Errno::PERM.raw_os_error());
    Some(match memlock_bytes {
        _ if release < (5, 5) => "it needs Linux 5.5".into(),
        _ if !is_denied => return None,
        _ if !is_privileged => "it takes root, or CAP_BPF and CAP_PERFMON".into(),
        Some(bytes) if release < CHARGES_THE_CGROUP => format!(
            "before Linux 5.11 it counts as locked memory, so raise that limit (ulimit -l) from {} kB",
            bytes / 1024
        ),
        _ => "a container, a security policy or lockdown withholds it, in spite of root or CAP_BPF"
            .into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_gets_its_own_cause() {
        let denied = Some(rustix::io::Errno::PERM.raw_os_error());
        let says = |release, is_privileged, memlock_bytes, words| {
            let text = remedy(denied, release, is_privileged, memlock_bytes).unwrap();
            assert!(text.contains(words), "{text}");
        };
        says((5, 10), true, Some(65536), "(ulimit -l) from 64 kB");
        says((5, 10), false, Some(65536), "it takes root");
        says((5, 10), true, None, "security policy");
        says((5, 11), true, Some(65536), "security policy");
        says((5, 4), true, None, "needs Linux 5.5");
        assert_eq!(remedy(None, (6, 1), true, None), None);
    }
}

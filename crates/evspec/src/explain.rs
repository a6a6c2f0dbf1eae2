//! Turns the kernel's bare errnos into causes, and into the change that would help.

use std::io;

use perfring::{Attr, AttrFlags, SampleType, Scope};
use rustix::process::{Resource, getrlimit};

use crate::{Error, Refusal};

const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
/// `PERF_TYPE_MAX`: sysfs numbers the other PMUs from here.
const FIRST_DYNAMIC_PMU: u32 = 6;

/// Whether this process may count and sample in the kernel.
pub fn may_count_kernel() -> bool {
    // Privilege is checked before the task is looked up, and a real event would take far longer.
    let nobody = Scope::Thread {
        tid: i32::MAX.unsigned_abs(),
        cpu: None,
    };
    let refusal = perfring::Event::open(&Attr::dummy(), nobody, None).err();
    refusal.is_none_or(|cause| cause.kind() != io::ErrorKind::PermissionDenied)
}

/// Explains why `attr`, known to the user as `event`, did not open on `scope`.
///
/// [`EventSpec::open`](crate::EventSpec::open) does this by itself; this is for attrs from elsewhere.
pub fn explain_open(event: &str, attr: &Attr, scope: Scope<'_>, cause: io::Error) -> Error {
    use Refusal::{Descriptors, Other, Permission, TaskGone, Unsupported};
    let is_hardware = matches!(attr.kind, Attr::HARDWARE | Attr::HW_CACHE | Attr::RAW);
    let is_offline = |cpu| crate::CpuSet::online().is_ok_and(|online| !online.contains(cpu));
    let (refusal, explanation) = match cause.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => (Permission, permission(attr, scope)),
        libc::ESRCH => (TaskGone, "the task has exited".into()),
        libc::EMFILE => (Descriptors, descriptors()),
        libc::ENFILE => (
            Descriptors,
            "the system has no descriptors left; raise fs.file-max".into(),
        ),
        libc::ENOSYS => (
            Other,
            "this kernel or sandbox has no perf events (CONFIG_PERF_EVENTS)".into(),
        ),
        libc::ENODEV if scope.cpu().is_some_and(is_offline) => {
            (Other, "the CPU went offline".into())
        }
        libc::ENOENT if lacks_controller(scope) => (
            Other,
            "the cgroup has no perf_event controller; it gets one when its hierarchy first enables \
             any: in the hierarchy's root, echo +pids >cgroup.subtree_control"
                .into(),
        ),
        libc::EBUSY => (Other, "another program has exclusive use of the PMU".into()),
        libc::ENOSPC if attr.kind == Attr::BREAKPOINT => {
            (Other, "all breakpoint registers are in use".into())
        }
        libc::EOVERFLOW => (
            Other,
            "the stack depth is above kernel.perf_event_max_stack".into(),
        ),
        libc::EOPNOTSUPP | libc::EINVAL if attr.precise_ip() > 0 => (
            Unsupported,
            "this PMU cannot be that precise; drop a `p`, or use `:P`".into(),
        ),
        libc::EOPNOTSUPP | libc::EINVAL if attr.sample_type.contains(SampleType::BRANCH_STACK) => (
            Unsupported,
            "this machine cannot record these branches for it".into(),
        ),
        libc::EINVAL if exceeds_sample_rate(attr) => (
            Other,
            "the frequency is above kernel.perf_event_max_sample_rate".into(),
        ),
        libc::EOPNOTSUPP if attr.sample_period > 0 => {
            (Unsupported, "its PMU can count, but not sample".into())
        }
        libc::ENOENT | libc::ENODEV | libc::ENXIO | libc::EOPNOTSUPP if is_hardware => (
            Unsupported,
            "not supported: the CPU lacks it, or there is no PMU, as in most virtual machines"
                .into(),
        ),
        libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP => {
            (Unsupported, "not supported by this kernel".into())
        }
        libc::EINVAL if attr.kind >= FIRST_DYNAMIC_PMU && !may_count_kernel() => (
            Refusal::NeedsKernel,
            format!(
                "its PMU may be unable to leave out the kernel; {}",
                paranoia_advice(1)
            ),
        ),
        libc::EINVAL if is_hardware || attr.kind >= FIRST_DYNAMIC_PMU => (
            Unsupported,
            "not supported: its PMU refuses this event, its modifiers or this use of it".into(),
        ),
        _ => (Other, cause.to_string()),
    };
    Error::Open {
        event: event.into(),
        refusal,
        explanation,
        on_whole_cpu: !matches!(scope, Scope::Thread { .. }),
    }
}

pub(crate) fn refused(event: &str, refusal: Refusal, explanation: impl Into<String>) -> Error {
    Error::Open {
        event: event.into(),
        refusal,
        explanation: explanation.into(),
        on_whole_cpu: false,
    }
}

pub(crate) fn no_probes(event: &str, pmu: &str) -> Error {
    let option = pmu.to_uppercase();
    let explanation =
        format!("this kernel has no {pmu}s; use one built with CONFIG_{option}_EVENTS");
    refused(event, Refusal::Unsupported, explanation)
}

pub(crate) fn needs_kernel(event: &str) -> Error {
    let remedy = match may_count_kernel() {
        true => "do not exclude the kernel".into(),
        false => paranoia_advice(1),
    };
    let explanation = format!("it happens only in the kernel, and would count zero; {remedy}");
    refused(event, Refusal::NeedsKernel, explanation)
}

fn permission(attr: &Attr, scope: Scope<'_>) -> String {
    let excludes = |flag| attr.flags.contains(flag);
    let kernel_stacks = attr.sample_type.contains(SampleType::CALLCHAIN)
        && !excludes(AttrFlags::EXCLUDE_CALLCHAIN_KERNEL);
    let task = match scope {
        Scope::Thread { tid, .. } => Some(tid),
        _ => None,
    };
    let (deed, level) = match task {
        None if attr.kind == Attr::TRACEPOINT && attr.sample_type.contains(SampleType::RAW) => {
            ("read tracepoints on whole CPUs", -1)
        }
        None => ("watch whole CPUs", 0),
        Some(_) if kernel_stacks || !excludes(AttrFlags::EXCLUDE_KERNEL) => {
            ("measure the kernel", 1)
        }
        Some(_) => ("use perf events", 2),
    };
    let is_foreign = |tid| tid != 0 && task_status(tid, "Uid:") != task_status("self", "Uid:");
    let is_privileged = has_capability(CAP_PERFMON) || has_capability(CAP_SYS_ADMIN);
    if !is_privileged && task.is_some_and(is_foreign) {
        "the task belongs to another user; run as that user or as root".into()
    } else if !is_privileged && paranoid() > level {
        format!("no permission to {deed}; {}", paranoia_advice(level))
    } else if !is_privileged
        && attr.kind == Attr::TRACEPOINT
        && attr.sample_type.contains(SampleType::RAW)
    {
        format!("no permission to read its fields; {}", paranoia_advice(-1))
    } else if task_status("self", "Seccomp:").is_some_and(|mode| mode != "0") {
        "no permission, perhaps from the seccomp filter; give a container `--cap-add PERFMON`"
            .into()
    } else {
        "no permission: the task is not dumpable, the event is reserved, or a user namespace or \
         security module is in the way; run as the host's root"
            .into()
    }
}

/// How to get what `kernel.perf_event_paranoid` allows at `level`.
pub fn paranoia_advice(level: i32) -> String {
    format!(
        "run as root or with CAP_PERFMON, or lower kernel.perf_event_paranoid from {}: \
         sudo sysctl kernel.perf_event_paranoid={level}",
        paranoid()
    )
}

fn descriptors() -> String {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    format!(
        "too many open files: each event takes a descriptor for each CPU or thread, and the limit \
         is {limit}; raise it (ulimit -n), or choose fewer events, CPUs or threads"
    )
}

fn lacks_controller(scope: Scope<'_>) -> bool {
    matches!(scope, Scope::Cgroup { .. })
        && perfring::Event::open(&Attr::dummy(), scope, None).is_err()
}

fn exceeds_sample_rate(attr: &Attr) -> bool {
    let highest = sysctl("perf_event_max_sample_rate").map_or(u64::MAX, i64::unsigned_abs);
    attr.flags.contains(AttrFlags::FREQ) && attr.sample_period > highest
}

fn has_capability(number: u32) -> bool {
    let mask = task_status("self", "CapEff:").and_then(|it| u64::from_str_radix(&it, 16).ok());
    mask.is_some_and(|mask| mask >> number & 1 == 1)
}

fn paranoid() -> i32 {
    sysctl("perf_event_paranoid").map_or(2, |level| level as i32)
}

/// The number in `/proc/sys/kernel/NAME`.
pub fn sysctl(name: &str) -> Option<i64> {
    let text = std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}

/// The text of `/proc/TASK/NAME`. Bytes that are not UTF-8 become U+FFFD.
pub fn task_file(task: impl std::fmt::Display, name: &str) -> Option<String> {
    use std::io::Read;
    // These files claim to be empty, so `fs::read` would begin with 32 bytes and take seven reads.
    let mut bytes = Vec::with_capacity(4096);
    let file = std::fs::File::open(format!("/proc/{task}/{name}")).ok()?;
    file.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// One value of `/proc/TASK/status`, whose `key` ends with its colon.
pub fn task_status(task: impl std::fmt::Display, key: &str) -> Option<String> {
    let status = task_file(task, "status")?;
    let value = status.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.trim().to_owned())
}

//! Tries each thing that a profiler needs, and says what would mend those that fail.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::Path;

use ebpf::{Array, Builder, Host, Program, ProgramType};
use evspec::explain::{paranoia_advice, sysctl};
use evspec::{Catalog, CpuSet, Refusal};
use perfring::{Attr, AttrFlags, ReadFormat, Ring, SampleType, Scope};
use rustix::process::{Resource, getrlimit};

use crate::{Cgroup, Error, explain_ring, open_event};

const RING_BYTES: usize = 512 * 1024;
const USUAL_FREQUENCY: i64 = 4000;
const ENOUGH_DESCRIPTORS: u64 = 4096;

/// The result of trying one thing.
#[derive(Clone, Debug)]
pub struct Check {
    /// What was tried.
    pub name: &'static str,
    /// Whether it works for this user.
    pub works: bool,
    /// What was found, or why it failed.
    pub detail: String,
    /// The change that would make it work.
    pub fix: Option<String>,
}

/// What was found, or `cause; fix`, the form in which this crate words all its errors.
type Finding = Result<String, String>;

/// Runs every check. It changes nothing, and leaves nothing open.
pub fn diagnose() -> Vec<Check> {
    let catalog = Catalog::new();
    let cpus = CpuSet::online().unwrap_or_default();
    let cpu = Scope::Cpu(cpus.iter().next().unwrap_or(0));
    let findings = [
        ("own tasks", own_tasks()),
        ("kernel mode", kernel_mode()),
        ("whole CPUs", whole_cpus(cpu, &cpus)),
        ("tracepoints", tracepoints(&catalog)),
        ("hardware counters", hardware(&catalog)),
        ("BPF", bpf()),
        ("BTF", btf()),
        ("kernel symbols", kernel_symbols()),
        ("kprobes", probes(&catalog, "kprobe:schedule")),
        ("uprobes", probes(&catalog, "uprobe:0@/proc/self/exe")),
        ("cgroups", cgroups(cpu)),
        ("new threads", inherited_groups()),
        ("locked memory", locked_memory(cpus.len())),
        ("descriptors", descriptors()),
        ("sample rate", sample_rate()),
    ];
    let check = |(name, finding): (_, Finding)| {
        let works = finding.is_ok();
        let text = finding.unwrap_or_else(|text| text);
        let parts = text.split_once("; ").filter(|_| !works);
        Check {
            name,
            works,
            detail: parts.map_or(&*text, |(cause, _)| cause).into(),
            fix: parts.map(|(_, fix)| fix.into()),
        }
    };
    findings.into_iter().map(check).collect()
}

fn reason(error: impl Into<Error>) -> String {
    match error.into() {
        Error::Event(evspec::Error::Open { explanation, .. }) | Error::Ring { explanation, .. } => {
            explanation
        }
        error => error.to_string(),
    }
}

fn timer(flags: AttrFlags) -> Attr {
    Attr {
        flags: flags | AttrFlags::DISABLED,
        ..Attr::cpu_clock(1_000_000)
    }
}

fn open(attr: &Attr, scope: Scope<'_>) -> Result<perfring::Event, String> {
    open_event("", attr, scope).map_err(reason)
}

fn own_timer() -> Result<perfring::Event, String> {
    open(&timer(AttrFlags::EXCLUDE_KERNEL), Scope::THIS_THREAD)
}

fn own_tasks() -> Finding {
    own_timer()?;
    let level = sysctl("perf_event_paranoid").map_or("unknown".into(), |it| it.to_string());
    Ok(format!(
        "perf events open (kernel.perf_event_paranoid is {level})"
    ))
}

fn kernel_mode() -> Finding {
    open(&timer(AttrFlags::empty()), Scope::THIS_THREAD)?;
    Ok("kernel time, stacks and context switches are seen".into())
}

fn whole_cpus(cpu: Scope<'_>, online: &CpuSet) -> Finding {
    open(&timer(AttrFlags::empty()), cpu)?;
    Ok(format!("CPUs {online} are online"))
}

fn tracepoints(catalog: &Catalog) -> Finding {
    let tracefs = catalog.tracefs().map_err(reason)?;
    let count = tracefs.list().map_err(|error| error.to_string())?.len();
    catalog.parse("sched:sched_switch").map_err(reason)?;
    // Not opened, since closing a tracepoint is slow.
    if !evspec::may_count_kernel() {
        return Err(format!(
            "most fire only in the kernel; {}",
            paranoia_advice(1)
        ));
    }
    Ok(match tracefs.is_private() {
        true => format!("{count}, through a private mount of tracefs"),
        false => format!("{count} in {}", tracefs.root().display()),
    })
}

fn try_event(catalog: &Catalog, name: &str) -> Result<(), Error> {
    for event in catalog.events(&[name])? {
        let cpu = event.cpus().and_then(|cpus| cpus.iter().next());
        if let Some(mut attr) = event.attr(cpu) {
            attr.flags |= AttrFlags::DISABLED;
            event.open(&attr, Scope::Thread { tid: 0, cpu }, None)?;
        }
    }
    Ok(())
}

fn hardware(catalog: &Catalog) -> Finding {
    match try_event(catalog, "cycles:u") {
        Ok(()) => Ok("cycles can be counted".into()),
        Err(error) if error.refusal() == Some(Refusal::Unsupported) => Err(
            "there is no PMU, so cpu-clock stands in for cycles; in a virtual machine, have the \
             host pass the PMU through (QEMU: -cpu host,pmu=on)"
                .into(),
        ),
        Err(error) => Err(reason(error)),
    }
}

fn bpf() -> Finding {
    let refused = |error: ebpf::Error| {
        let fix = crate::bpf::remedy_for(&error);
        let fix = fix
            .as_deref()
            .unwrap_or("use a kernel with CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS");
        format!("conditions run in user space: {error}; {fix}")
    };
    Array::<u64>::new(Host::Kernel, "doctor", 1).map_err(refused)?;
    let code = Builder::new(Host::Kernel).finish().map_err(refused)?;
    let program = Program::load("doctor", ProgramType::PerfEvent, &code).map_err(refused)?;
    let attached = own_timer()?.set_bpf(program.as_fd());
    attached.map_err(|cause| format!("no program attaches ({cause}); use CONFIG_BPF_EVENTS"))?;
    Ok("conditions run in the kernel".into())
}

fn btf() -> Finding {
    match Path::new("/sys/kernel/btf/vmlinux").exists() {
        true => Ok("the scheduler's state can be read".into()),
        false => {
            Err("the kernel's types are unknown; use a kernel with CONFIG_DEBUG_INFO_BTF".into())
        }
    }
}

fn kernel_symbols() -> Finding {
    let file = File::open("/proc/kallsyms");
    let file = file.map_err(|cause| format!("/proc/kallsyms: {cause}; use CONFIG_KALLSYMS"))?;
    let mut lines = BufReader::new(file).lines().map_while(Result::ok);
    let function = lines.find(|line| line.contains(" T "));
    match function.is_some_and(|line| !line.trim_start_matches('0').starts_with(' ')) {
        true => Ok("/proc/kallsyms shows addresses".into()),
        false if sysctl("kptr_restrict") == Some(2) => Err(
            "/proc/kallsyms hides addresses even from root; sudo sysctl kernel.kptr_restrict=1"
                .into(),
        ),
        false => Err(
            "/proc/kallsyms hides addresses; run as root or with CAP_SYSLOG, or: \
                      sudo sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1"
                .into(),
        ),
    }
}

fn probes(catalog: &Catalog, example: &str) -> Finding {
    try_event(catalog, example).map_err(reason)?;
    Ok("a probe opens".into())
}

fn cgroups(cpu: Scope<'_>) -> Finding {
    let root = Cgroup::hierarchy().map_err(reason)?;
    let cgroup = Cgroup::open(&root).map_err(reason)?;
    open(
        &timer(AttrFlags::empty()),
        cgroup.scope(cpu.cpu().unwrap_or(0)),
    )?;
    Ok(format!("cgroups are looked up in {}", root.display()))
}

fn inherited_groups() -> Finding {
    own_timer()?;
    let mut attr = timer(AttrFlags::EXCLUDE_KERNEL | AttrFlags::INHERIT);
    attr.sample_type = SampleType::READ | SampleType::TID;
    attr.read_format = ReadFormat::GROUP;
    match open(&attr, Scope::THIS_THREAD) {
        Ok(_) => Ok("hrtimer covers a thread from its start".into()),
        Err(_) => {
            Err("hrtimer misses the first moments of a new thread; use Linux 6.12 or later".into())
        }
    }
}

fn locked_memory(cpus: usize) -> Finding {
    let pages = RING_BYTES / perfring::page_size();
    let ring = |_| Ring::map(&own_timer()?, pages).map_err(|it| reason(explain_ring(pages, it)));
    (0..cpus).map(ring).collect::<Result<Vec<_>, _>>()?;
    Ok(format!(
        "a ring of {} KB fits for each CPU",
        RING_BYTES / 1024
    ))
}

fn descriptors() -> Finding {
    match getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX) {
        limit @ ENOUGH_DESCRIPTORS.. => Ok(format!("up to {limit}")),
        limit => Err(format!(
            "only {limit}, too few for many threads; raise `nofile` in /etc/security/limits.conf"
        )),
    }
}

fn sample_rate() -> Finding {
    match sysctl("perf_event_max_sample_rate") {
        Some(rate @ USUAL_FREQUENCY..) => Ok(format!("up to {rate} Hz")),
        Some(rate) => Err(format!(
            "only {rate} Hz; sudo sysctl kernel.perf_event_max_sample_rate=100000"
        )),
        None => Err("unknown, since /proc/sys is not readable; mount /proc".into()),
    }
}

//! kprobes and uprobes.
//!
//! A plain probe opens through its own PMU, and ends with its descriptor. It becomes a named
//! tracepoint when it has arguments or several sites, or when tasks inherit it: the kernel reads a
//! PMU probe's name from the memory of whoever forks, which would make the target's `fork` fail
//! with `EFAULT`.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io::PipeWriter;
use std::os::fd::AsFd;
use std::sync::{Mutex, OnceLock, PoisonError};

use perfring::{Attr, AttrFlags, SampleType, Scope};
use tracefs::{Format, ProbeGroup, ProbeKind, Tracefs};

use super::syntax::{number, split_arguments, unquote};
use crate::{CpuSet, Error};

#[derive(Debug)]
pub(super) struct Probe {
    /// One for each site, and at least one. They differ only in where they and their arguments are.
    pub definitions: Vec<tracefs::Probe>,
    /// The function or the file, for the PMU; none for a kernel address.
    pub anchor: Option<CString>,
    pub offset: u64,
    /// They keep open the files that `definitions` and `anchor` name.
    #[cfg(feature = "uprobes")]
    pub sites: Vec<probes::Site>,
    /// See [`keep_breakpoints`](Self::keep_breakpoints). They must close before the tracepoint goes.
    companions: Mutex<BTreeMap<Option<u32>, perfring::Event>>,
    tracepoint: OnceLock<Tracepoint>,
}

#[derive(Debug)]
struct Tracepoint {
    format: Format,
    _group: ProbeGroup,
    _remover: PipeWriter,
}

impl Probe {
    /// The kind of probe that `prefix:` introduces, and whether it fires on return.
    pub fn kind(prefix: &str) -> Option<(ProbeKind, bool)> {
        match prefix {
            "kprobe" => Some((ProbeKind::Kernel, false)),
            "kretprobe" => Some((ProbeKind::Kernel, true)),
            "uprobe" => Some((ProbeKind::User, false)),
            "uretprobe" => Some((ProbeKind::User, true)),
            _ => None,
        }
    }

    /// A probe that exists only as a tracepoint.
    pub fn new(definitions: Vec<tracefs::Probe>) -> Self {
        Self {
            definitions,
            anchor: None,
            offset: 0,
            #[cfg(feature = "uprobes")]
            sites: Vec::new(),
            companions: Mutex::default(),
            tracepoint: OnceLock::new(),
        }
    }

    /// Parses `function[+offset][(arguments)]`.
    pub fn in_kernel(on_return: bool, text: &str) -> Result<Self, String> {
        let (place, arguments) = split_arguments(text);
        let place = unquote(place);
        let (function, offset) = split_offset(place)?;
        let definition = tracefs::Probe {
            kind: ProbeKind::Kernel,
            name: function.into(),
            on_return,
            place: place.into(),
            arguments,
        };
        let mut probe = Self::new(vec![definition]);
        probe.offset = offset;
        match number(function) {
            Some(address) => probe.offset = address.saturating_add(offset),
            None => probe.anchor = Some(CString::new(function).map_err(|it| it.to_string())?),
        }
        Ok(probe)
    }

    /// What all its sites have in common.
    pub fn definition(&self) -> &tracefs::Probe {
        &self.definitions[0]
    }

    /// The format, once the probe is a tracepoint.
    pub fn format(&self) -> Option<&Format> {
        self.tracepoint.get().map(|tracepoint| &tracepoint.format)
    }

    /// Makes the probe a tracepoint, unless it is one.
    pub fn define(&self) -> Result<&Format, Error> {
        if let Some(format) = self.format() {
            return Ok(format);
        }
        let tracefs = Tracefs::find()?;
        let mut group = ProbeGroup::new(&tracefs)?;
        let (format, remover) = group.add_guarded(self.definition(), |control, removal| {
            forks::write_on_close(control.as_fd(), removal)
        })?;
        for definition in &self.definitions[1..] {
            group.add_site(&format, definition)?;
        }
        let tracepoint = Tracepoint {
            format,
            _group: group,
            _remover: remover,
        };
        Ok(&self.tracepoint.get_or_init(|| tracepoint).format)
    }

    /// Keeps this uprobe, the tracepoint `id`, working in all descendants of the thread `tid`.
    ///
    /// A process has the breakpoints only while an event names it. But related tasks swap their
    /// inherited events at a switch, so one's exit would take another's breakpoints away. An
    /// inherited event that samples counts forbids the swap. Kernels before 6.12 refuse that, and
    /// there an event on a CPU gives every process the breakpoints.
    pub fn keep_breakpoints(&self, id: u64, tid: u32) {
        let mut companions = self
            .companions
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if companions.contains_key(&None) {
            return;
        }
        let mut unswappable = Attr::dummy();
        unswappable.flags |= AttrFlags::DISABLED | AttrFlags::INHERIT;
        unswappable.sample_type |= SampleType::READ | SampleType::TID;
        match perfring::Event::open(&unswappable, Scope::Thread { tid, cpu: None }, None) {
            Ok(event) => drop(companions.insert(Some(tid), event)),
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => {
                let mut everywhere = Attr::new(Attr::TRACEPOINT, id);
                everywhere.flags |= AttrFlags::DISABLED;
                let cpu = CpuSet::online().ok().and_then(|cpus| cpus.iter().next());
                let event = perfring::Event::open(&everywhere, Scope::Cpu(cpu.unwrap_or(0)), None);
                companions.extend(event.map(|event| (None, event)));
            }
            // Opening the probe's own event says what is wrong.
            Err(_) => {}
        }
    }

    pub fn pmu_name(&self) -> &'static str {
        match self.definition().kind {
            ProbeKind::Kernel => "kprobe",
            ProbeKind::User => "uprobe",
        }
    }
}

/// Parses `function[+offset]`.
pub(super) fn split_offset(place: &str) -> Result<(&str, u64), String> {
    let split = place
        .split_once('+')
        .filter(|_| !place.contains("operator"));
    let (function, offset) = split.unwrap_or((place, "0"));
    let offset = number(offset).ok_or(format!("the offset `{offset}` is no number"))?;
    match unquote(function) {
        "" => Err("it names no function".into()),
        function => Ok((function, offset)),
    }
}

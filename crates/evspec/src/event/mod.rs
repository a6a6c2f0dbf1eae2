//! Events: from their names to open descriptors.

mod catalog;
mod listing;
mod modifiers;
mod names;
mod open;
mod pmu;
mod probe;
mod syntax;
mod terms;
#[cfg(feature = "uprobes")]
mod uprobe;

use std::sync::Arc;

use perfring::Attr;
use tracefs::{Format, ProbeKind};

pub use catalog::Catalog;
pub use listing::{Listed, Selection};
pub use modifiers::Modifiers;
pub use names::Generic;
use probe::Probe;

use crate::{CpuSet, Error};

/// The family that an event belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A generic hardware event, such as `cycles`.
    Hardware,
    /// A generic cache event, such as `LLC-load-misses`.
    Cache,
    /// A number that the CPU's own PMU interprets.
    Raw,
    /// Counted by the kernel, such as `page-faults`.
    Software,
    /// An event of a PMU in sysfs.
    Pmu,
    /// A tracepoint.
    Tracepoint,
    /// A kprobe or a uprobe.
    Probe,
    /// A hardware breakpoint.
    Breakpoint,
}

impl Kind {
    /// The kind's name, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hardware => "hardware",
            Self::Cache => "cache",
            Self::Raw => "raw",
            Self::Software => "software",
            Self::Pmu => "pmu",
            Self::Tracepoint => "tracepoint",
            Self::Probe => "probe",
            Self::Breakpoint => "breakpoint",
        }
    }
}

/// How often an event asks to be sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// `/period=N/`: once in this many events.
    Period(u64),
    /// `/freq=N/`: this many times a second.
    Frequency(u64),
}

/// Events that go on and off the PMU together. An event outside braces is a group of one.
#[derive(Clone, Debug)]
pub struct Group {
    /// The members, leader first.
    pub events: Vec<EventSpec>,
}

impl Group {
    /// The last event of `groups`, or all that its glob selected: those that a filter then applies to.
    pub fn last_named<'a>(
        groups: impl DoubleEndedIterator<Item = &'a mut Self>,
    ) -> impl Iterator<Item = &'a mut EventSpec> {
        let mut events = groups.flat_map(|group| &mut group.events).rev();
        let last = events.next();
        let glob = last.as_ref().and_then(|event| event.glob.clone());
        let siblings = events.take_while(move |event| glob.is_some() && event.glob == glob);
        last.into_iter().chain(siblings)
    }
}

/// An event whose name has been looked up.
#[derive(Clone, Debug)]
pub struct EventSpec {
    /// What to show: its alias, or its name as typed with its modifiers and without its filter.
    pub name: String,
    /// Its name in a condition: the alias or the bare name, with `_` for `-`.
    pub variable: String,
    /// Its family.
    pub kind: Kind,
    /// Which generic event it is, however it was spelled.
    pub generic: Option<Generic>,
    /// Its modifiers, which [`attr`](Self::attr) applies.
    pub modifiers: Modifiers,
    /// Its own sampling rate, which [`attr`](Self::attr) leaves to the caller.
    pub rate: Option<Rate>,
    /// The unit of a count times [`scale`](Self::scale), such as `Joules`.
    pub unit: Option<String>,
    /// What one count is worth.
    pub scale: f64,
    /// The glob that selected it, if one did.
    pub glob: Option<String>,
    filter: Option<String>,
    /// One for each core type. At most one covers any CPU.
    encodings: Vec<Encoding>,
    shared: bool,
    format: Option<Arc<Format>>,
    probe: Option<Arc<Probe>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Encoding {
    type_number: u32,
    configs: [u64; 4],
    breakpoint_access: u32,
    /// `None` is every CPU.
    cpus: Option<CpuSet>,
}

impl Encoding {
    fn new(type_number: u32, config: u64) -> Self {
        Self {
            type_number,
            configs: [config, 0, 0, 0],
            ..Self::default()
        }
    }
}

impl EventSpec {
    fn new(name: &str, bare_name: &str, kind: Kind, encodings: Vec<Encoding>) -> Self {
        Self {
            name: name.into(),
            variable: variable(bare_name),
            kind,
            generic: None,
            modifiers: Modifiers::default(),
            rate: None,
            unit: None,
            scale: 1.0,
            glob: None,
            filter: None,
            encodings,
            shared: false,
            format: None,
            probe: None,
        }
    }

    /// The software event that counts nothing, for side-band records and for keeping time.
    pub fn dummy() -> Self {
        let encoding = Encoding::new(Attr::SOFTWARE, Attr::dummy().config);
        Self::new("a helper event", "dummy", Kind::Software, vec![encoding])
    }

    /// The attr that selects this event on `cpu`, or on any CPU, with its modifiers applied.
    ///
    /// There is none where its PMU does not reach: see [`cpus`](Self::cpus).
    pub fn attr(&self, cpu: Option<u32>) -> Option<Attr> {
        let covers = |encoding: &&Encoding| match &encoding.cpus {
            Some(cpus) => cpu.is_some_and(|cpu| cpus.contains(cpu)),
            None => true,
        };
        let encoding = self.encodings.iter().find(covers)?;
        let [config, config1, config2, config3] = encoding.configs;
        let mut attr = match self.format() {
            Some(format) => Attr::new(Attr::TRACEPOINT, format.id),
            None => Attr {
                config1,
                config2,
                config3,
                bp_type: encoding.breakpoint_access,
                ..Attr::new(encoding.type_number, config)
            },
        };
        self.modifiers.apply(&mut attr);
        Some(attr)
    }

    /// The CPUs on which it opens, if it must be opened CPU by CPU, as on a hybrid processor.
    pub fn cpus(&self) -> Option<CpuSet> {
        let sets = self.encodings.iter().map(|encoding| encoding.cpus.as_ref());
        let sets: Vec<&CpuSet> = sets.collect::<Option<_>>()?;
        Some(sets.into_iter().flat_map(CpuSet::iter).collect())
    }

    /// Whether a count belongs to one CPU and its tasks, rather than to a whole package.
    pub fn is_per_cpu(&self) -> bool {
        !self.shared
    }

    /// Whether it is `cpu-clock` or `task-clock`, which count all time whatever is excluded.
    pub fn is_clock(&self) -> bool {
        self.is_software(&names::CLOCKS)
    }

    /// Whether it ever counts when the kernel is excluded. A context switch, for one, does not.
    pub fn counts_without_kernel(&self) -> bool {
        if let Some(probe) = &self.probe {
            return probe.definition().kind == ProbeKind::User;
        }
        match &self.format {
            Some(format) => format.system == "syscalls" || is_uprobe(format),
            None => !self.is_software(&names::SCHEDULER_EVENTS),
        }
    }

    fn is_software(&self, configs: &[u64]) -> bool {
        let matches = |it: &Encoding| configs.contains(&it.configs[0]);
        let mut encodings = self.encodings.iter();
        encodings.any(|encoding| encoding.type_number == Attr::SOFTWARE && matches(encoding))
    }

    /// Whether the two differ at most in their names and modifiers.
    pub fn counts_same_as(&self, other: &Self) -> bool {
        self.probe.is_none() && self.encodings == other.encodings && self.filter == other.filter
    }

    /// Adds modifiers, such as `u` where the kernel may not be counted. The name shows them.
    pub fn add_modifiers(&mut self, letters: &str) -> Result<(), Error> {
        let stem = self.name_without_modifiers().to_owned();
        let added = self.modifiers.add(letters);
        added.map_err(|reason| Error::bad_event(&self.name, reason))?;
        self.name = match self.modifiers.as_str() {
            letters if letters.is_empty() || stem.ends_with('/') => format!("{stem}{letters}"),
            letters => format!("{stem}:{letters}"),
        };
        Ok(())
    }

    /// The name, less a suffix such as `:u`.
    pub fn name_without_modifiers(&self) -> &str {
        let stem = self.name.strip_suffix(self.modifiers.as_str());
        let stem = stem.and_then(|it| it.strip_suffix(':').or(it.ends_with('/').then_some(it)));
        stem.unwrap_or(&self.name)
    }

    /// The filter that [`open`](Self::open) applies.
    pub fn filter(&self) -> Option<&str> {
        self.filter.as_deref()
    }

    /// Counts only where `filter` holds, as well as any filter that it has.
    pub fn add_filter(&mut self, filter: &str) -> Result<(), Error> {
        if !matches!(self.kind, Kind::Tracepoint | Kind::Probe) {
            let reason = format!("only tracepoints and probes take a filter such as `{filter}`");
            return Err(Error::bad_event(&self.name, reason));
        }
        if let Some(format) = self.format() {
            format.check_filter(filter).map_err(tracefs::Error::from)?;
        }
        self.filter = Some(match &self.filter {
            Some(first) => format!("({first}) && ({filter})"),
            None => filter.into(),
        });
        Ok(())
    }

    /// The layout of a tracepoint's payload.
    pub fn format(&self) -> Option<&Format> {
        let of_probe = || self.probe.as_ref()?.format();
        self.format.as_deref().or_else(of_probe)
    }

    /// A probe's definition at each of its sites. Other events have none.
    pub fn probe_definitions(&self) -> &[tracefs::Probe] {
        self.probe.as_ref().map_or(&[], |probe| &probe.definitions)
    }

    /// Defines one event that fires at all of `definitions`, which must not be empty.
    ///
    /// Their kinds, and the names and types of their arguments, must be the same.
    pub fn of_probes(name: &str, definitions: Vec<tracefs::Probe>) -> Result<Self, Error> {
        let probe = Probe::new(definitions);
        probe.define()?;
        Ok(Self::of_probe(name, Arc::new(probe), Encoding::default()))
    }

    fn of_probe(name: &str, probe: Arc<Probe>, encoding: Encoding) -> Self {
        let event = Self::new(name, &probe.definition().name, Kind::Probe, vec![encoding]);
        Self {
            probe: Some(probe),
            ..event
        }
    }

    /// Gives a plain probe a [`format`](Self::format), as recordings need. Other events stay as they are.
    pub fn define_probe(&self) -> Result<(), Error> {
        self.probe.iter().try_for_each(|it| it.define().map(drop))
    }
}

/// The nearest C identifier.
fn variable(name: &str) -> String {
    let variable = name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    match variable.starts_with(|it: char| it.is_ascii_digit()) {
        true => format!("_{variable}"),
        false => variable,
    }
}

/// Whether somebody defined this tracepoint in `uprobe_events`.
fn is_uprobe(format: &Format) -> bool {
    let definitions = || tracefs::Tracefs::find().ok()?.read("uprobe_events").ok();
    let event = format!(":{}/{} ", format.system, format.name);
    let mut fields = format.fields.iter();
    fields.any(|field| field.name.starts_with("__probe_"))
        && definitions().is_some_and(|text| String::from_utf8_lossy(&text).contains(&event))
}

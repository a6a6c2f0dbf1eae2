//! Looks up the names of an event list.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;

use perfring::Attr;
use tracefs::{ProbeKind, Tracefs};

use super::pmu::Pmu;
use super::syntax::{self, EventText, Term, number};
use super::terms::{Sections, pmu_event};
use super::{Encoding, EventSpec, Generic, Group, Kind, Modifiers, Probe, names};
use crate::{CpuSet, Error};

/// Four times the kernel's limit for a tracepoint. It keeps the search for a near name quick.
const LONGEST_NAME: usize = 255;
#[cfg(not(feature = "uprobes"))]
const NEEDS_FEATURE: &str = "probes in programs need the feature `uprobes` of perfwhen-evspec";

/// The events that a machine knows. It reads sysfs and tracefs only when a name needs them.
#[derive(Debug)]
pub struct Catalog {
    devices: PathBuf,
    pmus: OnceCell<Vec<Pmu>>,
    core_types: OnceCell<Vec<(Pmu, CpuSet)>>,
    tracefs: OnceCell<Tracefs>,
    named_probes: Vec<Arc<Probe>>,
    #[cfg(feature = "uprobes")]
    pub(super) find_files: super::uprobe::FindFiles,
}

impl Default for Catalog {
    fn default() -> Self {
        Self::new()
    }
}

impl Catalog {
    /// The running kernel's events.
    pub fn new() -> Self {
        Self::with_pmus_at("/sys/bus/event_source/devices")
    }

    /// Reads PMUs from another folder than sysfs's.
    pub fn with_pmus_at(devices: impl Into<PathBuf>) -> Self {
        Self {
            devices: devices.into(),
            pmus: OnceCell::new(),
            core_types: OnceCell::new(),
            tracefs: OnceCell::new(),
            named_probes: Vec::new(),
            #[cfg(feature = "uprobes")]
            find_files: Default::default(),
        }
    }

    /// Reads tracepoints from another tree than the running kernel's.
    #[must_use]
    pub fn with_tracefs(self, tracefs: Tracefs) -> Self {
        let tracefs = OnceCell::from(tracefs);
        Self { tracefs, ..self }
    }

    /// The tree that tracepoints come from.
    pub fn tracefs(&self) -> Result<&Tracefs, Error> {
        match self.tracefs.get() {
            Some(tracefs) => Ok(tracefs),
            None => Ok(Tracefs::find().map(|found| self.tracefs.get_or_init(|| found))?),
        }
    }

    /// Adds a probe in the kernel's syntax, `p:NAME PLACE ARGUMENTS`, and returns its event's name.
    ///
    /// That is `kprobes:NAME` or `uprobes:NAME`, which lists may use from now on.
    pub fn add_probe(&mut self, definition: &str) -> Result<String, Error> {
        let parsed: tracefs::Probe = definition.parse()?;
        let on_return = parsed.on_return || parsed.place.ends_with("%return");
        let probe = match parsed.kind {
            #[cfg(feature = "uprobes")]
            ProbeKind::User if on_return => self
                .return_probe(&parsed)
                .map_err(|reason| Error::bad_event(definition, reason))?,
            #[cfg(not(feature = "uprobes"))]
            ProbeKind::User if on_return => {
                return Err(Error::bad_event(definition, NEEDS_FEATURE));
            }
            _ => Probe::new(vec![parsed]),
        };
        probe.define()?;
        let name = format!("{}s:{}", probe.pmu_name(), probe.definition().name);
        self.named_probes.push(Arc::new(probe));
        Ok(name)
    }

    /// Resolves a list such as `{cycles,instructions}:u,sched:sched_wak*/prio<100/`.
    pub fn parse(&self, list: &str) -> Result<Vec<Group>, Error> {
        let mut groups = Vec::new();
        for group in syntax::split(list)? {
            let mut events = Vec::new();
            for text in &group.events {
                events.extend(self.resolve(text, group.modifiers)?);
            }
            if group.braced {
                groups.push(Group { events });
            } else {
                groups.extend(events.into_iter().map(|it| Group { events: vec![it] }));
            }
        }
        Ok(groups)
    }

    /// Resolves several lists, and forgets how they were grouped.
    pub fn events(&self, lists: &[impl AsRef<str>]) -> Result<Vec<EventSpec>, Error> {
        let mut events = Vec::new();
        for list in lists {
            let groups = self.parse(list.as_ref())?;
            events.extend(groups.into_iter().flat_map(|group| group.events));
        }
        Ok(events)
    }

    /// A glob, or a PMU with several instances, gives several events.
    fn resolve(
        &self,
        text: &EventText<'_>,
        group_modifiers: &str,
    ) -> Result<Vec<EventSpec>, Error> {
        let bad = |reason| Error::bad_event(text.head, reason);
        let sections = Sections::parse(&text.sections).map_err(bad)?;
        let (first, rest) = text.head.split_once(':').unwrap_or((text.head, ""));
        let (mut events, modifiers) = if let Some((kind, on_return)) = Probe::kind(first) {
            let (place, modifiers) = split_modifiers(rest);
            let probe = match kind {
                ProbeKind::Kernel => Probe::in_kernel(on_return, place),
                #[cfg(feature = "uprobes")]
                ProbeKind::User => self.uprobe(on_return, place),
                #[cfg(not(feature = "uprobes"))]
                ProbeKind::User => Err(NEEDS_FEATURE.into()),
            };
            let probe = probe.map_err(bad)?;
            let name = format!("{first}:{place}");
            (vec![self.probe(&name, Arc::new(probe))?], modifiers)
        } else if let Some(prefix) = self.usdt_prefix(first, rest) {
            let place = &text.head[prefix.len()..];
            let (stem, modifiers) = split_modifiers(place);
            // The name of a probe may look like modifiers.
            match stem.contains(':') {
                true => (self.usdt(prefix, stem)?, modifiers),
                false => (self.usdt(prefix, place)?, ""),
            }
        } else if text.head.len() > LONGEST_NAME {
            return Err(bad(format!("a name has at most {LONGEST_NAME} bytes")));
        } else if first == "mem" {
            let (event, modifiers) = breakpoint(rest).map_err(bad)?;
            (vec![event], modifiers)
        } else if let Some(event) = self.generic(first, None)? {
            (vec![event], rest)
        } else if rest.is_empty() || Modifiers::spelled_by(rest) {
            (self.on_pmus(first, &sections.fields)?, rest)
        } else {
            let (name, modifiers) = rest.split_once(':').unwrap_or((rest, ""));
            (self.tracepoints(first, name)?, modifiers)
        };
        for event in &mut events {
            event.add_modifiers(&[modifiers, text.modifiers, group_modifiers].concat())?;
            sections.apply(event)?;
        }
        Ok(events)
    }

    /// What introduces a USDT probe, if `first:rest` is one.
    fn usdt_prefix(&self, first: &str, rest: &str) -> Option<&'static str> {
        // `perf probe` defines tracepoints of the same names.
        let is_tracepoint = || {
            let name = rest.split(':').next().unwrap_or_default();
            self.tracefs()
                .is_ok_and(|it| it.format(first, name).is_ok())
        };
        match first {
            _ if rest.is_empty() => None,
            "usdt" => Some("usdt:"),
            _ if first.starts_with("%sdt_") => Some("%sdt_"),
            _ => (first.starts_with("sdt_") && !is_tracepoint()).then_some("sdt_"),
        }
    }

    #[cfg(not(feature = "uprobes"))]
    fn usdt(&self, prefix: &str, place: &str) -> Result<Vec<EventSpec>, Error> {
        Err(Error::bad_event(&format!("{prefix}{place}"), NEEDS_FEATURE))
    }

    /// A generic event, on every core type or `only` on one.
    fn generic(&self, name: &str, only: Option<&Pmu>) -> Result<Option<EventSpec>, Error> {
        let armv8 = Generic::armv8(name);
        if armv8.is_some() && !cfg!(target_arch = "aarch64") {
            let reason = "it is an ARMv8 event, and its number means another event on this CPU";
            return Err(Error::bad_event(name, reason));
        }
        let Some(generic) = armv8.or_else(|| Generic::named(name)) else {
            return Ok(None);
        };
        let type_number = match generic.kind {
            Kind::Hardware => Attr::HARDWARE,
            Kind::Cache => Attr::HW_CACHE,
            Kind::Raw => Attr::RAW,
            _ => Attr::SOFTWARE,
        };
        let plain = Encoding::new(type_number, generic.config);
        let mut encodings = Vec::new();
        let core_types = match generic.kind {
            Kind::Software => &[],
            _ => self.core_types(),
        };
        for (pmu, cpus) in core_types {
            if only.is_some_and(|only| only.name != pmu.name) {
                continue;
            }
            let mut encoding = plain.clone();
            encoding.cpus = Some(cpus.clone());
            if generic.kind == Kind::Raw {
                encoding.type_number = pmu.type_number()?;
            } else if pmu.name.starts_with("cpu_") {
                // x86 must be told the PMU. Arm picks it by the CPU, and refuses this before 6.6.
                encoding.configs[0] |= u64::from(pmu.type_number()?) << 32;
            }
            encodings.push(encoding);
        }
        if encodings.is_empty() {
            encodings.push(plain);
        }
        let mut event = EventSpec::new(name, name, generic.kind, encodings);
        event.generic = Some(generic);
        if event.is_clock() {
            (event.unit, event.scale) = (Some("msec".into()), 1e-6);
        }
        Ok(Some(event))
    }

    /// `pmu/terms/`, or an event that some PMU names.
    fn on_pmus(&self, name: &str, terms: &[Term<'_>]) -> Result<Vec<EventSpec>, Error> {
        let mut pmus: Vec<&Pmu> = self.pmus().iter().filter(|it| it.name == name).collect();
        if pmus.is_empty() {
            pmus.extend(self.pmus().iter().filter(|pmu| pmu.answers_to(name)));
        }
        let mut terms = terms.to_vec();
        let by_alias = pmus.is_empty() || terms.is_empty();
        if by_alias {
            let names_it = |pmu: &&Pmu| pmu.alias(name).is_some();
            pmus = self.pmus().iter().filter(names_it).collect();
            terms.insert(0, (name, None));
        }
        let spell = |&(key, value): &Term<'_>| match value {
            Some(value) => format!("{key}={value}"),
            None => key.to_owned(),
        };
        let spelled = terms.iter().map(spell).collect::<Vec<_>>().join(",");
        let mut events = Vec::new();
        for pmu in &pmus {
            let full_name = format!("{}/{spelled}/", pmu.name);
            let is_core = pmu.name == "cpu" || pmu.core_cpus().is_some();
            let generic = match terms[..] {
                [(only, None)] if is_core && pmu.alias(only).is_none() => {
                    self.generic(only, Some(pmu))?
                }
                _ => None,
            };
            events.push(match generic {
                Some(event) => EventSpec {
                    name: full_name,
                    kind: Kind::Pmu,
                    ..event
                },
                None => pmu_event(&full_name, pmu, &terms)?,
            });
        }
        let are_core_types = pmus.iter().all(|pmu| pmu.core_cpus().is_some());
        if by_alias && (events.len() == 1 || are_core_types) {
            let merged = events.into_iter().reduce(|mut merged, event| {
                merged.encodings.extend(event.encodings);
                merged
            });
            events = Vec::from_iter(merged);
            if let ([event], [_]) = (&mut events[..], &terms[..]) {
                event.name = name.into();
            }
        }
        match events.is_empty() {
            true => Err(self.unknown(name, terms.len() > 1)),
            false => Ok(events),
        }
    }

    fn tracepoints(&self, system: &str, name: &str) -> Result<Vec<EventSpec>, Error> {
        let full_name = format!("{system}:{name}");
        let is_it = |probe: &&Arc<Probe>| {
            system.strip_suffix('s') == Some(probe.pmu_name()) && probe.definition().name == name
        };
        if let Some(probe) = self.named_probes.iter().rfind(is_it) {
            return Ok(vec![self.probe(&full_name, probe.clone())?]);
        }
        let tracefs = self.tracefs()?;
        let is_glob = full_name.contains(['*', '?', '[']);
        let event = |system: &str, name: &str| -> Result<EventSpec, Error> {
            let format = tracefs.format(system, name)?;
            let encodings = vec![Encoding::new(Attr::TRACEPOINT, format.id)];
            let mut event = EventSpec::new(
                &format!("{system}:{name}"),
                name,
                Kind::Tracepoint,
                encodings,
            );
            event.format = Some(Arc::new(format));
            event.glob = is_glob.then(|| full_name.clone());
            Ok(event)
        };
        if is_glob {
            let matches = tracefs.matching(system, name)?;
            return matches
                .iter()
                .map(|it| event(&it.system, &it.name))
                .collect();
        }
        match event(system, name) {
            // As in simpleperf, this names the function to probe.
            Err(error) if system == "kprobes" && error.is_usage() => {
                let probe = Probe::in_kernel(false, name);
                let probe = probe.map_err(|reason| Error::bad_event(&full_name, reason))?;
                Ok(vec![self.probe(&full_name, Arc::new(probe))?])
            }
            event => Ok(vec![event?]),
        }
    }

    pub(super) fn probe(&self, name: &str, probe: Arc<Probe>) -> Result<EventSpec, Error> {
        let mut encoding = Encoding::default();
        if probe.format().is_some() || !probe.definition().arguments.trim().is_empty() {
            probe.define()?;
        } else {
            let pmu = self.pmus().iter().find(|pmu| pmu.name == probe.pmu_name());
            let pmu = pmu.ok_or_else(|| crate::explain::no_probes(name, probe.pmu_name()))?;
            let on_return = probe.definition().on_return.then_some(("retprobe", None));
            encoding = pmu_event(name, pmu, on_return.as_slice())?
                .encodings
                .remove(0);
            encoding.configs[2] = probe.offset;
            if probe.definitions.len() > 1 {
                probe.define()?;
            }
        }
        Ok(EventSpec::of_probe(name, probe, encoding))
    }

    fn unknown(&self, name: &str, has_terms: bool) -> Error {
        let mut known = names::all().concat();
        known.extend(self.pmus().iter().flat_map(Pmu::alias_names));
        if has_terms {
            known.extend(self.pmus().iter().map(|pmu| pmu.name.clone()));
        }
        let prefix = ["hw-", "sw-"].into_iter().find(|it| name.starts_with(it));
        let bare = &name[prefix.map_or(0, str::len)..];
        let close = spelling::nearest(bare, known.iter().map(String::as_str));
        let tracepoint = self
            .tracefs()
            .ok()
            .and_then(|tracefs| tracefs.nearest(name));
        let lacks_system = |it: &String| it.split_once(':').is_some_and(|it| it.1 == name);
        let nearest = tracepoint.clone().filter(lacks_system);
        Error::UnknownEvent {
            name: name.into(),
            nearest: nearest.or(close.map(String::from)).or(tracepoint),
        }
    }

    pub(super) fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| Pmu::all(&self.devices))
    }

    /// The PMU and the CPUs of each core type; nothing unless there are several.
    fn core_types(&self) -> &[(Pmu, CpuSet)] {
        self.core_types.get_or_init(|| {
            let with_cpus = |pmu: &Pmu| Some((pmu.core_cpus()?, pmu.clone()));
            let found = self.pmus().iter().filter_map(with_cpus);
            let found: Vec<_> = found.map(|(cpus, pmu)| (pmu, cpus)).collect();
            if found.len() > 1 { found } else { Vec::new() }
        })
    }
}

fn split_modifiers(text: &str) -> (&str, &str) {
    let split = text.rsplit_once(':');
    split
        .filter(|(_, letters)| Modifiers::spelled_by(letters))
        .unwrap_or((text, ""))
}

/// Parses what follows `mem:`, which is `ADDRESS[/LENGTH][:rwx][:MODIFIERS]`.
fn breakpoint(text: &str) -> Result<(EventSpec, &str), String> {
    let (text, modifiers) = split_modifiers(text);
    let (place, access) = text.split_once(':').unwrap_or((text, "rw"));
    let (access, usual_length) = match access {
        "r" => (1, "4"),
        "w" => (2, "4"),
        "rw" | "wr" => (3, "4"),
        "x" if cfg!(target_arch = "x86_64") => (4, "8"),
        "x" => (4, "4"),
        _ => return Err(format!("the access is r, w, rw or x, not `{access}`")),
    };
    let (address, length) = place.split_once('/').unwrap_or((place, usual_length));
    let (Some(address), Some(length @ (1 | 2 | 4 | 8))) = (number(address), number(length)) else {
        return Err("write it as mem:0xADDRESS/LENGTH:w, with a length of 1, 2, 4 or 8".into());
    };
    let encoding = Encoding {
        type_number: Attr::BREAKPOINT,
        configs: [0, address, length, 0],
        breakpoint_access: access,
        cpus: None,
    };
    let name = format!("mem:{text}");
    Ok((
        EventSpec::new(&name, "mem", Kind::Breakpoint, vec![encoding]),
        modifiers,
    ))
}

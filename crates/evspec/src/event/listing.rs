//! The events that this machine really has.

use perfring::{AttrFlags, Scope};
#[cfg(feature = "uprobes")]
use probes::usdt::Usdt;
use tracefs::{Format, Tracefs};

use super::{Catalog, EventSpec, Kind, names};
use crate::{Error, Refusal};

/// An event that `list` shows.
#[derive(Clone, Debug)]
pub struct Listed {
    /// What to give to `-e`.
    pub name: String,
    /// Its other spellings.
    pub aliases: Vec<String>,
    /// Its family.
    pub kind: Kind,
    /// The unit of its scaled count.
    pub unit: Option<String>,
    /// A tracepoint's fields, if they were asked for.
    pub format: Option<Format>,
    /// The name and the type of each argument of a USDT probe, if they were asked for.
    pub arguments: Vec<(String, String)>,
}

/// Selects events by globs, by parts of names, and by kinds.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    kinds: Vec<Kind>,
    globs: Vec<glob::Pattern>,
}

impl Selection {
    /// A word without wildcards is a kind, such as `cache`, or any part of a name.
    pub fn new(words: &[impl AsRef<str>]) -> Result<Self, Error> {
        let mut selection = Self::default();
        for word in words {
            let word = word.as_ref().trim().to_lowercase();
            selection.kinds.push(match word.as_str() {
                "hw" | "hardware" => Kind::Hardware,
                "cache" | "hwcache" => Kind::Cache,
                "raw" => Kind::Raw,
                "sw" | "software" => Kind::Software,
                "pmu" => Kind::Pmu,
                "tp" | "tracepoint" => Kind::Tracepoint,
                "usdt" | "sdt" => Kind::Probe,
                "" => continue,
                _ => {
                    let is_glob = word.contains(['*', '?', '[']);
                    let glob = if is_glob { &word } else { &format!("*{word}*") };
                    let glob = glob::Pattern::new(glob);
                    selection
                        .globs
                        .push(glob.map_err(|error| Error::bad_event(&word, error.msg))?);
                    continue;
                }
            });
        }
        Ok(selection)
    }

    /// Whether any event of `kind` could be selected.
    pub fn admits(&self, kind: Kind) -> bool {
        self.kinds.is_empty() || self.kinds.contains(&kind)
    }

    fn matches(&self, name: &str) -> bool {
        self.globs.is_empty() || self.globs.iter().any(|it| it.matches(&name.to_lowercase()))
    }

    /// The selected tracepoints of `tracefs`, none of which is opened.
    pub fn tracepoints(&self, tracefs: &Tracefs, with_fields: bool) -> Result<Vec<Listed>, Error> {
        let mut listed = Vec::new();
        for tracepoint in tracefs.list()? {
            let name = tracepoint.to_string();
            if self.admits(Kind::Tracepoint)
                && (self.matches(&name) || self.matches(&tracepoint.name))
            {
                let format =
                    with_fields.then(|| tracefs.format(&tracepoint.system, &tracepoint.name));
                listed.push(Listed {
                    name,
                    aliases: Vec::new(),
                    kind: Kind::Tracepoint,
                    unit: None,
                    format: format.transpose()?,
                    arguments: Vec::new(),
                });
            }
        }
        Ok(listed)
    }

    /// The selected ones of `probes`. Their names end with `path`, if that is where they are from.
    #[cfg(feature = "uprobes")]
    pub fn usdt(&self, probes: &[Usdt], path: Option<&str>, with_fields: bool) -> Vec<Listed> {
        let path = path.map_or(String::new(), |path| format!("@{path}"));
        let listed = probes.iter().filter_map(|probe| {
            let short_name = format!("{}:{}", probe.provider, probe.name);
            let name = format!("usdt:{short_name}");
            let is_selected = [&name, &short_name, &probe.name]
                .iter()
                .any(|it| self.matches(it));
            let types = probe.argument_types().into_iter().filter(|_| with_fields);
            (self.admits(Kind::Probe) && is_selected).then(|| Listed {
                name: name + &path,
                aliases: Vec::new(),
                kind: Kind::Probe,
                unit: None,
                format: None,
                arguments: types
                    .map(|(number, it)| (format!("arg{number}"), it))
                    .collect(),
            })
        });
        listed.collect()
    }

    /// The selected events of `catalog` that open here, tracepoints aside.
    pub fn counters(&self, catalog: &Catalog) -> Vec<Listed> {
        let mut candidates = names::all();
        for pmu in catalog.pmus() {
            let aliases = pmu.alias_names().into_iter();
            candidates.extend(aliases.map(|alias| vec![format!("{}/{alias}/", pmu.name)]));
        }
        candidates.retain(|spellings| spellings.iter().any(|name| self.matches(name)));
        let listed = candidates.into_iter().filter_map(|mut spellings| {
            let name = spellings.remove(0);
            let event = catalog.events(&[&name]).ok()?.pop()?;
            (self.admits(event.kind) && event.exists()).then_some(Listed {
                name,
                aliases: spellings,
                kind: event.kind,
                unit: event.unit,
                format: None,
                arguments: Vec::new(),
            })
        });
        listed.collect()
    }
}

impl EventSpec {
    /// Whether it opens, or is only kept from us by a lack of privilege.
    fn exists(&self) -> bool {
        let cpu = self.cpus().and_then(|cpus| cpus.iter().next());
        let Some(mut attr) = self.attr(cpu) else {
            return false;
        };
        attr.flags |= AttrFlags::DISABLED;
        let scope = match cpu {
            Some(cpu) if self.shared => Scope::Cpu(cpu),
            _ => Scope::Thread { tid: 0, cpu },
        };
        let refusal = |attr| self.open(&attr, scope, None).err().map(|it| it.refusal());
        match refusal(attr) {
            None => true,
            Some(Some(Refusal::Permission)) if matches!(self.kind, Kind::Software | Kind::Pmu) => {
                true
            }
            Some(Some(Refusal::Permission)) => {
                attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
                refusal(attr).is_none()
            }
            Some(_) => false,
        }
    }
}

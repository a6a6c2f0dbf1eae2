//! The PMUs that sysfs describes: their types, CPUs, config fields and named events.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{CpuSet, Error};

/// Files beside a named event that describe it.
const DETAIL_SUFFIXES: [&str; 4] = [".unit", ".scale", ".per-pkg", ".snapshot"];

/// One folder of `/sys/bus/event_source/devices`.
#[derive(Clone, Debug)]
pub(super) struct Pmu {
    pub name: String,
    folder: PathBuf,
}

/// An event that a PMU names.
pub(super) struct Alias {
    pub terms: String,
    pub unit: Option<String>,
    pub scale: f64,
}

impl Pmu {
    pub fn all(devices: &Path) -> Vec<Self> {
        let pmu = |name: String| Self {
            folder: devices.join(&name),
            name,
        };
        file_names(devices).into_iter().map(pmu).collect()
    }

    /// Whether `name` means this PMU: `imc` and `uncore_imc` also mean `uncore_imc_0`.
    pub fn answers_to(&self, name: &str) -> bool {
        let short = self.name.strip_prefix("uncore_").unwrap_or(&self.name);
        [self.name.as_str(), short].into_iter().any(|own| {
            let instance = own.strip_prefix(name).and_then(|it| it.strip_prefix('_'));
            instance.is_some_and(|number| number.chars().all(|it| it.is_ascii_hexdigit()))
                || glob::Pattern::new(name).is_ok_and(|pattern| pattern.matches(own))
        })
    }

    pub fn type_number(&self) -> Result<u32, Error> {
        let path = self.folder.join("type");
        let text = fs::read_to_string(&path).map_err(Error::file(&path))?;
        let number = text.trim().parse().map_err(std::io::Error::other);
        number.map_err(Error::file(&path))
    }

    /// The CPUs of the core type that this PMU serves, if it serves one.
    pub fn core_cpus(&self) -> Option<CpuSet> {
        CpuSet::read(&self.folder.join("cpus")).ok()
    }

    /// The CPUs that read this PMU on behalf of their package, if it is shared.
    pub fn delegate_cpus(&self) -> Option<CpuSet> {
        CpuSet::read(&self.folder.join("cpumask")).ok()
    }

    pub fn alias_names(&self) -> Vec<String> {
        let mut names = file_names(&self.folder.join("events"));
        names.retain(|name| !DETAIL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)));
        names
    }

    pub fn alias(&self, name: &str) -> Option<Alias> {
        let mut names = self.alias_names().into_iter();
        let name = names.find(|known| known.eq_ignore_ascii_case(name))?;
        let read = |suffix| self.read(&format!("events/{name}{suffix}"));
        let scale = read(".scale").and_then(|text| text.parse().ok());
        Some(Alias {
            terms: read("")?,
            unit: read(".unit"),
            scale: scale.unwrap_or(1.0),
        })
    }

    pub fn field_names(&self) -> Vec<String> {
        file_names(&self.folder.join("format"))
    }

    pub fn field(&self, name: &str) -> Option<Field> {
        Field::whole(name).or_else(|| Field::parse(&self.read(&format!("format/{name}"))?))
    }

    fn read(&self, file: &str) -> Option<String> {
        let text = fs::read_to_string(self.folder.join(file)).ok()?;
        Some(text.trim().to_owned())
    }
}

/// The bits that a term sets, such as `config:0-7,32-35`.
pub(super) struct Field {
    word: usize,
    bits: Vec<u32>,
}

impl Field {
    /// `config` to `config3`, which every PMU has.
    fn whole(name: &str) -> Option<Self> {
        let words = ["config", "config1", "config2", "config3"];
        Some(Self {
            word: words.iter().position(|&word| word == name)?,
            bits: (0..64).collect(),
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let (word, ranges) = text.split_once(':')?;
        // Bit ranges are written just as CPU lists are.
        let bits = CpuSet::parse(ranges).ok()?;
        Some(Self {
            bits: bits.iter().filter(|&bit| bit < 64).collect(),
            ..Self::whole(word)?
        })
    }

    /// Spreads `value` over the field's bits, or returns the largest value that would fit.
    pub fn set(&self, configs: &mut [u64; 4], value: u64) -> Result<(), u64> {
        let excess = value.checked_shr(self.bits.len() as u32);
        if excess.is_some_and(|excess| excess != 0) {
            return Err((1 << self.bits.len()) - 1);
        }
        let config = &mut configs[self.word];
        for (index, bit) in self.bits.iter().enumerate() {
            *config = *config & !(1 << bit) | (value >> index & 1) << bit;
        }
        Ok(())
    }
}

/// Sorted; a folder that is absent has none.
fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.collect();
    names.sort_unstable();
    names
}

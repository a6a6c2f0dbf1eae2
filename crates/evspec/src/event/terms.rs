//! What stands between an event's slashes: a filter, settings for any event, and a PMU's fields.

use super::names::raw;
use super::pmu::Pmu;
use super::syntax::{self, Term, number};
use super::{Encoding, EventSpec, Kind, Rate};
use crate::Error;
use crate::error::suggest;

const SETTINGS: [&str; 4] = ["alias", "name", "period", "freq"];

/// An event's sections, sorted by their meaning.
#[derive(Default)]
pub(super) struct Sections<'a> {
    filter: Option<&'a str>,
    alias: Option<&'a str>,
    rate: Option<Rate>,
    /// The terms that only a PMU can understand.
    pub fields: Vec<Term<'a>>,
}

impl<'a> Sections<'a> {
    pub fn parse(sections: &[&'a str]) -> Result<Self, String> {
        let mut parsed = Self::default();
        for (index, &section) in sections.iter().enumerate() {
            match syntax::terms(section) {
                Some(terms) => terms.into_iter().try_for_each(|term| parsed.take(term))?,
                None if index == 0 => parsed.filter = Some(section),
                None => return Err(format!("`{section}` is no term, and a filter comes first")),
            }
        }
        Ok(parsed)
    }

    fn take(&mut self, (key, value): Term<'a>) -> Result<(), String> {
        let positive = || {
            let value = value.and_then(number).filter(|&value| value > 0);
            value.ok_or(format!("`{key}` takes a number above 0"))
        };
        match key {
            "alias" | "name" => {
                let name = value.filter(|name| !name.is_empty());
                self.alias = Some(name.ok_or(format!("write it as {key}=NAME"))?);
            }
            "period" => self.rate = Some(Rate::Period(positive()?)),
            "freq" => self.rate = Some(Rate::Frequency(positive()?)),
            _ => self.fields.push((key, value)),
        }
        Ok(())
    }

    pub fn apply(&self, event: &mut EventSpec) -> Result<(), Error> {
        if let (Some(&(key, value)), false) = (self.fields.first(), event.kind == Kind::Pmu) {
            let is_field = event.format().is_some_and(|it| it.field(key).is_some());
            let reason = match is_field {
                true => format!("a filter compares, as in {key}=={}", value.unwrap_or("1")),
                false => unknown_term(key, Vec::new()),
            };
            return Err(Error::bad_event(&event.name, reason));
        }
        if let Some(filter) = self.filter {
            event.add_filter(syntax::unquote(filter))?;
        }
        if let Some(alias) = self.alias {
            event.name = alias.into();
            event.variable = super::variable(alias);
        }
        event.rate = self.rate;
        Ok(())
    }
}

/// The event that `terms` select on `pmu`. Later terms override earlier ones.
pub(super) fn pmu_event(name: &str, pmu: &Pmu, terms: &[Term<'_>]) -> Result<EventSpec, Error> {
    let delegates = pmu.delegate_cpus();
    let bare_name = match terms {
        [(alias, None), ..] => alias,
        _ => name.trim_end_matches('/'),
    };
    let mut event = EventSpec::new(name, bare_name, Kind::Pmu, Vec::new());
    let mut encoding = Encoding::new(pmu.type_number()?, 0);
    let mut set = |(key, value): Term<'_>| {
        let known = || [pmu.alias_names(), pmu.field_names()].concat();
        let (key, value) = match (value, raw(key)) {
            (None, Some(config)) if pmu.field(key).is_none() => ("config", Some(config)),
            _ => (key, value.map_or(Some(1), number)),
        };
        let field = pmu.field(key).ok_or_else(|| unknown_term(key, known()))?;
        let value = value.ok_or(format!("`{key}` needs a number, as in {key}=1"))?;
        let fitted = field.set(&mut encoding.configs, value);
        fitted.map_err(|largest| format!("`{key}` is at most {largest:#x}"))
    };
    let bad = |reason| Error::bad_event(name, reason);
    for &(key, value) in terms {
        let alias = match (key, value) {
            (alias, None) | ("event", Some(alias)) => pmu.alias(alias),
            _ => None,
        };
        let Some(alias) = alias else {
            set((key, value)).map_err(bad)?;
            continue;
        };
        // A value of `?` is the user's to give.
        let given = |key| terms.iter().any(|term| term.0 == key);
        let implied = syntax::terms(&alias.terms).unwrap_or_default().into_iter();
        let mut implied = implied.filter(|term| !given(term.0) || term.1 != Some("?"));
        implied.try_for_each(|term| match SETTINGS.contains(&term.0) {
            true => Ok(()),
            false => set(term).map_err(bad),
        })?;
        drop(implied);
        event.unit = alias.unit.clone();
        event.scale = alias.scale;
    }
    event.shared = delegates.is_some() && pmu.core_cpus().is_none();
    encoding.cpus = pmu.core_cpus().or(delegates);
    event.encodings.push(encoding);
    Ok(event)
}

fn unknown_term(key: &str, mut known: Vec<String>) -> String {
    known.extend(SETTINGS.map(String::from));
    let nearest = spelling::nearest(key, known.iter().map(String::as_str));
    let hint = match nearest {
        Some(_) => suggest(nearest),
        None => format!("; there are {}", known.join(", ")),
    };
    format!("unknown term `{key}`{hint}")
}

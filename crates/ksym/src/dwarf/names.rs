//! The name of a function's entry, which is often in another entry that it refers to.

use std::sync::Arc;

use gimli::{AttributeValue, UnitOffset};
use rustc_hash::FxHashMap;

use super::units::{Holder, Unit, Units};
use crate::demangle::demangle;

/// References can form a loop.
const MAX_REFERENCES: usize = 16;

/// Demangled names, by their mangled form.
#[derive(Default)]
pub(super) struct Names(FxHashMap<Box<[u8]>, Arc<str>>);

impl Names {
    /// The name of the function or the inlined call at `offset` of `unit`.
    pub fn of<'a>(
        &mut self,
        units: &mut Units<'a>,
        unit: &Unit<'a>,
        mut offset: UnitOffset,
    ) -> gimli::Result<Option<Arc<str>>> {
        let mut unit = unit.clone();
        for _ in 0..=MAX_REFERENCES {
            let entry = unit.parsed.entry(offset)?;
            let text = |name| unit.as_ref().attr_string(entry.attr_value(name)?).ok();
            let name = text(gimli::DW_AT_linkage_name)
                .or_else(|| text(gimli::DW_AT_MIPS_linkage_name))
                .or_else(|| text(gimli::DW_AT_name));
            if let Some(name) = name {
                return Ok(Some(self.demangled(&name.bytes()?)));
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            let next = match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification)) {
                Some(AttributeValue::UnitRef(at)) => Some((unit, at)),
                Some(AttributeValue::DebugInfoRef(at)) => units.with_entry(unit.holder, at)?,
                Some(AttributeValue::DebugInfoRefSup(at)) if unit.holder == Holder::Main => {
                    units.with_entry(Holder::Supplement, at)?
                }
                _ => None,
            };
            let Some(next) = next else { break };
            (unit, offset) = next;
        }
        Ok(None)
    }

    fn demangled(&mut self, mangled: &[u8]) -> Arc<str> {
        self.0.get(mangled).cloned().unwrap_or_else(|| {
            let name = demangle(mangled);
            self.0.insert(mangled.into(), name.clone());
            name
        })
    }
}

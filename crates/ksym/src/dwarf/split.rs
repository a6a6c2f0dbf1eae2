//! Finds the rest of a unit that was compiled with `-gsplit-dwarf`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{Dwarf, DwarfPackage, DwoId, Error};

use super::Store;
use super::units::{Holder, Unit};
use crate::elf::{Elf, Reader, Section};

/// A file that holds the rest of a split unit.
pub(crate) enum Split<'a> {
    /// The module's `.dwp`.
    Package,
    /// A `.dwo`, by the path that the compiler wrote.
    Object(&'a Path),
}

pub(crate) type OpenSplit<'a> = &'a dyn Fn(Split<'_>) -> Option<Arc<Elf>>;

#[derive(Default)]
pub(super) struct SplitUnits<'a> {
    /// The module's package, once it has been looked for.
    package: Option<Option<Box<DwarfPackage<Reader<'a>>>>>,
    /// Those of the package and of the objects.
    pub sections: Vec<&'a Section>,
}

impl<'a> SplitUnits<'a> {
    /// `None` if `skeleton` is whole, or its rest is not to be found.
    pub fn find(
        &mut self,
        store: &'a Store,
        skeleton: &Unit<'a>,
        open: OpenSplit<'_>,
    ) -> gimli::Result<Option<Unit<'a>>> {
        let Some(id) = skeleton.parsed.dwo_id else {
            return Ok(None);
        };
        let package = self.package.get_or_insert_with(|| {
            let elf = open(Split::Package)?;
            let empty = store.load(&elf, None).ok()?.reader();
            let load = |id: gimli::SectionId| {
                let section = store.load(&elf, id.dwo_name())?;
                self.sections.push(section);
                Ok(section.reader())
            };
            DwarfPackage::load::<_, Error>(load, empty)
                .ok()
                .map(Box::new)
        });
        let packaged = package
            .as_ref()
            .and_then(|package| package.find_cu(id, &skeleton.sections).ok()?);
        let Some(sections) =
            packaged.or_else(|| in_object(store, skeleton, id, open, &mut self.sections))
        else {
            return Ok(None);
        };
        let Some(header) = sections.units().next()? else {
            return Ok(None);
        };
        let mut parsed = sections.unit(header)?;
        parsed.copy_relocated_attributes(&skeleton.parsed);
        Ok(Some(Unit {
            holder: Holder::Split,
            sections: Arc::new(sections),
            parsed: Arc::new(parsed),
        }))
    }
}

fn in_object<'a>(
    store: &'a Store,
    skeleton: &Unit<'a>,
    id: DwoId,
    open: OpenSplit<'_>,
    loaded: &mut Vec<&'a Section>,
) -> Option<Dwarf<Reader<'a>>> {
    let unit = skeleton.as_ref();
    let name = unit.attr_string(unit.dwo_name().ok()??).ok()?;
    let mut path = PathBuf::new();
    for part in [unit.comp_dir, Some(name)].into_iter().flatten() {
        path.push(OsStr::from_bytes(&part.bytes().ok()?));
    }
    let elf = open(Split::Object(&path))?;
    let mut sections = Dwarf::load(|id| {
        let reader = store.reader(&elf, id, id.dwo_name());
        reader.inspect(|reader| loaded.push(reader.section))
    })
    .ok()?;
    let found = sections.unit(sections.units().next().ok()??).ok()?.dwo_id;
    sections.make_dwo(&skeleton.sections);
    (found == Some(id)).then_some(sections)
}

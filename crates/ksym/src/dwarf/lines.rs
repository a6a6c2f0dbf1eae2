//! The file and line of an address.

use std::ops::Range;
use std::sync::Arc;

use addr2line::Context;
use gimli::{AttributeValue, Reader as _, UnitOffset};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Call;
use super::units::{Unit, Units};
use crate::elf::Reader;

/// One copy of each source file's path.
#[derive(Default)]
pub(super) struct Paths(FxHashSet<Arc<str>>);

impl Paths {
    fn share(&mut self, path: &str) -> Arc<str> {
        self.0.get(path).cloned().unwrap_or_else(|| {
            let path: Arc<str> = path.into();
            self.0.insert(path.clone());
            path
        })
    }
}

/// The lines of one unit.
pub(super) struct LineTable<'a> {
    unit: Unit<'a>,
    /// Sees only that unit, since a context begins by parsing all that it sees.
    context: Context<Reader<'a>>,
    /// By their index in the table.
    paths: FxHashMap<u64, Arc<str>>,
}

impl<'a> LineTable<'a> {
    pub fn new(units: &Units<'a>, unit: Unit<'a>) -> gimli::Result<Self> {
        Ok(Self {
            context: Context::from_dwarf(units.alone(&unit.parsed)?)?,
            unit,
            paths: FxHashMap::default(),
        })
    }

    /// A call without a name.
    pub fn find(&self, address: u64, paths: &mut Paths) -> gimli::Result<Option<Call>> {
        Ok(self.context.find_location(address)?.map(|place| Call {
            name: None,
            file: place.file.map(|path| paths.share(path)),
            line: place.line,
        }))
    }

    /// Where the call at `entry` of `unit` was inlined, without a name.
    pub fn call_site(
        &mut self,
        unit: &Unit<'_>,
        entry: UnitOffset,
        paths: &mut Paths,
    ) -> gimli::Result<Call> {
        let entry = unit.parsed.entry(entry)?;
        let file = match entry.attr_value(gimli::DW_AT_call_file) {
            // Before DWARF 5, this means no file.
            Some(AttributeValue::FileIndex(0)) if unit.parsed.version() < 5 => None,
            Some(AttributeValue::FileIndex(index)) => self.path(index, paths)?,
            _ => None,
        };
        let line = entry.attr(gimli::DW_AT_call_line);
        let line = line.and_then(|it| u32::try_from(it.udata_value()?).ok());
        Ok(Call {
            name: None,
            file,
            line: line.filter(|&line| line > 0),
        })
    }

    /// The path of the table's file number `index`.
    fn path(&mut self, index: u64, paths: &mut Paths) -> gimli::Result<Option<Arc<str>>> {
        if let Some(path) = self.paths.get(&index) {
            return Ok(Some(path.clone()));
        }
        let unit = self.unit.as_ref();
        let header = unit.line_program.as_ref().map(|program| program.header());
        let Some((header, file)) = header.and_then(|it| Some((it, it.file(index)?))) else {
            return Ok(None);
        };
        // Folder 0 is the one that the compiler ran in.
        let folder = file
            .directory(header)
            .filter(|_| file.directory_index() != 0);
        let folder = folder.map(|it| unit.attr_string(it)).transpose()?;
        let name = unit.attr_string(file.path_name())?;
        let mut path = String::new();
        for part in [unit.comp_dir, folder, Some(name)].iter().flatten() {
            append(&mut path, &part.to_string_lossy()?);
        }
        let path = paths.share(&path);
        Ok(Some(self.paths.entry(index).or_insert(path).clone()))
    }
}

/// Calls `each` with the ranges of code that `unit` has lines for.
pub(super) fn for_each_range<'a>(
    units: &Units<'a>,
    unit: &gimli::Unit<Reader<'a>>,
    mut each: impl FnMut(Range<u64>),
) -> gimli::Result<()> {
    let context = Context::from_dwarf(units.alone(unit)?)?;
    for (start, len, _) in context.find_location_range(1, u64::MAX)? {
        each(start..start.saturating_add(len));
    }
    Ok(())
}

/// Joins paths as addr2line does, so that a file has one spelling. They may be from Windows.
fn append(path: &mut String, part: &str) {
    let is_rooted = |path: &str, separator| {
        path.starts_with(separator)
            || path.get(1..).is_some_and(|rest| {
                rest.strip_prefix(':')
                    .is_some_and(|it| it.starts_with(separator))
            })
    };
    let separator = if is_rooted(path, '\\') { '\\' } else { '/' };
    if is_rooted(part, '/') || is_rooted(part, '\\') {
        path.clear();
    } else if !path.is_empty() && !path.ends_with(separator) {
        path.push(separator);
    }
    path.push_str(part);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rooted_part_replaces_the_path_and_others_extend_it() {
        for (parts, joined) in [
            (["/build", "src", "a.c"], "/build/src/a.c"),
            (["/build/", "/usr/include", "é.h"], "/usr/include/é.h"),
            (["", ".", "a.c"], "./a.c"),
            (["/build", r"C:\src", "a.c"], r"C:\src\a.c"),
        ] {
            let mut path = String::new();
            parts.iter().for_each(|part| super::append(&mut path, part));
            assert_eq!(path, joined);
        }
    }
}

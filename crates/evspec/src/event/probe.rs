//! kprobes and uprobes.
//!
//! A plain probe opens through its own PMU, and ends with its descriptor. It becomes a named
//! tracepoint when it has arguments, or when tasks inherit it: the kernel reads a PMU probe's name
//! from the memory of whoever forks, which would make the target's `fork` fail with `EFAULT`.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::PipeWriter;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use object::read::ReadCache;
use object::{Object, ObjectSegment, ObjectSymbol, SymbolFlags, SymbolKind};
use tracefs::{Format, ProbeGroup, ProbeKind, Tracefs};

use super::syntax::{number, unquote};
use crate::Error;
use crate::error::suggest;

#[derive(Debug)]
pub(super) struct Probe {
    pub definition: tracefs::Probe,
    /// The function or the file, for the PMU; none for a kernel address.
    pub anchor: Option<CString>,
    pub offset: u64,
    tracepoint: OnceLock<Tracepoint>,
}

#[derive(Debug)]
struct Tracepoint {
    format: Format,
    _group: ProbeGroup,
    _janitor: PipeWriter,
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

    /// Parses `function[+offset][@path][(arguments)]`.
    pub fn parse(kind: ProbeKind, on_return: bool, text: &str) -> Result<Self, String> {
        let with_arguments = text.strip_suffix(')').and_then(|it| it.split_once('('));
        let (place, arguments) = with_arguments.unwrap_or((text, ""));
        let (point, path) = match (kind, unquote(place).split_once('@')) {
            (ProbeKind::User, Some((point, path))) => (point, Some(unquote(path))),
            (ProbeKind::User, None) => return Err("write it as uprobe:FUNCTION@/path".into()),
            (ProbeKind::Kernel, _) => (unquote(place), None),
        };
        let (function, offset) = point.split_once('+').unwrap_or((point, "0"));
        let offset = number(offset).ok_or(format!("the offset `{offset}` is no number"))?;
        if function.is_empty() {
            return Err("it names no function".into());
        }
        let (anchor, offset, place) = match (path, number(function)) {
            (None, Some(address)) => (None, address.saturating_add(offset), point.into()),
            (None, None) => (Some(function.as_bytes().to_vec()), offset, point.into()),
            (Some(path), start) => {
                let path = fs::canonicalize(path).map_err(|cause| format!("{path}: {cause}"))?;
                let start = start.map_or_else(|| file_offset(&path, function), Ok)?;
                let offset = start.saturating_add(offset);
                let place = format!("{}:{offset:#x}", path.display());
                (Some(path.as_os_str().as_bytes().to_vec()), offset, place)
            }
        };
        let anchor = anchor.map(CString::new).transpose();
        Ok(Self {
            anchor: anchor.map_err(|cause| cause.to_string())?,
            offset,
            ..Self::from(tracefs::Probe {
                kind,
                name: function.into(),
                on_return,
                place,
                arguments: arguments.replace(',', " "),
            })
        })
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
        let format = group.add(&self.definition)?;
        let path = tracefs.root().join(format!("{}_events", self.pmu_name()));
        let removal = format!("-:{}/{}\n", format.system, format.name);
        let control = File::options().append(true).open(&path);
        let janitor = control.and_then(|file| forks::janitor(file.as_fd(), removal.as_bytes()));
        let tracepoint = Tracepoint {
            format,
            _group: group,
            _janitor: janitor.map_err(Error::file(&path))?,
        };
        Ok(&self.tracepoint.get_or_init(|| tracepoint).format)
    }

    pub fn pmu_name(&self) -> &'static str {
        match self.definition.kind {
            ProbeKind::Kernel => "kprobe",
            ProbeKind::User => "uprobe",
        }
    }
}

impl From<tracefs::Probe> for Probe {
    fn from(definition: tracefs::Probe) -> Self {
        Self {
            definition,
            anchor: None,
            offset: 0,
            tracepoint: OnceLock::new(),
        }
    }
}

/// Where `function` starts in the ELF file at `path`.
fn file_offset(path: &Path, function: &str) -> Result<u64, String> {
    let shown = path.display();
    if !path.is_file() {
        return Err(format!("{shown} is not a file"));
    }
    let file = ReadCache::new(File::open(path).map_err(|cause| format!("{shown}: {cause}"))?);
    let elf = object::File::parse(&file).map_err(|_| format!("{shown} is not an ELF file"))?;
    let functions = || {
        let symbols = elf.symbols().chain(elf.dynamic_symbols());
        symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())
    };
    let mut offsets = Vec::new();
    for symbol in functions().filter(|symbol| symbol.name() == Ok(function)) {
        if matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == object::elf::STT_GNU_IFUNC)
        {
            return Err(format!(
                "`{function}` only picks an implementation at start-up; probe the one that it picks"
            ));
        }
        offsets.extend(elf.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            let inside = symbol.address().checked_sub(segment.address())?;
            (inside < size).then_some(start + inside)
        }));
    }
    offsets.sort_unstable();
    offsets.dedup();
    match offsets[..] {
        [offset] => Ok(offset),
        [] => {
            let names = functions().filter_map(|symbol| symbol.name().ok());
            let hint = suggest(spelling::nearest(function, names));
            Err(format!("{shown} has no function `{function}`{hint}"))
        }
        _ => {
            let offsets: Vec<_> = offsets.iter().map(|it| format!("{it:#x}")).collect();
            let offsets = offsets.join(" or ");
            Err(format!(
                "several functions have this name; write {offsets} in its place"
            ))
        }
    }
}

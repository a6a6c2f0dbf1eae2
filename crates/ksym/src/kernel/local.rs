//! What this machine's files say about its kernel.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use super::IMAGE;
use super::kallsyms::{self, ANCHORS};
use crate::{BuildId, Identity, Mapping};

pub(super) const PROC_KALLSYMS: &str = "/proc/kallsyms";
const MAX_IMAGE_BYTES: u64 = 256 << 20;

pub(super) fn open(path: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    Ok(Box::new(BufReader::with_capacity(
        32 << 10,
        File::open(path)?,
    )))
}

pub(super) fn loaded_modules() -> Vec<(String, Range<u64>)> {
    let module = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let start = u64::from_str_radix(fields.get(5)?.strip_prefix("0x")?, 16).ok()?;
        Some((
            fields[0].to_owned(),
            start..start.saturating_add(fields[1].parse().ok()?),
        ))
    };
    fs::read_to_string("/proc/modules")
        .unwrap_or_default()
        .lines()
        .filter_map(module)
        .collect()
}

pub(super) fn local_anchors() -> [Option<u64>; 2] {
    let read = |mut input| kallsyms::read_anchors(&mut input);
    open(Path::new(PROC_KALLSYMS))
        .and_then(read)
        .unwrap_or_default()
}

/// The build id of the running kernel.
pub(super) fn local_build_id() -> Option<BuildId> {
    crate::elf::native_build_id(&fs::read("/sys/kernel/notes").ok()?)
}

impl Mapping {
    /// The running kernel's image and modules as recordings list them. Empty if they are hidden.
    pub fn of_kernel() -> Vec<Self> {
        let mut anchors = ANCHORS.into_iter().zip(local_anchors());
        let Some((anchor, start)) = anchors.find_map(|(name, address)| Some((name, address?)))
        else {
            return Vec::new();
        };
        let modules = loaded_modules();
        // Finding where the image ends would take reading the whole list.
        let above = modules
            .iter()
            .map(|(_, range)| range.start)
            .filter(|&module| module > start);
        let end = above
            .min()
            .unwrap_or(u64::MAX)
            .min(start.saturating_add(MAX_IMAGE_BYTES));
        let identity = local_build_id().map_or(Identity::Unknown, Identity::BuildId);
        let image = Self {
            start,
            len: end - start,
            file_offset: start,
            path: format!("{IMAGE}{anchor}").into(),
            identity,
        };
        let module = |(name, range): (String, Range<u64>)| Self {
            start: range.start,
            len: range.end - range.start,
            file_offset: 0,
            path: format!("[{name}]").into(),
            identity: Identity::Unknown,
        };
        [image]
            .into_iter()
            .chain(modules.into_iter().map(module))
            .collect()
    }
}

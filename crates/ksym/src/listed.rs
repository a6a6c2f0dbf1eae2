//! A recording's table of build ids, which lists them by path alone.
//!
//! Containers and upgrades put several builds at one path, and nothing in the table says which
//! mapping had which. Where that is in doubt, a mapping gets no build id and is known by its inode.

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::elf::{Elf, PAGE_SIZES};
use crate::{BuildId, Mapping};

/// A path with more builds is not worth opening them all for.
const MAX_BUILDS: usize = 64;

struct Build {
    id: BuildId,
    /// perf lists a build once for each inode that it sampled, so no more than this many have it.
    entries: usize,
    inodes: FxHashSet<u64>,
}

#[derive(Default)]
struct Listed {
    builds: Vec<Build>,
    first_inode: Option<u64>,
    has_other_inodes: bool,
    /// The answers so far, by inode, file offset and length.
    chosen: FxHashMap<(Option<u64>, u64, u64), Option<BuildId>>,
}

#[derive(Default)]
pub(crate) struct ListedBuilds(FxHashMap<PathBuf, Listed>);

impl ListedBuilds {
    pub fn add(&mut self, path: &Path, id: BuildId) {
        let builds = &mut self.0.entry(path.to_owned()).or_default().builds;
        if let Some(build) = builds.iter_mut().find(|build| build.id == id) {
            build.entries += 1;
        } else if builds.len() <= MAX_BUILDS {
            builds.push(Build {
                id,
                entries: 1,
                inodes: FxHashSet::default(),
            });
        }
    }

    /// Notices when different files are mapped from one path.
    pub fn note(&mut self, mapping: &Mapping) {
        if let (Some(listed), Some(inode)) = (self.0.get_mut(&mapping.path), inode_of(mapping)) {
            listed.has_other_inodes |= *listed.first_inode.get_or_insert(inode) != inode;
        }
    }

    /// The build that `mapping` is of. `open` finds a build's file.
    pub fn choose(
        &mut self,
        mapping: &Mapping,
        open: impl Fn(BuildId) -> Option<Elf>,
    ) -> Option<BuildId> {
        let listed = self.0.get_mut(&mapping.path)?;
        let is_in_doubt = listed.builds.len() > 1 || listed.has_other_inodes;
        let builds = &mut listed.builds;
        let inode = inode_of(mapping);
        let key = (inode, mapping.file_offset, mapping.len);
        *listed.chosen.entry(key).or_insert_with(|| {
            (builds.len() <= MAX_BUILDS).then_some(())?;
            let mut possible = builds.iter_mut().filter(|build| {
                !is_in_doubt || open(build.id).is_none_or(|elf| has_segment(&elf, mapping))
            });
            let build = possible.next().filter(|_| possible.next().is_none())?;
            let is_known = inode.is_none_or(|inode| build.inodes.contains(&inode));
            (is_known || build.inodes.len() < build.entries).then(|| {
                build.inodes.extend(inode);
                build.id
            })
        })
    }
}

/// The device is left out: `/proc` and the kernel's records can disagree about it.
fn inode_of(mapping: &Mapping) -> Option<u64> {
    Some(mapping.identity.inode()?.1)
}

/// Whether `mapping` covers just the pages of one of the file's segments.
fn has_segment(elf: &Elf, mapping: &Mapping) -> bool {
    let end = mapping.file_offset.checked_add(mapping.len);
    elf.loads().any(|load| {
        PAGE_SIZES.into_iter().any(|page| {
            load.offset / page * page == mapping.file_offset
                && load
                    .offset
                    .saturating_add(load.size)
                    .checked_next_multiple_of(page)
                    == end
        })
    })
}

//! USDT probes: `nop` instructions that a program's authors placed, named and described in notes.

mod argument;
mod notes;

use std::collections::BTreeMap;

use ksym::SymbolKind;

pub use self::argument::Argument;
pub use self::notes::{Note, parse_notes};
use crate::binary::Binary;
use crate::{Error, Site, TargetFiles, files};

/// One probe, which the compiler may have copied to several sites.
#[derive(Clone, Debug)]
pub struct Usdt {
    /// Whose it is, such as `postgresql`.
    pub provider: String,
    /// Its name, such as `query__start`.
    pub name: String,
    /// At least one.
    pub sites: Vec<UsdtSite>,
}

/// One copy of a probe.
#[derive(Clone, Debug)]
pub struct UsdtSite {
    /// Its `nop`.
    pub site: Site,
    /// The file offset of a counter that must be above zero for the program to reach the probe.
    pub semaphore: Option<u64>,
    /// Its arguments, with `None` for each that the kernel cannot fetch.
    pub arguments: Vec<Option<Argument>>,
}

impl Usdt {
    /// The number, from 1, and the kernel's type of each argument that can be read at every site.
    pub fn argument_types(&self) -> Vec<(usize, String)> {
        let common_type = |index: usize| {
            let at_sites = self
                .sites
                .iter()
                .map(|it| it.arguments.get(index)?.as_ref());
            let mut arguments: Vec<_> = at_sites.collect::<Option<_>>()?;
            // A constant suits any type.
            arguments.sort_by_key(|it| (it.is_constant(), std::cmp::Reverse(it.bytes)));
            let first = arguments[0];
            let agrees = |it: &&Argument| it.is_constant() || it.bytes == first.bytes;
            let is_common = arguments.iter().all(agrees);
            is_common.then(|| (index + 1, first.kernel_type()))
        };
        let count = self.sites[0].arguments.len();
        (0..count).filter_map(common_type).collect()
    }
}

impl TargetFiles {
    /// Every USDT probe, sorted by name. With a `path`, only that file is searched.
    pub fn usdt_probes(&self, path: Option<&str>) -> Result<Vec<Usdt>, Error> {
        let mut probes = BTreeMap::<_, Vec<UsdtSite>>::new();
        for binary in files::distinct(self.search(path)?.concat()) {
            let section = binary.elf.section(".note.stapsdt").unwrap_or_default();
            for note in parse_notes(&section, binary.elf.is_64()) {
                if let Some(site) = locate(&binary, &note) {
                    let name = (note.provider.to_owned(), note.name.to_owned());
                    probes.entry(name).or_default().push(site);
                }
            }
        }
        let probe = |((provider, name), mut sites): (_, Vec<UsdtSite>)| {
            sites.sort_by_key(|it| it.site.key());
            sites.dedup_by_key(|it| it.site.key());
            Usdt {
                provider,
                name,
                sites,
            }
        };
        Ok(probes.into_iter().map(probe).collect())
    }

    /// The probes that are `wanted`. If there is none, the error calls them `name`.
    pub fn find_usdt(
        &self,
        name: &str,
        path: Option<&str>,
        wanted: impl Fn(&Usdt) -> bool,
    ) -> Result<Vec<Usdt>, Error> {
        let all = self.usdt_probes(path)?.into_iter();
        let (found, others): (Vec<_>, Vec<_>) = all.partition(wanted);
        if !found.is_empty() {
            return Ok(found);
        }
        let others = others
            .iter()
            .map(|it| format!("{}:{}", it.provider, it.name));
        let mut others: Vec<_> = others.collect();
        let nearest = spelling::nearest(name, others.iter().map(String::as_str)).map(String::from);
        let shared = |it: &str| {
            it.bytes()
                .zip(name.bytes())
                .take_while(|(a, b)| a == b)
                .count()
        };
        others.sort_by_key(|it| (Some(it) != nearest.as_ref(), usize::MAX - shared(it)));
        Err(Error::NoUsdt {
            name: name.into(),
            searched: files::describe(&self.search(path)?),
            others,
        })
    }
}

fn locate(binary: &Binary, note: &Note<'_>) -> Option<UsdtSite> {
    // prelink moves the sections, and leaves the notes as they were.
    let base = binary.elf.section_range(".stapsdt.base");
    let base = base.filter(|_| note.base != 0);
    let shift = base.map_or(0, |it| it.start.wrapping_sub(note.base));
    let address = note.address.wrapping_add(shift);
    let site = binary.site(address)?;
    let semaphore = match note.semaphore {
        0 => None,
        semaphore => Some(binary.elf.offset_of(semaphore.wrapping_add(shift))?),
    };
    // The kernel adds such an offset to where the start of the probe's file would be mapped.
    let variable_offset = |name: &str| {
        let mut found = Vec::new();
        binary.elf.for_each_symbol(|symbol| {
            if symbol.kind == SymbolKind::Data && symbol.name == name {
                found.push(
                    symbol
                        .address
                        .wrapping_sub(address)
                        .wrapping_add(site.offset),
                );
            }
        });
        found.dedup();
        (found.len() == 1).then(|| found[0])
    };
    Some(UsdtSite {
        semaphore,
        arguments: note.parse_arguments(variable_offset),
        site,
    })
}

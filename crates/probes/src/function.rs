//! Finds a function by its name.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use ksym::SymbolKind;

use crate::binary::Binary;
use crate::files::{self, Loaded};
use crate::names::{self, Fit, TypedName};
use crate::{Error, Site, TargetFiles};

/// Far above any name that a person types. It keeps the search for close names quick.
const MAX_COMPARED_BYTES: usize = 200;
const MOST_SUGGESTED: usize = 5;

/// One function of the source, with all the copies that were compiled from it.
#[derive(Clone)]
pub struct Function {
    pub(crate) name: String,
    pub(crate) copies: Vec<Definition>,
}

/// A symbol whose name fits.
#[derive(Clone)]
pub(crate) struct Definition {
    pub binary: Rc<Binary>,
    pub symbol: String,
    pub address: u64,
    pub site: Site,
    fit: Fit,
    is_indirect: bool,
    is_exported: bool,
    is_outdated: bool,
}

impl Definition {
    fn has_suffix(&self, word: &str) -> bool {
        names::split_suffix(&self.symbol).1.contains(&word)
    }

    /// Whether both were compiled from one function, as the instances of a generic one are.
    fn has_source_of(&self, other: &Self) -> bool {
        self.binary.file.id == other.binary.file.id
            && (self.address == other.address
                || self.symbol != other.symbol
                    && names::source_name(&self.symbol) == names::source_name(&other.symbol)
                    && names::unique_suffix(&self.symbol) == names::unique_suffix(&other.symbol))
    }
}

impl Function {
    /// The first instruction of each copy.
    pub fn entries(&self) -> Vec<Site> {
        self.copies.iter().map(|it| it.site.clone()).collect()
    }

    /// Leaves out the parts that the compiler split off, so that no call passes two entries.
    #[must_use]
    pub fn without_parts(mut self) -> Self {
        if !self.copies.iter().all(|it| it.has_suffix("part")) {
            self.copies.retain(|it| !it.has_suffix("part"));
        }
        self
    }

    /// Whether it was named by an offset that lies within a function, and not at its start.
    pub fn starts_inside_another(&self) -> bool {
        let start = |it: &Definition| Some(it.binary.range_at(it.address)?.start);
        let is_inside = |it: &Definition| start(it).is_some_and(|start| start != it.address);
        self.copies.iter().any(is_inside)
    }

    /// Whether it is Go code, whose stacks move, and whose calls may change threads.
    pub fn is_go(&self) -> bool {
        let is_c = |it: &Definition| !it.symbol.is_empty() && !it.symbol.contains('.');
        self.copies.iter().any(|it| it.binary.is_go() && !is_c(it))
    }
}

impl TargetFiles {
    /// Whether `name` fits any function, without the search for candidates that a failure costs.
    pub fn has_function(&self, name: &str) -> bool {
        let typed = TypedName::new(name);
        let binaries = files::distinct(self.loaded().flatten());
        binaries
            .iter()
            .any(|it| !definitions(it, &typed).is_empty())
    }

    /// The function `name`: mangled, demangled with or without its scope and parameters, or an
    /// offset in the file such as `0x1139`. With a `path`, only that file is searched.
    ///
    /// Each process may have a file of its own with the function, but none may have two.
    pub fn function(&self, name: &str, path: Option<&str>) -> Result<Function, Error> {
        let searched = self.search(path)?;
        let typed = TypedName::new(name);
        let mut by_file = HashMap::new();
        let mut copies = Vec::<Definition>::new();
        for loaded in &searched {
            let mut found = Vec::new();
            for (index, binary) in loaded.iter().enumerate() {
                let read = || match offset(name) {
                    Some(offset) if index == 0 => vec![at_offset(binary, offset)],
                    _ => definitions(binary, &typed),
                };
                let fitting = by_file.entry(binary.file.id).or_insert_with(read);
                // What a library keeps to itself counts only if nothing else fits.
                let rank = |it: &Definition| (it.fit, it.is_outdated, index > 0 && !it.is_exported);
                found.extend(fitting.iter().map(|it| (rank(it), it.clone())));
            }
            let best = found.iter().map(|(rank, _)| *rank).min();
            found.retain(|(rank, _)| Some(*rank) == best);
            let found: Vec<_> = found.into_iter().map(|(_, it)| it).collect();
            check_single(name, &found)?;
            copies.extend(found);
        }
        let best = copies.iter().map(|it| it.fit).min();
        copies.retain(|it| Some(it.fit) == best);
        copies.sort_by_key(|it| it.site.key());
        copies.dedup_by_key(|it| it.site.key());
        if copies.is_empty() {
            return Err(missing(name, &typed, &searched));
        }
        let name = name.into();
        Ok(Function { name, copies })
    }
}

fn offset(name: &str) -> Option<u64> {
    match name.strip_prefix("0x").or(name.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => name.parse().ok(),
    }
}

fn at_offset(binary: &Rc<Binary>, offset: u64) -> Definition {
    Definition {
        binary: binary.clone(),
        symbol: String::new(),
        address: binary.elf.address_of(offset).unwrap_or(0),
        site: binary.site_at_offset(offset),
        fit: Fit::Whole,
        is_indirect: false,
        is_exported: true,
        is_outdated: false,
    }
}

fn definitions(binary: &Rc<Binary>, typed: &TypedName<'_>) -> Vec<Definition> {
    let mut found = Vec::<Definition>::new();
    binary.elf.for_each_symbol(|symbol| {
        if matches!(symbol.kind, SymbolKind::Function | SymbolKind::Indirect)
            && let Some(fit) = typed.fit(symbol.name)
            && let Some(site) = binary.site(symbol.address)
        {
            found.push(Definition {
                binary: binary.clone(),
                symbol: symbol.name.into(),
                address: symbol.address,
                site,
                fit,
                is_indirect: symbol.kind == SymbolKind::Indirect,
                is_exported: symbol.is_exported,
                is_outdated: symbol.is_outdated,
            });
        }
    });
    // A cold part is jumped to, and never called.
    found.retain(|it| !it.has_suffix("cold") || it.symbol == typed.text);
    found.sort_by_key(|it| (it.address, it.fit, !it.is_exported, it.is_outdated));
    found.dedup_by_key(|it| it.address);
    found
}

/// Fails unless all of `found` are one function that can be probed.
fn check_single(name: &str, found: &[Definition]) -> Result<(), Error> {
    let is_single = |(index, one): (usize, &Definition)| {
        found[..index].iter().all(|other| one.has_source_of(other))
    };
    if !found.iter().enumerate().all(is_single) {
        let candidates = found.iter().map(|it| candidate(it, found));
        return Err(Error::Ambiguous {
            name: name.into(),
            candidates: Vec::from_iter(candidates.collect::<BTreeSet<_>>()),
        });
    }
    let Some(indirect) = found.iter().find(|it| it.is_indirect) else {
        return Ok(());
    };
    // glibc calls them `__strlen_avx2` and so on.
    let prefix = format!("__{}_", indirect.symbol);
    let mut candidates = function_names(&indirect.binary);
    candidates.retain(|it| it.starts_with(&prefix));
    let name = name.into();
    Err(Error::Indirect { name, candidates })
}

/// What to type for `one`, and for no other function among `all`.
fn candidate(one: &Definition, all: &[Definition]) -> String {
    let name = names::source_name(&one.symbol);
    let is_namesake = |other: &Definition| {
        other.binary.file.id == one.binary.file.id
            && !one.has_source_of(other)
            && names::source_name(&other.symbol) == name
    };
    match all.iter().any(is_namesake) {
        true => one.site.to_string(),
        false => format!("{name}@{}", one.site.path().display()),
    }
}

fn function_names(binary: &Binary) -> Vec<String> {
    let mut names = BTreeSet::new();
    binary.elf.for_each_symbol(|symbol| {
        if symbol.kind == SymbolKind::Function {
            names.insert(symbol.name.to_owned());
        }
    });
    Vec::from_iter(names)
}

fn missing(name: &str, typed: &TypedName<'_>, searched: &[Loaded]) -> Error {
    // Reading all the debug info of a whole machine would take minutes.
    let programs = searched.iter().take(8).map(|loaded| loaded[0].clone());
    let programs = files::distinct(programs);
    let binaries = files::distinct(searched.iter().take(8).flatten().cloned());
    let callers = programs
        .iter()
        .flat_map(|it| inlined_in(it, typed.identifier));
    let callers = Vec::from_iter(callers.collect::<BTreeSet<_>>());
    if !callers.is_empty() {
        let name = name.into();
        return Error::OnlyInlined { name, callers };
    }
    let mut is_stripped = searched.len() == 1 && searched[0].len() > 1;
    let note_full_table = |symbol: ksym::ElfSymbol<'_>| is_stripped &= symbol.is_exported;
    programs[0].elf.for_each_symbol(note_full_table);
    Error::NoFunction {
        name: name.into(),
        searched: files::describe(searched),
        nearest: nearest(typed.identifier, &binaries),
        is_stripped,
    }
}

fn inlined_in(binary: &Binary, identifier: &str) -> Vec<String> {
    let calls = binary.elf.inlined_calls(identifier).into_iter();
    let starts: BTreeSet<_> = calls
        .filter_map(|it| Some(binary.range_at(it)?.start))
        .collect();
    let mut callers = Vec::new();
    binary.elf.for_each_symbol(|symbol| {
        if symbol.kind == SymbolKind::Function && starts.contains(&symbol.address) {
            callers.push(names::source_name(symbol.name));
        }
    });
    callers
}

/// The names of the functions whose last identifiers are closest to `identifier`.
fn nearest(identifier: &str, binaries: &[Rc<Binary>]) -> Vec<String> {
    if identifier.len() > MAX_COMPARED_BYTES {
        return Vec::new();
    }
    let mut close = HashMap::new();
    for symbol in binaries.iter().flat_map(|it| function_names(it)) {
        let name = names::source_name(&symbol);
        let last = TypedName::new(&name).identifier.to_owned();
        if last.len() <= MAX_COMPARED_BYTES && spelling::nearest(identifier, [&*last]).is_some() {
            close.entry(last).or_insert(name);
        }
    }
    let mut close = Vec::from_iter(close);
    close.sort();
    let take_best = || {
        let best = spelling::nearest(identifier, close.iter().map(|(last, _)| last.as_str()))?;
        let index = close.iter().position(|(last, _)| last == best)?;
        Some(close.remove(index).1)
    };
    std::iter::from_fn(take_best).take(MOST_SUGGESTED).collect()
}

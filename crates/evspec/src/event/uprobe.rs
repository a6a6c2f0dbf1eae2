//! Probes in programs and libraries: on functions, on their returns, and on USDT sites.

use std::ffi::CString;
use std::sync::Arc;

use probes::usdt::{Usdt, UsdtSite};
use probes::{Function, Site, TargetFiles};
use tracefs::ProbeKind;

use super::probe::{Probe, split_offset};
use super::syntax::{split_arguments, unquote};
use super::{Catalog, EventSpec};
use crate::Error;

/// Where a function leaves its result, in the kernel's fetch syntax.
const RESULT_REGISTER: &str = if cfg!(target_arch = "aarch64") {
    "%x0"
} else {
    "%ax"
};

/// Lists the target's files, or says why it cannot.
pub(super) struct FindFiles(Box<dyn Fn() -> Result<TargetFiles, String> + Send>);

impl Default for FindFiles {
    fn default() -> Self {
        Self(Box::new(|| Ok(TargetFiles::of_machine())))
    }
}

impl std::fmt::Debug for FindFiles {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("FindFiles")
    }
}

impl Catalog {
    /// Looks for functions and USDT probes in these files, instead of in those of every process.
    ///
    /// `find` is called only if an event needs them.
    #[must_use]
    pub fn with_files(
        mut self,
        find: impl Fn() -> Result<TargetFiles, String> + Send + 'static,
    ) -> Self {
        self.find_files = FindFiles(Box::new(find));
        self
    }

    fn files(&self) -> Result<TargetFiles, String> {
        self.find_files.0()
    }

    pub(super) fn uprobe(&self, on_return: bool, text: &str) -> Result<Probe, String> {
        on_function(&self.files()?, on_return, text)
    }

    pub(super) fn return_probe(&self, definition: &tracefs::Probe) -> Result<Probe, String> {
        from_definition(&self.files()?, definition)
    }

    pub(super) fn usdt(&self, prefix: &str, place: &str) -> Result<Vec<EventSpec>, Error> {
        let typed = format!("{prefix}{place}");
        let found = self.files().and_then(|files| on_usdt(&files, place));
        let point = place.split(['@', '(']).next().unwrap_or_default();
        let is_glob = point.contains(['*', '?', '[']);
        let event = |found: NamedProbe| {
            found.probe.define()?;
            let name = format!("{prefix}{}", found.name);
            let mut event = self.probe(&name, Arc::new(found.probe))?;
            event.glob = is_glob.then(|| typed.clone());
            Ok(event)
        };
        let found = found.map_err(|reason| Error::bad_event(&typed, reason))?;
        found.into_iter().map(event).collect()
    }
}

impl Probe {
    /// A uprobe at each of `sites`, of which there is at least one.
    fn in_files(name: &str, on_return: bool, sites: Vec<Site>, arguments: &str) -> Self {
        let definition = |site: &Site| tracefs::Probe {
            kind: ProbeKind::User,
            name: name.into(),
            on_return,
            place: site.place(None),
            arguments: arguments.into(),
        };
        let mut probe = Self::new(sites.iter().map(definition).collect());
        probe.anchor = CString::new(sites[0].path_for_kernel()).ok();
        probe.offset = sites[0].offset;
        probe.sites = sites;
        probe
    }
}

/// Cuts `point[@path][(arguments)]`.
fn split(text: &str) -> (&str, Option<&str>, String) {
    let (place, arguments) = split_arguments(text);
    match unquote(place).split_once('@') {
        Some((point, path)) => (point, Some(unquote(path)), arguments),
        None => (unquote(place), None, arguments),
    }
}

/// Parses what follows `uprobe:` or `uretprobe:`.
fn on_function(files: &TargetFiles, on_return: bool, text: &str) -> Result<Probe, String> {
    let (point, path, arguments) = split(text);
    let (name, offset) = split_offset(point)?;
    let function = files.function(name, path).map_err(|it| it.to_string())?;
    let function = function.without_parts();
    let mut sites = function.entries();
    if on_return && offset > 0 {
        return Err("a return probe belongs at the start of a function; drop the offset".into());
    } else if on_return {
        return on_returns(files, &function, name, &arguments);
    } else if offset > 0 && sites.len() > 1 {
        let sites: Vec<_> = sites.iter().map(ToString::to_string).collect();
        let sites = sites.join(" or ");
        return Err(format!("it has several copies; add the offset to {sites}"));
    }
    sites[0].offset = sites[0].offset.saturating_add(offset);
    Ok(Probe::in_files(name, false, sites, &arguments))
}

/// Makes a return probe in the kernel's own syntax as safe as one from `uretprobe:`.
fn from_definition(files: &TargetFiles, definition: &tracefs::Probe) -> Result<Probe, String> {
    let place = definition.place.trim_end_matches("%return");
    let (path, offset) = place
        .rsplit_once(':')
        .ok_or("write its place as PATH:OFFSET")?;
    let function = files
        .function(offset, Some(path))
        .map_err(|it| it.to_string())?;
    on_returns(files, &function, &definition.name, &definition.arguments)
}

/// Probes the function's own `ret` instructions, which cannot harm the target.
///
/// After a tail call only the kernel's return probe knows whose return it is. That one replaces the
/// return address on the stack, so it is used only where nothing unwinds.
fn on_returns(
    files: &TargetFiles,
    function: &Function,
    name: &str,
    arguments: &str,
) -> Result<Probe, String> {
    let obstacle = match files.exits(function) {
        Ok(exits) if exits.has_tail_calls() => "it may end by jumping to another function".into(),
        Ok(exits) if exits.own_returns.is_empty() => return Err("it never returns".into()),
        Ok(exits) => {
            let arguments = arguments.replace("$retval", RESULT_REGISTER);
            return Ok(Probe::in_files(name, false, exits.own_returns, &arguments));
        }
        Err(error) if function.starts_inside_another() => return Err(error.to_string()),
        Err(error) => error.to_string(),
    };
    match files.file_that_unwinds(function) {
        None => Ok(Probe::in_files(name, true, function.entries(), arguments)),
        Some(path) => Err(format!(
            "{obstacle}, so it needs the kernel's return probe, which could crash the C++, Rust or \
             Go code of {}; probe its entry, or the function that it jumps to",
            path.display()
        )),
    }
}

/// One probe that a pattern selected.
struct NamedProbe {
    /// `PROVIDER:NAME`, then the path as it was typed.
    name: String,
    probe: Probe,
}

/// Parses `PROVIDER:NAME[@PATH][(ARGUMENTS)]`, whose names may be globs.
fn on_usdt(files: &TargetFiles, text: &str) -> Result<Vec<NamedProbe>, String> {
    let (point, path, arguments) = split(text);
    let (provider, name) = point
        .split_once(':')
        .filter(|(_, name)| !name.contains(':') && !point.contains('/'))
        .ok_or("write it as usdt:PROVIDER:NAME, or usdt:PROVIDER:NAME@PATH")?;
    // DTrace writes the two underscores of a name as a dash.
    let patterns = [name.to_owned(), name.replace('-', "__")];
    let is_wanted = |usdt: &Usdt| {
        let matches =
            |pattern: &str, text| glob::Pattern::new(pattern).is_ok_and(|it| it.matches(text));
        matches(provider, &usdt.provider) && patterns.iter().any(|it| matches(it, &usdt.name))
    };
    let found = files
        .find_usdt(point, path, is_wanted)
        .map_err(|it| it.to_string())?;
    let named = |usdt: Usdt| {
        let definition = |site: &UsdtSite| {
            Ok(tracefs::Probe {
                kind: ProbeKind::User,
                name: usdt.name.clone(),
                on_return: false,
                place: site.site.place(site.semaphore),
                arguments: usdt_arguments(&usdt, site, &arguments)?,
            })
        };
        let definitions = usdt
            .sites
            .iter()
            .map(definition)
            .collect::<Result<_, String>>()?;
        let path = path.map_or(String::new(), |path| format!("@{path}"));
        let mut probe = Probe::new(definitions);
        probe.sites = usdt.sites.into_iter().map(|it| it.site).collect();
        Ok(NamedProbe {
            name: format!("{}:{}{path}", usdt.provider, usdt.name),
            probe,
        })
    };
    found.into_iter().map(named).collect()
}

/// The fields `arg1`, `arg2`…, and then the user's own, in which `$arg1` is the first argument.
fn usdt_arguments(usdt: &Usdt, site: &UsdtSite, own: &str) -> Result<String, String> {
    let fetch = |number: usize| Some(&site.arguments.get(number.checked_sub(1)?)?.as_ref()?.fetch);
    let is_replaced = |name: &str| own.split_whitespace().any(|it| it.starts_with(name));
    let mut arguments = String::new();
    for (number, kernel_type) in usdt.argument_types() {
        let name = format!("arg{number}=");
        if let Some(fetch) = fetch(number).filter(|_| !is_replaced(&name)) {
            arguments += &format!("{name}{fetch}:{kernel_type} ");
        }
    }
    let mut pieces = own.split("$arg");
    arguments.extend(pieces.next());
    for piece in pieces {
        let rest = piece.trim_start_matches(|it: char| it.is_ascii_digit());
        let digits = &piece[..piece.len() - rest.len()];
        let fetch = digits.parse().ok().and_then(fetch);
        arguments += fetch.ok_or(format!("it has no `$arg{digits}` that the kernel can read"))?;
        arguments += rest;
    }
    Ok(arguments)
}

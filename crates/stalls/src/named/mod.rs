//! Spans that the user names: the calls of a function or a system call, or what lies between two
//! events. They take the place of turns, and are explained by the same code.

mod attach;
mod descriptor;
mod details;
mod fetch;
mod fields;
mod filter;
mod function;
mod kernel_function;
mod maps;
mod pair;
mod returns;
mod rows;
mod running;
mod syscall;
mod table;
mod timing;

use evspec::{EventSpec, TargetFiles};

pub use self::details::{EventFields, FieldValue, SpanDetails, SyscallDetails};
use self::function::UserFunction;
use self::kernel_function::KernelFunction;
use self::pair::Pair;
pub(crate) use self::running::NamedSpans;
use self::syscall::Syscalls;
use crate::Error;

/// What to time in place of turns.
#[derive(Debug)]
pub struct NamedSpan(Kind);

#[derive(Debug)]
enum Kind {
    Function(UserFunction),
    KernelFunction(KernelFunction),
    Syscalls(Syscalls),
    Pair(Pair),
}

impl NamedSpan {
    /// Each call of `FUNCTION[@PATH]`, of `kprobe:FUNCTION`, or of `syscall:GLOB[,GLOB]…`.
    ///
    /// A function is looked for in the target's `files`, and then in the kernel.
    pub fn calls_of(text: &str, files: impl FnOnce() -> TargetFiles) -> Result<Self, Error> {
        let text = text.trim();
        let bad = |reason: String| Error::bad_span(text, reason);
        let after = |prefixes: &[&str]| {
            let rest = prefixes.iter().find_map(|prefix| text.strip_prefix(prefix));
            rest.filter(|rest| !rest.starts_with(':'))
        };
        if let Some(globs) = after(&["syscall:", "syscalls:"]) {
            return Ok(Self(Kind::Syscalls(
                Syscalls::matching(globs).map_err(bad)?,
            )));
        } else if let Some(name) = after(&["kprobe:", "kernel:"]) {
            let function = KernelFunction::find(name);
            let function = function.ok_or_else(|| bad("the kernel has no such function".into()))?;
            return Ok(Self(Kind::KernelFunction(function)));
        } else if after(&["usdt:"]).is_some() {
            return Err(Error::EventAsSpan(text.into()));
        }
        let place = after(&["uprobe:"]).unwrap_or(text);
        let (name, path) = match place.split_once('@') {
            Some((name, path)) => (name, Some(path.trim_matches('"'))),
            None => (place, None),
        };
        if name.is_empty() {
            return Err(bad("it names no function".into()));
        } else if name.replace("::", "").contains(':') {
            return Err(Error::EventAsSpan(text.into()));
        }
        let files = files();
        let may_be_in_kernel = place == text && path.is_none() && !files.has_function(name);
        let kind = match may_be_in_kernel
            .then(|| KernelFunction::find(name))
            .flatten()
        {
            Some(function) => Kind::KernelFunction(function),
            None => {
                let function = UserFunction::find(&files, name, path);
                Kind::Function(function.map_err(|error| bad(error.to_string()))?)
            }
        };
        Ok(Self(kind))
    }

    /// From each hit of one of `starts` to the next hit of one of `ends`.
    ///
    /// Without `keys` both are on one thread. With them, they have the same values in those fields.
    /// A key is a field's name, or `START_FIELD=END_FIELD`.
    pub fn between(starts: &[EventSpec], ends: &[EventSpec], keys: &[&str]) -> Result<Self, Error> {
        Pair::new(starts, ends, keys).map(|pair| Self(Kind::Pair(pair)))
    }
}

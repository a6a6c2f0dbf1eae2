//! The part of an incident that decides its group.

use std::borrow::Cow;

use calltree::{is_own_code, short_name};

use crate::incident::{Frame, Incident, Party};

/// A place and the callers that it can be merged into, each with its own caller.
const MAX_FUNCTIONS: usize = 4;

/// Where one thread was.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Site<'a> {
    /// The place, and for a thread that was running, its callers. The rest are empty.
    pub functions: [Cow<'a, str>; MAX_FUNCTIONS],
    /// The task's name, where the functions could be any program's.
    pub task: Cow<'a, str>,
}

/// Incidents with equal keys are in one group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key<'a> {
    pub cause: Cow<'a, str>,
    /// Those of the victim and of the last culprit.
    pub sites: [Site<'a>; 2],
}

impl<'a> Key<'a> {
    pub fn of(incident: &'a Incident<'_>) -> Self {
        let culprit = incident.last_culprit();
        let sites = if incident.strikes_anywhere() {
            [None, culprit.map(Site::anywhere_in)]
        } else if let Some(function) = &incident.enabled_in {
            [Some(Site::at(function)), None]
        } else {
            [Some(Site::of(&incident.victim)), culprit.map(Site::of)]
        };
        Self {
            cause: incident.cause.as_deref().unwrap_or_default().into(),
            sites: sites.map(Option::unwrap_or_default),
        }
    }

    /// The key as bytes to look up, so that only a new one is copied.
    pub fn write(&self, bytes: &mut Vec<u8>) {
        let sites = self.sites.iter();
        let names = sites.flat_map(|site| site.functions.iter().chain([&site.task]));
        for name in names.chain([&self.cause]) {
            bytes.extend_from_slice(name.as_bytes());
            // No text holds this byte.
            bytes.push(0xff);
        }
    }

    /// A copy in which the instances of a template are one function.
    pub fn shortened(&self) -> Key<'static> {
        let site = |site: &Site<'_>| Site {
            functions: site.functions.each_ref().map(|it| short_name(it).into()),
            task: site.task.to_string().into(),
        };
        Key {
            cause: self.cause.to_string().into(),
            sites: self.sites.each_ref().map(site),
        }
    }
}

impl<'a> Site<'a> {
    fn at(function: &'a str) -> Self {
        let mut site = Self::default();
        site.functions[0] = function.into();
        site
    }

    /// The threads of a pool, such as `worker-3` and `kworker/0:1`, count as one task.
    fn anywhere_in(party: &'a Party<'_>) -> Self {
        let name = party.name();
        let is_numbering = |letter: char| letter.is_ascii_digit() || "-_/:#. ".contains(letter);
        let stem = match name.split_once('/') {
            Some((stem, _)) => stem,
            None => name.trim_end_matches(is_numbering),
        };
        Self {
            task: if stem.is_empty() { name } else { stem }.into(),
            ..Self::default()
        }
    }

    fn of(party: &'a Party<'_>) -> Self {
        let mut site = Self::anywhere_in(party);
        let Some(stack) = party.place().map(|at| &party.stack[at..]) else {
            return site;
        };
        let is_own_call = party.own_code();
        let is_own = is_own_call(&stack[0].call());
        let is_exact = is_waiting(&party.stack);
        if !is_own && !is_exact && party.stack.iter().any(is_stripped) {
            // Only the library's functions have names, and it is chance which of them ran.
            return site;
        }
        let calls = stack.iter().map(Frame::call);
        let calls = calls.filter(|call| !call.is_inline && (!is_own || is_own_call(call)));
        let mut count = 0;
        for symbol in calls.filter_map(|call| call.symbol) {
            // The depth of a recursion is chance too.
            if !site.functions.iter().any(|it| it == symbol) {
                site.functions[count] = symbol.into();
                count += 1;
            }
            if is_exact || is_main(symbol) || count == MAX_FUNCTIONS {
                break;
            }
        }
        if is_own && !is_main(&site.functions[0]) {
            site.task = "".into();
        }
        site
    }

    /// The function `level` calls out from the place, with its caller.
    pub fn call_at(&self, level: usize) -> Self {
        let mut site = Self {
            task: self.task.clone(),
            ..Self::default()
        };
        site.functions[..2].clone_from_slice(&self.functions[level..level + 2]);
        site
    }
}

fn is_main(symbol: &str) -> bool {
    let rest = symbol.strip_suffix("main");
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with(['.', ':']))
}

fn is_stripped(frame: &Frame<'_>) -> bool {
    let call = frame.call();
    call.symbol.is_none() && call.module.starts_with('/') && is_own_code("", call.module)
}

/// Whether the thread gave its CPU up by itself. Its stack is then the same each time.
fn is_waiting(stack: &[Frame<'_>]) -> bool {
    let kernel = stack.iter().take_while(|frame| frame.kernel);
    let symbols = kernel.filter_map(|frame| frame.symbol.as_deref());
    let has = |part| symbols.clone().any(|symbol| symbol.contains(part));
    has("schedule") && !["preempt", "irqentry", "exit_to_user"].into_iter().any(has)
}

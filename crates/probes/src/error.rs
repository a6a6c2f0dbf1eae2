//! Why there is no place to probe.

use std::io;
use std::path::PathBuf;

/// The most candidates that a message lists.
const MOST_LISTED: usize = 12;

/// A name that leads to no place, or to several.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("{path}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("no program or library of the target can be read; run as root, or name a file")]
    NoFiles,
    #[error("there is no function `{name}` in {searched}{}", advice(.nearest, *.is_stripped))]
    NoFunction {
        name: String,
        searched: String,
        nearest: Vec<String>,
        is_stripped: bool,
    },
    #[error("`{name}` exists only inlined, in these functions:{}", list(.callers))]
    OnlyInlined { name: String, callers: Vec<String> },
    #[error("several functions are called `{name}`; write one of these:{}", list(.candidates))]
    Ambiguous {
        name: String,
        candidates: Vec<String>,
    },
    #[error("`{name}` only picks an implementation at start-up; probe the one that it picks{}", list(.candidates))]
    Indirect {
        name: String,
        candidates: Vec<String>,
    },
    #[error("the exits of `{name}` cannot be found: {reason}")]
    Undecodable { name: String, reason: &'static str },
    #[error("there is no USDT probe `{name}` in {searched}{}", known(.others))]
    NoUsdt {
        name: String,
        searched: String,
        others: Vec<String>,
    },
}

fn list(names: &[String]) -> String {
    let shown = names.iter().take(MOST_LISTED);
    let mut text: String = shown.map(|name| format!("\n    {name}")).collect();
    if names.len() > MOST_LISTED {
        text += &format!("\n    and {} more", names.len() - MOST_LISTED);
    }
    text
}

fn advice(nearest: &[String], is_stripped: bool) -> String {
    let stripped = match is_stripped {
        true => ", and the program is stripped of all but its exported names",
        false => "",
    };
    match nearest {
        [] => stripped.into(),
        [only] => format!("{stripped}; did you mean `{only}`?"),
        _ => format!("{stripped}; these are close:{}", list(nearest)),
    }
}

fn known(others: &[String]) -> String {
    match others {
        [] => ", nor any other".into(),
        _ => format!("; the closest are:{}", list(others)),
    }
}

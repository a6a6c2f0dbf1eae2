//! Functions as people ask for them.

use crate::{Frame, short_name};

/// What compilers append to the copies that they make of a function.
const CLONE_SUFFIXES: [&str; 8] = [
    " [clone .",
    ".llvm.",
    ".isra.",
    ".constprop.",
    ".part.",
    ".lto_priv.",
    ".__uniq.",
    ".cold",
];

/// Patterns for functions, in which `*` matches anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names(Vec<String>);

impl Names {
    /// Splits each list at its commas, but not at those inside a C++ or Rust name's brackets.
    pub fn parse(lists: &[String]) -> Self {
        let mut patterns = Vec::new();
        for list in lists {
            let mut depth = 0_usize;
            let names = list.split(|character| {
                match character {
                    '(' | '<' | '[' => depth += 1,
                    ')' | '>' | ']' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                character == ',' && depth == 0
            });
            patterns.extend(names.map(|name| name.trim().to_owned()));
        }
        Self(patterns)
    }

    /// Whether a pattern matches the frame's name, with or without its arguments, its clone suffix
    /// and the start of its path.
    pub fn matches(&self, frame: &Frame) -> bool {
        let name = frame.name();
        let stable = stable_name(&name);
        let forms = [&name, stable, without_parameters(stable)];
        let short = short_name(stable);
        // `[libz.so.1]` has no path.
        let joints = short
            .match_indices([':', '.'])
            .filter(|_| frame.symbol.is_ok());
        let ends = joints
            .map(|(at, _)| &short[at + 1..])
            .filter(|end| !end.starts_with(':'));
        let mut forms = forms.into_iter().chain([&*short]).chain(ends);
        forms.any(|form| self.0.iter().any(|pattern| wildcard(pattern, form)))
    }
}

pub(crate) fn wildcard(pattern: &str, name: &str) -> bool {
    let Some((start, (middle, end))) = pattern
        .split_once('*')
        .map(|(start, rest)| (start, rest.rsplit_once('*').unwrap_or(("", rest))))
    else {
        return pattern == name;
    };
    let inner = name
        .strip_prefix(start)
        .and_then(|rest| rest.strip_suffix(end));
    let after = |rest, piece| str::split_once(rest, piece).map(|(_, after)| after);
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, after))
        .is_some()
}

/// `f<g(int)>` for `f<g(int)>(char) const`.
fn without_parameters(name: &str) -> &str {
    let bare = name.trim_end_matches(" const");
    let mut depth = 0;
    let opens = |character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    };
    bare.rfind(opens)
        .filter(|_| bare.ends_with(')'))
        .map_or(name, |at| &bare[..at])
}

/// `symbol` without the hashes and numbers that change from build to build.
pub(crate) fn stable_name(symbol: &str) -> &str {
    let is_suffix = |&(at, suffix): &(usize, &str)| {
        !symbol[at + suffix.len()..].starts_with(char::is_alphabetic) || suffix.starts_with(' ')
    };
    let suffixes = CLONE_SUFFIXES
        .iter()
        .filter_map(|suffix| symbol.match_indices(suffix).find(is_suffix));
    let name = &symbol[..suffixes.map(|(at, _)| at).min().unwrap_or(symbol.len())];
    match name.rsplit_once("::h") {
        Some((path, hash))
            if hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
        {
            path
        }
        _ => name,
    }
}

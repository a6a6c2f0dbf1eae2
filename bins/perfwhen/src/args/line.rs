//! The one pass over a command's words.

use std::ffi::{OsStr, OsString};
use std::iter::Peekable;
use std::os::unix::ffi::OsStrExt;
use std::slice;

use argh::{ArgsInfo, FromArgs, Optionality};

use super::syntax::{Flag, Syntax};
use super::values;
use crate::exit::{Failure, Result};

/// Optional values that only other tools know. Taken as values, they get a clear refusal.
const FOREIGN_CHOICES: &[&str] = &["lbr"];

type Words<'a> = Peekable<slice::Iter<'a, OsString>>;

/// A flag as it was given, or a positional if `long` is `None`.
struct Given {
    group: &'static str,
    long: Option<&'static str>,
    value: Option<String>,
}

/// A command line in its plain spelling.
pub struct Line {
    pub(super) syntax: Syntax,
    given: Vec<Given>,
}

impl Line {
    pub(super) fn read(syntax: Syntax, words: &[OsString]) -> Result<Self> {
        let mut reader = Reader {
            syntax: &syntax,
            words: words.iter().peekable(),
            given: Vec::new(),
        };
        reader.read().map_err(Failure::Usage)?;
        Ok(Self {
            given: reader.given,
            syntax,
        })
    }

    /// Parses the flags that the group `G` declares.
    pub fn parse<G: FromArgs + ArgsInfo>(&self) -> Result<G> {
        let group = G::get_args_info().name;
        let own = self.given.iter().filter(|given| given.group == group);
        let (flags, positionals): (Vec<_>, Vec<_>) = own.partition(|given| given.long.is_some());
        let words = flags
            .iter()
            .flat_map(|flag| [flag.long, flag.value.as_deref()]);
        let words = words
            .chain([Some("--")])
            .chain(positionals.iter().map(|it| it.value.as_deref()));
        G::from_args(
            &[self.syntax.about.name],
            &words.flatten().collect::<Vec<_>>(),
        )
        .map_err(|exit| Failure::Usage(reword(&exit.output)))
    }

    /// Each flag's long name and its value (empty for a switch), in the order given.
    pub fn in_order(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let given = self.given.iter();
        given.filter_map(|given| Some((given.long?, given.value.as_deref().unwrap_or_default())))
    }

    /// Whether the flag with this long name was given.
    pub fn has(&self, long: &str) -> bool {
        self.in_order().any(|(given, _)| given == long)
    }

    /// Adds a switch of the group `G`, if the command takes that group.
    pub fn imply<G: ArgsInfo>(&mut self, long: &'static str) {
        if self.takes::<G>() && !self.has(long) {
            self.given.push(Given {
                group: G::get_args_info().name,
                long: Some(long),
                value: None,
            });
        }
    }

    pub fn command(&self) -> &'static str {
        self.syntax.about.name
    }

    /// Whether the command has flags of the group `G`.
    pub fn takes<G: ArgsInfo>(&self) -> bool {
        let group = G::get_args_info().name;
        self.syntax.visible().any(|flag| flag.group == group)
    }

    /// Each value with its flag (`None` for a positional) and its name in the help, such as `FILE`.
    pub fn values(&self) -> impl Iterator<Item = (Option<&'static str>, &'static str, &str)> {
        self.given.iter().filter_map(|given| {
            let name = match given.long {
                Some(long) => self.syntax.long(long)?.value_name()?,
                None => {
                    let mut positionals = self.syntax.positionals.iter();
                    positionals.find(|it| it.group == given.group)?.info.name
                }
            };
            Some((given.long, name, given.value.as_deref()?))
        })
    }

    /// The first word of the workload.
    pub fn program(&self) -> Option<OsString> {
        let group = self.syntax.workload.as_ref()?.group;
        let mut words = self.given.iter().filter(|given| given.long.is_none());
        values::word(words.find(|given| given.group == group)?.value.as_deref()?).ok()
    }
}

/// Puts argh's messages in our style.
fn reword(message: &str) -> String {
    message
        .replacen("Error parsing option '", "", 1)
        .replacen("Error parsing positional argument '", "", 1)
        .replacen("' with value '", " '", 1)
        .replacen(
            "Required positional arguments not provided:\n    ",
            "missing ",
            1,
        )
        .replacen("Required options not provided:\n    ", "missing ", 1)
}

struct Reader<'a> {
    syntax: &'a Syntax,
    words: Words<'a>,
    given: Vec<Given>,
}

type Step = std::result::Result<(), String>;

impl<'a> Reader<'a> {
    fn read(&mut self) -> Step {
        let takes_positionals = !self.syntax.positionals.is_empty();
        while let Some(word) = self.words.next() {
            match word.as_bytes() {
                b"--" => return self.rest(None),
                [b'-', b'-', ..] => self.long(word.as_bytes())?,
                [b'-', rest @ ..]
                    if !(rest.is_empty() || takes_positionals && is_negation(rest)) =>
                {
                    self.shorts(rest)?;
                }
                _ if takes_positionals => self.positional(word)?,
                _ => return self.rest(Some(word)),
            }
        }
        Ok(())
    }

    /// Takes all that is left as the workload or, where there is none, as positionals.
    fn rest(&mut self, first: Option<&'a OsString>) -> Step {
        for word in first.into_iter().chain(self.words.clone()) {
            match &self.syntax.workload {
                Some(workload) => self.push(workload.group, None, Some(values::encode(word))),
                None => self.positional(word)?,
            }
        }
        Ok(())
    }

    fn positional(&mut self, word: &OsStr) -> Step {
        let positionals = &self.syntax.positionals;
        let taken = self
            .given
            .iter()
            .filter(|given| given.long.is_none())
            .count();
        let repeating = positionals
            .last()
            .filter(|it| it.info.optionality == Optionality::Repeating);
        let Some(positional) = positionals.get(taken).or(repeating) else {
            let advice = match (positionals.last(), &self.syntax.workload) {
                (Some(last), Some(_)) => {
                    format!(
                        "quote the whole {}, and put `--` before a command to run",
                        last.info.name
                    )
                }
                _ => self.see_help(),
            };
            return Err(format!("unexpected `{}`; {advice}", word.display()));
        };
        let name = positional.info.name;
        self.push(positional.group, None, Some(text(name, name, word)?));
        Ok(())
    }

    fn long(&mut self, word: &[u8]) -> Step {
        let mut parts = word.splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let flag = self.syntax.long(&name).ok_or_else(|| self.unknown(&name))?;
        self.flag(flag, parts.next())
    }

    /// Reads `-ag`, `-C0` and `-gF99`.
    fn shorts(&mut self, cluster: &[u8]) -> Step {
        // `-json` or `-period` would otherwise pass for a letter and its value.
        let typed = format!("-{}", String::from_utf8_lossy(cluster));
        let name = typed.split('=').next().unwrap_or_default();
        if let Some(flag) = self
            .syntax
            .long(&format!("-{name}"))
            .filter(|_| name.len() > 3)
        {
            return Err(format!(
                "unknown option `{name}`; did you mean `{}`?",
                flag.info.long
            ));
        }
        for (index, &letter) in cluster.iter().enumerate() {
            let flag = self
                .syntax
                .short(letter.into())
                .ok_or_else(|| self.unknown(&typed))?;
            let rest = &cluster[index + 1..];
            if flag.value_name().is_some() {
                let value = rest
                    .strip_prefix(b"=")
                    .filter(|value| !value.is_empty())
                    .unwrap_or(rest);
                return self.flag(flag, Some(value).filter(|value| !value.is_empty()));
            }
            self.flag(flag, None)?;
        }
        Ok(())
    }

    fn flag(&mut self, flag: &Flag, attached: Option<&[u8]>) -> Step {
        let long = flag.info.long;
        let value = match (flag.value_name(), attached) {
            (None, None) => None,
            (None, Some(_)) => return Err(format!("{long} takes no value")),
            (Some(name), Some(value)) => Some(text(long, name, OsStr::from_bytes(value))?),
            (Some(name), None) => {
                let value = self
                    .next_value(flag)
                    .ok_or_else(|| format!("{long} needs a value: {name}"))?;
                Some(text(long, name, &value)?)
            }
        };
        let earlier = self.given.iter().find(|given| given.long == Some(long));
        match earlier.filter(|_| value.is_some() && flag.info.optionality != Optionality::Repeating)
        {
            Some(earlier) if earlier.value == value => {}
            Some(_) => return Err(format!("{long} is given twice, with different values")),
            None => self.push(flag.group, Some(long), value),
        }
        Ok(())
    }

    fn next_value(&mut self, flag: &Flag) -> Option<OsString> {
        let Some(choices) = flag.choices() else {
            // A value may begin with a dash, but one of our own flags means that it was forgotten.
            let is_flag = |word: &str| word == "--" || self.syntax.long(word).is_some();
            return self
                .words
                .next_if(|word| !word.to_str().is_some_and(is_flag))
                .cloned();
        };
        let mut choices = choices.chain(FOREIGN_CHOICES.iter().copied());
        let is_choice = |word: &&OsString| {
            let head = word
                .as_bytes()
                .split(|&byte| byte == b',')
                .next()
                .unwrap_or_default();
            let is_number = !head.is_empty() && head.iter().all(u8::is_ascii_digit);
            choices.any(|choice| {
                if choice == "N" {
                    is_number
                } else {
                    choice.as_bytes().eq_ignore_ascii_case(head)
                }
            })
        };
        Some(self.words.next_if(is_choice).cloned().unwrap_or_default())
    }

    fn push(&mut self, group: &'static str, long: Option<&'static str>, value: Option<String>) {
        self.given.push(Given { group, long, value });
    }

    fn unknown(&self, typed: &str) -> String {
        let longs = self
            .syntax
            .visible()
            .map(|flag| flag.info.long.trim_start_matches('-'));
        let bare = typed.trim_start_matches('-').replace('_', "-");
        let advice = match spelling::nearest(&bare, longs).filter(|_| typed.len() > 3) {
            Some(near) => format!("did you mean `--{near}`?"),
            None => self.see_help(),
        };
        format!("unknown option `{typed}`; {advice}")
    }

    fn see_help(&self) -> String {
        format!("see `perfwhen {} --help`", self.syntax.about.name)
    }
}

/// A value as the text that argh needs. Only paths may hold other bytes.
fn text(owner: &str, value_name: &str, value: &OsStr) -> std::result::Result<String, String> {
    match value.to_str() {
        None if !matches!(value_name, "FILE" | "DIR" | "PATH") => {
            Err(format!("{owner} '{}': not valid UTF-8", value.display()))
        }
        _ => Ok(values::encode(value)),
    }
}

/// Whether what follows a dash is an expression, as in `-1` or `-pid < -9`, rather than flags.
fn is_negation(rest: &[u8]) -> bool {
    let is_arithmetic = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_ +-*/%()".contains(byte);
    let operator = &rest[rest.iter().take_while(is_arithmetic).count()..];
    let starts_as_flag = rest.first().is_some_and(u8::is_ascii_alphabetic);
    !starts_as_flag
        || matches!(
            operator,
            [b'<' | b'>' | b'&' | b'|' | b'^', ..] | [b'=' | b'!', b'=', ..]
        )
}

#[cfg(test)]
#[path = "line_tests.rs"]
mod tests;

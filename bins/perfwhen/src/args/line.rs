//! The one pass over a command's words.

use std::ffi::{OsStr, OsString};
use std::iter::Peekable;
use std::os::unix::ffi::OsStrExt;
use std::slice;

use argh::{ArgsInfo, FromArgs, Optionality};

use super::perf::{self, Dialect, Habit};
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
    pub(super) fn read(
        syntax: Syntax,
        dialect: Option<&Dialect>,
        words: &[OsString],
    ) -> Result<Self> {
        let mut reader = Reader {
            syntax: &syntax,
            dialect,
            words: words.iter().peekable(),
            given: Vec::new(),
        };
        reader.read().map_err(Failure::Usage)?;
        reader.complete_dialect().map_err(Failure::Usage)?;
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
    dialect: Option<&'a Dialect>,
    words: Words<'a>,
    given: Vec<Given>,
}

type Step = std::result::Result<(), String>;

impl<'a> Reader<'a> {
    fn read(&mut self) -> Step {
        let takes_positionals = !self.syntax.positionals.is_empty();
        let mut positionals = self.syntax.positionals.iter();
        let takes_text = positionals.any(|it| it.info.name != "PATH");
        while let Some(word) = self.words.next() {
            match word.as_bytes() {
                b"--" => return self.rest(None),
                [b'-', b'-', ..] => self.long(word.as_bytes())?,
                [b'-', rest @ ..] if !(rest.is_empty() || takes_text && is_negation(rest)) => {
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
        let flag = self.syntax.long(&name);
        match self.habit(&name, flag) {
            Some(habit) => self.follow(&name, habit, parts.next()),
            None => self.flag(flag.ok_or_else(|| self.unknown(&name))?, parts.next()),
        }
    }

    /// What perf means by `typed`, unless that is our flag `own`.
    fn habit(&self, typed: &str, own: Option<&Flag>) -> Option<(Habit, bool)> {
        self.dialect?.habit(&typed.replace('_', "-"), own.is_some())
    }

    /// Reads one of perf's flags.
    fn follow(
        &mut self,
        typed: &str,
        (habit, takes_value): (Habit, bool),
        attached: Option<&[u8]>,
    ) -> Step {
        match habit {
            Habit::Holds => Ok(()),
            Habit::Is(long) => self.flag(self.own(long)?, attached),
            Habit::Sets(long, template) => {
                let value = match attached {
                    _ if !takes_value => Default::default(),
                    Some(value) => String::from_utf8_lossy(value),
                    None => self
                        .words
                        .next()
                        .ok_or(format!("{typed} needs a value"))?
                        .to_string_lossy(),
                };
                self.flag(
                    self.own(long)?,
                    Some(template.replace("{}", &value).as_bytes()),
                )
            }
            Habit::Refused(advice) => Err(self
                .dialect
                .map(|it| it.refusal(typed, advice))
                .unwrap_or_default()),
        }
    }

    fn own(&self, long: &str) -> std::result::Result<&'a Flag, String> {
        self.syntax.long(long).ok_or_else(|| self.unknown(long))
    }

    /// Adds what one of perf's commands says without flags.
    fn complete_dialect(&mut self) -> Step {
        let Some(dialect) = self.dialect else {
            return Ok(());
        };
        for long in dialect.implied {
            if !self.has(long) {
                self.flag(self.own(long)?, None)?;
            }
        }
        match dialect.name {
            perf::LATENCY if !self.has("--sort") => {
                self.flag(self.own("--sort")?, Some(b"avg,max,switch"))
            }
            perf::DIFF => {
                let diff = self.own("--diff")?;
                let mut files = self.given.iter_mut().filter(|given| given.long.is_none());
                match (files.next(), files.next(), files.next()) {
                    (.., Some(_)) => {
                        Err("diff compares two recordings: run it once for each pair".into())
                    }
                    (Some(base), Some(_), _) => {
                        base.group = diff.group;
                        base.long = Some(diff.info.long);
                        Ok(())
                    }
                    _ => self.flag(diff, Some(b"perf.data.old")),
                }
            }
            _ => Ok(()),
        }
    }

    fn has(&self, long: &str) -> bool {
        self.given.iter().any(|given| given.long == Some(long))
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
            let spelling = format!("-{}", char::from(letter));
            let flag = self.syntax.short(letter.into());
            let habit = self.habit(&spelling, flag);
            let takes_value = match habit {
                Some((_, takes_value)) => takes_value,
                None => flag.is_some_and(|flag| flag.value_name().is_some()),
            };
            let rest = &cluster[index + 1..];
            let value = rest.strip_prefix(b"=").filter(|value| !value.is_empty());
            let value =
                Some(value.unwrap_or(rest)).filter(|value| takes_value && !value.is_empty());
            match habit {
                Some(habit) => self.follow(&spelling, habit, value)?,
                None => self.flag(flag.ok_or_else(|| self.unknown(&typed))?, value)?,
            }
            if takes_value {
                break;
            }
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
            let is_digit = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
            let is_number = head.iter().any(u8::is_ascii_digit) && head.iter().all(is_digit);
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
        // A slip in one of perf's flags must not lead to another of ours.
        let longs = longs.chain(self.dialect.into_iter().flat_map(Dialect::longs));
        let is_negative = |name: &str| name.starts_with("no-");
        let longs = longs.filter(|long| is_negative(long) == is_negative(&bare));
        let works = |near: &&str| {
            let long = format!("--{near}");
            !matches!(
                self.habit(&long, self.syntax.long(&long)),
                Some((Habit::Refused(_), _))
            )
        };
        let near = spelling::misspelt(&bare, longs).filter(works);
        let advice = match near.filter(|_| typed.len() > 3) {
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

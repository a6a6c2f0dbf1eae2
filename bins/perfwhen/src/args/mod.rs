//! From the words of a command line to a command and its flags.
//!
//! A command's flags are several argh structs: its own, then the groups in [`crate::flags`] that
//! it shares. argh can neither flatten structs nor read `--a=b` and `-ag`, so one pass reads the
//! words as perf would, and hands each struct its own flags in their plain spelling.
//!
//! Three conventions extend argh's attributes:
//! - `arg_name = "[a|b]"`, or `"[N]"` for a number, makes the value optional. Without one, the
//!   field is parsed from `""`.
//! - `arg_name = "FILE"`, `"DIR"` or `"PATH"` lets any bytes through to [`values::path`].
//! - A `greedy` positional takes the words of the workload.

pub mod help;
mod line;
mod perf;
mod syntax;
pub mod values;

use std::ffi::OsString;

use argh::CommandInfoWithArgs;

pub use line::Line;
use perf::Dialect;
pub use syntax::Syntax;

use crate::exit::{Failure, Outcome, Result};

/// One of perfwhen's commands. Make it with [`command!`].
pub struct Command {
    /// The command's own flags, then the shared groups. Of two flags with one name, the first wins.
    pub groups: fn() -> Vec<CommandInfoWithArgs>,
    pub run: fn(&Line) -> Result<Outcome>,
    pub omitted: &'static [&'static str],
}

impl Command {
    /// Leaves out flags of the shared groups, by their long names, or the workload (`COMMAND`).
    pub const fn without(self, omitted: &'static [&'static str]) -> Self {
        Self { omitted, ..self }
    }
}

/// `command!(run(Args, Targets))` calls `run` with each group of flags, parsed.
///
/// The first group is the argh subcommand that gives the name and the description.
/// `command!(run(Args, Targets; line))` passes the [`Line`] too, which knows the flags' order.
macro_rules! command {
    ($run:ident($($group:ty),+ $(; $line:ident)?)) => {
        $crate::args::Command {
            groups: || vec![$(<$group as argh::ArgsInfo>::get_args_info()),+],
            run: |line| $run($(line.parse::<$group>()?),+ $(, { let $line = line; $line })?),
            omitted: &[],
        }
    };
}
pub(crate) use command;

/// What a command line asks for.
pub enum Request<'a> {
    Overview,
    Help(Syntax),
    Version,
    Run(&'a Command, Line),
}

/// Reads the words that follow the program's name.
pub fn read<'a>(commands: &'a [Command], words: &[OsString]) -> Result<Request<'a>> {
    // -v and -q may stand before the command too.
    let is_early =
        |word: &&OsString| matches!(word.to_str(), Some("-v" | "--verbose" | "-q" | "--quiet"));
    let (early, words) = words.split_at(words.iter().take_while(is_early).count());
    let Some((first, rest)) = words.split_first() else {
        return Err(Failure::usage(format!(
            "no command given\n\n{}",
            help::overview(commands)
        )));
    };
    match (&*first.to_string_lossy(), rest.first()) {
        ("help" | "-h" | "--help", name)
            if name.is_none_or(|it| ["help", "-h", "--help"].iter().any(|help| it == help)) =>
        {
            Ok(Request::Overview)
        }
        ("help" | "-h" | "--help", _) => read(commands, &[rest, &["--help".into()]].concat()),
        ("version" | "-V" | "--version", _) => Ok(Request::Version),
        (name, _) => {
            let mut words = rest.to_vec();
            let dialect = Dialect::choose(name, &mut words).map_err(Failure::Usage)?;
            let command = find(commands, dialect.map_or(name, |it| it.command))?;
            let line = Line::read(Syntax::of(command), dialect, &[early, &words].concat())?;
            Ok(if line.has("--help") {
                Request::Help(line.syntax)
            } else if line.has("--version") {
                Request::Version
            } else {
                Request::Run(command, line)
            })
        }
    }
}

fn find<'a>(commands: &'a [Command], name: &str) -> Result<&'a Command> {
    let name_of = |command: &Command| (command.groups)()[0].name;
    let dashed = name.replace('_', "-");
    commands
        .iter()
        .find(|command| name_of(command) == dashed)
        .ok_or_else(|| {
            if let Some(refusal) = perf::refusal_of_command(name) {
                return Failure::Usage(refusal);
            }
            let advice = match spelling::misspelt(&dashed, commands.iter().map(name_of)) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "`perfwhen --help` lists them".into(),
            };
            Failure::usage(format!("unknown command `{name}`; {advice}"))
        })
}

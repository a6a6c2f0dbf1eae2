//! `completions`: a shell's completion script, from the definitions of the flags.

use argh::{
    ArgsInfo, CommandInfoWithArgs, FlagInfo, FlagInfoKind, FromArgs, Optionality, SubCommandInfo,
};
use argh_complete::{Generator, bash::Bash, fish::Fish, nushell::Nushell, zsh::Zsh};

use crate::args::{Command, Syntax, command, help};
use crate::exit::{Failure, Outcome, Result};
use crate::output;

pub const COMMAND: Command = command!(run(Args));

/// Print a shell's completion script.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "completions",
    example = "perfwhen completions bash > ~/.local/share/bash-completion/completions/perfwhen"
)]
struct Args {
    /// bash, zsh, fish or nushell
    #[argh(positional, arg_name = "SHELL")]
    shell: String,
}

fn run(args: Args) -> Result<Outcome> {
    let generate = match args.shell.rsplit('/').next() {
        Some("bash") => Bash::generate,
        Some("zsh") => Zsh::generate,
        Some("fish") => Fish::generate,
        Some("nushell" | "nu") => Nushell::generate,
        _ => {
            let message = format!(
                "unknown shell `{}`; use bash, zsh, fish or nushell",
                args.shell
            );
            return Err(Failure::usage(message));
        }
    };
    let commands = super::ALL
        .iter()
        .map(|command| describe(&Syntax::of(command)))
        .collect();
    let all = CommandInfoWithArgs {
        name: "perfwhen",
        commands,
        ..Default::default()
    };
    output::print(&generate("perfwhen", &all))
}

/// The command as argh would describe it if it were one struct. argh wants static text.
fn describe(syntax: &Syntax) -> SubCommandInfo {
    let one_line = |text: &str| &*help::first_sentence(text).leak();
    let flags = syntax.visible().map(|flag| FlagInfo {
        kind: match flag.value_name() {
            // The generators paste the name into their scripts unquoted.
            Some(_) => FlagInfoKind::Option { arg_name: "value" },
            None => FlagInfoKind::Switch,
        },
        optionality: Optionality::Optional,
        long: flag.info.long,
        short: syntax.letter(flag),
        description: one_line(flag.info.description),
        hidden: false,
    });
    let command = CommandInfoWithArgs {
        flags: flags.collect::<Vec<_>>().leak(),
        description: one_line(syntax.about.description),
        ..syntax.about.clone()
    };
    SubCommandInfo {
        name: command.name,
        command,
    }
}

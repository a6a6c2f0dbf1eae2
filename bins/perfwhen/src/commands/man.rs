//! `man`: the manual page, from the definitions of the flags.

use argh::{ArgsInfo, FromArgs};

use crate::args::{Command, Syntax, command, help};
use crate::exit::{Outcome, Result};
use crate::output;

pub const COMMAND: Command = command!(run(Args));

/// Print the manual page.
#[derive(FromArgs, ArgsInfo)]
#[argh(subcommand, name = "man", example = "perfwhen man | man -l -")]
struct Args {}

fn run(_: Args) -> Result<Outcome> {
    let commands: String = super::ALL
        .iter()
        .map(|command| section(&Syntax::of(command)))
        .collect();
    output::print(&format!(
        include_str!("man.roff"),
        version = env!("CARGO_PKG_VERSION"),
        about = help::ABOUT,
        commands = commands.trim_end(),
    ))
}

fn section(syntax: &Syntax) -> String {
    let paragraphs = |text: &str| -> String {
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        lines
            .map(|line| format!(".PP\n{}\n", roff(&help::prose(line))))
            .collect()
    };
    let mut page = format!(
        ".SS {}\n{}\n",
        roff(syntax.about.name),
        roff(&help::usage(syntax))
    );
    page += &paragraphs(syntax.about.description);
    for (term, description) in help::terms(syntax) {
        page += &format!(".TP\n\\fB{}\\fR\n{}\n", roff(&term), roff(&description));
    }
    page.extend(help::examples(syntax).map(|line| format!(".PP\n.EX\n{}\n.EE\n", roff(&line))));
    page.extend(syntax.about.notes.iter().map(|note| paragraphs(note)));
    page
}

/// `text` as one line that roff prints as it is.
fn roff(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '\\' => r"\e".into(),
        '-' => r"\-".into(),
        '\'' => r"\(aq".into(),
        '\n' => " ".into(),
        _ if character.is_ascii() => character.to_string(),
        _ => format!(r"\[u{:04X}]", u32::from(character)),
    });
    format!(r"\&{}", escaped.collect::<String>())
}

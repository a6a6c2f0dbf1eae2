//! Help text from the definitions of the flags.

use argh::Optionality;

use super::syntax::Positional;
use super::{Command, Syntax};

const WIDTH: usize = 100;

pub const ABOUT: &str = env!("CARGO_PKG_DESCRIPTION");

/// What `perfwhen --help` prints.
pub fn overview(commands: &[Command]) -> String {
    let mut text = format!("{ABOUT}.\n\nUsage: perfwhen COMMAND [OPTION]...\n\nCommands:\n");
    for command in commands {
        let about = Syntax::of(command).about;
        text += &entry(about.name, &first_sentence(about.description), 15);
    }
    text += "\nperf's `diff`, `sched record` and `sched latency` work too.";
    text + "\n`perfwhen COMMAND --help` lists a command's options; -V prints the version.\n"
}

/// What `perfwhen COMMAND --help` prints.
pub fn command(syntax: &Syntax) -> String {
    let paragraphs = |text: &str| -> String {
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        lines
            .map(|line| entry("", &prose(line), 0) + "\n")
            .collect()
    };
    let mut text = paragraphs(syntax.about.description);
    text += &format!("Usage: {}\n\n", usage(syntax));
    for (term, description) in terms(syntax) {
        let indent = if term.starts_with("--") { "    " } else { "" };
        text += &entry(&format!("{indent}{term}"), &description, 32);
    }
    if !syntax.about.examples.is_empty() {
        text += "\nExamples:\n";
        text.extend(examples(syntax).map(|line| format!("  {line}\n")));
    }
    text.extend(
        syntax
            .about
            .notes
            .iter()
            .map(|note| format!("\n{}", paragraphs(note))),
    );
    text.trim_end().to_owned() + "\n"
}

pub fn usage(syntax: &Syntax) -> String {
    let mut usage = format!("perfwhen {} [OPTION]...", syntax.about.name);
    for Positional { info, .. } in syntax.positionals.iter().chain(&syntax.workload) {
        let name = info.name.to_uppercase();
        usage += &match info.optionality {
            Optionality::Required => format!(" {name}"),
            Optionality::Optional => format!(" [{name}]"),
            Optionality::Repeating => format!(" [{name}]..."),
            Optionality::Greedy => format!(" [-- {name}...]"),
        };
    }
    usage
}

/// Each positional and flag as it is written, with its description.
pub fn terms(syntax: &Syntax) -> impl Iterator<Item = (String, String)> {
    let positionals = syntax.positionals.iter().chain(&syntax.workload);
    let positionals =
        positionals.map(|it| (it.info.name.to_uppercase(), prose(it.info.description)));
    positionals.chain(syntax.visible().map(|flag| {
        let letter = syntax.letter(flag).map(|letter| format!("-{letter}, "));
        let value = flag.value_name().map(|name| format!(" {name}"));
        let letter = letter.unwrap_or_default();
        let value = value.unwrap_or_default();
        (
            format!("{letter}{}{value}", flag.info.long),
            prose(flag.info.description),
        )
    }))
}

pub fn examples(syntax: &Syntax) -> impl Iterator<Item = String> {
    syntax
        .about
        .examples
        .iter()
        .flat_map(|example| example.lines())
        .map(prose)
}

/// argh joins the paragraphs of a description, so a summary ends at the first full stop.
pub fn first_sentence(description: &str) -> String {
    prose(description.split_inclusive(". ").next().unwrap_or_default())
}

/// argh keeps descriptions as format strings.
pub fn prose(description: &str) -> String {
    description.trim().replace("{{", "{").replace("}}", "}")
}

/// `term`, then `description` wrapped between `column` and the right margin.
fn entry(term: &str, description: &str, column: usize) -> String {
    let mut lines = vec![if term.is_empty() {
        String::new()
    } else {
        format!("  {term} ")
    }];
    if lines[0].len() >= column.max(1) {
        lines.push(String::new());
    }
    for word in description.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() < column.max(1) => *line = format!("{line:column$}{word}"),
            Some(line) if line.chars().count() + word.len() < WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!("{:column$}{word}", "")),
        }
    }
    lines
        .iter()
        .map(|line| format!("{}\n", line.trim_end()))
        .collect()
}

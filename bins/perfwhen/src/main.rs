//! The `perfwhen` command: arguments, signals and exit codes around the workspace's libraries.

mod advice;
mod args;
mod clashes;
mod commands;
mod exit;
mod flags;
mod input;
mod memory;
mod output;
mod progress;
mod signals;
mod ui;
mod watching;

use std::ffi::OsString;
use std::process::ExitCode;

use args::{Request, help};
use exit::{Failure, Outcome, Result};

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let code = match run(&words) {
        Ok(outcome) => outcome.code(),
        Err(Failure::Failed(_)) if output::reader_left() => 0,
        Err(Failure::Failed(message)) => {
            ui::error(message);
            1
        }
        Err(Failure::Usage(message)) => {
            ui::error(message);
            2
        }
    };
    ui::finish();
    ExitCode::from(code)
}

fn run(words: &[OsString]) -> Result<Outcome> {
    match args::read(commands::ALL, words)? {
        Request::Overview => output::print(&help::overview(commands::ALL)),
        Request::Help(syntax) => output::print(&help::command(&syntax)),
        Request::Version => output::print(concat!("perfwhen ", env!("CARGO_PKG_VERSION"), "\n")),
        Request::Run(command, mut line) => {
            ui::configure(line.parse()?);
            signals::prepare()?;
            clashes::refuse(&line)?;
            flags::imply_json(&mut line);
            flags::refuse_idle_flags(&line)?;
            (command.run)(&line)
        }
    }
}

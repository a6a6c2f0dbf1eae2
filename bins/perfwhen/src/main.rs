//! The `perfwhen` command: arguments, signals and exit codes around the workspace's libraries.

mod args;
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
use exit::{Outcome, Result};

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    exit::code(run(&words))
}

fn run(words: &[OsString]) -> Result<Outcome> {
    match args::read(commands::ALL, words)? {
        Request::Overview => output::print(&help::overview(commands::ALL)),
        Request::Help(syntax) => output::print(&help::command(&syntax)),
        Request::Version => output::print(concat!("perfwhen ", env!("CARGO_PKG_VERSION"), "\n")),
        Request::Run(command, line) => {
            ui::configure(line.parse()?);
            signals::survive_file_size_limit()?;
            (command.run)(&line)
        }
    }
}

//! A recording's description, before a command's own results.

use std::io::Write;
use std::path::Path;

use argh::{ArgsInfo, FromArgs};

use crate::exit::Result;
use crate::{input, ui};

/// perf's way to ask for what `info` prints.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Heading {
    /// first say where and how the recording was made, as comments
    #[argh(switch)]
    header: bool,
    /// say only that
    #[argh(switch)]
    pub header_only: bool,
}

impl Heading {
    pub fn is_wanted(&self) -> bool {
        self.header || self.header_only
    }

    /// Describes each of `paths`, if that was asked for.
    pub fn write(&self, paths: &[&Path], json: bool, out: &mut impl Write) -> Result<()> {
        for path in paths.iter().filter(|_| self.is_wanted()) {
            let info = match self.header_only {
                true => input::open(path)?.info(&mut input::Warnings)?,
                false => input::preview(path, "--header")?,
            };
            if json {
                printer::info::json(out, &info)?;
                continue;
            }
            let mut text = Vec::new();
            printer::info::text(&mut text, &info, ui::is_verbose())?;
            for line in String::from_utf8_lossy(&text).lines().chain([""]) {
                writeln!(out, "{}", format!("# {line}").trim_end())?;
            }
        }
        Ok(())
    }
}

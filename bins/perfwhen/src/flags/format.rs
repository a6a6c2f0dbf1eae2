//! `--format`, and writing added-up stacks in the format that was chosen.

use argh::{ArgsInfo, FromArgs};
use calltree::Profile;
use printer::report::{self, Format, ReportStyle};

use super::Results;
use crate::exit::{Failure, Result};
use crate::output::{Access, Output};
use crate::ui;

/// How stacks are written once they are added up.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Formats {
    /// add the stacks up as a table, tree, folded, svg, html or pprof (default: by the extension of -o)
    #[argh(option, arg_name = "FORMAT", from_str_fn(format))]
    pub format: Option<Format>,
}

impl Formats {
    /// What `--format` or the extension of `-o` asks for, if either does.
    pub fn settings(&self, results: &Results) -> Result<Option<ReportStyle>> {
        let Some(format) = self
            .format
            .or_else(|| Format::of_path(results.output.as_deref()?))
        else {
            return Ok(None);
        };
        if results.json && !format.is_listing() {
            return Err(Failure::usage(
                "--json goes only with the formats table and tree",
            ));
        }
        Ok(Some(ReportStyle {
            format,
            json: results.json,
            ..ReportStyle::default()
        }))
    }
}

fn format(text: &str) -> std::result::Result<Format, String> {
    let known = Format::NAMES
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    known.map(|&(_, format)| format).ok_or_else(|| {
        let names = Format::NAMES.map(|(name, _)| name);
        match spelling::nearest(text, names) {
            _ if text == "json" => "for JSON, give --json".into(),
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("the formats are {}", names.join(", ")),
        }
    })
}

/// A profile's destination. Open it before the work, so that a bad path fails at once.
pub struct Document {
    output: Output,
    settings: ReportStyle,
}

impl Document {
    pub fn open(results: &Results, settings: ReportStyle) -> Result<Self> {
        let output = results.replace(Access::Private)?;
        if settings.format == Format::Pprof && output.is_terminal() {
            return Err(Failure::usage(
                "pprof is a binary format: name a file with -o",
            ));
        }
        Ok(Self { output, settings })
    }

    /// For what comes before the profile.
    pub fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    /// Ends without a profile.
    pub fn finish(self) -> Result<()> {
        Ok(self.output.finish()?)
    }

    /// Writes `profile`, and warns of what a reader of the file could miss.
    pub fn write(mut self, profile: &Profile) -> Result<()> {
        let format = self.settings.format;
        let mut events = profile.events();
        if format.holds_one_event() && events.len() > 1 {
            let others: Vec<&str> = events.drain(1..).map(|(_, event)| &*event.name).collect();
            let shown = &events[0].1.name;
            let others = others.join(", ");
            ui::warn(format_args!(
                "this format holds one event, so it shows {shown} and not {others}; choose with -e"
            ));
        }
        report::write(profile, &self.settings, &mut self.output)?;
        self.output.finish()?;
        // The other formats say this themselves.
        if format == Format::Folded {
            for (id, event) in events {
                for doubt in profile.summary(id).doubts() {
                    ui::warn(format_args!("{}: {doubt}", event.name));
                }
            }
        }
        Ok(())
    }
}

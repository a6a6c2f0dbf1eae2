//! Where a watch's results go: a stream of hits, or one document at the end.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use condexpr::Condition;
use ksym::Symbolizer;
use outfile::Log;
use printer::watch::Printer;
use sampler::Context;
use watch::{Ending, Hit, Incident, Listener};

use super::hook::Hook;
use super::{Flags, Question};
use crate::exit::{Outcome, Result};
use crate::flags::Document;
use crate::output::{self, Access, Output};
use crate::ui;

enum Destination {
    Log(Log),
    Stream(Output),
    Document(Document),
}

pub struct Outlet {
    destination: Destination,
    printer: Printer,
    buffer: Vec<u8>,
    pub hook: Option<Hook>,
    fail_on_hit: bool,
    hints_at_idleness: bool,
    title: String,
}

impl Outlet {
    /// `counts` names the events' variables.
    pub fn open(
        flags: &Flags,
        question: &Question,
        counts: Vec<String>,
        condition: &Condition,
    ) -> Result<Self> {
        let (destination, json) = match flags.formats.settings(&flags.results)? {
            Some(settings) => (
                Destination::Document(Document::open(&flags.results, settings)?),
                false,
            ),
            None if flags.actions.input.is_none() => (
                Destination::Log(output::open_log(
                    flags.results.output.as_deref(),
                    flags.results.json,
                )?),
                flags.results.json,
            ),
            None => (
                Destination::Stream(flags.results.create(Access::Private)?),
                flags.results.json,
            ),
        };
        Ok(Self {
            destination,
            printer: Printer::new(question.command(), counts, json),
            buffer: Vec::new(),
            hook: flags.actions.exec.clone().map(Hook::new),
            fail_on_hit: flags.actions.fail_on_hit,
            hints_at_idleness: !question.is_about_lateness()
                && !condition.uses(Context::Idle.slot()),
            title: format!("perfwhen {}: {condition}", question.command()),
        })
    }

    fn log(&self) -> Option<&Log> {
        match &self.destination {
            Destination::Log(log) => Some(log),
            _ => None,
        }
    }

    pub fn is_file(&self) -> bool {
        self.log().is_some_and(Log::is_file)
    }

    pub fn pipe(&self) -> Option<OwnedFd> {
        self.log()?.pipe()?.try_clone_to_owned().ok()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.destination {
            Destination::Log(log) => log.flush().or_else(output::unless_reader_left),
            _ => Ok(()),
        }
    }

    /// Goes on in whichever file has the output's name now. If that fails, the old one serves.
    pub fn reopen(&mut self) {
        if let Destination::Log(log) = &mut self.destination
            && let Err(error) = log.reopen()
        {
            ui::warn(error);
        }
    }

    fn print(&mut self, record: impl FnOnce(&mut Printer, &mut Vec<u8>)) -> io::Result<()> {
        match &mut self.destination {
            Destination::Log(log) => log.push(|buffer| record(&mut self.printer, buffer)),
            Destination::Stream(output) => {
                record(&mut self.printer, &mut self.buffer);
                output.write_all(&self.buffer)?;
                self.buffer.clear();
            }
            Destination::Document(_) => {}
        }
        Ok(())
    }

    pub fn finish(mut self, mut ending: Ending) -> Result<Outcome> {
        self.printer.summary(&mut self.buffer, &ending);
        match self.destination {
            Destination::Log(mut log) => {
                log.push_always(|out| out.append(&mut self.buffer));
                output::finish_log(log)?;
            }
            Destination::Stream(mut output) => {
                output.write_all(&self.buffer)?;
                output.finish()?;
            }
            Destination::Document(document) => {
                ending.profile.title = self.title;
                document.write(&ending.profile)?;
                ui::note(String::from_utf8_lossy(&self.buffer).trim_end());
            }
        }
        let totals = &ending.totals;
        if self.hints_at_idleness && totals.idle_hits * 2 > totals.delivered_hits {
            ui::note(
                "most hits found the CPU idle; add `&& !idle` to the condition to leave those out",
            );
        }
        self.hook.into_iter().for_each(Hook::finish);
        Ok(match totals.summary.exit_status {
            Some(status) if !status.success() => Outcome::Workload(status),
            _ if self.fail_on_hit && totals.summary.total().hits > 0 => Outcome::Hit,
            _ => Outcome::Done,
        })
    }
}

impl Listener for Outlet {
    fn hit(&mut self, hit: &Hit<'_>, symbolizer: &mut Symbolizer) -> io::Result<()> {
        self.print(|printer, out| printer.hit(out, hit, symbolizer))
    }

    fn incident(&mut self, incident: &Incident, symbolizer: &mut Symbolizer) -> io::Result<()> {
        self.print(|printer, out| printer.incident(out, incident, symbolizer))?;
        if let Some(hook) = self.hook.as_mut().filter(|_| !incident.is_open) {
            hook.run(incident, symbolizer);
        }
        Ok(())
    }

    fn warn(&mut self, warning: &dyn Display) {
        ui::warn(warning);
    }
}

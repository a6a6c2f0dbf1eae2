//! Where a watch's results go: a stream of hits, or one document at the end.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use condexpr::Condition;
use ksym::Symbolizer;
use printer::watch::Printer;
use rustix::fs::{FileType, OFlags};
use sampler::Context;
use watch::{Ending, Hit, Incident, Listener};

use super::hook::Hook;
use super::{Flags, Question};
use crate::exit::{Outcome, Result};
use crate::flags::Document;
use crate::output::{Access, Output};
use crate::ui;

/// Hits are written in pieces of about this size, and after each read of the rings.
const PIECE_BYTES: usize = 64 << 10;

enum Destination {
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

    fn stream(&self) -> Option<&Output> {
        match &self.destination {
            Destination::Stream(output) => Some(output),
            Destination::Document(_) => None,
        }
    }

    pub fn is_file(&self) -> bool {
        self.stream().is_some_and(Output::is_file)
    }

    /// The output, if it is a pipe: then it polls as ready once its reader has left, and only then.
    pub fn pipe(&self) -> Option<OwnedFd> {
        let fd = self.stream()?.as_fd();
        let is_pipe =
            FileType::from_raw_mode(rustix::fs::fstat(fd).ok()?.st_mode) == FileType::Fifo;
        let is_write_only = rustix::fs::fcntl_getfl(fd).ok()? & OFlags::RWMODE == OFlags::WRONLY;
        fd.try_clone_to_owned()
            .ok()
            .filter(|_| is_pipe && is_write_only)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if let (Destination::Stream(output), false) =
            (&mut self.destination, self.buffer.is_empty())
        {
            output.write_all(&self.buffer)?;
            output.flush()?;
        }
        self.buffer.clear();
        Ok(())
    }

    /// Goes on in whichever file has the output's name now. If that fails, the old one serves.
    pub fn reopen(&mut self) {
        if let Destination::Stream(output) = &mut self.destination
            && let Err(error) = output.reopen()
        {
            ui::warn(error);
        }
    }

    pub fn finish(mut self, mut ending: Ending) -> Result<Outcome> {
        self.printer.summary(&mut self.buffer, &ending);
        match self.destination {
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
        if self.stream().is_some() {
            self.printer.hit(&mut self.buffer, hit, symbolizer);
        }
        if self.buffer.len() < PIECE_BYTES {
            Ok(())
        } else {
            self.flush()
        }
    }

    fn incident(&mut self, incident: &Incident, symbolizer: &mut Symbolizer) -> io::Result<()> {
        if self.stream().is_some() {
            self.printer
                .incident(&mut self.buffer, incident, symbolizer);
        }
        if let Some(hook) = self.hook.as_mut().filter(|_| !incident.is_open) {
            hook.run(incident, symbolizer);
        }
        Ok(())
    }

    fn warn(&mut self, warning: &dyn Display) {
        ui::warn(warning);
    }
}

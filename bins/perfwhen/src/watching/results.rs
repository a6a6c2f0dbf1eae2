//! Where a watch's results go: a log, a replay's stream, or one document at the end.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use ksym::Symbolizer;
use outfile::Log;
use printer::watch::{Print, fit_json};
use watch::{Hook, Incident, Listener, Report, Trigger};

use super::flags::OutputFlags;
use crate::exit::{Failure, Result};
use crate::flags::Document;
use crate::output::{self, Access, Output};
use crate::ui;

enum Destination {
    /// Is appended to, and never waits for its reader.
    Log(Log),
    /// Waits for its reader. The buffer holds one record.
    Stream(Output, Vec<u8>),
    /// `None` once it is written.
    Document(Option<Document>),
}

pub struct WatchResults<P> {
    destination: Destination,
    printer: P,
    /// For `--exec`.
    json_printer: P,
    prints_hits: bool,
    /// The first failure to write. It ends the run, and is reported after all else is done.
    failure: Option<Failure>,
    /// A write has failed, or the reader has left.
    is_closed: bool,
}

impl<P> WatchResults<P> {
    /// For a live watch. `printer` makes a printer of JSON, or of text.
    pub fn appending(flags: &OutputFlags, printer: impl Fn(bool) -> P) -> Result<Self> {
        let results = &flags.results;
        let log = || output::open_log(results.output.as_deref(), results.json);
        Self::open(flags, printer, || Ok(Destination::Log(log()?)))
    }

    /// For a replay.
    pub fn replacing(flags: &OutputFlags, printer: impl Fn(bool) -> P) -> Result<Self> {
        Self::open(flags, printer, || {
            let output = flags.results.replace(Access::Private)?;
            Ok(Destination::Stream(output, Vec::new()))
        })
    }

    fn open(
        flags: &OutputFlags,
        printer: impl Fn(bool) -> P,
        for_records: impl FnOnce() -> Result<Destination>,
    ) -> Result<Self> {
        let style = flags.formats.settings(&flags.results)?;
        Ok(Self {
            // A document's summary goes to standard error, as text.
            printer: printer(flags.results.json && style.is_none()),
            json_printer: printer(true),
            prints_hits: !flags.hits.incidents_only,
            destination: match style {
                Some(style) => Destination::Document(Some(Document::open(&flags.results, style)?)),
                None => for_records()?,
            },
            failure: None,
            is_closed: false,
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

    /// The log, if it is a pipe: it polls as ready once its reader has left.
    pub fn pipe(&self) -> Option<OwnedFd> {
        self.log()?.pipe()?.try_clone_to_owned().ok()
    }

    /// Whether nothing more can be written.
    pub fn has_failed(&self) -> bool {
        self.is_closed
    }

    fn note(&mut self, result: io::Result<()>) {
        self.is_closed |= result.is_err();
        if let Err(error) = result.or_else(output::unless_reader_left) {
            self.failure.get_or_insert(error.into());
        }
    }

    pub fn flush(&mut self) {
        if let Destination::Log(log) = &mut self.destination {
            let flushed = log.flush();
            self.note(flushed);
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

    fn print(&mut self, record: impl FnOnce(&mut P, &mut Vec<u8>)) {
        match &mut self.destination {
            Destination::Log(log) => log.push(|out| record(&mut self.printer, out)),
            Destination::Stream(output, buffer) => {
                buffer.clear();
                record(&mut self.printer, buffer);
                let written = output.write_all(buffer);
                self.note(written);
            }
            Destination::Document(_) => {}
        }
    }

    /// Writes the summary, or the document.
    pub fn summarize<T: Trigger>(&mut self, report: &Report<T>)
    where
        P: Print<T>,
    {
        let mut summary = Vec::new();
        self.printer.summary(&mut summary, report);
        match &mut self.destination {
            Destination::Log(log) => log.push_always(|out| out.extend(summary)),
            Destination::Stream(..) => self.print(|_, out| out.extend(summary)),
            Destination::Document(document) => {
                let written = document.take().map(|it| it.write(&report.profile));
                self.failure = written
                    .and_then(Result::err)
                    .filter(|_| !output::reader_left());
                ui::note(String::from_utf8_lossy(&summary).trim_end());
            }
        }
        self.flush();
    }

    /// Waits for the reader, and returns how many records it did not get. A closed pipe is no failure.
    pub fn finish(self) -> Result<u64> {
        self.failure.map_or(Ok(()), Err)?;
        match self.destination {
            Destination::Log(log) if self.is_closed => return Ok(log.dropped()),
            Destination::Log(log) => return Ok(output::finish_log(log)?),
            Destination::Stream(output, _) => {
                output.finish().or_else(output::unless_reader_left)?
            }
            Destination::Document(_) => {}
        }
        Ok(0)
    }
}

impl<T: Trigger, P: Print<T>> Listener<T> for WatchResults<P> {
    fn hit(&mut self, hit: &T::Hit<'_>, symbolizer: &mut Symbolizer) {
        if self.prints_hits {
            self.print(|printer, out| printer.hit(out, hit, symbolizer));
        }
    }

    fn incident(&mut self, incident: &Incident<T::Detail>, symbolizer: &mut Symbolizer) {
        self.print(|printer, out| printer.incident(out, incident, symbolizer));
    }

    fn warn(&mut self, warning: &dyn Display) {
        ui::warn(warning);
    }

    fn warn_about_names(&mut self, warning: &ksym::Warning) {
        ui::advise(warning);
    }

    fn json(&mut self, incident: &Incident<T::Detail>, symbolizer: &mut Symbolizer) -> String {
        let mut line = Vec::new();
        self.json_printer.incident(&mut line, incident, symbolizer);
        fit_json(&line, Hook::MAX_JSON_BYTES)
    }

    fn is_done(&self) -> bool {
        self.has_failed()
    }

    fn unprinted(&self) -> u64 {
        self.log().map_or(0, Log::dropped)
    }
}

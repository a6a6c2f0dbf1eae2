//! What the fuzz targets share: each takes a parser's result on to the code that trusts it.

use std::fmt::Display;
use std::fs::File;
use std::io::{Seek, Write};

use calltree::Profile;
use condexpr::Condition;
use ksym::Symbolizer;
use printer::report;
use printer::watch::{Print, timer::TimerPrinter};
use recording::tracks::TimelineRequest;
use recording::{Input, Recording};
use tracefile::Source;
use watch::timer::{Hit, Hits, Replay, ReplayOptions, Timer};
use watch::{Incident, Listener};

/// `bytes` as a file.
pub fn file(bytes: &[u8]) -> File {
    let memory = rustix::fs::memfd_create("input", rustix::fs::MemfdFlags::CLOEXEC);
    let mut file = File::from(memory.unwrap());
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    file
}

pub fn input(bytes: &[u8]) -> Option<Input> {
    let source = shown(Source::new(file(bytes)))?;
    Some(Input::new("input".into(), source))
}

/// Asks no server, and spends no time on this machine's debug info or kernel.
pub fn symbols() -> ksym::Options {
    ksym::Options {
        lines: false,
        kallsyms: Some("/dev/null".into()),
        debuginfod_urls: None,
        ..ksym::Options::default()
    }
}

pub fn recording(bytes: &[u8]) -> Option<Recording> {
    shown(input(bytes)?.perf_data(symbols()))
}

/// Words an error as the command would.
pub fn shown<T>(result: Result<T, impl Display>) -> Option<T> {
    result.map_err(|error| error.to_string()).ok()
}

/// Writes `profile` in the format that `choice` picks.
pub fn report(profile: &Profile, choice: usize) {
    let formats = report::Format::NAMES;
    let settings = report::ReportStyle {
        format: formats[choice % formats.len()].1,
        ..report::ReportStyle::default()
    };
    shown(report::write(profile, &settings, Vec::new()));
}

pub fn info(input: Input) -> Option<()> {
    let info = shown(input.info(&mut ()))?;
    shown(printer::info::text(&mut Vec::new(), &info, true))?;
    shown(printer::info::json(&mut Vec::new(), &info))
}

pub fn timeline(input: Input) -> Option<()> {
    let timeline = &shown(input.timeline(symbols(), TimelineRequest::default(), &mut ()))?;
    let out = &mut Vec::new();
    shown(timeline::html::write(timeline, &mut *out));
    shown(timeline::perfetto::write(timeline, &mut *out));
    shown(printer::timeline::text(out, timeline, &Default::default()));
    shown(printer::timeline::json(out, timeline, &Default::default()))
}

/// Judges a recording's ticks anew, and prints the results. The bits of `choice` pick the options.
pub fn replay(recording: Recording, choice: u8) -> Option<()> {
    let replay = shown(Replay::new(recording))?;
    let condition = Condition::parse("period % 4", replay.variables()).unwrap();
    let options = ReplayOptions {
        every_tick: choice & 1 != 0,
        explain_lateness: choice & 2 != 0,
        ..ReplayOptions::default()
    };
    let printer = TimerPrinter::new("hrtimer", replay.counts().to_vec(), choice & 4 != 0);
    let mut outlet = Outlet(printer, Vec::new());
    let (report, _) = shown(replay.run(condition, options, &mut outlet))?;
    outlet.0.summary(&mut outlet.1, &report);
    Some(())
}

struct Outlet(TimerPrinter, Vec<u8>);

impl Listener<Timer> for Outlet {
    fn hit(&mut self, hit: &Hit<'_>, symbolizer: &mut Symbolizer) {
        self.0.hit(&mut self.1, hit, symbolizer);
    }

    fn incident(&mut self, incident: &Incident<Hits>, symbolizer: &mut Symbolizer) {
        self.0.incident(&mut self.1, incident, symbolizer);
    }

    fn warn(&mut self, warning: &dyn Display) {
        self.1.extend(warning.to_string().bytes());
    }
}

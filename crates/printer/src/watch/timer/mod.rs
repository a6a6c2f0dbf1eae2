//! The results of a timer or a replay.

mod json;
mod template;
mod text;

use calltree::top::Depth;
use ksym::Symbolizer;
use watch::timer::{Hit, Hits, Timer};
use watch::{Incident, Report};

pub use self::template::template;
use super::Print;
use super::text::Clock;
use crate::stack::{StackWriter, Style};

/// How many of the tasks and stacks with most hits a summary names, and how many frames of each.
const TOP: usize = 3;
const TOP_DEPTH: usize = 4;

/// Prints ticks and their incidents.
pub struct TimerPrinter {
    /// The command's name, which each hit's text carries.
    command: &'static str,
    /// The events' variables, in the order of a tick's counts.
    variables: Vec<String>,
    json: bool,
    host: String,
    /// Whether an incident's hits have been printed before it.
    follows_hits: bool,
    stacks: StackWriter,
    clock: Clock,
}

impl TimerPrinter {
    /// `variables` names the counts of each tick.
    pub fn new(command: &'static str, variables: Vec<String>, json: bool) -> Self {
        let stacks = StackWriter::live(if json { Style::Json } else { Style::Hit });
        Self {
            command,
            variables,
            json,
            host: super::json::host(),
            follows_hits: true,
            stacks,
            clock: Clock::default(),
        }
    }

    /// For ticks that were recorded on `host`, which may not be this machine.
    pub fn on_host(self, host: String) -> Self {
        Self { host, ..self }
    }

    /// Says whether the reader gets the hits too. If not, each incident has to show its stack.
    pub fn with_hits(self, follows_hits: bool) -> Self {
        Self {
            follows_hits,
            ..self
        }
    }

    /// It is the kernel that makes a tick late, so its functions matter then.
    fn top_depth(&self) -> Depth {
        Depth {
            own: TOP_DEPTH,
            kernel: usize::from(self.command == "irq-off") * TOP_DEPTH,
        }
    }
}

impl Print<Timer> for TimerPrinter {
    fn hit(&mut self, out: &mut Vec<u8>, hit: &Hit<'_>, symbolizer: &mut Symbolizer) {
        match self.json {
            true => self.json_hit(out, hit, symbolizer),
            false => self.text_hit(out, hit, symbolizer),
        }
    }

    fn incident(
        &mut self,
        out: &mut Vec<u8>,
        incident: &Incident<Hits>,
        symbolizer: &mut Symbolizer,
    ) {
        match self.json {
            true => self.json_incident(out, incident, symbolizer),
            false => self.text_incident(out, incident, symbolizer),
        }
    }

    fn summary(&mut self, out: &mut Vec<u8>, report: &Report<Timer>) {
        match self.json {
            true => json::summary(out, report, &self.host, self.top_depth()),
            false => text::summary(out, report, self.top_depth()),
        }
    }
}

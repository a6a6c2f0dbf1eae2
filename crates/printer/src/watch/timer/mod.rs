//! The results of a timer or a replay.

mod json;
mod template;
mod text;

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
            stacks,
            clock: Clock::default(),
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
            true => json::summary(out, report),
            false => text::summary(out, report),
        }
    }
}

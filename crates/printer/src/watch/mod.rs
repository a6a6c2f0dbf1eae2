//! A watch's hits, incidents and summary.

mod json;
pub mod metrics;
mod template;
mod text;

use ksym::Symbolizer;
use watch::{Ending, Hit, Incident};

pub use self::template::template;
use crate::stack::{StackWriter, Style};

/// Appends a watch's results to a buffer, as text or as JSON lines.
pub struct Printer {
    /// The command's name, which each hit's text carries.
    command: &'static str,
    /// The events' variables, in the order of a tick's counts.
    variables: Vec<String>,
    json: bool,
    stacks: StackWriter,
    clock: text::Clock,
}

impl Printer {
    /// `variables` names the counts of each tick.
    pub fn new(command: &'static str, variables: Vec<String>, json: bool) -> Self {
        let stacks = StackWriter::live(if json { Style::Json } else { Style::Hit });
        Self {
            command,
            variables,
            json,
            stacks,
            clock: text::Clock::default(),
        }
    }

    /// A hit, or a false tick.
    pub fn hit(&mut self, out: &mut Vec<u8>, hit: &Hit<'_>, symbolizer: &mut Symbolizer) {
        match self.json {
            true => self.json_hit(out, hit, symbolizer),
            false => self.text_hit(out, hit, symbolizer),
        }
    }

    /// An incident, open or ended.
    pub fn incident(
        &mut self,
        out: &mut Vec<u8>,
        incident: &Incident,
        symbolizer: &mut Symbolizer,
    ) {
        match self.json {
            true => self.json_incident(out, incident, symbolizer),
            false => self.text_incident(out, incident, symbolizer),
        }
    }

    /// The closing summary.
    pub fn summary(&self, out: &mut Vec<u8>, ending: &Ending) {
        match self.json {
            true => json::summary(out, ending),
            false => text::summary(out, ending),
        }
    }
}

/// How many of the tasks and stacks with most hits a summary names, and how many frames of each.
const TOP: usize = 3;
const TOP_DEPTH: usize = 4;

/// Appending to a buffer, which cannot fail. Hits are too many for `write!`.
trait Append {
    fn text(&mut self, text: &str) -> &mut Self;
    fn padded(&mut self, number: impl itoa::Integer, width: usize, fill: u8) -> &mut Self;
    fn format(&mut self, arguments: std::fmt::Arguments<'_>) -> &mut Self;

    fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.padded(number, 0, b' ')
    }
}

impl Append for Vec<u8> {
    fn text(&mut self, text: &str) -> &mut Self {
        self.extend_from_slice(text.as_bytes());
        self
    }

    fn padded(&mut self, number: impl itoa::Integer, width: usize, fill: u8) -> &mut Self {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number);
        self.resize(self.len() + width.saturating_sub(digits.len()), fill);
        self.text(digits)
    }

    fn format(&mut self, arguments: std::fmt::Arguments<'_>) -> &mut Self {
        std::io::Write::write_fmt(self, arguments).expect("a buffer takes anything");
        self
    }
}

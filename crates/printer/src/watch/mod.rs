//! A watch's hits, incidents and summary. Each trigger has a printer, and they share the helpers here.

pub mod incidents;
mod json;
pub mod stalls;
mod text;
pub mod timer;

use ksym::Symbolizer;
use watch::{Incident, Report, Trigger};

pub use self::json::fit_json;

/// Appends a trigger's results to a buffer, as text or as JSON lines.
pub trait Print<T: Trigger> {
    /// A hit.
    fn hit(&mut self, _out: &mut Vec<u8>, _hit: &T::Hit<'_>, _symbolizer: &mut Symbolizer) {}

    /// An incident, open or ended.
    fn incident(
        &mut self,
        out: &mut Vec<u8>,
        incident: &Incident<T::Detail>,
        symbolizer: &mut Symbolizer,
    );

    /// The closing summary.
    fn summary(&mut self, out: &mut Vec<u8>, report: &Report<T>);
}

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

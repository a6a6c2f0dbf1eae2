//! Stalls and their summary, as text or as JSON lines.

mod json;
mod spans;
mod text;

pub use self::json::StallJson;
pub use self::text::StallText;

use ksym::Symbolizer;
use watch::stalls::{Explained, Stalls};
use watch::{Incident, Report};

use super::Print;

/// Prints a watch for stalls.
pub enum StallPrinter {
    /// For people.
    Text(StallText),
    /// For programs.
    Json(StallJson),
}

impl Print<Stalls> for StallPrinter {
    fn incident(
        &mut self,
        out: &mut Vec<u8>,
        incident: &Incident<Explained>,
        symbolizer: &mut Symbolizer,
    ) {
        match self {
            Self::Text(text) => text.stall(out, incident, symbolizer),
            Self::Json(json) => json.stall(out, incident, symbolizer),
        }
    }

    fn summary(&mut self, out: &mut Vec<u8>, report: &Report<Stalls>) {
        match self {
            Self::Text(text) => text.summary(out, &report.totals),
            Self::Json(json) => json.summary(out, &report.totals),
        }
    }
}

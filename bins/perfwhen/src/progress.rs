//! What commands that record say on standard error.

use recorder::{Notice, Observer, RecordSummary, StopReason};

use recording::ReadError;

use crate::exit::Result;
use crate::ui::{self, Progress};

/// Shows a recorder's notices and progress.
pub struct Terminal(Progress);

impl Terminal {
    pub fn new() -> Self {
        Self(Progress::status("recording"))
    }
}

impl Observer for Terminal {
    fn notice(&mut self, notice: Notice) {
        ui::advise(&notice);
    }

    fn progress(&mut self, so_far: &RecordSummary) {
        self.0.say(printer::record::progress(so_far));
    }
}

/// What both ends of [`recording::Input::live`] gave, or the error that came first.
pub fn both<T>(
    results: (
        std::result::Result<RecordSummary, recorder::Error>,
        std::result::Result<T, ReadError>,
    ),
) -> Result<(RecordSummary, T)> {
    match results {
        // The recorder cannot write once the reader has given up, and the reader knows why.
        (Err(recorder::Error::Write(_)), Err(error)) => Err(error.into()),
        (recorded, read) => Ok((recorded?, read?)),
    }
}

/// Says what a finished recording lacks.
pub fn warn_about(summary: &RecordSummary) {
    printer::record::shortfalls(summary).for_each(ui::warn);
    if summary.stop_reason == StopReason::MaxSize {
        ui::note("recording stopped at its size limit");
    }
}

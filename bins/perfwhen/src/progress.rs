//! What commands that record say on standard error.

use recorder::{Notice, Observer, RecordSummary, StopReason};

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

/// Says what a finished recording lacks.
pub fn warn_about(summary: &RecordSummary) {
    printer::record::shortfalls(summary).for_each(ui::warn);
    if summary.stop_reason == StopReason::MaxSize {
        ui::note("recording stopped at its size limit");
    }
}

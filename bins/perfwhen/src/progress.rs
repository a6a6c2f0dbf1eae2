//! What commands that record say on standard error.

use recorder::{Ending, Error, Notice, Observer, Summary};

use crate::exit::Failure;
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
        ui::warn(notice);
    }

    fn progress(&mut self, so_far: &Summary) {
        self.0.say(printer::record::progress(so_far));
    }
}

/// Unlike `?`, this tells a bad command line from a failure.
pub fn failure(error: Error) -> Failure {
    match error.is_usage() {
        true => Failure::usage(error),
        false => error.into(),
    }
}

/// Says what a finished recording lacks.
pub fn warn_about(summary: &Summary) {
    printer::record::shortfalls(summary).for_each(ui::warn);
    if summary.ending == Ending::MaxSize {
        ui::note("recording stopped at its size limit");
    }
}

//! `--metrics`: keeps a file of totals fresh.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use watch::Totals;

use crate::output::{Access, Output};
use crate::ui;

/// How often the file is written while nothing happens, and while incidents come and go.
const IDLE: Duration = Duration::from_secs(15);
const BUSY: Duration = Duration::from_secs(1);

pub struct Metrics {
    path: PathBuf,
    written: Instant,
    /// How many incidents had begun and ended by then.
    incidents: (u64, u64),
    is_failing: bool,
}

impl Metrics {
    /// Writes the file once, so that a bad path fails at the start.
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let metrics = Self {
            path,
            written: Instant::now(),
            incidents: (0, 0),
            is_failing: false,
        };
        metrics.write(&Totals::default()).map(|()| metrics)
    }

    /// How long until the next write, given how many incidents have begun and ended.
    pub fn timeout(&self, incidents: (u64, u64)) -> Duration {
        let interval = if incidents == self.incidents {
            IDLE
        } else {
            BUSY
        };
        interval.saturating_sub(self.written.elapsed())
    }

    /// A failure costs a warning, and not the watch.
    pub fn update(&mut self, totals: &Totals) {
        (self.written, self.incidents) = (Instant::now(), (totals.incidents, totals.lengths.count));
        let result = self.write(totals);
        if let (Err(error), false) = (&result, self.is_failing) {
            ui::warn(format_args!("the metrics are stale: {error}"));
        }
        self.is_failing = result.is_err();
    }

    fn write(&self, totals: &Totals) -> io::Result<()> {
        let mut output = Output::replace(Some(&self.path), Access::Public)?;
        let name = self.path.file_stem().unwrap_or_default().to_string_lossy();
        printer::watch::metrics::write(&mut output, &name, totals)?;
        output.finish()
    }
}

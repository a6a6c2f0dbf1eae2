//! A watch on the running kernel.

use std::fmt::Display;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use resolve::Resolver;

use crate::metrics::MetricsFile;
use crate::reporter::{ProfileUse, State};
use crate::snapshots::Snapshots;
use crate::{Error, Hook, Listener, Report, SnapshotOptions, Totals, Trigger};

/// A watch runs beside the programs that it watches, and sees few stacks.
const MAX_FILE_BYTES: usize = 20 << 20;

/// What a watch does around its trigger.
#[derive(Debug, Default)]
pub struct WatchOptions {
    /// Where names come from. Its `max_file_bytes` is 20 MB by default.
    pub symbols: ksym::Options,
    /// Keeps a profile that is fit to be the main result, and not just enough for a summary.
    pub whole_profile: bool,
    /// Saves the scheduler's events around each incident.
    pub snapshots: Option<SnapshotOptions>,
    /// Runs after each incident.
    pub hook: Option<Hook>,
    /// Keeps the totals in this file, for node_exporter's textfile collector.
    pub metrics: Option<PathBuf>,
}

/// A running trigger, and all that is done with its incidents.
///
/// Call [`start`](Self::start), then [`step`](Self::step) until [`is_done`](Self::is_done) or
/// some reason of your own, and then [`finish`](Self::finish).
pub struct Watch<T: Trigger> {
    trigger: T,
    state: State<T>,
    resolver: Resolver,
    metrics: Option<MetricsFile>,
    listener_is_done: bool,
}

/// The end of a [`Watch`].
#[must_use]
pub struct Finished<T: Trigger> {
    /// What was found, up to a failure too.
    pub report: Report<T>,
    /// The error that ended the watch, if one did.
    pub failure: Option<T::Error>,
    /// Its last commands may still run: see [`Hook::finish`].
    pub hook: Option<Hook>,
    metrics: Option<MetricsFile>,
}

impl<T: Trigger> Finished<T> {
    /// Corrects the report and the metrics, if the listener gives up on more results after the end.
    pub fn set_unprinted(&mut self, unprinted: u64, warn: impl FnOnce(&dyn Display)) {
        let totals = &mut self.report.totals;
        let before = std::mem::replace(&mut totals.unprinted, unprinted);
        if let Some(metrics) = self.metrics.as_mut().filter(|_| unprinted != before) {
            metrics.update(totals, warn);
        }
    }
}

impl<T: Trigger> Watch<T> {
    /// Opens everything. It starts nothing, and replaces no file.
    pub fn open(trigger: T, options: WatchOptions) -> Result<Self, Error> {
        let profile_use = match options.whole_profile {
            true => ProfileUse::LiveDocument,
            false => ProfileUse::Summary,
        };
        let mut state = State::new(profile_use, unix_offset_ns());
        state.hook = options.hook;
        if let Some(snapshots) = options.snapshots {
            state.snapshots = Some(Snapshots::open(snapshots, &trigger)?);
        }
        let metrics = options.metrics.map(MetricsFile::open).transpose();
        Ok(Self {
            trigger,
            state,
            resolver: Resolver::live(ksym::Options {
                max_file_bytes: options.symbols.max_file_bytes.or(Some(MAX_FILE_BYTES)),
                ..options.symbols
            }),
            metrics: metrics.map_err(Error::Create)?,
            listener_is_done: false,
        })
    }

    /// Starts the trigger, and lets a launched command run.
    pub fn start(&mut self, listener: &mut impl Listener<T>) -> Result<(), T::Error> {
        let mut reporter = self.state.reporter(&mut self.resolver, listener);
        self.trigger.start(&mut reporter)?;
        if let Some(metrics) = &mut self.metrics {
            metrics.update(&Totals::<T::Tally>::default(), |it| listener.warn(it));
        }
        Ok(())
    }

    /// Sleeps until there are results, `limit` has passed or one of `others` is readable, and gives
    /// `listener` the results. Returns which of `others` are readable.
    pub fn step<const N: usize>(
        &mut self,
        others: [Option<BorrowedFd<'_>>; N],
        limit: Option<Duration>,
        listener: &mut impl Listener<T>,
    ) -> [bool; N] {
        let state = &mut self.state;
        let limits = [
            limit,
            state.snapshots.as_ref().and_then(Snapshots::timeout),
            state.hook.as_ref().and_then(Hook::timeout),
            self.metrics.as_ref().map(|it| it.timeout(state.changes())),
        ];
        let ready = self
            .trigger
            .wait(others, limits.into_iter().flatten().min());
        // The wall clock can be set at any time.
        state.unix_offset_ns = unix_offset_ns();
        let mut reporter = state.reporter(&mut self.resolver, listener);
        let ready = ready
            .and_then(|ready| self.trigger.drain(&mut reporter).map(|()| ready))
            .unwrap_or_else(|error| {
                reporter.fail(error);
                [false; N]
            });
        reporter.run_due(false);
        if let Some(metrics) = &mut self.metrics
            && metrics.timeout(state.changes()).is_zero()
        {
            let totals = state.totals(self.trigger.tally(), listener.unprinted());
            metrics.update(&totals, |it| listener.warn(it));
        }
        self.listener_is_done = listener.is_done();
        ready
    }

    /// Whether the trigger or the listener is done, or something has failed.
    pub fn is_done(&self) -> bool {
        self.trigger.is_done() || self.listener_is_done || self.state.failure.is_some()
    }

    /// Stops the trigger, saves a pending snapshot, gives `listener` and the hook all that is left,
    /// and writes the metrics.
    pub fn finish(mut self, listener: &mut impl Listener<T>) -> Finished<T> {
        let so_far = self.trigger.tally();
        let mut reporter = self.state.reporter(&mut self.resolver, listener);
        let tally = self.trigger.finish(&mut reporter).unwrap_or_else(|error| {
            reporter.fail(error);
            so_far
        });
        reporter.finish();
        let totals = self.state.totals(tally, listener.unprinted());
        if let Some(metrics) = &mut self.metrics {
            metrics.update(&totals, |it| listener.warn(it));
        }
        Finished {
            failure: self.state.failure.take(),
            hook: self.state.hook.take(),
            metrics: self.metrics,
            report: self.state.into_report(totals, &mut self.resolver),
        }
    }
}

fn unix_offset_ns() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (since_epoch.as_nanos() as u64).wrapping_sub(ksym::now_ns())
}

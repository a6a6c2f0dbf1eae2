//! Runs any trigger on this machine until something ends it.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use printer::watch::Print;
use watch::{Report, Trigger, Watch};

use super::Flags;
use super::results::WatchResults;
use super::usage::Usage;
use crate::advice::Advise;
use crate::exit::{Failure, Outcome, Result};
use crate::memory::Trimmer;
use crate::signals::{self, Hangup, Signals};
use crate::ui;

/// How long the last `--exec` commands may keep us from exiting, unless SIGTERM leaves less.
const HOOK_GRACE: Duration = Duration::from_secs(2);

/// `title` names the profile under `--format`. `printer` makes a printer of JSON, or of text.
pub fn run<T: Trigger<Error: Advise>, P: Print<T>>(
    trigger: T,
    flags: &Flags,
    title: String,
    printer: impl Fn(bool) -> P,
) -> Result<(Outcome, Report<T>)>
where
    Failure: From<T::Error>,
{
    let mut watch = Watch::open(trigger, flags.options()?)?;
    let mut results = WatchResults::appending(&flags.output, printer)?;
    let signals = Signals::install(match results.is_file() {
        true => Hangup::Reopens,
        false => Hangup::Stops,
    })?;
    watch.start(&mut results)?;

    // From here on nothing returns early: each ending saves, runs and counts the same things.
    run_until_stopped(&mut watch, &mut results, &signals, flags);
    let mut finished = watch.finish(&mut results);
    let ended = Instant::now();
    finished.report.profile.title = title;
    results.summarize(&finished.report);
    if let Some(hook) = finished.hook.take() {
        let is_overdue =
            || ended.elapsed() >= HOOK_GRACE || signals::time_left() == Some(Duration::ZERO);
        hook.finish(is_overdue).into_iter().for_each(ui::warn);
    }
    let written = results.finish();
    if let Ok(unprinted) = written {
        finished.set_unprinted(unprinted, |warning| ui::warn(warning));
    }
    finished.failure.map_or(Ok(()), Err)?;
    written?;
    let outcome = flags.output.outcome(&finished.report.totals.tally);
    Ok((outcome, finished.report))
}

fn run_until_stopped<T: Trigger, P: Print<T>>(
    watch: &mut Watch<T>,
    results: &mut WatchResults<P>,
    signals: &Signals,
    flags: &Flags,
) {
    let duration = flags.targets.duration;
    let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
    signals::end_run_after(duration);
    let mut usage = flags.actions.usage_self.map(Usage::new);
    let mut trimmer = Trimmer::start();
    let pipe = results.pipe();
    while !watch.is_done() && !results.has_failed() && deadline.is_none_or(|it| Instant::now() < it)
    {
        let timeouts = [
            deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())),
            usage.as_ref().map(Usage::timeout),
        ];
        let others = [
            Some(signals.stop()),
            Some(signals.reopen()),
            pipe.as_ref().map(AsFd::as_fd),
        ];
        let timeout = timeouts.into_iter().flatten().min();
        let [is_stopped, should_reopen, reader_left] = watch.step(others, timeout, results);
        results.flush();
        if is_stopped || reader_left {
            break;
        }
        if should_reopen && signals.take_reopen() {
            results.reopen();
        }
        usage.iter_mut().for_each(Usage::report_if_due);
        trimmer.trim_if_due();
    }
}

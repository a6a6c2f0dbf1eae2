//! The flags that every watch has, whatever its trigger.

use std::path::PathBuf;
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use watch::{Hook, SnapshotOptions, Tally, WatchOptions};

use super::groups::{Groups, groups};
use crate::args::values;
use crate::exit::{Failure, Outcome, Result};
use crate::flags::{Formats, Results, Rings, Stacks, Symbols, Targets};

groups! {
    /// Those of a watch on this machine.
    Flags {
        actions: Actions,
        targets: Targets,
        stacks: Stacks,
        rings: Rings,
        output: OutputFlags,
    }
}

groups! {
    /// Those about the results alone, which a replay has too.
    OutputFlags {
        symbols: Symbols,
        results: Results,
        formats: Formats,
        hits: HitReporting,
    }
}

/// How hits show, in the output and in the exit status.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct HitReporting {
    /// print incidents and the summary, and not each hit
    #[argh(switch)]
    pub incidents_only: bool,
    /// exit with status 3 if there was a hit
    #[argh(switch)]
    pub fail_on_hit: bool,
}

/// What a watch does besides writing its results.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Actions {
    /// run this shell command after each incident, with the facts in PERFWHEN_* variables
    #[argh(option, arg_name = "COMMAND")]
    exec: Option<String>,
    /// keep totals in FILE, for node_exporter's textfile collector
    #[argh(option, arg_name = "FILE", from_str_fn(values::path))]
    metrics: Option<PathBuf>,
    /// save the scheduler's events around each incident in DIR; implies -g
    #[argh(option, arg_name = "DIR", from_str_fn(values::path))]
    snapshot: Option<PathBuf>,
    /// how much a snapshot keeps from before its incident (default: 1s)
    #[argh(option, arg_name = "TIME", from_str_fn(values::seconds))]
    before: Option<Duration>,
    /// how much it keeps from after it (default: 100ms)
    #[argh(option, arg_name = "TIME", from_str_fn(values::seconds))]
    after: Option<Duration>,
    /// delete the oldest snapshots beyond this size in all (default: 1G)
    #[argh(option, arg_name = "SIZE", from_str_fn(values::size))]
    snapshot_size: Option<u64>,
    /// say how much CPU and memory perfwhen uses, this often; a bare number is in milliseconds
    #[argh(option, arg_name = "TIME", from_str_fn(values::milliseconds))]
    pub usage_self: Option<Duration>,
}

impl Flags {
    /// Whether a flag needs stacks that `-g` may not have asked for. It refuses wrong flags too,
    /// so call it before opening anything.
    pub fn needs_stacks(&self) -> Result<bool> {
        let options = self.options()?;
        Ok(options.whole_profile || options.snapshots.is_some())
    }

    pub fn options(&self) -> Result<WatchOptions> {
        let actions = &self.actions;
        Ok(WatchOptions {
            symbols: self.output.symbols.live_options(&self.stacks),
            snapshots: actions.snapshots()?,
            whole_profile: self.output.is_document()?,
            hook: actions.exec.clone().map(|it| Hook::new("--exec", it)),
            metrics: actions.metrics.clone(),
        })
    }
}

impl OutputFlags {
    /// Whether the result is one profile at the end.
    pub fn is_document(&self) -> Result<bool> {
        Ok(self.formats.settings(&self.results)?.is_some())
    }

    /// How a run with these totals ends.
    pub fn outcome(&self, tally: &impl Tally) -> Outcome {
        match tally.exit_status() {
            Some(status) if !status.success() => Outcome::Workload(status),
            _ if self.hits.fail_on_hit && tally.hits() > 0 => Outcome::Hit,
            _ => Outcome::Done,
        }
    }
}

impl Actions {
    fn snapshots(&self) -> Result<Option<SnapshotOptions>> {
        if self.snapshot.is_none()
            && (self.before.or(self.after).is_some() || self.snapshot_size.is_some())
        {
            return Err(Failure::usage(
                "--before, --after and --snapshot-size need --snapshot DIR",
            ));
        }
        let defaults = self.snapshot.clone().map(SnapshotOptions::new);
        Ok(defaults.map(|default| SnapshotOptions {
            max_bytes: self.snapshot_size.unwrap_or(default.max_bytes),
            before: self.before.unwrap_or(default.before),
            after: self.after.unwrap_or(default.after),
            ..default
        }))
    }
}

//! Runs a watch on recorded ticks.

use std::num::NonZeroU64;
use std::path::Path;

use recording::Filter;
use watch::{Error, Limits, Replay};

use super::outlet::Outlet;
use super::{Flags, Question};
use crate::args::Line;
use crate::exit::{Failure, Outcome, Result};
use crate::{input, ui};

/// What was settled when the ticks were recorded, or means something only on a running machine.
const LIVE_FLAGS: &[&str] = &[
    "--event",
    "--period",
    "--freq",
    "--all",
    "--cpus",
    "--pids",
    "--tids",
    "--cgroup",
    "--no-inherit",
    "--duration",
    "--no-user-callchain",
    "--no-kernel-callchain",
    "--eval",
    "--snapshot",
    "--record",
    "--metrics",
    "--exec",
];

/// Refuses a replay's flags that would silently do nothing.
pub fn refuse_live_flags(line: &Line, flags: &Flags) -> Result<()> {
    let command = (!flags.targets.command.is_empty()).then_some("a command");
    match LIVE_FLAGS
        .iter()
        .copied()
        .find(|flag| line.has(flag))
        .or(command)
    {
        Some(flag) if flags.actions.input.is_some() => Err(Failure::usage(format_args!(
            "{flag} does not go with -i, which replays the ticks as they were recorded"
        ))),
        _ => Ok(()),
    }
}

pub fn run(path: &Path, question: &Question, flags: &Flags) -> Result<Outcome> {
    let about_file = |error| match error {
        Error::Read(_) | Error::NotTicks | Error::UnknownForm(_) => input::unreadable(path, error),
        _ => error.into(),
    };
    let opened = input::open(
        path,
        input::source(path)?,
        flags.symbols.options(),
        Filter::default(),
    )?;
    let replay = Replay::new(opened).map_err(about_file)?;
    let condition = question.condition(flags, replay.period_ns(), replay.variables());
    let condition = condition.map_err(|failure| match (failure, replay.counts()) {
        (Failure::Usage(message), []) => {
            Failure::Usage(format!("{message}\nthe recording counted no events"))
        }
        (Failure::Usage(message), counts) => Failure::Usage(format!(
            "{message}\nthe recording counted {}",
            counts.join(", ")
        )),
        (failure, _) => failure,
    })?;
    replay.check(&condition)?;
    if flags.stacks.call_graph(None)?.is_enabled() && !replay.has_stacks() {
        return Err(Failure::usage(
            "the recording lacks stacks; record it again with -g",
        ));
    }
    let limits = Limits {
        rule: flags.timer.rule(),
        max_ticks: flags.timer.exit_n.map(NonZeroU64::get),
        max_hits: flags.timer.max_hits.map(NonZeroU64::get),
        every_tick: ui::is_verbose(),
        explain_lateness: question.is_about_lateness(),
        whole_profile: flags.formats.settings(&flags.results)?.is_some(),
    };
    let mut outlet = Outlet::open(flags, question, replay.counts().to_vec(), &condition)?;
    let (ending, read) = replay
        .run(condition, limits, &mut outlet)
        .map_err(about_file)?;
    if !read.ending.is_complete {
        input::warn_incomplete(path);
    }
    outlet.finish(ending)
}

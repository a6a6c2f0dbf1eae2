//! Runs a watch on recorded ticks.

use std::num::NonZeroU64;
use std::path::Path;

use argh::CommandInfoWithArgs;

use watch::timer::{Replay, ReplayOptions, TimerError};

use super::Question;
use super::flags::{HitFlags, ReplayInput};
use super::shorthands::Shorthands;
use crate::advice::Advise;
use crate::args::Line;
use crate::exit::{Failure, Outcome, Result};
use crate::input;
use crate::ui::{self, Verbosity};
use crate::watching::flags::OutputFlags;
use crate::watching::groups::{Groups, first_unread, groups};
use crate::watching::results::WatchResults;

groups! {
    /// All that a replay reads. Any other flag is refused.
    ReplayFlags {
        hits: HitFlags,
        shorthands: Shorthands,
        output: OutputFlags,
    }
}

/// `-g`. A replay shows the stacks that were recorded, and this insists that there are some.
const STACKS_FLAG: &str = "--stacks";

/// `question_flags` are those that the command has read to make its `question`.
pub fn run(
    path: &Path,
    question: &Question,
    question_flags: Vec<CommandInfoWithArgs>,
    line: &Line,
) -> Result<Outcome> {
    let read = [
        question_flags,
        ReplayInput::groups(),
        ReplayFlags::groups(),
        Verbosity::groups(),
    ];
    refuse_others(line, &read.concat())?;
    let flags = ReplayFlags::parse(line)?;
    let about_file = |error| match error {
        TimerError::Read(_) | TimerError::NotTicks | TimerError::UnknownForm(_) => {
            input::unreadable(path, error.advised())
        }
        _ => error.into(),
    };
    let opened = input::open(path)?.perf_data(flags.output.symbols.options())?;
    let host = opened.header().host.name.clone();
    let replay = Replay::new(opened).map_err(about_file)?;
    let condition = question.condition(&flags.shorthands, replay.period_ns(), replay.variables());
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
    if line.has(STACKS_FLAG) && !replay.has_stacks() {
        return Err(Failure::usage(
            "the recording lacks stacks; record it again with -g",
        ));
    }
    let options = ReplayOptions {
        rule: flags.hits.rule(),
        max_ticks: flags.hits.exit_n.map(NonZeroU64::get),
        max_hits: flags.hits.max_hits.map(NonZeroU64::get),
        every_tick: ui::is_verbose(),
        explain_lateness: question.is_about_lateness(),
        whole_profile: flags.output.is_document()?,
    };
    let printer = question.printer(replay.counts(), &flags.output);
    let printer = |json| printer(json).on_host(host.clone());
    let mut results = WatchResults::replacing(&flags.output, printer)?;
    let replayed = replay.run(condition.clone(), options, &mut results);
    let (mut report, read) = replayed.map_err(about_file)?;
    if read.is_some_and(|read| !read.ending.is_complete) {
        input::warn_incomplete(path);
    }
    report.profile.title = question.title(&condition);
    results.summarize(&report);
    results.finish()?;
    question.hint_at_idleness(&condition, &report.totals.tally);
    Ok(flags.output.outcome(&report.totals.tally))
}

fn refuse_others(line: &Line, groups: &[CommandInfoWithArgs]) -> Result<()> {
    let unread = first_unread(line, groups, &[STACKS_FLAG]);
    match unread.or(line.program().map(|_| "a command")) {
        Some(flag) => Err(Failure::usage(format_args!(
            "{flag} does not go with -i, which replays the ticks as they were recorded"
        ))),
        None => Ok(()),
    }
}

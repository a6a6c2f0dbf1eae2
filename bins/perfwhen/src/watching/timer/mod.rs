//! What `hrtimer` and `irq-off` share: they differ only in the question that they ask of each tick.

mod flags;
mod live;
mod replay;
mod shorthands;

use argh::CommandInfoWithArgs;
use condexpr::{Condition, Variables};
use printer::watch::timer::TimerPrinter;
use sampler::{Context, Schema};
use watch::timer::{LateTicks, TimerTally};

use self::flags::ReplayInput;
use self::live::LiveFlags;
use self::shorthands::Shorthands;
use super::Groups;
use super::flags::OutputFlags;
use crate::args::Line;
use crate::exit::{Failure, Outcome, Result};
use crate::ui;

/// What makes a tick a hit.
pub enum Question {
    /// Without a condition, only the timer runs.
    Condition(Option<String>),
    Late(LateTicks),
}

/// The flags that follow a command's own.
pub fn groups() -> Vec<CommandInfoWithArgs> {
    [LiveFlags::groups(), ReplayInput::groups()].concat()
}

/// `question` comes from the flags in `Own`. A live run counts the events of `schema`.
pub fn run<Own: Groups>(question: &Question, schema: Schema, line: &Line) -> Result<Outcome> {
    match ReplayInput::parse(line)?.input {
        Some(path) => replay::run(&path, question, Own::groups(), line),
        None => live::run(question, schema, &LiveFlags::parse(line)?),
    }
}

impl Question {
    fn is_about_lateness(&self) -> bool {
        matches!(self, Self::Late(_))
    }

    fn command(&self) -> &'static str {
        match self {
            Self::Condition(_) => "hrtimer",
            Self::Late(_) => "irq-off",
        }
    }

    fn title(&self, condition: &Condition) -> String {
        format!("perfwhen {}: {condition}", self.command())
    }

    fn printer(
        &self,
        counts: &[String],
        flags: &OutputFlags,
    ) -> impl Fn(bool) -> TimerPrinter + use<> {
        let command = self.command();
        let counts = counts.to_vec();
        let prints_hits = !flags.hits.incidents_only;
        move |json| TimerPrinter::new(command, counts.clone(), json).with_hits(prints_hits)
    }

    /// The filter flags and the question as one condition, which is false if nothing is asked.
    fn condition(
        &self,
        shorthands: &Shorthands,
        period_ns: u64,
        variables: &Variables,
    ) -> Result<Condition> {
        let parse = |clause: &str| Condition::parse(clause, variables).map_err(Failure::usage);
        let clauses = shorthands.clauses()?;
        let mut parts = Result::<Vec<_>>::from_iter(clauses.iter().map(|it| parse(it)))?;
        parts.extend(match self {
            Self::Condition(text) => text.as_deref().map(parse).transpose()?,
            Self::Late(late) => Some(late.condition(period_ns, variables)?),
        });
        let whole = parts.into_iter().reduce(Condition::and);
        whole.map_or_else(|| parse("0"), Ok)
    }

    fn hint_at_idleness(&self, condition: &Condition, tally: &TimerTally) {
        let may_be_oversight = !self.is_about_lateness() && !condition.uses(Context::Idle.slot());
        if may_be_oversight && tally.idle_hits * 2 > tally.delivered_hits {
            ui::note(
                "most hits found the CPU idle; add `&& !idle` to the condition to leave those out",
            );
        }
    }
}

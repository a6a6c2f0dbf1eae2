//! Runs a timer on this machine.

use std::num::NonZeroU64;

use condexpr::Condition;
use resolve::CallGraph;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use sampler::{Config, Schema};
use session::Target;
use watch::timer::{LateTicks, Timer, TimerOptions};

use super::Question;
use super::flags::{HitFlags, TimerFlags};
use super::shorthands::Shorthands;
use crate::exit::{Failure, Outcome, Result};
use crate::ui;
use crate::watching::groups::{Groups, groups};
use crate::watching::{self, Flags};

groups! {
    LiveFlags {
        timer: TimerFlags,
        hits: HitFlags,
        shorthands: Shorthands,
        watch: Flags,
    }
}

pub fn run(question: &Question, schema: Schema, flags: &LiveFlags) -> Result<Outcome> {
    let (config, condition) = configure(question, schema, flags)?;
    let implied = flags
        .watch
        .needs_stacks()?
        .then_some(CallGraph::FRAME_POINTER);
    let options = TimerOptions {
        call_graph: flags.watch.stacks.call_graph(implied)?,
        unwinds_hits: flags
            .watch
            .stacks
            .call_graph
            .as_deref()
            .is_none_or(str::is_empty),
        record: flags.timer.record.clone(),
    };
    let target = flags.watch.targets.open()?;
    step_aside(&target);
    session::bpf::raise_memlock_limit();
    let timer = Timer::open(config, condition.clone(), target, options)?;
    match timer.sampler().program() {
        Some(program) => ui::detail(format_args!("at each tick, the kernel runs:\n{program}")),
        None => ui::detail(format_args!(
            "at each tick, user space evaluates: {condition}"
        )),
    }
    let printer = question.printer(timer.counts(), &flags.watch.output);
    let (outcome, report) =
        watching::run(timer, &flags.watch, question.title(&condition), printer)?;
    question.hint_at_idleness(&condition, &report.totals.tally);
    Ok(outcome)
}

fn configure(
    question: &Question,
    schema: Schema,
    flags: &LiveFlags,
) -> Result<(Config, Condition)> {
    let timer = &flags.timer;
    let default_period_ns = question.is_about_lateness().then_some(LateTicks::PERIOD_NS);
    let period_ns = timer.period_ns()?.or(default_period_ns);
    let condition = question.condition(
        &flags.shorthands,
        period_ns.unwrap_or(0),
        schema.variables(),
    )?;
    let period_ns = period_ns
        .ok_or_else(|| Failure::usage("say how often to tick: --period 50ms, or -F 20"))?;
    let config = Config {
        evaluation: timer.eval,
        rule: flags.hits.rule(),
        max_ticks: flags.hits.exit_n.map(NonZeroU64::get),
        max_hits: flags.hits.max_hits.map(NonZeroU64::get),
        every_tick: ui::is_verbose(),
        allow_screened: timer.force,
        explain_lateness: question.is_about_lateness(),
        ring_pages: flags.watch.rings.mmap_pages,
        watermark_percent: timer.watermark,
        ..Config::new(schema, period_ns)
    };
    Ok((config, condition))
}

/// Moves us to the CPUs that are not watched, if there are any, so that our own wake-ups stay out
/// of the counts. A launched command has been forked by now, and keeps the CPUs that it had.
fn step_aside(target: &Target) {
    let Ok(mut allowed) = sched_getaffinity(None) else {
        return;
    };
    let watched = target.cpus.iter().map(|cpu| cpu as usize);
    watched
        .filter(|cpu| *cpu < CpuSet::MAX_CPU)
        .for_each(|cpu| allowed.unset(cpu));
    // The kernel refuses a set without an online CPU, and then we stay where we are.
    let _ = sched_setaffinity(None, &allowed);
}

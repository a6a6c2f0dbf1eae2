//! Runs a watch on this machine until something ends it.

use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::time::Instant;

use condexpr::Condition;
use resolve::CallGraph;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use sampler::{Config, Schema};
use session::Target;
use watch::{Settings, Watch};

use super::hook::Hook;
use super::metrics::Metrics;
use super::outlet::Outlet;
use super::usage::Usage;
use super::{Flags, Question};
use crate::exit::{Failure, Outcome, Result};
use crate::signals::{self, Hangup, Signals};
use crate::ui;

const IRQ_OFF_PERIOD_NS: u64 = 10_000_000;

pub fn run(question: &Question, flags: &Flags) -> Result<Outcome> {
    let (config, condition) = configure(question, flags)?;
    let snapshots = flags.actions.snapshots()?;
    let whole_profile = flags.formats.settings(&flags.results)?.is_some();
    let needs_stacks = whole_profile || snapshots.is_some();
    let settings = Settings {
        call_graph: flags
            .stacks
            .call_graph(needs_stacks.then_some(CallGraph::FRAME_POINTER))?,
        symbols: flags.symbols.options(),
        whole_profile,
        record: flags.actions.record.clone(),
        snapshots,
    };
    let counts = config
        .schema
        .events()
        .iter()
        .map(|event| event.variable.clone())
        .collect();
    let target = flags.targets.open()?;
    step_aside(&target);
    let mut watch = Watch::open(config, condition.clone(), target, settings)?;
    let mut metrics = flags
        .actions
        .metrics
        .clone()
        .map(Metrics::create)
        .transpose()?;
    let mut outlet = Outlet::open(flags, question, counts, &condition)?;
    let signals = Signals::install(if outlet.is_file() {
        Hangup::Reopens
    } else {
        Hangup::Stops
    })?;

    watch.start(&mut outlet)?;
    match watch.program() {
        Some(program) => ui::detail(format_args!("at each tick, the kernel runs:\n{program}")),
        None => ui::detail(format_args!(
            "at each tick, user space evaluates: {condition}"
        )),
    }
    attend(&mut watch, &mut outlet, metrics.as_mut(), &signals, flags)?;
    let ending = watch.finish(&mut outlet)?;
    metrics
        .iter_mut()
        .for_each(|metrics| metrics.update(&ending.totals));
    outlet.finish(ending)
}

/// Sleeps and passes results on, until the watch should end.
fn attend(
    watch: &mut Watch,
    outlet: &mut Outlet,
    mut metrics: Option<&mut Metrics>,
    signals: &Signals,
    flags: &Flags,
) -> Result<()> {
    let deadline = flags
        .targets
        .duration
        .and_then(|duration| Instant::now().checked_add(duration));
    signals::end_run_after(flags.targets.duration);
    let mut usage = flags.actions.usage_self.map(Usage::new);
    let pipe = outlet.pipe();
    while !watch.is_done() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
        let timeouts = [
            deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())),
            metrics
                .as_ref()
                .map(|metrics| metrics.timeout(watch.incidents())),
            outlet.hook.as_ref().and_then(Hook::timeout),
            usage.as_ref().map(Usage::timeout),
        ];
        let others = [
            Some(signals.stop()),
            Some(signals.reopen()),
            pipe.as_ref().map(AsFd::as_fd),
        ];
        let stepped = watch.step(others, timeouts.into_iter().flatten().min(), outlet);
        let [is_stopped, should_reopen, reader_left] = stepped?;
        outlet.flush()?;
        if is_stopped || reader_left {
            break;
        }
        if should_reopen && signals.take_reopen() {
            outlet.reopen();
        }
        if let Some(metrics) = metrics
            .as_mut()
            .filter(|metrics| metrics.timeout(watch.incidents()).is_zero())
        {
            metrics.update(&watch.totals());
        }
        outlet.hook.iter_mut().for_each(Hook::tend);
        usage.iter_mut().for_each(Usage::tend);
    }
    Ok(())
}

fn configure(question: &Question, flags: &Flags) -> Result<(Config, Condition)> {
    let timer = &flags.timer;
    let (schema, default_period_ns) = match question {
        Question::Condition { schema, .. } => (schema.clone(), None),
        Question::Late { .. } => (Schema::new(Vec::new())?, Some(IRQ_OFF_PERIOD_NS)),
    };
    let period_ns = timer.period_ns()?.or(default_period_ns);
    let condition = question.condition(flags, period_ns.unwrap_or(0), schema.variables())?;
    let period_ns = period_ns
        .ok_or_else(|| Failure::usage("say how often to tick: --period 50ms, or -F 20"))?;
    let config = Config {
        evaluation: timer.eval,
        rule: timer.rule(),
        max_ticks: timer.exit_n.map(NonZeroU64::get),
        max_hits: timer.max_hits.map(NonZeroU64::get),
        every_tick: ui::is_verbose(),
        allow_screened: timer.force,
        explain_lateness: question.is_about_lateness(),
        ring_pages: flags.rings.mmap_pages,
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

//! A timeline's totals, for each task and each CPU.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde_json::json;
use timeline::{Cpu, Task, Timeline};

use crate::clock::Clock;
use crate::info::seconds;
use calltree::escape;

/// What tasks are ranked by, the largest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum TaskKey {
    Run,
    Wait,
    MaxWait,
    AverageWait,
    Switches,
    Throttled,
}

/// How totals are written.
#[derive(Clone, Debug, Default)]
pub struct SummaryStyle {
    /// The order of tasks. Run time decides between those that tie.
    pub keys: Vec<TaskKey>,
    /// Whether text gives times on the local clock, where the timeline has those.
    pub clock_times: bool,
}

/// Writes a table of tasks, and one of CPUs.
pub fn text(out: &mut impl Write, timeline: &Timeline, style: &SummaryStyle) -> io::Result<()> {
    let mut clock = Clock::default();
    let offset_ns = timeline.unix_offset_ns.filter(|_| style.clock_times);
    let mut time = |time_ns: u64| match offset_ns {
        Some(offset_ns) => clock.text(time_ns.saturating_add_signed(offset_ns)),
        None => seconds(time_ns),
    };
    let time_width = time(timeline.span_ns.end).len().max(18);
    let average = |text: &str| match style.keys.contains(&TaskKey::AverageWait) {
        true => format!(" {text:>12}"),
        false => String::new(),
    };
    let span = &timeline.span_ns;
    writeln!(
        out,
        "{} ms, from {} to {}\n",
        milliseconds(span.end - span.start),
        time(span.start),
        time(span.end)
    )?;
    let tasks = tasks(timeline, style);
    let has_throttling = tasks.iter().any(|task| task.throttled_ns > 0);
    let throttled = |text: &str| match has_throttling {
        true => format!(" {text:>13}"),
        false => String::new(),
    };
    writeln!(
        out,
        "{:>8} {:>8} {:>12} {:>9} {:>9} {:>7} {:>12}{} {:>12} {:>time_width$}{}  task",
        "pid",
        "tid",
        "run ms",
        "switches",
        "preempted",
        "moves",
        "wait ms",
        average("avg wait ms"),
        "max wait ms",
        "max wait from",
        throttled("throttled ms")
    )?;
    for task in tasks {
        let known = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        writeln!(
            out,
            "{:>8} {:>8} {:>12} {:>9} {:>9} {:>7} {:>12}{} {:>12} {:>time_width$}{}  {}",
            known(task.pid.map(|pid| pid.to_string())),
            task.tid,
            milliseconds(task.run_ns),
            task.switches,
            task.preemptions,
            task.migrations,
            milliseconds(task.wait_ns),
            average(&milliseconds(average_wait_ns(task))),
            milliseconds(task.max_wait_ns()),
            known((task.waits > 0).then(|| time(task.longest_wait_ns.start))),
            throttled(&milliseconds(task.throttled_ns)),
            escape(if task.comm.is_empty() {
                "-"
            } else {
                &task.comm
            }),
        )?;
    }
    let has_interrupts = cpus(timeline)
        .iter()
        .any(|cpu| cpu.irq_ns + cpu.softirq_ns > 0);
    write!(
        out,
        "\n{:>8} {:>8} {:>12} {:>12} {:>12} {:>9}",
        "cpu", "busy", "busy ms", "idle ms", "unknown ms", "switches"
    )?;
    writeln!(
        out,
        "{}",
        if has_interrupts {
            "       irq ms   softirq ms"
        } else {
            ""
        }
    )?;
    for cpu in cpus(timeline) {
        let share = 100.0 * cpu.busy_ns as f64 / (span.end - span.start).max(1) as f64;
        let [busy, idle, unknown, irq, softirq] = [
            cpu.busy_ns,
            cpu.idle_ns,
            cpu.unknown_ns,
            cpu.irq_ns,
            cpu.softirq_ns,
        ]
        .map(milliseconds);
        let number = cpu.number.unwrap_or_default();
        let switches = cpu.switches;
        write!(
            out,
            "{number:>8} {share:>7.1}% {busy:>12} {idle:>12} {unknown:>12} {switches:>9}"
        )?;
        match has_interrupts {
            true => writeln!(out, " {irq:>12} {softirq:>12}")?,
            false => writeln!(out)?,
        }
    }
    Ok(())
}

/// Writes an object for each task and each CPU, and one for the whole.
pub fn json(out: &mut impl Write, timeline: &Timeline, style: &SummaryStyle) -> io::Result<()> {
    let unix_ns = |time_ns: u64| Some(time_ns.saturating_add_signed(timeline.unix_offset_ns?));
    for task in tasks(timeline, style) {
        let object = json!({
            "type": "task",
            "pid": task.pid,
            "tid": task.tid,
            "comm": Some(&task.comm).filter(|comm| !comm.is_empty()),
            "run_ns": task.run_ns,
            "switches": task.switches,
            "preemptions": task.preemptions,
            "migrations": task.migrations,
            "waits": task.waits,
            "wait_ns": task.wait_ns,
            "throttled_ns": task.throttled_ns,
            "max_wait_ns": task.max_wait_ns(),
            "max_wait_start_ns": (task.waits > 0).then_some(task.longest_wait_ns.start),
            "max_wait_start_unix_ns": unix_ns(task.longest_wait_ns.start).filter(|_| task.waits > 0),
        });
        crate::json::line(out, &object)?;
    }
    for cpu in cpus(timeline) {
        let object = json!({
            "type": "cpu",
            "cpu": cpu.number,
            "busy_ns": cpu.busy_ns,
            "idle_ns": cpu.idle_ns,
            "unknown_ns": cpu.unknown_ns,
            "irq_ns": cpu.irq_ns,
            "softirq_ns": cpu.softirq_ns,
            "switches": cpu.switches,
        });
        crate::json::line(out, &object)?;
    }
    let span = &timeline.span_ns;
    let inferred = timeline.is_inferred;
    let object = json!({
        "type": "summary",
        "start_ns": span.start,
        "end_ns": span.end,
        "inferred": inferred,
        "start_unix_ns": unix_ns(span.start),
    });
    crate::json::line(out, &object)
}

fn average_wait_ns(task: &Task) -> u64 {
    task.wait_ns / task.waits.max(1)
}

fn tasks<'a>(timeline: &'a Timeline, style: &SummaryStyle) -> Vec<&'a Task> {
    let mut tasks: Vec<_> = timeline
        .tasks
        .iter()
        .filter(|task| task.is_active())
        .collect();
    tasks.sort_by_key(|task| (Reverse(task.run_ns), task.tid));
    for key in style.keys.iter().rev() {
        tasks.sort_by_key(|task| {
            Reverse(match key {
                TaskKey::Run => task.run_ns,
                TaskKey::Wait => task.wait_ns,
                TaskKey::MaxWait => task.max_wait_ns(),
                TaskKey::AverageWait => average_wait_ns(task),
                TaskKey::Switches => task.switches,
                TaskKey::Throttled => task.throttled_ns,
            })
        });
    }
    tasks
}

fn cpus(timeline: &Timeline) -> Vec<&Cpu> {
    let cpus = timeline.cpus.iter();
    let mut cpus: Vec<_> = cpus
        .filter(|cpu| cpu.is_selected && cpu.number.is_some())
        .collect();
    cpus.sort_by_key(|cpu| cpu.number);
    cpus
}

fn milliseconds(ns: u64) -> String {
    format!("{}.{:03}", ns / 1_000_000, ns % 1_000_000 / 1000)
}

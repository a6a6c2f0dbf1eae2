//! A timeline's totals, for each task and each CPU.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde_json::json;
use timeline::{Cpu, Task, Timeline};

use crate::info::seconds;
use calltree::escape;

/// Writes a table of tasks, the busiest first, and one of CPUs.
pub fn text(out: &mut impl Write, timeline: &Timeline) -> io::Result<()> {
    let span = &timeline.span_ns;
    writeln!(
        out,
        "{} ms, from {} to {}\n",
        milliseconds(span.end - span.start),
        seconds(span.start),
        seconds(span.end)
    )?;
    let tasks = tasks(timeline);
    let has_throttling = tasks.iter().any(|task| task.throttled_ns > 0);
    let throttled = |text: &str| match has_throttling {
        true => format!(" {text:>13}"),
        false => String::new(),
    };
    writeln!(
        out,
        "{:>8} {:>8} {:>12} {:>9} {:>9} {:>7} {:>12} {:>12} {:>18}{}  task",
        "pid",
        "tid",
        "run ms",
        "switches",
        "preempted",
        "moves",
        "wait ms",
        "max wait ms",
        "max wait from",
        throttled("throttled ms")
    )?;
    for task in tasks {
        let known = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        writeln!(
            out,
            "{:>8} {:>8} {:>12} {:>9} {:>9} {:>7} {:>12} {:>12} {:>18}{}  {}",
            known(task.pid.map(|pid| pid.to_string())),
            task.tid,
            milliseconds(task.run_ns),
            task.switches,
            task.preemptions,
            task.migrations,
            milliseconds(task.wait_ns),
            milliseconds(task.max_wait_ns()),
            known((task.waits > 0).then(|| seconds(task.longest_wait_ns.start))),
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
pub fn json(out: &mut impl Write, timeline: &Timeline) -> io::Result<()> {
    for task in tasks(timeline) {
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
    let object = json!({"type": "summary", "start_ns": span.start, "end_ns": span.end, "inferred": inferred});
    crate::json::line(out, &object)
}

fn tasks(timeline: &Timeline) -> Vec<&Task> {
    let mut tasks: Vec<_> = timeline
        .tasks
        .iter()
        .filter(|task| task.is_active())
        .collect();
    tasks.sort_by_key(|task| (Reverse(task.run_ns), task.tid));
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

//! Closes what is still open, and applies the filters that need whole tasks.

use super::{Runner, ThreadId, TimelineBuilder};
use crate::Note;
use crate::log::Shape;
use crate::{Occupant, State, Task, Timeline};

/// Which tasks and events a timeline keeps.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    /// A task's events include the switches into it, and its wake-ups by others.
    pub task: Option<&'a dyn Fn(&Task) -> bool>,
    /// By name. The tracks still follow from all events.
    pub event: Option<&'a dyn Fn(&str) -> bool>,
}

impl Selection<'_> {
    /// Keeps everything.
    pub const ALL: Self = Self {
        task: None,
        event: None,
    };
}

impl TimelineBuilder {
    /// Ends the timeline at the last event.
    pub fn finish(mut self, selection: &Selection<'_>) -> Timeline {
        self.close_runs();
        self.close_waits();
        let span_ns = self.clip(self.first_ns.unwrap_or(self.now_ns))..self.clip(self.now_ns);
        let notes = self.notes();
        let mut timeline = self.timeline;
        for cpu in &mut timeline.cpus {
            cpu.unknown_ns = span_ns.end - span_ns.start - cpu.busy_ns - cpu.idle_ns;
        }
        timeline.span_ns = span_ns;
        timeline.notes = notes;
        timeline.is_inferred = !self.settings.has_switches;
        select(&mut timeline, selection);
        timeline
    }

    fn close_runs(&mut self) {
        let is_patchy = self.seen.is_patchy();
        for core in 0..self.cpu_states.len() {
            if self.settings.has_switches {
                self.notice_offline(core);
            }
            if !self.settings.has_switches {
                self.forget(core, self.cpu_states[core].last_event_ns);
            } else if let Some(opening) = self.cpu_states[core].opening.take()
                && let Some((runner, since_ns)) = self.cpu_states[core].logger
                && self.is_real(core)
                && !is_patchy
                && !self.has_left_since(runner, since_ns)
            {
                self.close_opening(core, opening, runner);
            } else if is_patchy {
                // The last switch is no more to be trusted than the others were.
                self.forget(core, 0);
            }
            self.leave_interrupts(core, self.now_ns);
        }
        for core in 0..self.cpu_states.len() {
            self.set_runner(core, self.cpu_states[core].runner, self.now_ns);
        }
    }

    fn has_left_since(&self, runner: Runner, time_ns: u64) -> bool {
        matches!(runner, Runner::Thread(id) if self.thread(id).left_ns > time_ns)
    }

    /// A wait that is still going on counts with its length so far.
    fn close_waits(&mut self) {
        for id in (0..self.threads.len() as u32).map(ThreadId) {
            if !self.settings.has_switches {
                self.end_inferred_run(id);
            }
            let thread = self.thread(id);
            let is_watched = |&core: &usize| {
                self.settings.covers_all_cpus && self.cpu_states[core].runner != Runner::Unknown
            };
            match (thread.state, thread.queue.filter(is_watched)) {
                (State::Waiting, None) => self.set_state(id, State::Unknown, thread.since_ns),
                (State::Running(_), _) => self.set_state(id, thread.state, self.now_ns),
                (_, queue) => self.end_absence(id, queue.unwrap_or(0)),
            }
        }
    }

    fn notes(&self) -> Vec<Note> {
        let seen = &self.seen;
        let about_switches = [
            (!self.settings.has_switches).then_some(Note::NoSwitches),
            (seen.shown_missing_switches > 0).then(|| Note::MissingSwitches {
                places: seen.shown_missing_switches,
                is_patchy: seen.is_patchy(),
            }),
        ];
        let cpus = self.timeline.cpus.iter().zip(&self.cpu_states);
        let offline = cpus.filter(|(cpu, state)| cpu.is_selected && state.went_offline);
        let offline = offline.filter_map(|(cpu, _)| {
            Some(format!(
                "CPU {} went offline, and that time counts as unknown",
                cpu.number?
            ))
        });
        let notes = [
            (
                seen.partial_switches,
                "the recording follows only some tasks, so the rest of each CPU's time is unknown",
            ),
            (
                seen.switches > 0 && !seen.wakes,
                "the recording has no wake-ups, so only the waits after a preemption are known, \
                 and the others count as sleep",
            ),
            (
                seen.switches > 0 && !self.settings.covers_all_cpus,
                "the recording lacks some CPUs, and a task that seems to wait or sleep may have run there",
            ),
            (
                self.timeline.cpus.iter().any(|cpu| cpu.number.is_none()),
                "some events do not say their CPU; `perf record --sample-cpu` records it",
            ),
        ];
        let others = notes.iter().filter(|it| it.0).map(|it| it.1.into());
        let others = others.chain(offline).map(Note::Other);
        about_switches.into_iter().flatten().chain(others).collect()
    }
}

fn select(timeline: &mut Timeline, selection: &Selection<'_>) {
    let Timeline {
        cpus,
        tasks,
        marks,
        log,
        ..
    } = timeline;
    for task in tasks.iter_mut() {
        task.is_selected = selection.task.is_none_or(|keeps| keeps(task));
    }
    let is_selected = |who: Occupant| who.task().is_some_and(|task| tasks[task].is_selected);
    if selection.task.is_some() {
        let masked = |who: Occupant| match who {
            Occupant::Task(_) if !is_selected(who) => Occupant::Other,
            who => who,
        };
        for cpu in cpus.iter_mut() {
            cpu.occupants = cpu.occupants.map(masked);
        }
    }
    let kinds = log.kinds.iter();
    let kinds: Vec<bool> = kinds
        .map(|name| selection.event.is_none_or(|keeps| keeps(name)))
        .collect();
    let keeps = |shape: &Shape| {
        kinds[shape.kind.0 as usize]
            && cpus[usize::from(shape.cpu)].is_selected
            && (selection.task.is_none() || is_selected(shape.task) || is_selected(shape.other))
    };
    let shapes: Vec<bool> = log.shapes.iter().map(keeps).collect();
    if shapes.contains(&false) {
        log.entries.retain(|entry| shapes[entry.shape as usize]);
    }
    marks.retain(|mark| cpus[usize::from(mark.cpu)].is_selected);
}

//! A timeline from a trace.dat.

use rustc_hash::FxHashMap;
use timeline::{Action, Named, Timeline, TimelineBuilder, TimelineEvent, TimelineOptions};
use tracefile::dat::{Ending, Gap, Reader};

use super::TimelineRequest;
use super::tracepoint::{Texts, Tracepoint};
use crate::{KernelNames, ReadError, ReadObserver, ReadProblem, TraceDat};

/// Reads the recording to its end.
pub(super) fn read(
    recording: &TraceDat,
    request: &TimelineRequest,
    observer: &mut dyn ReadObserver,
) -> Result<Timeline, ReadError> {
    recording.check(&request.filter)?;
    let (timeline, ending) =
        follow_events(recording, request).map_err(|problem| recording.error(problem))?;
    recording.warn_about(&ending, observer);
    Ok(timeline)
}

fn follow_events(
    recording: &TraceDat,
    request: &TimelineRequest,
) -> Result<(Timeline, Ending), ReadProblem> {
    let reader = &recording.reader;
    let header = reader.header();
    let tracing = &header.tracing;
    let mut builder = TimelineBuilder::new(TimelineOptions {
        known_cpus: (0..header.cpus).collect(),
        covers_all_cpus: header.buffers.iter().all(|buffer| !buffer.is_salvaged),
        ..request.options(has_switches(reader)?)
    });
    for (&tid, name) in &tracing.task_names {
        builder.suggest(Named::new(tid, name), None);
    }
    let mut symbolizer = (!request.totals_only).then(|| recording.symbolizer());
    let mut events = reader.events();
    let mut kinds = FxHashMap::default();
    let mut texts = Texts::default();
    // Several buffers may hold the same switches. For each CPU, the first to show one counts.
    let mut switch_buffers = vec![None; header.cpus as usize];
    let lose = |builder: &mut TimelineBuilder, switch_buffers: &[Option<usize>], gap: Gap| {
        if switch_buffers[gap.cpu as usize].is_none_or(|buffer| buffer == gap.buffer) {
            builder.lose(Some(gap.cpu), Some(gap.after_ns));
        }
    };
    while let Some(event) = events.next_event()? {
        if let Some(gap) = event.gap {
            lose(&mut builder, &switch_buffers, gap);
        }
        let (kind, tracepoint) = kinds.entry(event.id).or_insert_with(|| {
            let format = tracing.formats.get(&event.id.into());
            (
                builder.kind(&recording.event_name(event.id)),
                format.map(|it| Tracepoint::new(it, tracing.abi)),
            )
        });
        let time_ns = event.time_ns;
        let payload = event.payload;
        let mut added =
            TimelineEvent::new(time_ns, Some(event.cpu), *kind, event.tid, Action::Trace);
        if let Some(tracepoint) = tracepoint {
            if let Some(symbolizer) = symbolizer.as_mut().filter(|_| builder.keeps(time_ns)) {
                let kernel = &mut KernelNames {
                    symbolizer,
                    tracing: Some(tracing),
                    time_ns,
                };
                added.fields = texts.fields(tracepoint, payload, kernel, &mut builder);
                added.flags = tracepoint.flags(payload);
            }
            let switch_buffer = &mut switch_buffers[event.cpu as usize];
            if !tracepoint.is_switch() || *switch_buffer.get_or_insert(event.buffer) == event.buffer
            {
                tracepoint.read_action(payload, &mut added.action);
            }
        }
        builder.add(&added);
        request.check_size(&builder)?;
    }
    let ending = events.ending();
    for &gap in &ending.gaps {
        lose(&mut builder, &switch_buffers, gap);
    }
    let mut timeline = request.finish(builder, &recording.host(), ending.lost, ending.is_complete);
    timeline.losses.extend(recording.doubts());
    Ok((timeline, ending))
}

/// The header lists formats whether or not their events were enabled.
fn has_switches(reader: &Reader) -> Result<bool, ReadProblem> {
    let tracing = &reader.header().tracing;
    let mut formats = tracing
        .formats
        .values()
        .filter(|it| it.name == "sched_switch");
    let Some(switch) = formats.find(|it| Tracepoint::new(it, tracing.abi).is_switch()) else {
        return Ok(false);
    };
    let mut events = reader.events();
    while let Some(event) = events.next_event()? {
        if u64::from(event.id) == switch.id {
            return Ok(true);
        }
    }
    Ok(false)
}

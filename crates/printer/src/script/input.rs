//! Prints a whole input, whatever its format.

use std::io::{self, Write};

use recording::{
    Contents, Filter, FilterError, Item, ReadError, ReadObserver, Recording, TraceDat,
    drop_in_background,
};

use super::{Columns, Printer, Row, ScriptStyle};

/// Why printing stopped. The samples before that were printed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ScriptError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Write(#[from] io::Error),
}

/// Prints the samples that pass `filter`, and returns how many those were.
pub fn print(
    contents: Contents,
    filter: Filter,
    style: ScriptStyle,
    out: impl Write,
    observer: &mut dyn ReadObserver,
) -> Result<u64, ScriptError> {
    let tracing = match &contents {
        Contents::PerfData(recording) => recording.header().tracing.clone(),
        Contents::TraceDat(recording) => Some(recording.reader.header().tracing.clone()),
    };
    let mut printer = Printer::new(out, style, tracing);
    let printed = match contents {
        Contents::PerfData(recording) => printer.perf_data(recording, filter, observer),
        Contents::TraceDat(recording) => printer.trace_dat(&recording, &filter, observer),
    };
    printer.flush()?;
    printed
}

impl<W: Write> Printer<W> {
    fn perf_data(
        &mut self,
        mut recording: Recording,
        filter: Filter,
        observer: &mut dyn ReadObserver,
    ) -> Result<u64, ScriptError> {
        recording
            .set_filter(filter)
            .map_err(|error| recording.error(error))?;
        for event in recording.events() {
            self.add_event(&event.name, event.tracepoint());
        }
        if self.settings.columns.contains(Columns::CLOCK) {
            let offset_ns = recording.header().host.unix_offset_ns();
            self.times.unix_offset_ns =
                offset_ns.ok_or_else(|| recording.error(FilterError::NoClock))?;
        }
        let innermost =
            Some(self.settings.innermost.clone()).filter(|it| *it != Default::default());
        let mut leaf = ksym::Stack::default();
        let mut verdicts = rustc_hash::FxHashMap::default();
        let mut left_out = 0;
        let is_pipe = recording.header().is_pipe;
        let summary = recording.read(observer, |item, resolver| match item {
            Item::Sample(sample) => {
                if let Some(test) = &innermost {
                    resolver.leaf(&sample.data, &mut leaf);
                    let passes = leaf.locations().first().is_some_and(|&location| {
                        *verdicts.entry(location).or_insert_with(|| {
                            let frames = resolver.symbolizer().frames(location);
                            frames
                                .iter()
                                .any(|it| test.admits(&recording::profile::frame(it)))
                        })
                    });
                    if !passes {
                        left_out += 1;
                        return Ok(());
                    }
                }
                Ok(self.sample(&sample, resolver)?)
            }
            Item::Progress { .. } if is_pipe => Ok(self.flush()?),
            _ => Ok::<_, ScriptError>(()),
        })?;
        drop_in_background(recording);
        Ok(summary.samples.iter().sum::<u64>() - left_out)
    }

    fn trace_dat(
        &mut self,
        recording: &TraceDat,
        filter: &Filter,
        observer: &mut dyn ReadObserver,
    ) -> Result<u64, ScriptError> {
        recording.check(filter)?;
        if self.settings.columns.contains(Columns::CLOCK) {
            return Err(recording.error(FilterError::NoClock).into());
        } else if self.settings.innermost != Default::default() {
            return Err(recording
                .error(FilterError::MissingField("function or module"))
                .into());
        }

        let mut symbolizer = recording.symbolizer();
        // By id: the printer's number for the event, if the filter lets it pass.
        let mut numbers = vec![None; 1 << u16::BITS];
        let mut printed = 0;
        recording.read(observer, |event, comm| {
            let number = *numbers[usize::from(event.id)].get_or_insert_with(|| {
                let name = recording.event_name(event.id);
                filter
                    .admits_event(&name)
                    .then(|| self.add_event(&name, Some(event.id.into())))
            });
            let Some(number) = number else { return Ok(()) };
            let row = Row {
                event: number,
                time_ns: Some(event.time_ns),
                cpu: Some(event.cpu),
                tid: Some(event.tid),
                comm,
                period: Some(1),
                payload: event.payload,
                ..Row::default()
            };
            // The format knows no processes, and trace-cmd calls a thread's id its pid.
            if filter.admits_time(event.time_ns)
                && filter.admits_cpu(row.cpu)
                && filter.admits_task(row.tid, row.tid)
                && filter.admits_comm(row.comm)
            {
                self.row(&row, &mut symbolizer)?;
                printed += 1;
            }
            Ok::<_, ScriptError>(())
        })?;
        Ok(printed)
    }
}

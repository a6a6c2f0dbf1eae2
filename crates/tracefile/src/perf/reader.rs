//! A perf.data as a header and batches of records in time order.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use super::notes::Notes;
use super::records::SampleFilter;
use super::scan::Scanner;
use super::{Batch, Header, open};
use crate::Source;
use crate::error::{Error, Result};

/// How far the reading thread may run ahead.
const BATCHES_AHEAD: usize = 4;

/// How a recording ended, and what was odd on the way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ending {
    /// Whether the recorder finished it, and nothing was cut off since.
    pub is_complete: bool,
    /// Records that were skipped, since their type or their event is unknown.
    pub unknown_records: u64,
    /// Records that lie so far from their time that they came after later ones.
    pub late_records: u64,
}

type Step = (Batch, Option<Result<Ending>>);

/// Reads a perf.data of any size with a bounded heap. A thread reads, unpacks and sorts ahead.
pub struct Reader {
    header: Header,
    notes: Notes,
    /// What was read while looking for the end of the header.
    first: Option<Batch>,
    state: State,
}

enum State {
    Opened(Box<Scanner>),
    Reading(Receiver<Step>),
    Failed(Error),
    Ended(Ending),
}

impl Reader {
    /// Reads the header. For a pipe, that waits for the first samples.
    pub fn new(source: Source) -> Result<Self> {
        let mut header = Header::default();
        let mut notes = Notes::default();
        let stream = open::open(source, &mut header, &mut notes)?;
        let mut scanner = Box::new(Scanner::new(stream, &header)?);
        let (first, ending) = loop {
            let (batch, ending) = scanner.step();
            for note in &batch.notes {
                notes.apply(note, &mut header)?;
            }
            if scanner.records.has_started || ending.is_some() || !batch.is_empty() {
                break (batch, ending);
            }
        };
        scanner.expect_cpus(header.host.cpus_available);
        let state = match ending {
            Some(Err(error)) if first.is_empty() => return Err(error),
            Some(ending) => ending.map_or_else(State::Failed, State::Ended),
            None => State::Opened(scanner),
        };
        let first = Some(first);
        Ok(Self {
            header,
            notes,
            first,
            state,
        })
    }

    /// What is known so far. A pipe can add events, build ids and blobs with each batch.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Saves the work of sorting an event's samples, if called before the first batch.
    ///
    /// Those that were read along with the header still come.
    pub fn skip_samples_of(&mut self, event: usize) {
        self.set_filter(event, SampleFilter::Nothing);
    }

    /// Likewise, for each sample less than `gap_ns` from the last one kept, on any CPU.
    pub fn thin_samples_of(&mut self, event: usize, gap_ns: u64) {
        let kept_ns = None;
        self.set_filter(event, SampleFilter::Apart { gap_ns, kept_ns });
    }

    fn set_filter(&mut self, event: usize, filter: SampleFilter) {
        if let State::Opened(scanner) = &mut self.state {
            let filters = &mut scanner.records.filters;
            filters.resize(filters.len().max(event + 1), SampleFilter::All);
            filters[event] = filter;
        }
    }

    /// The next records, or `None` at the end. All whole records come before an error does.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        let steps = match std::mem::replace(&mut self.state, State::Ended(Ending::default())) {
            State::Opened(scanner) => State::Reading(read_ahead(scanner)?),
            State::Failed(error) if self.first.is_none() => return Err(error),
            state => state,
        };
        self.state = steps;
        let State::Reading(steps) = &self.state else {
            return Ok(self.first.take());
        };
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        let (batch, ending) = steps.recv().expect("the reading thread says when it ends");
        if let Some(ending) = ending {
            self.state = ending.map_or_else(State::Failed, State::Ended);
        }
        for note in &batch.notes {
            self.notes.apply(note, &mut self.header)?;
        }
        Ok(Some(batch))
    }

    /// How the recording ended, once [`next_batch`](Self::next_batch) has returned `None`.
    pub fn ending(&self) -> Ending {
        match self.state {
            State::Ended(ending) => ending,
            _ => Ending::default(),
        }
    }
}

/// The thread ends with the recording, or at its next batch once the receiver is dropped.
fn read_ahead(mut scanner: Box<Scanner>) -> Result<Receiver<Step>> {
    let (sender, receiver) = sync_channel(BATCHES_AHEAD);
    thread::Builder::new().name("read".into()).spawn(move || {
        loop {
            let (batch, ending) = scanner.step();
            let is_last = ending.is_some();
            let is_news = is_last || !batch.is_empty() || !batch.notes.is_empty();
            if is_news && sender.send((batch, ending)).is_err() || is_last {
                break;
            }
        }
    })?;
    Ok(receiver)
}

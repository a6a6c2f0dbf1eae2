//! Frames records, and finds each one's event and time.

use perfring::{Layout, RawRecord, kind};
use rustc_hash::FxHashMap;

use super::notes::{self, Note};
use super::queue::{Key, Queue};
use super::window::Window;
use super::{EventDesc, blob, simpleperf, swap, user};
use crate::cursor::Cursor;
use crate::error::{Error, Result};

/// The last of the kernel's record types that we know of.
const LAST_KERNEL_RECORD: u32 = 21;
/// Symbol lists and tracing data stay far below this.
const LARGEST_NOTE: u64 = 256 << 20;

pub(super) enum Stop {
    /// The window holds no further whole record.
    Starved,
    Compressed(Vec<u8>),
    End,
}

/// A record that may be larger than a window, on its way through.
pub(super) struct Long {
    pub note: Note,
    missing: u64,
}

/// Which of an event's samples are worth sorting.
#[derive(Clone, Copy)]
pub(super) enum SampleFilter {
    All,
    Nothing,
    Apart { gap_ns: u64, kept_ns: Option<u64> },
}

impl SampleFilter {
    #[inline]
    fn keeps(&mut self, time_ns: Option<u64>) -> bool {
        match self {
            Self::All => true,
            Self::Nothing => false,
            Self::Apart { gap_ns, kept_ns } => {
                let distance_ns = time_ns.zip(*kept_ns).map(|(a, b)| a.abs_diff(b));
                let is_apart = distance_ns.is_none_or(|distance_ns| distance_ns >= *gap_ns);
                if is_apart {
                    *kept_ns = time_ns;
                }
                is_apart
            }
        }
    }
}

/// Sorts records into the queue, the notes, and those that are only counted.
#[derive(Default)]
pub(super) struct Records {
    pub big_endian: bool,
    layouts: Vec<Layout>,
    event_of_id: FxHashMap<u64, u16>,
    /// By event; one beyond the end keeps all its samples.
    pub filters: Vec<SampleFilter>,
    pub queue: Queue,
    pub notes: Vec<Note>,
    pub long: Option<Long>,
    pub unknown: u64,
    pub has_blobs: bool,
    pub has_ended: bool,
    /// Whether the records that describe a pipe are over.
    pub has_started: bool,
}

impl Records {
    pub fn add_event(&mut self, event: &EventDesc, offset: u64) -> Result<()> {
        let index = u16::try_from(self.layouts.len());
        let index = index.map_err(|_| Error::damaged(offset, "there are over 65536 events"))?;
        self.layouts.push(Layout::new(&event.attr));
        self.event_of_id
            .extend(event.ids.iter().map(|&id| (id, index)));
        Ok(())
    }

    pub fn scan(&mut self, window: &mut Window) -> Result<Stop> {
        loop {
            if self.long.is_some() && !self.continue_long(window) {
                return Ok(Stop::Starved);
            }
            if !swap::is_foreign(self.big_endian) {
                self.scan_kernel_records(window);
            }
            let mut cursor = Cursor::new(window.unread(), window.position(), self.big_endian);
            let (Ok(kind), Ok(misc), Ok(size)) = (cursor.u32(), cursor.u16(), cursor.u16()) else {
                return Ok(Stop::Starved);
            };
            let size = match kind {
                simpleperf::FIRST_RECORD..=simpleperf::LAST_RECORD => u64::from(misc) << 16,
                _ => 0,
            } | u64::from(size);
            let Some(body_size) = size.checked_sub(8) else {
                let problem = format!("a record of type {kind} gives its size as {size}");
                return Err(Error::damaged(window.position(), problem));
            };
            if body_size > u16::MAX.into() {
                self.start_long(kind, cursor.offset, Vec::new(), body_size)?;
                window.start += 8;
                continue;
            }
            let Ok(body) = cursor.section(body_size) else {
                return Ok(Stop::Starved);
            };
            let stop = match kind {
                1..=LAST_KERNEL_RECORD => {
                    self.add_foreign(window, size as usize)?;
                    None
                }
                _ => self.add_user_record(kind, misc, body)?,
            };
            window.start += size as usize;
            if let Some(stop) = stop {
                return Ok(stop);
            }
        }
    }

    /// The hot loop: takes the kernel's records until something else comes.
    fn scan_kernel_records(&mut self, window: &mut Window) {
        let bytes = &window.bytes[..window.end];
        let mut position = window.start;
        while let Some(record) = RawRecord::first(&bytes[position..])
            && (1..=LAST_KERNEL_RECORD).contains(&record.kind())
            && let Some(first) = self.layouts.first()
        {
            let event = self.event_of(record, || first.event_id(record));
            self.enqueue(event, record, position, &mut window.slot);
            position += record.bytes().len();
        }
        window.start = position;
    }

    fn add_foreign(&mut self, window: &mut Window, size: usize) -> Result<()> {
        let no_event = || Error::damaged(window.position(), "a record comes before any event");
        let first = self.layouts.first().ok_or_else(no_event)?;
        let bytes = &mut window.bytes[window.start..][..size];
        swap::header(bytes);
        let Some(record) = RawRecord::first(bytes) else {
            return Ok(());
        };
        let event = self.event_of(record, || first.event_id(record).map(u64::swap_bytes));
        let attr = self.layouts[usize::from(event.unwrap_or(0))].attr();
        swap::body(record.kind(), record.misc(), attr, &mut bytes[8..]);
        if let Some(record) = RawRecord::first(bytes) {
            self.enqueue(event, record, window.start, &mut window.slot);
        }
        Ok(())
    }

    /// `None` for a sample of an event that the recording does not describe.
    #[inline(always)]
    fn event_of(&self, record: RawRecord<'_>, id: impl FnOnce() -> Option<u64>) -> Option<u16> {
        if self.layouts.len() == 1 {
            return Some(0);
        }
        let id = id().unwrap_or(0);
        let is_made_up = id == 0 || record.kind() != kind::SAMPLE;
        self.event_of_id
            .get(&id)
            .copied()
            .or(is_made_up.then_some(0))
    }

    #[inline(always)]
    fn enqueue(
        &mut self,
        event: Option<u16>,
        record: RawRecord<'_>,
        position: usize,
        slot: &mut Option<u16>,
    ) {
        let Some(event) = event else {
            self.unknown += 1;
            return;
        };
        let time_ns = self.layouts[usize::from(event)].time_ns(record);
        if record.kind() == kind::SAMPLE {
            self.has_started = true;
            let filter = self.filters.get_mut(usize::from(event));
            if filter.is_some_and(|filter| !filter.keeps(time_ns)) {
                return;
            }
        }
        let key = Key {
            // perf writes all ones for "unknown".
            time_ns: time_ns.filter(|&it| it != u64::MAX).unwrap_or(0),
            position: position as u32,
            slot: *slot.get_or_insert_with(|| self.queue.reserve()),
            event,
        };
        self.queue.push(key, time_ns.is_some());
    }

    fn add_user_record(&mut self, kind: u32, misc: u16, body: Cursor<'_>) -> Result<Option<Stop>> {
        let mut fields = body;
        let offset = body.offset;
        match kind {
            user::FINISHED_ROUND => {
                self.queue.finish_round();
                self.has_started = true;
            }
            user::COMPRESSED => return Ok(Some(Stop::Compressed(body.rest.into()))),
            user::COMPRESSED2 => return Ok(Some(Stop::Compressed(fields.sized64()?.rest.into()))),
            user::AUXTRACE => self.start_long(kind, offset, Vec::new(), fields.u64()?)?,
            // perf puts the data after the record, and old simpleperf inside it.
            user::TRACING_DATA if body.rest.len() <= 8 => {
                let size = fields.u32()?.into();
                self.start_long(kind, offset, body.rest[..4].into(), size)?;
                return Ok(None);
            }
            user::ATTR => self.add_event(&notes::read_event(body)?, offset)?,
            user::EVENT_TYPE if blob::is_end(body.rest) => {
                self.has_ended = true;
                return Ok(Some(Stop::End));
            }
            user::EVENT_TYPE => self.has_blobs |= blob::is_part(body.rest),
            simpleperf::EVENT_IDS => {
                for _ in 0..fields.u64()? {
                    let event = fields.u64()?;
                    let id = fields.u64()?;
                    if event < self.layouts.len() as u64 {
                        self.event_of_id.insert(id, event as u16);
                    }
                }
            }
            _ => {
                let is_known = (user::ATTR..=user::LAST).contains(&kind)
                    || (simpleperf::FIRST_RECORD..=simpleperf::LAST_RECORD).contains(&kind);
                self.unknown += u64::from(!is_known);
            }
        }
        if Note::is_wanted(kind) {
            let body = body.rest.into();
            self.notes.push(Note {
                kind,
                misc,
                offset,
                body,
            });
        }
        Ok(None)
    }

    fn start_long(&mut self, kind: u32, offset: u64, body: Vec<u8>, missing: u64) -> Result<()> {
        if Note::is_wanted(kind) && missing > LARGEST_NOTE {
            let problem = format!("a record of type {kind} claims {missing} bytes");
            return Err(Error::damaged(offset, problem));
        }
        let note = Note {
            kind,
            misc: 0,
            offset,
            body,
        };
        self.long = Some(Long { note, missing });
        Ok(())
    }

    /// Returns whether the long record is over.
    fn continue_long(&mut self, window: &mut Window) -> bool {
        if let Some(Long { note, missing }) = &mut self.long {
            let size = (*missing).min(window.unread().len() as u64) as usize;
            if Note::is_wanted(note.kind) {
                note.body.extend_from_slice(&window.unread()[..size]);
            }
            window.start += size;
            *missing -= size as u64;
        }
        let finished = self.long.take_if(|long| long.missing == 0);
        self.notes.extend(finished.map(|long| long.note));
        self.long.is_none()
    }
}

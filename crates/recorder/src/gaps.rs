//! Marks where side-band records are missing, and schedules the description that ends the gap.
//!
//! A loss may go on until it is noticed, and `/proc` shows only the present. So a gap lasts until
//! the tasks have been read again, however far behind the writer is.

/// While losses go on, the tasks are described at most this often,
const MIN_REST_NS: u64 = 100_000_000;
/// and for at most one part in this many of the time.
const REST_FACTOR: u64 = 10;

/// What is due in the file.
pub(super) enum Boundary {
    Start,
    /// With the records that describe the tasks.
    End(Vec<u8>),
}

#[derive(Default)]
pub(super) struct Gaps {
    start_ns: Option<u64>,
    end: Option<(u64, Vec<u8>)>,
    needs_description: bool,
    described_ns: u64,
    rest_ns: u64,
}

impl Gaps {
    /// Side-band records after `time_ns` may be missing.
    pub fn open(&mut self, time_ns: u64) {
        self.start_ns = Some(self.start_ns.map_or(time_ns, |it| it.min(time_ns)));
        self.end = None;
        self.needs_description = true;
    }

    pub fn wants_description(&self, now_ns: u64) -> bool {
        self.needs_description && now_ns.abs_diff(self.described_ns) >= self.rest_ns
    }

    /// `records` describe the tasks as they were read from `start_ns` to `now_ns`.
    pub fn close(&mut self, records: Vec<u8>, start_ns: u64, now_ns: u64) {
        self.end = Some((start_ns, records));
        self.needs_description = false;
        self.described_ns = now_ns;
        self.rest_ns = MIN_REST_NS.max(REST_FACTOR * now_ns.saturating_sub(start_ns));
    }

    /// The next boundary to write before a record at `time_ns`, with its own time.
    #[inline]
    pub fn take_due(&mut self, time_ns: u64) -> Option<(u64, Boundary)> {
        if self.start_ns.is_some() {
            let start_ns = self.start_ns.take_if(|it| *it < time_ns)?;
            return Some((start_ns, Boundary::Start));
        }
        let (end_ns, records) = self.end.take_if(|it| it.0 < time_ns)?;
        Some((end_ns, Boundary::End(records)))
    }
}

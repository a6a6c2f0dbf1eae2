//! A track while it is being written: its changes go to the events at their times, or are loose.

use crate::track::Codes;
use crate::varint::put;
use crate::{Track, TrackValue};

#[derive(Default)]
pub(super) struct Pending<'a> {
    /// The first change that has not been written, and its position.
    next: Option<(u64, u32)>,
    position: usize,
    later: Codes<'a>,
    /// The page's code for each of the track's, where they differ.
    page_codes: Option<&'a [u32]>,
    /// For each loose change: its distance from the last in changes and in time, and its code.
    loose: Vec<u8>,
    loose_count: usize,
    last_loose_position: usize,
    last_loose_ns: u64,
    len: usize,
}

impl<'a> Pending<'a> {
    pub fn new<T: TrackValue>(track: &'a Track<T>, start_ns: u64) -> Self {
        let mut later = track.codes();
        Self {
            next: later.next(),
            later,
            last_loose_ns: start_ns,
            len: track.len(),
            ..Self::default()
        }
    }

    pub fn recoded(mut self, page_codes: &'a [u32]) -> Self {
        self.page_codes = Some(page_codes);
        self
    }

    pub fn shown_if(self, is_shown: bool) -> Self {
        if is_shown { self } else { Self::default() }
    }

    /// The code of the change at `time_ns`, plus one; 0 if there is none.
    #[inline(always)]
    pub fn take(&mut self, time_ns: u64) -> u32 {
        while let Some((change_ns, code)) = self.next.filter(|it| it.0 <= time_ns) {
            let code = self.advance(code);
            if change_ns == time_ns {
                return code + 1;
            }
            self.add_loose(change_ns, code);
        }
        0
    }

    /// Passes the next change, and returns the page's code for its `code`.
    #[inline(always)]
    fn advance(&mut self, code: u32) -> u32 {
        self.next = self.later.next();
        self.position += 1;
        self.page_codes.map_or(code, |codes| codes[code as usize])
    }

    /// Takes the change that was passed last.
    fn add_loose(&mut self, time_ns: u64, code: u32) {
        let position = self.position - 1;
        let distance = (position - self.last_loose_position) as u64;
        let step_ns = time_ns.saturating_sub(self.last_loose_ns);
        put(&mut self.loose, [distance, step_ns, code.into()]);
        self.loose_count += 1;
        self.last_loose_position = position;
        self.last_loose_ns += step_ns;
    }

    /// Writes the track's length, and the changes that no event took.
    pub fn write_loose(mut self, out: &mut Vec<u8>) {
        while let Some((time_ns, code)) = self.next {
            let code = self.advance(code);
            self.add_loose(time_ns, code);
        }
        put(out, [self.len as u64, self.loose_count as u64]);
        out.extend_from_slice(&self.loose);
    }
}

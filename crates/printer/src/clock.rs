//! Times on the local clock.

use std::io::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;

const SECOND_NS: u64 = 1_000_000_000;

/// Writes local times, working out the date only once a second.
#[derive(Default)]
pub(crate) struct Clock {
    second: u64,
    text: String,
}

impl Clock {
    /// Such as `2026-03-01 09:14:07.933120`.
    pub fn write(&mut self, out: &mut Vec<u8>, unix_ns: u64) {
        let second = unix_ns / SECOND_NS;
        if second != self.second || self.text.is_empty() {
            let time = Timestamp::from_second(second as i64)
                .unwrap_or_default()
                .to_zoned_datetime(TimeZone::system());
            self.second = second;
            self.text = time.strftime("%F %T.").to_string();
        }
        out.extend_from_slice(self.text.as_bytes());
        // A vector takes every write.
        let _ = write!(out, "{:06}", unix_ns % SECOND_NS / 1000);
    }

    pub fn text(&mut self, unix_ns: u64) -> String {
        let mut out = Vec::new();
        self.write(&mut out, unix_ns);
        String::from_utf8_lossy(&out).into()
    }
}

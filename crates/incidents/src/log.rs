//! Reads a watch's JSON lines.

use std::io::{self, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem::Finder;

use crate::chunks::{self, Chunks, LINE_START_BYTES};
use crate::record::{Record, sum};
use crate::{Incident, Skipped, relay};

const SAMPLE_BYTES: usize = 16 << 10;
/// How each record begins. Inside a JSON string, its quotes would be escaped.
const RECORD_START: &[u8] = br#"{"type":"#;
const HIT_START: &[u8] = br#"{"type":"hit","time_ns":"#;

/// What a log held besides its incidents.
#[derive(Debug, Default)]
pub(crate) struct LogTotals {
    lines: u64,
    pub records: u64,
    pub skipped: Skipped,
    pub unlogged: u64,
    /// Why it could not be read to its end.
    pub failure: Option<io::Error>,
}

/// What a chunk of a log held.
#[derive(Default)]
struct Parsed<'a> {
    lines: u64,
    records: u64,
    unlogged: u64,
    incidents: Vec<Incident<'a>>,
    /// Each with its number in the chunk, from 1.
    skipped: Vec<(u64, &'a [u8])>,
}

/// Gives `sink` each incident in `input` in its order, open ones included.
pub(crate) fn read(input: impl Read + Send, sink: impl FnMut(&Incident<'_>) + Send) -> LogTotals {
    let text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input);
    let mut chunks = Chunks::new(BufReader::new(text));
    let starts = Finder::new(RECORD_START);
    let next = |chunk: &mut Vec<u8>| {
        chunks.next(chunk);
        !chunks.has_ended()
    };
    let (mut totals, _) = relay::run((LogTotals::default(), sink), next, |chunk, turn| {
        let parsed = Parsed::new(chunk, &starts);
        turn.take(|(totals, sink)| {
            totals.add(&parsed);
            parsed.incidents.iter().for_each(sink);
        });
    });
    totals.failure = chunks.failure;
    totals
}

/// Whether `text` begins as a log does, whose only record may be cut off.
pub(crate) fn is_start_of_record(text: &[u8]) -> bool {
    let kinds = ["\"hit", "\"tick", "\"incident", "\"stall", "\"summary"];
    let rest = text.strip_prefix(RECORD_START).unwrap_or_default();
    kinds.iter().any(|kind| rest.starts_with(kind.as_bytes()))
}

impl LogTotals {
    fn add(&mut self, parsed: &Parsed<'_>) {
        for &(number, line) in &parsed.skipped {
            self.skipped.add(self.lines + number, line);
        }
        self.lines += parsed.lines;
        self.records += parsed.records;
        self.unlogged = sum([self.unlogged, parsed.unlogged]);
    }
}

impl<'a> Parsed<'a> {
    fn new(chunk: &'a [u8], starts: &Finder<'_>) -> Self {
        let mut parsed = Self::default();
        for line in chunks::lines(chunk) {
            parsed.lines += 1;
            if !parsed.add_line(line, starts) {
                parsed.skipped.push((parsed.lines, line));
            }
        }
        parsed
    }

    /// Returns whether nothing in the line was skipped, apart from a prefix such as the journal's.
    fn add_line(&mut self, line: &'a [u8], starts: &Finder<'_>) -> bool {
        let line = line.trim_ascii();
        // Most lines are hits, whose incident follows them.
        let is_one_hit = line.starts_with(HIT_START)
            && line.ends_with(b"e}")
            && starts.find(&line[1..]).is_none();
        self.records += u64::from(is_one_hit);
        if line.is_empty() || is_one_hit || self.add_record(line) {
            return true;
        }
        // After a crash, a restarted watch may have gone on in the middle of a line.
        let mut starts = starts.find_iter(line).peekable();
        let mut is_whole = starts.peek().is_some();
        while let Some(start) = starts.next() {
            let end = starts.peek().copied().unwrap_or(line.len());
            is_whole &= self.add_record(&line[start..end]);
        }
        is_whole
    }

    fn add_record(&mut self, bytes: &'a [u8]) -> bool {
        let text = str::from_utf8(bytes).ok().filter(|it| it.starts_with('{'));
        let Some(record) = text.and_then(|it| serde_json::from_str::<Record<'_>>(it).ok()) else {
            return false;
        };
        match &*record.kind {
            "incident" | "incident_open" | "stall" | "stall_open" => match record.into_incident() {
                Some(incident) => self.incidents.push(incident),
                None => return false,
            },
            "summary" => self.unlogged = sum([self.unlogged, record.unlogged()]),
            "hit" | "tick" | "variable" => {}
            _ => return false,
        }
        self.records += 1;
        true
    }
}

impl Skipped {
    fn add(&mut self, number: u64, line: &[u8]) {
        if self.lines == 0 {
            self.first_line = number;
        }
        self.lines += 1;
        if self.sample.len() < SAMPLE_BYTES {
            let start = &line[..line.len().min(LINE_START_BYTES)];
            self.sample.extend_from_slice(start.trim_ascii_end());
            self.sample.push(b'\n');
        }
    }
}

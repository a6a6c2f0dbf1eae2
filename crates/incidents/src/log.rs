//! Reads a watch's JSON lines.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem::Finder;
use serde::Deserialize;

use crate::Skipped;
use crate::incident::{Frame, Identity, Incident, Party, Text};

/// A longer line is skipped. That is some 100,000 frames.
const MAX_LINE_BYTES: u64 = 16 << 20;
const SAMPLE_BYTES: usize = 16 << 10;
const SAMPLE_LINE_BYTES: usize = 200;
/// How each record begins. Inside a JSON string, its quotes would be escaped.
const RECORD_START: &[u8] = br#"{"type":"#;
const HIT_START: &[u8] = br#"{"type":"hit","time_ns":"#;

/// The fields that matter, of every type of record.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Record<'a> {
    #[serde(rename = "type")]
    kind: Text<'a>,
    start_ns: Option<u64>,
    end_ns: Option<u64>,
    start_unix_ns: Option<u64>,
    host: Option<Text<'a>>,
    cpu: u32,
    cause: Option<Text<'a>>,
    enabled_in: Option<Text<'a>>,
    parts: Parts,
    snapshot: Option<Text<'a>>,
    tasks: Vec<Party<'a>>,
    culprits: Vec<Party<'a>>,
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<Text<'a>>,
    cgroup: Option<Text<'a>>,
    stack: Vec<Frame<'a>>,
    truncated: bool,
    stalls: Option<u64>,
    /// A count in a summary, and a flag in a tick.
    capped: serde_json::Value,
    lost: u64,
    unprinted: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parts {
    running: u64,
    run_queue: u64,
    throttled: u64,
    blocked: u64,
    unobserved: u64,
}

fn sum<const N: usize>(counts: [u64; N]) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

impl<'a> Record<'a> {
    fn into_incident(self) -> Option<Incident<'a>> {
        let start_ns = self.start_ns?;
        let is_open = self.kind.ends_with("_open");
        let parts = self.parts;
        let length_ns = match self.end_ns {
            Some(end_ns) => end_ns.checked_sub(start_ns)?,
            None if is_open => sum([
                parts.running,
                parts.run_queue,
                parts.throttled,
                parts.blocked,
                parts.unobserved,
            ]),
            None => return None,
        };
        let identity = match self.kind.starts_with("stall") {
            true => Identity::Stall {
                start_ns,
                tid: self.tid.unwrap_or_default(),
            },
            false => Identity::Hits {
                start_ns,
                cpu: self.cpu,
            },
        };
        let thread = self.tasks.into_iter().next().unwrap_or(Party {
            pid: self.pid,
            tid: self.tid,
            comm: self.comm,
            cgroup: self.cgroup,
            ..Party::default()
        });
        Some(Incident {
            identity,
            is_open,
            start_unix_ns: self.start_unix_ns?,
            length_ns,
            host: self.host,
            cause: self.cause,
            enabled_in: self.enabled_in,
            victim: Party {
                stack: self.stack,
                truncated: self.truncated,
                ..thread
            },
            culprits: self.culprits,
            snapshot: self.snapshot,
        })
    }

    /// How many results a summary counts that its log lacks. A timer's capped hits are in their incidents.
    fn unlogged(&self) -> u64 {
        let capped = self.capped.as_u64().unwrap_or_default();
        let unexplained = self.stalls.map_or(0, |_| sum([capped, self.lost]));
        sum([unexplained, self.unprinted])
    }
}

/// What a log held besides its incidents.
#[derive(Debug, Default)]
pub(crate) struct LogTotals {
    pub records: u64,
    pub skipped: Skipped,
    pub unlogged: u64,
    /// Why it could not be read to its end.
    pub failure: Option<io::Error>,
}

/// Gives `sink` each incident in `input`, open ones included.
pub(crate) fn read(input: impl Read, mut sink: impl FnMut(&Incident<'_>)) -> LogTotals {
    let text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input);
    let mut text = BufReader::with_capacity(1 << 16, text);
    let starts = Finder::new(RECORD_START);
    let mut totals = LogTotals::default();
    let mut line = Vec::new();
    for number in 1.. {
        let has_line = next_line(&mut text, &mut line).unwrap_or_else(|error| {
            totals.failure = Some(error);
            false
        });
        if !has_line {
            break;
        }
        if !totals.add_line(&line, &starts, &mut sink) {
            totals.skipped.add(number, &line);
        }
    }
    totals
}

/// Whether `text` begins as a log does, whose only record may be cut off.
pub(crate) fn is_start_of_record(text: &[u8]) -> bool {
    let kinds = ["\"hit", "\"tick", "\"incident", "\"stall", "\"summary"];
    let rest = text.strip_prefix(RECORD_START).unwrap_or_default();
    kinds.iter().any(|kind| rest.starts_with(kind.as_bytes()))
}

/// Keeps only the start of a line that is too long.
fn next_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    let length = text.take(MAX_LINE_BYTES).read_until(b'\n', line)?;
    if length as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
        text.skip_until(b'\n')?;
        line.truncate(SAMPLE_LINE_BYTES);
    }
    Ok(length > 0)
}

impl LogTotals {
    /// Returns whether nothing in the line was skipped, apart from a prefix such as the journal's.
    fn add_line(
        &mut self,
        line: &[u8],
        starts: &Finder<'_>,
        sink: &mut impl FnMut(&Incident<'_>),
    ) -> bool {
        let line = line.trim_ascii();
        // Most lines are hits, whose incident follows them.
        let is_one_hit = line.starts_with(HIT_START)
            && line.ends_with(b"e}")
            && starts.find(&line[1..]).is_none();
        self.records += u64::from(is_one_hit);
        if line.is_empty() || is_one_hit || self.add_record(line, sink) {
            return true;
        }
        // After a crash, a restarted watch may have gone on in the middle of a line.
        let mut starts = starts.find_iter(line).peekable();
        let mut is_whole = starts.peek().is_some();
        while let Some(start) = starts.next() {
            let end = starts.peek().copied().unwrap_or(line.len());
            is_whole &= self.add_record(&line[start..end], sink);
        }
        is_whole
    }

    fn add_record(&mut self, bytes: &[u8], sink: &mut impl FnMut(&Incident<'_>)) -> bool {
        let text = str::from_utf8(bytes).ok().filter(|it| it.starts_with('{'));
        let Some(record) = text.and_then(|it| serde_json::from_str::<Record<'_>>(it).ok()) else {
            return false;
        };
        match &*record.kind {
            "incident" | "incident_open" | "stall" | "stall_open" => match record.into_incident() {
                Some(incident) => sink(&incident),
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
            let start = &line[..line.len().min(SAMPLE_LINE_BYTES)];
            self.sample.extend_from_slice(start.trim_ascii_end());
            self.sample.push(b'\n');
        }
    }
}

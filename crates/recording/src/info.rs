//! What a recording holds.

use std::ops::RangeInclusive;

use tracefile::Error;
use tracefile::perf::{Host, Losses, Recorder};

use super::{Item, Recording};

/// perf gives times from here on to the sums of off-CPU time that it adds at the end.
const END_OF_TIME_NS: u64 = u64::MAX << 32;

/// The facts that `info` shows, for a recording of any format.
#[derive(Clone, Debug, Default)]
pub struct Info {
    /// `perf.data` or `trace.dat`.
    pub format: &'static str,
    /// The tool that wrote it.
    pub recorder: &'static str,
    /// How it is stored, such as `pipe`, `zstd` or `big-endian`.
    pub traits: Vec<String>,
    /// Where it was made.
    pub host: Host,
    /// How many sample records, or trace events, it has.
    pub samples: u64,
    /// Each event's name and samples. A record that read a group counts for each member.
    pub events: Vec<(String, u64)>,
    /// The times of the first and the last sample.
    pub span_ns: Option<RangeInclusive<u64>>,
    /// How many records did not reach it.
    pub lost: u64,
    /// Where they were lost, if the recorder says.
    pub losses: Option<Losses>,
    /// How often the kernel stopped an event that fired too fast.
    pub throttles: u64,
    /// How many records are of a type or an event that we do not know.
    pub unknown_records: u64,
    /// Whether it was finished, and not cut off since.
    pub is_complete: bool,
    /// Whether it holds the names of its own frames.
    pub has_symbols: bool,
    /// Each file's path and build id.
    pub build_ids: Vec<(String, Vec<u8>)>,
}

impl Recording {
    /// Reads the recording to its end, and counts.
    pub fn info(mut self) -> Result<Info, Error> {
        self.state.task_names.disable();
        let mut first_ns = u64::MAX;
        let mut last_ns = 0;
        let summary = self.for_each(|item, _| {
            if let Item::Sample(sample) = item
                && sample.time_ns < END_OF_TIME_NS
            {
                first_ns = first_ns.min(sample.time_ns);
                last_ns = last_ns.max(sample.time_ns);
            }
            Ok::<_, Error>(())
        })?;
        let header = self.header();
        let traits = [
            (header.is_pipe, "pipe"),
            (header.is_compressed, "zstd"),
            (header.big_endian, "big-endian"),
        ];
        let traits = traits.iter().filter(|it| it.0).map(|it| it.1.into());
        let names = self.events().iter().map(|event| event.name.clone());
        let build_ids = header.build_ids.iter();
        let build_ids =
            build_ids.map(|it| (String::from_utf8_lossy(&it.path).into(), it.id.clone()));
        let mut build_ids: Vec<_> = build_ids.collect();
        build_ids.sort_unstable();
        build_ids.dedup();
        let mut blobs = header.blobs.iter();
        Ok(Info {
            format: "perf.data",
            recorder: match header.recorder {
                Recorder::Perf => "perf",
                Recorder::Perfwhen => "perfwhen",
                Recorder::Simpleperf => "simpleperf",
                Recorder::Hiperf => "hiperf",
            },
            traits: traits.collect(),
            host: header.host.clone(),
            samples: self.state.sample_records,
            events: names.zip(summary.samples).collect(),
            span_ns: (last_ns > 0).then_some(first_ns..=last_ns),
            lost: summary.lost,
            losses: header.losses,
            throttles: summary.throttles,
            unknown_records: summary.ending.unknown_records,
            is_complete: summary.ending.is_complete,
            has_symbols: !header.symbols.is_empty()
                || blobs.any(|it| it.name == tracefile::perf::Blob::SYMBOLS),
            build_ids,
        })
    }
}

//! The gzipped protocol buffer that pprof reads. Field numbers are those of its `profile.proto`.

use std::borrow::Cow;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::text::escape;
use crate::{Frame, FrameKind, Profile, Set, Unit};

#[derive(Message)]
struct Document {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    /// Keeps pprof from naming frames again, out of whichever file has that path now.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

/// It has no `system_name`: given one, pprof cuts all that is in brackets out of C++ names.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

/// What the document refers to by number. Strings count from 0, and the others from 1.
#[derive(Default)]
struct Tables<'a> {
    strings: Set<Cow<'a, str>>,
    modules: Set<u64>,
    /// Name and file.
    functions: Set<(u64, u64)>,
    /// The profile's frames at one address, innermost first.
    locations: Set<Vec<u32>>,
}

impl<'a> Tables<'a> {
    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> u64 {
        self.strings.insert_full(text.into()).0 as u64
    }

    fn location(&mut self, frames: &[u32]) -> u64 {
        let known = self.locations.get_index_of(frames);
        known.unwrap_or_else(|| self.locations.insert_full(frames.to_vec()).0) as u64 + 1
    }

    fn line(&mut self, frame: &'a Frame) -> Line {
        let function = (
            self.string(frame.name()),
            self.string(frame.file.as_deref().unwrap_or_default()),
        );
        Line {
            function: self.functions.insert_full(function).0 as u64 + 1,
            line: frame.line.unwrap_or(0),
        }
    }

    fn mapping(&mut self, frame: &'a Frame) -> u64 {
        if frame.module.is_empty() {
            return 0;
        }
        let module = self.string(&*frame.module);
        self.modules.insert_full(module).0 as u64 + 1
    }
}

/// Writes every event, each as two sample types: its weight, and its count of samples.
///
/// Samples carry the labels `host`, `comm`, `pid`, `tid` and `cpu`. A comparison's base is left out.
pub fn write(profile: &Profile, out: impl Write) -> io::Result<()> {
    let mut tables = Tables::default();
    let mut document = Document::default();
    tables.string("");
    // pprof takes the first mapping for the program.
    if let Some(frame) = profile.frames().find(|frame| {
        frame.kind == FrameKind::User
            && !frame.module.contains(".so")
            && frame.module.starts_with('/')
    }) {
        tables.mapping(frame);
    }

    let events = profile.events();
    for &(id, event) in &events {
        let unit = if event.unit == Unit::Nanoseconds {
            "nanoseconds"
        } else {
            "count"
        };
        // The format has only integers, so the name says by how much fractions were multiplied.
        let name = match event.unit.decimals() {
            0 => event.name.to_string(),
            decimals => format!("{}_times_1e{decimals}", event.name),
        };
        for (name, unit) in [(name, unit), (format!("{}_samples", event.name), "count")] {
            document.sample_types.push(ValueType {
                name: tables.string(name),
                unit: tables.string(unit),
            });
        }
        let summary = profile.summary(id);
        document.comments.push(tables.string(format!(
            "{}; {}",
            summary.headline(),
            summary.notes().join("; ")
        )));
    }
    document.default_sample_type = document.sample_types.first().map_or(0, |first| first.name);

    let mut out = GzEncoder::new(out, Compression::fast());
    let mut labels = crate::Map::default();
    let mut frames = Vec::new();
    let mut bytes = Vec::new();
    let is_inline: Vec<bool> = profile.frames().map(|frame| frame.inline).collect();
    // Messages that follow each other merge, so samples need not all be in memory.
    let mut one = Document {
        samples: vec![Sample::default()],
        ..Document::default()
    };
    for (column, &(event, _)) in events.iter().enumerate() {
        for (context, weight) in profile.weights_of(event) {
            let sample = &mut one.samples[0];
            sample.clear();
            frames.clear();
            frames.extend(profile.stacks.upwards(context.stack));
            let addresses = frames.split_inclusive(|&frame| !is_inline[frame as usize]);
            sample
                .locations
                .extend(addresses.map(|frames| tables.location(frames)));
            sample.values.resize(2 * events.len(), 0);
            let values = [weight.value, weight.samples]
                .map(|value| i64::try_from(value).unwrap_or(i64::MAX));
            sample.values[2 * column..][..2].copy_from_slice(&values);
            sample
                .labels
                .clone_from(
                    labels
                        .entry((context.task, context.cpu))
                        .or_insert_with(|| {
                            let task = &profile.tasks[context.task as usize];
                            let number = |number: Option<u32>| {
                                number.map_or(String::new(), |number| number.to_string())
                            };
                            let texts = [
                                task.host.to_string(),
                                task.comm.to_string(),
                                number(task.pid),
                                number(task.tid),
                                number(context.cpu),
                            ];
                            let known = ["host", "comm", "pid", "tid", "cpu"]
                                .into_iter()
                                .zip(texts)
                                .filter(|(_, text)| !text.is_empty());
                            known
                                .map(|(key, text)| Label {
                                    key: tables.string(key),
                                    text: tables.string(text),
                                })
                                .collect::<Vec<_>>()
                        }),
                );
            one.encode(&mut bytes)?;
            if bytes.len() >= 1 << 16 {
                out.write_all(&bytes)?;
                bytes.clear();
            }
        }
    }
    describe_code(profile, tables, &mut document);
    document.encode(&mut bytes)?;
    out.write_all(&bytes)?;
    out.finish().map(drop)
}

fn describe_code<'a>(profile: &'a Profile, mut tables: Tables<'a>, document: &mut Document) {
    for (id, frames) in (1..).zip(std::mem::take(&mut tables.locations)) {
        let innermost = &profile.frames[frames[0] as usize];
        let lines = frames
            .iter()
            .map(|&frame| tables.line(&profile.frames[frame as usize]))
            .collect();
        document.locations.push(Location {
            id,
            mapping: tables.mapping(innermost),
            address: innermost.offset,
            lines,
        });
    }
    document.mappings = (1..)
        .zip(tables.modules)
        .map(|(id, file)| Mapping {
            id,
            file,
            has_functions: true,
        })
        .collect();
    document.functions = (1..)
        .zip(tables.functions)
        .map(|(id, (name, file))| Function { id, name, file })
        .collect();
    // pprof prints names as they are.
    document.strings = tables
        .strings
        .iter()
        .map(|text| escape(text).into_owned())
        .collect();
}

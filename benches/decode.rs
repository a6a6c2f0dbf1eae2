//! Decoding samples beside perf-event2's decoder and linux-perf-event-reader, and merging rings.
//!
//! Each decoder walks the same records, and adds up the same fields of each.
#![allow(missing_docs)]

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use linux_perf_event_reader as reader;
use perf_event_data as data;
use perfring::{Attr, Layout, Merge, ReadFormat, Records, SampleFields, SampleId, SampleType};

const RECORDS: u64 = 1000;

fn attr(extra: SampleType) -> Attr {
    let common =
        SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::CPU | SampleType::PERIOD;
    Attr {
        sample_type: common | extra,
        read_format: ReadFormat::GROUP | ReadFormat::ID,
        ..Attr::cpu_clock(1)
    }
}

fn records(attr: &Attr, times: impl Iterator<Item = u64>) -> Vec<u8> {
    let (layout, mut bytes) = (Layout::new(attr), Vec::new());
    for time_ns in times {
        let fields = SampleFields {
            id: SampleId {
                tid: Some(time_ns as u32),
                time_ns: Some(time_ns),
                cpu: Some(1),
                ..SampleId::default()
            },
            counts: &[3, time_ns, 1, 20, 2, 30, 3],
            callchain: &[time_ns; 24],
            raw: &[7; 68],
            ..SampleFields::default()
        };
        layout
            .encode_sample(&fields, &mut bytes)
            .expect("a small record");
    }
    bytes
}

fn ours(layout: &Layout, bytes: &[u8]) -> Option<u64> {
    let mut sum = 0;
    for record in Records::new(bytes) {
        let sample = layout.sample(record).ok()?;
        sum += sample.ip()? + sample.time_ns()? + u64::from(sample.tid()? + sample.cpu()?);
        sum += sample.counts().iter().map(|count| count.value).sum::<u64>();
        sum += sample.callchain().iter().sum::<u64>() + sample.raw().len() as u64;
    }
    Some(sum)
}

fn perf_event_data(
    config: &data::parse::ParseConfig<data::endian::Native>,
    bytes: &[u8],
) -> Option<u64> {
    let (mut parser, mut sum) = (data::parse::Parser::new(bytes, config.clone()), 0);
    for _ in 0..RECORDS {
        let data::Record::Sample(sample) = parser.parse().ok()? else {
            return None;
        };
        sum += sample.ip()? + sample.time()? + u64::from(sample.tid()? + sample.cpu()?);
        sum += sample
            .values()
            .map_or(0, |group| group.entries().map(|entry| entry.value()).sum());
        sum += sample.callchain().map_or(0, |chain| chain.iter().sum())
            + sample.raw().map_or(0, |raw| raw.len() as u64);
    }
    Some(sum)
}

/// It steps over a group's values without offering them, so it adds up less.
fn linux_perf_event_reader(info: reader::RecordParseInfo, bytes: &[u8]) -> Option<u64> {
    let mut sum = 0;
    for record in Records::new(bytes) {
        let raw = reader::RawEventRecord::new(
            reader::RecordType(record.kind()),
            record.misc(),
            record.body().into(),
            info,
        );
        let reader::EventRecord::Sample(sample) = raw.parse().ok()? else {
            return None;
        };
        sum += sample.ip? + sample.timestamp? + u64::from(sample.tid? as u32 + sample.cpu?);
        sum += sample.callchain.map_or(0, |chain| {
            (0..chain.len()).filter_map(|index| chain.get(index)).sum()
        });
        sum += sample.raw.map_or(0, |raw| raw.len() as u64);
    }
    Some(sum)
}

fn decode(criterion: &mut Criterion) {
    for (name, extra) in [
        ("group read", SampleType::READ),
        ("24 frames", SampleType::CALLCHAIN),
        ("raw", SampleType::RAW),
    ] {
        let attr = attr(extra);
        let (layout, bytes) = (Layout::new(&attr), records(&attr, 0..RECORDS));
        let mut theirs = perf_event_open_sys::bindings::perf_event_attr::default();
        (theirs.sample_type, theirs.read_format) =
            (attr.sample_type.bits(), attr.read_format.bits());
        let config = theirs.into();
        let encoded = attr.to_bytes(Attr::SIZE as u32);
        let (parsed, _) = reader::PerfEventAttr::parse::<_, byteorder::NativeEndian>(&encoded[..])
            .expect("an attr");
        let info = reader::RecordParseInfo::new(&parsed, reader::Endianness::NATIVE);
        let expected = ours(&layout, &bytes);
        assert!(expected.is_some() && perf_event_data(&config, &bytes) == expected);
        assert!(
            linux_perf_event_reader(info, &bytes)
                .is_some_and(|sum| extra == SampleType::READ || Some(sum) == expected)
        );

        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(RECORDS));
        group.bench_function("perfring", |it| {
            it.iter(|| ours(black_box(&layout), black_box(&bytes)))
        });
        group.bench_function("perf-event-data", |it| {
            it.iter(|| perf_event_data(black_box(&config), black_box(&bytes)))
        });
        group.bench_function("linux-perf-event-reader", |it| {
            it.iter(|| linux_perf_event_reader(black_box(info), black_box(&bytes)))
        });
    }
}

/// One round: every ring gives a batch, and all the batches interleave in time.
fn merge(criterion: &mut Criterion) {
    const PER_ROUND: u64 = 25_600;
    let attr = attr(SampleType::RAW);
    let (layout, mut merge) = (Layout::new(&attr), Merge::default());
    let mut group = criterion.benchmark_group("merge");
    group.throughput(Throughput::Elements(PER_ROUND));
    for cpus in [2, 16, 256] {
        let jittered = |cpu: u64, tick: u64| {
            tick * 100_000 + (cpu + tick * 7).wrapping_mul(0x9e37_79b9) % 100_000
        };
        let rings: Vec<_> = (0..cpus)
            .map(|cpu| records(&attr, (0..PER_ROUND / cpus).map(|tick| jittered(cpu, tick))))
            .collect();
        group.bench_function(cpus.to_string(), |it| {
            it.iter(|| {
                for (source, ring) in (0..).zip(&rings) {
                    Records::new(ring).for_each(|record| {
                        merge.push(source, layout.time_ns(record).unwrap_or(0), record)
                    });
                }
                merge.release(u64::MAX, |_, _, record| {
                    layout
                        .sample(record)
                        .map(|sample| _ = black_box(sample.tid()))
                })
            })
        });
    }
}

criterion_group!(benches, decode, merge);
criterion_main!(benches);

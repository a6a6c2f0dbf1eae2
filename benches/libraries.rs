//! The libraries' entry points, on a usual input and on one ten times as large.
//!
//! An id is `WORK/CONTENDER/SIZE`, and the size counts the things that the work is named after.
#![allow(missing_docs)]

use std::fs::File;
use std::hint::black_box;
use std::io::{BufReader, sink};
use std::path::Path;

use calltree::table::{Key, Table};
use calltree::{Collector, Frame, Profile, Task, Unit};
use condexpr::{Condition, Variables};
use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use linux_perf_data::PerfFileReader;
use perfring::{Attr, Layout, SampleFields, SampleId, SampleType};
use timeline::{Action, Departure, Named, Selection, Timeline, TimelineBuilder};
use tracefile::Source;
use tracefile::perf::{Compression, EventDesc, Header, Reader, Writer};
use tracefs::{Abi, Format, Renderer};

const OURS: &str = "perfwhen";

/// Times pieces of work on an input of one size.
struct Bench<'a>(&'a mut Criterion, usize);

impl Bench<'_> {
    fn time<T>(&mut self, work: &str, contender: &str, mut run: impl FnMut() -> T) {
        let mut group = self.0.benchmark_group(work);
        group.sample_size(10).sampling_mode(SamplingMode::Flat);
        group.bench_function(BenchmarkId::new(contender, self.1), |it| it.iter(&mut run));
    }
}

fn scattered(number: usize) -> usize {
    (number as u64)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(24) as usize
}

fn conditions(mut bench: Bench<'_>) {
    let mut variables = Variables::new();
    variables.integer("sched_switch").unwrap();
    variables.integer("period").unwrap();
    let terms = (0..bench.1).map(|n| format!("sched_switch * {n} < period + 5ms"));
    let text = terms.collect::<Vec<_>>().join(" && ");
    let parse = || Condition::parse(black_box(&text), &variables).unwrap();
    let condition = parse();
    bench.time("condexpr: parse terms", OURS, parse);
    bench.time("condexpr: evaluate terms", OURS, || {
        condition.eval(black_box(&[1, 2]))
    });
    bench.time("condexpr: compile terms to BPF", OURS, || {
        let mut code = ebpf::Builder::new(ebpf::Host::Simulation);
        code.block(|code, failed| _ = condition.emit(code, code.argument(0), failed));
        code.finish().unwrap()
    });
}

fn events(mut bench: Bench<'_>) {
    let (catalog, list) = (
        evspec::Catalog::new(),
        vec!["page-faults:u"; bench.1].join(","),
    );
    bench.time("evspec: parse events", OURS, || {
        catalog.parse(&list).unwrap()
    });

    let each = |text: fn(usize) -> String| (0..bench.1).map(text).collect::<String>();
    let text = format!(
        "name: sample\nID: 1\nformat:\n{}\nprint fmt: \"{}\"{}\n",
        each(|n| format!("\tfield:int f{n};\toffset:{};\tsize:4;\tsigned:1;\n", 4 * n)),
        each(|n| format!("f{n}=%d ")),
        each(|n| format!(", REC->f{n}")),
    );
    let prepare = || Renderer::new(&Format::parse("bench", &text).unwrap(), Abi::NATIVE);
    let (renderer, payload, mut out) = (prepare(), vec![7; 4 * bench.1], Vec::new());
    assert!(renderer.follows_print_format());
    bench.time("tracefs: parse a format's fields", OURS, prepare);
    bench.time("tracefs: render fields", OURS, || {
        out.clear();
        renderer.render(black_box(&payload), &mut (), &mut out);
    });
}

/// Rounds of 16 CPUs' samples, which interleave in time.
fn write_recording(path: &Path, samples: usize) {
    let mut attr = Attr::cpu_clock(1);
    attr.sample_type = SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::CALLCHAIN;
    let (name, ids) = ("cpu-clock".into(), vec![1]);
    let header = Header::new(vec![EventDesc { name, attr, ids }]);
    let file = File::create(path).unwrap();
    let mut writer = Writer::file(file, &header, Compression::None).unwrap();
    let (layout, mut records) = (Layout::new(&attr), Vec::new());
    for round in 0..samples as u64 / 2000 {
        for (cpu, tick) in (0..16).flat_map(|cpu| (0..125).map(move |tick| (cpu, tick))) {
            let time_ns = Some(1 + round * 2000 + tick * 16 + cpu);
            let id = SampleId {
                time_ns,
                ..SampleId::default()
            };
            let fields = SampleFields {
                id,
                callchain: &[tick; 16],
                ..SampleFields::default()
            };
            layout.encode_sample(&fields, &mut records).unwrap();
        }
        writer.write_records(&records).unwrap();
        writer.finish_round().unwrap();
        records.clear();
    }
    writer.finish().unwrap();
}

fn recordings(mut bench: Bench<'_>) {
    let (folder, samples) = (testkit::scratch(), bench.1);
    let path = folder.path().join("perf.data");
    write_recording(&path, samples);
    bench.time("tracefile: write samples", OURS, || {
        write_recording("/dev/null".as_ref(), samples)
    });
    bench.time("tracefile: read samples in time order", OURS, || {
        let (mut reader, mut count) = (Reader::new(Source::open(&path).unwrap()).unwrap(), 0);
        while let Some(batch) = reader.next_batch().unwrap() {
            count += batch.entries().map(black_box).count();
        }
        assert_eq!(count, samples);
    });
    bench.time(
        "tracefile: read samples in time order",
        "linux-perf-data",
        || {
            let file = BufReader::with_capacity(1 << 18, File::open(&path).unwrap());
            let (mut file, mut count) = (PerfFileReader::parse_file(file).unwrap(), 0);
            while let Some(record) = file.record_iter.next_record(&mut file.perf_file).unwrap() {
                count += usize::from(matches!(
                    record,
                    linux_perf_data::PerfFileRecord::EventRecord { .. }
                ));
            }
            assert_eq!(count, samples);
        },
    );
}

/// Stacks of 24 frames, which branch more and more towards their leaves.
fn profile(samples: usize) -> Profile {
    let (mut collector, task) = (Collector::new(), Task::default());
    let event = collector.event("cpu-clock", Unit::Nanoseconds);
    for choices in (0..samples).map(scattered) {
        let branch = |depth: usize| {
            if depth.is_multiple_of(3) {
                choices >> depth & 3
            } else {
                0
            }
        };
        let stack: [usize; 24] = std::array::from_fn(|depth| 4 * depth + branch(depth));
        let (task, stack, cpu) = (&task, &stack[..], None);
        collector.add(calltree::Sample {
            event,
            task,
            cpu,
            weight: 1,
            stack,
            truncated: false,
        });
    }
    collector.finish(|at, frames| frames.push(Frame::named(&format!("server::function_{at}"))))
}

fn profiles(mut bench: Bench<'_>) {
    let samples = bench.1;
    let (whole, mut folded) = (profile(samples), Vec::new());
    let event = whole.events()[0].0;
    calltree::folded::write(&whole, event, &mut folded).unwrap();
    bench.time("calltree: add samples up", OURS, || profile(samples));
    bench.time("calltree: samples as a table", OURS, || {
        Table::new(&whole, event, &[Key::Symbol], 0.0)
    });
    bench.time("calltree: samples as folded text", OURS, || {
        calltree::folded::write(&whole, event, sink())
    });
    bench.time("calltree: samples as a page", OURS, || {
        calltree::html::write(&whole, sink())
    });
    bench.time("calltree: samples for pprof", OURS, || {
        calltree::pprof::write(&whole, sink())
    });
    bench.time("calltree: folded samples to SVG", OURS, || {
        let read = calltree::folded::read(&folded[..], "").unwrap();
        calltree::svg::write(&read, read.events()[0].0, sink())
    });
    bench.time("calltree: folded samples to SVG", "inferno", || {
        inferno::flamegraph::from_reader(&mut Default::default(), &folded[..], sink()).unwrap();
    });
}

/// 16 CPUs, each with 64 tasks of its own.
fn timeline(switches: usize) -> Timeline {
    let mut builder = TimelineBuilder::new(timeline::TimelineOptions::default());
    let (kind, mut running) = (builder.kind("sched:sched_switch"), [0; 16]);
    for number in 0..switches {
        let cpu = number % 16;
        let next = Named::new((1 + 64 * cpu + scattered(number) % 64) as u32, b"worker");
        let prev = Named::new(std::mem::replace(&mut running[cpu], next.tid), b"worker");
        let action = Action::Switch {
            prev,
            departure: Departure::Preempted,
            next,
        };
        let (time_ns, cpu) = (1000 * number as u64, Some(cpu as u32));
        builder.add(&timeline::TimelineEvent::new(
            time_ns, cpu, kind, prev.tid, action,
        ));
    }
    builder.finish(&Selection::ALL)
}

fn timelines(mut bench: Bench<'_>) {
    let switches = bench.1;
    let whole = timeline(switches);
    bench.time("timeline: make tracks of switches", OURS, || {
        timeline(switches)
    });
    bench.time("timeline: switches as a page", OURS, || {
        timeline::html::write(&whole, sink())
    });
    bench.time("timeline: switches for Perfetto", OURS, || {
        timeline::perfetto::write(&whole, sink())
    });
}

fn libraries(criterion: &mut Criterion) {
    for times in [1, 10] {
        conditions(Bench(criterion, 2 * times));
        events(Bench(criterion, 8 * times));
        recordings(Bench(criterion, 100_000 * times));
        profiles(Bench(criterion, 10_000 * times));
        timelines(Bench(criterion, 100_000 * times));
    }
}

criterion_group!(benches, libraries);
criterion_main!(benches);

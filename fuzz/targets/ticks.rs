//! The words of recorded ticks. Real files compress them, which hides them from `perf_data`.
#![no_main]

use perfring::{Attr, Layout, SampleFields, SampleType};
use tracefile::perf::{Compression, EventDesc, Header, Writer};

const DESCRIPTION: &[u8] = br#"{"period_ns": 1000, "per_thread": false, "explains_lateness": true,
    "context": ["period", "idle", "comm"], "counts": ["x"]}"#;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, ticks)) = bytes.split_first() else {
        return;
    };
    let mut attr = Attr::cpu_clock(1);
    attr.sample_type = SampleType::RAW;
    thread_local!(static HEADER: Header = Header::new(Vec::new()));
    let mut header = HEADER.with(Header::clone);
    let name = "perfwhen:tick".into();
    let ids = vec![1];
    header.events.push(EventDesc { name, attr, ids });
    let mut one = Vec::new();
    let mut records = Vec::new();
    let format = sampler::TickFormat::of_file(1, &[], 1).unwrap();
    format.encode(&sampler::Tick::new(1), &mut one);
    for raw in ticks.chunks_exact(one.len()) {
        let fields = SampleFields {
            raw,
            ..SampleFields::default()
        };
        Layout::new(&attr)
            .encode_sample(&fields, &mut records)
            .unwrap();
    }
    let mut writer = Writer::pipe(Vec::new(), &header, Compression::None).unwrap();
    writer.write_blob("ticks", 1, DESCRIPTION).unwrap();
    writer.write_records(&records).unwrap();
    let recording = harness::recording(&writer.finish().unwrap().0);
    harness::replay(recording.unwrap(), choice).expect("whole ticks can be replayed");
});

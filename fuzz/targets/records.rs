//! An attr, and then records.
#![no_main]

use perfring::{Attr, Layout, RawRecord, Record, Records};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((attr, records)) = bytes.split_at_checked(Attr::SIZE) else {
        return;
    };
    let layout = Layout::new(&Attr::from_bytes(attr));
    for raw in Records::new(records) {
        let id = layout.sample_id(raw);
        assert_eq!(layout.time_ns(raw), id.time_ns);
        std::hint::black_box(layout.event_id(raw));
        let mut out = Vec::new();
        match layout.decode(raw) {
            Err(_) | Ok(Record::Other(_)) => {}
            Ok(Record::Sample(sample)) => {
                std::hint::black_box((sample.counts().iter().count(), sample.period()));
                let Ok(extras) = sample.extras() else {
                    continue;
                };
                std::hint::black_box(extras.branches.map(|it| it.iter().last()));
                std::hint::black_box(extras.user_registers.map(|it| it.get(7)));
                harness::shown(sample.encode_unwound(&[1, 2], &mut Vec::new()));
                if sample.encode_with_stack_limit(16, &mut out).is_ok() {
                    let cut = layout.sample(RawRecord::first(&out).unwrap()).unwrap();
                    assert_eq!(cut.extras().unwrap().cgroup_id, extras.cgroup_id);
                }
            }
            Ok(record) if layout.encode(&record, &id, &mut out).is_ok() => {
                let again = layout.decode(RawRecord::first(&out).unwrap()).unwrap();
                assert_eq!(format!("{again:?}"), format!("{record:?}"));
            }
            Ok(_) => {}
        }
    }
});

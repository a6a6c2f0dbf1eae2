//! perfring on plain memory and on the real kernel.

mod interleavings;
mod live;
mod merge;
mod records;
mod ring;

use perfring::{Attr, Layout, SampleFields, SampleId, SampleType};

/// Repeatable, and leaves no files behind.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

fn timed_layout() -> Layout {
    Layout::new(&Attr {
        sample_type: SampleType::TIME | SampleType::CALLCHAIN,
        ..Attr::default()
    })
}

/// A sample of [`timed_layout`] whose chain repeats its time `frames` times.
fn timed(time_ns: u64, frames: usize) -> Vec<u8> {
    let id = SampleId {
        time_ns: Some(time_ns),
        ..SampleId::default()
    };
    let mut bytes = Vec::new();
    let fields = SampleFields {
        id,
        callchain: &vec![time_ns; frames],
        ..SampleFields::default()
    };
    timed_layout().encode_sample(&fields, &mut bytes).unwrap();
    bytes
}

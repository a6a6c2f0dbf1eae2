#![no_main]

#[path = "../../../crates/tracefile/tests/it/dat_support.rs"]
#[allow(dead_code)]
mod made_up;

use capture::recording::TraceDat;
use capture::tracks::{Request, read_trace_dat};
use harness::shown;
use made_up::Entry::{Absolute, Discarded, Event, Extend};

/// Writes a file of each version, byte order and word size to `$FUZZ_SEEDS`.
fn seed() {
    let Some(folder) = std::env::var_os("FUZZ_SEEDS") else {
        return;
    };
    for (index, style) in made_up::Style::all().enumerate() {
        let first = [
            Event(5, 10, 64),
            Discarded,
            Extend(1 << 33),
            Event(0, 12, 120),
        ];
        let second = [Absolute(1 << 34), Event(0, 21, 64)];
        let cpus = vec![
            vec![style.page(9, 0, &first)],
            vec![style.page(7, 42, &second)],
        ];
        let file = style.file(&[("", cpus)], &[(7, b"-5\0")]);
        std::fs::write(std::path::Path::new(&folder).join(index.to_string()), file).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: seed(), |bytes: &[u8]| {
    let Some(recording) = harness::source(bytes).and_then(|it| shown(TraceDat::open(it))) else {
        return;
    };
    std::hint::black_box(recording.doubts());
    if let Some(info) = shown(recording.info()) {
        shown(printer::info::text(&mut Vec::new(), &info, true));
    }
    let read = read_trace_dat(&recording, harness::symbols(), &Request::default());
    if let Some((timeline, _)) = shown(read) {
        harness::draw(&timeline);
    }
});

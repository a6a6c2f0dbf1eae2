#![no_main]

use std::io::sink;

use incidents::DigestBuilder;
use tracefile::Source;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut warn = |warning: incidents::Warning| drop(warning.to_string());
    let mut builder = DigestBuilder::new(0..=u64::MAX, &mut warn);
    // The second time, every incident is a repeat.
    for _ in 0..2 {
        if let Some(source) = harness::shown(Source::new(harness::file(bytes))) {
            harness::shown(builder.add("input".as_ref(), source));
        }
    }
    let mut digest = builder.finish();
    // The page would open whichever file a log names.
    let snapshots = digest.groups.iter_mut().flat_map(|it| &mut it.snapshot);
    snapshots.for_each(|snapshot| snapshot.is_here = false);
    printer::watch::incidents::text(&mut sink(), &digest, bytes.len().is_multiple_of(2)).unwrap();
    printer::watch::incidents::json(&mut sink(), &digest).unwrap();
    incidents::html::write(&digest, &[], &mut warn, sink()).unwrap();
});

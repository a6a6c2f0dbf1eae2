#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(profile) = harness::shown(calltree::folded::read(bytes, "host")) {
        harness::report(&profile, bytes.len());
    }
});

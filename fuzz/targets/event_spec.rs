//! Event lists, against the made-up machine in `$FUZZ_MACHINE`. No event is opened.
#![no_main]

use std::path::PathBuf;

use evspec::{Catalog, CpuSet};

thread_local! {
    static CATALOG: Catalog = {
        let machine = PathBuf::from(std::env::var_os("FUZZ_MACHINE").expect("use fuzz/run"));
        let tracefs = tracefs::Tracefs::at(machine.join("tracefs")).unwrap();
        let catalog = Catalog::with_pmus_at(machine.join("pmus")).with_tracefs(tracefs);
        catalog.with_files(|| Ok(evspec::TargetFiles::default()))
    };
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    harness::shown(text.parse::<tracefs::Probe>());
    harness::shown(CpuSet::parse(text));
    // A probe with arguments would be defined in the running kernel. Any other is parsed, and then
    // refused, since the machine has no PMU for it. A USDT probe is always defined.
    if text.contains("probe") && text.contains('(') || text.contains("sdt") && text.contains('@') {
        return;
    }
    let events = CATALOG.with(|catalog| harness::shown(catalog.events(&[text])));
    for event in events.iter().flatten() {
        std::hint::black_box((event.attr(Some(0)), event.name_without_modifiers()));
    }
    events.map(sampler::Schema::new).map(harness::shown);
});

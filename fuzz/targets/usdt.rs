//! A section of USDT notes, or a program with its notes and code. No probe is placed.
#![no_main]

use probes::TargetFiles;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for is_64 in [true, false] {
        for note in probes::usdt::parse_notes(bytes, is_64) {
            let arguments = note.parse_arguments(|name| Some(name.len() as u64));
            arguments
                .iter()
                .flatten()
                .for_each(|it| drop(it.kernel_type()));
        }
    }

    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut file, bytes).unwrap();
    let path = file.path().to_string_lossy();
    let files = TargetFiles::default();
    for probe in harness::shown(files.usdt_probes(Some(&path)))
        .iter()
        .flatten()
    {
        std::hint::black_box(probe.argument_types());
        let offset = probe.sites[0].site.offset;
        let functions = (offset.saturating_sub(16)..offset)
            .map(|it| files.function(&it.to_string(), Some(&path)));
        for function in functions.flatten() {
            harness::shown(files.exits(&function));
            std::hint::black_box(function.return_sites(8));
        }
    }
});

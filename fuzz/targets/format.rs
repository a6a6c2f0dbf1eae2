//! A tracepoint's format, a filter and a payload, with a NUL after each of the first two.
#![no_main]

use tracefs::{Abi, Format, Renderer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(3, |byte| *byte == 0);
    let [text, filter, payload] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let Some(format) = harness::shown(Format::parse("test", &String::from_utf8_lossy(text))) else {
        return;
    };
    harness::shown(format.check_filter(&String::from_utf8_lossy(filter)));
    for (big_endian, long_size) in [(false, 8), (true, 4)] {
        let abi = Abi {
            big_endian,
            long_size,
        };
        Renderer::new(&format, abi).render(payload, &mut (), &mut Vec::new());
        for field in &format.fields {
            std::hint::black_box(format!("{:?}", field.value(payload, abi)));
        }
    }
});

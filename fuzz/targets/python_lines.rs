#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[version, a, b, c, d], bytes)) = bytes.split_first_chunk() else {
        return;
    };
    let minor = 9 + version % 6;
    let first_line = i32::from_le_bytes([a, b, c, d]);
    let whole = interpreter::LineTable::parse(minor, first_line, bytes, true);
    // A table that was cut may lack lines, but never has other ones.
    let part = interpreter::LineTable::parse(minor, first_line, &bytes[..bytes.len() / 2], false);
    for offset in (0..2000).chain([u32::MAX]) {
        let line = whole.line(offset);
        assert!(line != Some(0) && part.line(offset).is_none_or(|it| Some(it) == line));
    }
});

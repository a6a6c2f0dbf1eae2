//! Reading folded text as people save it.

use calltree::{FrameKind, folded};

use crate::folded_text;

#[test]
fn untidy_text_gives_the_same_as_clean_text() {
    let clean = "main;f(int, char) 3\nmain;g 4\n";
    for text in [
        clean,
        "\u{feff}main;f(int, char) 3\r\n\r\n  \r\nmain;g 4",
        "# by hand\nmain;g\t1\nmain;f(int, char)   3.0 \n\u{feff}main;g 3\n",
    ] {
        assert_eq!(
            folded_text(&folded::read(text.as_bytes(), "").unwrap()),
            clean,
            "{text:?}"
        );
    }
}

#[test]
fn annotations_mark_kernel_and_inlined_frames() {
    let profile = folded::read(&b"main;a_[i];read_[k];caf\xe9 1"[..], "").unwrap();
    let frames: Vec<_> = profile
        .frames()
        .map(|frame| (frame.name(), frame.kind, frame.inline))
        .collect();
    let expected = [
        ("main", FrameKind::User, false),
        ("a", FrameKind::User, true),
        ("read", FrameKind::Kernel, false),
        ("caf\u{fffd}", FrameKind::User, false),
    ];
    assert_eq!(
        frames,
        expected.map(|(name, kind, inline)| (name.into(), kind, inline))
    );
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (text, message) in [
        (&b"a 1\n\nmain;g\n"[..], "line 3 does not end in a count"),
        (b"a -1", "does not end in a count"),
        (b"a 0,5", "comma"),
        (b"a 99999999999999999999", "beyond 64 bits"),
        (b"a 1\rb 2\r", "carriage return"),
        (b"a inf", "does not end in a count"),
        (b"\x7fELF\0", "is not text"),
    ] {
        let error = folded::read(text, "").unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_line_reads_the_same_after_any_other() {
    let long = "sixteen_letters_";
    let stacks = [
        "a", "a;b", "a;bc", "ab", "a;b;c", "a;;b", "a;", "é;b", "è;b",
    ];
    let longer = stacks.map(|it| [format!("{long}{it}"), format!("{long};{it}")]);
    let stacks = [&stacks.map(String::from)[..], longer.as_flattened()].concat();
    let read = |text: String| calltree::folded::read(text.as_bytes(), "").unwrap();
    for first in &stacks {
        for second in &stacks {
            let mut apart = read(format!("{first} 1"));
            apart.merge(read(format!("{second} 2")));
            let together = read(format!("{first} 1\n{second} 2"));
            assert_eq!(crate::folded_text(&together), crate::folded_text(&apart));
        }
    }
}

fn read(text: &str) -> calltree::Profile {
    folded::read(text.as_bytes(), "").unwrap()
}

#[test]
fn utf_16_is_read_in_both_byte_orders() {
    let text = "main;café 3\n";
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(to_bytes)
            .collect();
        assert_eq!(folded_text(&folded::read(&bytes[..], "").unwrap()), text);
    }
}

#[test]
fn fractions_are_kept_through_sums_merges_and_comparisons() {
    let mut profile = read("a .1\na 0.2\nb 2.5e-1\nc 3\n");
    assert_eq!(folded_text(&profile), "a 0.30\nb 0.25\nc 3.00\n");
    profile.merge(read("a 1\n"));
    profile.merge(read("b 0.001\n"));
    assert_eq!(folded_text(&profile), "a 1.300\nb 0.251\nc 3.000\n");
    let both = read("a 1\nb 3\n").compare(&read("a 0.3\nb 0.1\n")).unwrap();
    assert_eq!(folded_text(&both), "a 3.0 1.0\nb 1.0 3.0\n");
    // Decimals give way before a sum overflows.
    let huge = read("a 1e18\nb 0.30000000000000004\nc 0.001\n");
    assert_eq!(folded_text(&huge), "a 1000000000000000000.0\nb 0.3\n");
}

#[test]
fn two_counts_on_every_line_are_a_comparison() {
    let text = "main 5 0\nmain;read 10 20\nmain;write 15 10\n";
    let profile = read(text);
    assert!(profile.is_comparison());
    assert_eq!(folded_text(&profile), text);
    let repeated = read("a 1 1\na 1 1\nb 2 2\n");
    assert_eq!(folded_text(&repeated), "a 2 2\nb 2 2\n");
}

#[test]
fn one_line_with_one_count_makes_the_other_numbers_names() {
    for text in [
        "main;worker 1 20\nmain;read 3\n",
        "main;read 3\nmain;worker 1 20\n",
    ] {
        assert_eq!(folded_text(&read(text)), "main;read 3\nmain;worker_1 20\n");
    }
}

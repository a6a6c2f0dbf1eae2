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
        (b"a 0.5", "fraction"),
        (b"a 99999999999999999999", "beyond 64 bits"),
        (b"a 1\rb 2\r", "carriage return"),
        (b"\xff\xfea\0 \x001\0", "UTF-16"),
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

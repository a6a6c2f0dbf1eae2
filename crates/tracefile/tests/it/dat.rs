use tracefile::Error;

use crate::dat_support::Entry::{Absolute, Discarded, Event, Extend};
use crate::dat_support::{PAGE, Seen, Style, read};

const LATE: u64 = 1 << 33;
const EXPECTED: [Seen; 7] = [
    (1005, 0, 0, 10, 8, false),
    (1010, 0, 2, 20, 112, false),
    (1020, 1, 1, 30, 12, false),
    (1106, 0, 0, 11, 120, false),
    (1106 + LATE, 0, 0, 12, 8, false),
    (2 * LATE + 3, 0, 2, 21, 8, false),
    (3 * LATE, 0, 0, 13, 8, true),
];

/// Two buffers of three CPUs, some of them without events.
fn sample(style: Style, options: &[(usize, &[u8])]) -> Vec<u8> {
    let first = [
        Event(5, 10, 8),
        Discarded,
        Event(100, 11, 120),
        Extend(LATE),
        Event(0, 12, 8),
    ];
    let top = vec![
        vec![
            style.page(1000, 0, &first),
            style.page(3 * LATE, 42, &[Event(0, 13, 8)]),
        ],
        vec![],
        vec![style.page(
            1010,
            0,
            &[Event(0, 20, 112), Absolute(2 * LATE + 3), Event(0, 21, 8)],
        )],
    ];
    let other = vec![
        vec![],
        vec![style.page(1020, 0, &[Event(0, 30, 12)])],
        vec![],
    ];
    style.file(&[("", top), ("other", other)], options)
}

#[test]
fn every_version_byte_order_and_word_size_gives_the_same_events() {
    for style in Style::all() {
        let (seen, ending) =
            read(&sample(style, &[])).unwrap_or_else(|it| panic!("{style:?}: {it}"));
        assert_eq!(seen, EXPECTED, "{style:?}");
        assert_eq!(
            (ending.is_complete, ending.lost, ending.gaps.len()),
            (true, 42, 0),
            "{style:?}"
        );
    }
}

#[test]
fn times_take_the_recorded_scale_and_offsets() {
    let style = Style::all().next().unwrap();
    let scale = [&3_u32.to_le_bytes()[..], &1_u32.to_le_bytes(), &[0; 8]].concat();
    let (seen, _) = read(&sample(
        style,
        &[(14, &scale), (1, b"0x10\0"), (7, b"-500\0")],
    ))
    .unwrap();
    assert_eq!(seen[1].0, 1010 * 3 / 2 + 16_000 - 500);
}

#[test]
fn a_cut_file_gives_only_true_events_and_says_that_it_is_cut() {
    for style in Style::all().step_by(3) {
        let file = sample(style, &[]);
        let mut most = 0;
        for size in 0..file.len() {
            let Ok((seen, ending)) = read(&file[..size]) else {
                assert_eq!(
                    most, 0,
                    "{style:?} at {size}: only a cut header is an error"
                );
                continue;
            };
            assert!(!ending.is_complete, "{style:?} at {size}");
            assert!(
                seen.iter().all(|it| EXPECTED.contains(it)),
                "{style:?} at {size}: {seen:?}"
            );
            assert!(seen.len() >= most, "{style:?} at {size}");
            most = seen.len();
        }
        assert_eq!(most, EXPECTED.len(), "{style:?}");
    }
}

#[test]
fn damage_is_reported_with_its_offset() {
    let mut file = sample(Style::all().next().unwrap(), &[]);
    let page = file.len() - PAGE;
    file[page + 9] = 0x7f;
    let error = read(&file).unwrap_err();
    assert!(
        matches!(error, Error::Damaged { offset, .. } if offset == page as u64),
        "{error}"
    );
}

#[test]
fn no_changed_byte_makes_the_reader_panic_or_invent_many_events() {
    for style in Style::all().step_by(5) {
        let file = sample(style, &[]);
        for (position, value) in (0..file.len()).flat_map(|it| [(it, 0xff), (it, 0x01)]) {
            let mut changed = file.clone();
            changed[position] ^= value;
            let events = read(&changed).map_or(0, |it| it.0.len());
            assert!(events < 100, "{style:?} at {position}");
        }
    }
}

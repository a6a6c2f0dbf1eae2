use perfring::*;
use proptest::prelude::*;

use crate::seeded;

fn sample_of(words: &[u64]) -> Vec<u8> {
    let header = u64::from(kind::SAMPLE) | 2 << 32 | (8 + 8 * words.len() as u64) << 48;
    [header]
        .iter()
        .chain(words)
        .flat_map(|word| word.to_le_bytes())
        .collect()
}

fn every_field() -> Layout {
    Layout::new(&Attr {
        sample_type: SampleType::from_bits_retain((1 << 24) - 1),
        read_format: ReadFormat::from_bits_retain(0b11111),
        branch_sample_type: BranchSampleType::HW_INDEX,
        sample_regs_user: 0b1010,
        sample_regs_intr: 0b1,
        ..Attr::default()
    })
}

/// In the order of perf_event_open(2), written out by hand.
#[rustfmt::skip]
const EVERY_FIELD: &[u64] = &[
    1, 2, 3 | 4 << 32, 5, 6, 1, 7, 8, 9, // identifier, ip, pid and tid, time, addr, id, stream id, cpu, period
    2, 10, 11, 12, 13, 14, 15, 16, 17,   // a group of two
    2, 18, 19,                           // call chain
    4 | 20 << 32,                        // raw
    1, 21, 22, 23, 1 | 24 << 4,          // branches
    2, 25, 26,                           // user registers
    16, 27, 0, 8,                        // user stack
    28, 29, 30,                          // weight, data source, transaction
    1, 31,                               // interrupt registers
    32, 33, 34, 35,                      // physical address, cgroup, page sizes
    8, 36,                               // aux
];

#[test]
fn every_field_of_a_sample_is_found() {
    let layout = every_field();
    let bytes = sample_of(EVERY_FIELD);
    let sample = layout.sample(RawRecord::first(&bytes).unwrap()).unwrap();
    let numbers = [
        sample.id(),
        sample.ip(),
        sample.time_ns(),
        sample.addr(),
        sample.stream_id(),
        sample.period(),
    ];
    assert_eq!(numbers.map(Option::unwrap), [1, 2, 5, 6, 7, 9]);
    assert_eq!(
        (
            [sample.pid(), sample.tid(), sample.cpu()].map(Option::unwrap),
            sample.cpu_mode()
        ),
        ([3, 4, 8], CpuMode::User)
    );
    let counts = sample.counts();
    assert_eq!(
        (counts.enabled_ns(), counts.running_ns()),
        (Some(10), Some(11))
    );
    let count = |value| Count {
        value,
        id: Some(value + 1),
        lost: Some(value + 2),
    };
    assert_eq!(counts.iter().collect::<Vec<_>>(), [count(12), count(15)]);
    assert_eq!(
        (sample.callchain().iter().collect::<Vec<_>>(), sample.raw()),
        (vec![18, 19], &[20, 0, 0, 0][..])
    );

    let extras = sample.extras().unwrap();
    let branches = extras.branches.unwrap();
    let user = extras.user_registers.unwrap();
    let branch = branches.iter().next().unwrap();
    assert_eq!(
        (
            branches.hardware_index,
            branch.from,
            branch.to,
            branch.mispredicted,
            branch.cycles
        ),
        (Some(21), 22, 23, true, 24)
    );
    assert_eq!(
        [0, 1, 3, 64].map(|number| user.get(number)),
        [None, Some(25), Some(26), None]
    );
    assert_eq!(
        extras.user_stack.map(|stack| (stack.bytes, stack.is_full)),
        Some((&27_u64.to_le_bytes()[..], false))
    );
    assert_eq!(
        extras
            .interrupt_registers
            .map(|it| (it.is_32_bit, it.get(0))),
        Some((true, Some(31)))
    );
    let Extras {
        weight,
        data_source,
        transaction,
        physical_address,
        cgroup_id,
        data_page_size,
        code_page_size,
        ..
    } = extras;
    let numbers = [
        weight,
        data_source,
        transaction,
        physical_address,
        cgroup_id,
        data_page_size,
        code_page_size,
    ];
    assert_eq!(
        (numbers.map(Option::unwrap), extras.aux.unwrap()[0]),
        ([28, 29, 30, 32, 33, 34, 35], 36)
    );
}

#[test]
fn a_sample_cut_anywhere_is_an_error() {
    let layout = every_field();
    for len in 0..EVERY_FIELD.len() {
        let bytes = sample_of(&EVERY_FIELD[..len]);
        let decoded = layout
            .sample(RawRecord::first(&bytes).unwrap())
            .and_then(|sample| sample.extras());
        assert_eq!(
            decoded.err(),
            Some(RecordError::Short {
                kind: kind::SAMPLE,
                size: bytes.len()
            })
        );
    }
}

#[test]
fn a_lone_counter_has_its_times_after_its_value() {
    let read_format = ReadFormat::TOTAL_TIME_RUNNING | ReadFormat::ID;
    let layout = Layout::new(&Attr {
        sample_type: SampleType::READ,
        read_format,
        ..Attr::default()
    });
    let bytes = sample_of(&[1, 2, 3]);
    let sample = layout.sample(RawRecord::first(&bytes).unwrap()).unwrap();
    assert_eq!(
        (
            sample.counts().enabled_ns(),
            sample.counts().running_ns(),
            sample.ip()
        ),
        (None, Some(2), None)
    );
    assert_eq!(
        sample.counts().iter().collect::<Vec<_>>(),
        [Count {
            value: 1,
            id: Some(3),
            lost: None
        }]
    );
}

#[test]
fn an_attr_survives_its_bytes_at_any_size() {
    let bytes: Vec<u8> = (0..200).collect();
    assert_eq!(
        Attr::from_bytes(&bytes).to_bytes(0x0706_0504)[..110],
        bytes[..110]
    );
    assert_eq!(Attr::from_bytes(&bytes[..80]).sample_regs_user, 0);
}

proptest! {
    #![proptest_config(seeded(3000))]

    /// Whatever decodes can be written again, and then decodes to the same.
    #[test]
    fn any_bytes_decode_without_a_panic_and_survive_encoding(
        kind in 1..21_u64,
        misc in prop::sample::select(vec![0_u64, 1, 2, 1 << 13, 1 << 14]),
        words in prop::collection::vec(prop_oneof![0..4_u64, any::<u64>()], 0..24),
        sample_type in 0..1_u64 << 25,
        read_format in 0..32_u64,
    ) {
        let layout = Layout::new(&Attr {
            sample_type: SampleType::from_bits_retain(sample_type),
            read_format: ReadFormat::from_bits_retain(read_format),
            flags: AttrFlags::SAMPLE_ID_ALL,
            ..Attr::default()
        });
        let mut bytes = sample_of(&words);
        bytes[..6].copy_from_slice(&(kind | misc << 32).to_le_bytes()[..6]);
        let raw = RawRecord::first(&bytes).unwrap();
        if let Ok(record) = layout.decode(raw) {
            if let Record::Sample(sample) = record {
                prop_assert!(sample.extras().map_or(0, |extras| extras.aux.map_or(0, <[u8]>::len)) < bytes.len());
            }
            let mut again = Vec::new();
            layout.encode(&record, &layout.sample_id(raw), &mut again).unwrap();
            let decoded = layout.decode(RawRecord::first(&again).unwrap()).unwrap();
            prop_assert_eq!(format!("{decoded:?}"), format!("{record:?}"));
        }
    }
}

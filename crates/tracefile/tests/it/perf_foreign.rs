//! A recording as a big-endian machine writes it, spelled out field by field.

use std::io::{Seek, Write};

use perfring::{AttrFlags, Layout, Record};
use tracefile::Source;
use tracefile::perf::Reader;

fn big(fields: &[(usize, u64)]) -> Vec<u8> {
    let bytes = |&(size, value): &(usize, u64)| value.to_be_bytes()[8 - size..].to_vec();
    fields.iter().flat_map(bytes).collect()
}

fn record(kind: u64, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [big(&[(4, kind), (2, 2), (2, 8 + body.len() as u64)]), body].concat()
}

#[test]
fn the_other_byte_order_is_swapped() {
    // IP, TID, TIME, CALLCHAIN, CPU, RAW and BRANCH_STACK; precise_ip=2 and sample_id_all.
    let sample_type = 0xca7;
    let flags = 0b10 << 47 | 1 << 45;
    let attr = big(&[
        (4, 1),
        (4, 64),
        (8, 0),
        (8, 1000),
        (8, sample_type),
        (8, 0),
        (8, flags),
        (8, 0),
        (8, 0),
    ]);
    let task = big(&[(4, 5), (4, 6)]);
    let cpu = big(&[(4, 3), (4, 0)]);
    let chain_and_raw_size = big(&[(8, 2), (8, 0x1000), (8, 0x2000), (4, 4)]);
    let predicted_branch = big(&[(8, 1), (8, 7), (8, 8), (8, 1 << 62 | 300 << 44)]);
    let data = [
        record(
            9,
            &[
                &big(&[(8, 0x1000)]),
                &task,
                &big(&[(8, 900)]),
                &cpu,
                &chain_and_raw_size,
                b"abcd",
                &predicted_branch,
            ],
        ),
        record(3, &[&task, b"name\0\0\0\0", &task, &big(&[(8, 800)]), &cpu]),
    ]
    .concat();
    let size = data.len() as u64;
    let header = [104, 80, 104, 80, 184, size, 0, 0, 1 << 3, 0, 0, 0].map(|word| (8, word));
    let trailer = big(&[(8, 184 + size + 16), (8, 9), (4, 5)]);
    let bytes = [
        b"2ELIFREP",
        &big(&header)[..],
        &attr,
        &[0; 16],
        &data,
        &trailer,
        b"s390\0",
    ];
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&bytes.concat()).unwrap();
    file.rewind().unwrap();

    let mut reader = Reader::new(Source::new(file).unwrap()).unwrap();
    assert_eq!(reader.header().host.name, "s390");
    let attr = reader.header().events[0].attr;
    assert!(attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) && attr.precise_ip() == 2);
    let layout = Layout::new(&attr);
    let mut seen = Vec::new();
    while let Some(batch) = reader.next_batch().unwrap() {
        for entry in batch.entries() {
            let id = layout.sample_id(entry.record);
            assert_eq!((id.pid, id.tid, id.cpu), (Some(5), Some(6), Some(3)));
            seen.push(entry.time_ns);
            match layout.decode(entry.record).unwrap() {
                Record::Comm(comm) => assert_eq!((comm.tid, comm.name), (6, &b"name"[..])),
                Record::Sample(sample) => {
                    assert!(sample.callchain().iter().eq([0x1000, 0x2000]));
                    assert_eq!(sample.raw(), b"abcd");
                    let branch = sample
                        .extras()
                        .unwrap()
                        .branches
                        .unwrap()
                        .iter()
                        .next()
                        .unwrap();
                    assert_eq!((branch.to, branch.predicted, branch.cycles), (8, true, 300));
                }
                other => panic!("{other:?}"),
            }
        }
    }
    assert_eq!(seen, [800, 900]);
}

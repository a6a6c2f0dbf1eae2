use std::cell::Cell;
use std::ops::Range;

use perfring::{RecordError, Ring, RingMemory};
use proptest::prelude::*;

use crate::{seeded, timed};

/// Memory that a writer has already filled, and whose head moves when the test says so.
struct Laps {
    /// The data area as it stands for each batch.
    views: Vec<(u64, Vec<u8>)>,
    batch: Cell<usize>,
    tail: Cell<u64>,
}

impl RingMemory for &Laps {
    fn size(&self) -> usize {
        self.views[0].1.len()
    }

    fn head(&self) -> u64 {
        self.views[self.batch.get()].0
    }

    fn set_tail(&self, tail: u64) {
        self.tail.set(tail);
    }

    fn data(&self, range: Range<usize>) -> &[u8] {
        &self.views[self.batch.get()].1[range]
    }
}

fn laps(size: usize, batches: &[Vec<Vec<u8>>]) -> Laps {
    let mut data = vec![0xff; size];
    let mut head = 0;
    let views = batches.iter().map(|records| {
        for byte in records.concat() {
            data[head % size] = byte;
            head += 1;
        }
        (head as u64, data.clone())
    });
    Laps {
        views: views.collect(),
        batch: Cell::new(0),
        tail: Cell::new(0),
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn records_come_out_whole_wherever_they_wrap(frames in prop::collection::vec(prop::collection::vec(0..13_usize, 0..5), 1..30)) {
        let batches: Vec<Vec<_>> = frames.iter().map(|batch| batch.iter().map(|frames| timed(*frames as u64, *frames)).collect()).collect();
        let memory = laps(512, &batches);
        let mut ring = Ring::new(&memory);
        for (index, written) in batches.iter().enumerate() {
            memory.batch.set(index);
            let tail = memory.tail.get();
            let batch = ring.batch().unwrap();
            prop_assert_eq!(&batch.records().map(|record| record.bytes().to_vec()).collect::<Vec<_>>(), written);
            prop_assert_eq!(memory.tail.get(), tail, "lent records must not be freed");
            drop(batch);
            prop_assert!(ring.is_empty() && memory.tail.get() == memory.views[index].0);
        }
    }
}

#[test]
fn a_completely_full_ring_is_read_and_an_overrun_one_is_refused() {
    let full = laps(64, &[vec![timed(1, 1), timed(2, 1)]]);
    assert_eq!(Ring::new(&full).batch().unwrap().records().count(), 2);
    let overrun = laps(64, &[vec![timed(1, 1); 3]]);
    assert_eq!(
        Ring::new(&overrun).batch().err(),
        Some(RecordError::BrokenRing)
    );
}

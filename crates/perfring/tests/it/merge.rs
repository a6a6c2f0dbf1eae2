use perfring::{Merge, RawRecord};
use proptest::prelude::*;

use crate::{seeded, timed, timed_layout};

proptest! {
    #![proptest_config(seeded(200))]

    /// Each round reads every ring. A record may show up one round after its time has passed.
    #[test]
    fn rounds_give_every_record_once_and_in_order(rounds in prop::collection::vec(prop::collection::vec((0..4_u32, 0..200_u64), 0..20), 1..12)) {
        let mut merge = Merge::default();
        let mut pushed = Vec::new();
        let mut released = Vec::new();
        let mut release = |merge: &mut Merge, horizon_ns| {
            merge.release(horizon_ns, |source, time_ns, record| {
                assert_eq!(timed_layout().time_ns(record), Some(time_ns));
                released.push((source, time_ns));
                Ok::<_, ()>(())
            })
        };
        for (round, records) in (0..).zip(rounds) {
            for (source, offset_ns) in records {
                let time_ns = round * 100 + offset_ns;
                merge.push(source, time_ns, RawRecord::first(&timed(time_ns, source as usize)).unwrap());
                pushed.push((source, time_ns));
            }
            let horizon_ns = merge.finish_round();
            release(&mut merge, horizon_ns).unwrap();
        }
        release(&mut merge, u64::MAX).unwrap();
        pushed.sort_by_key(|record| record.1);
        prop_assert_eq!(released, pushed);
        prop_assert!(merge.is_empty() && merge.held_bytes() == 0);
    }
}

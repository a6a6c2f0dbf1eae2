//! The time on the clocks that stamp perf records.
//!
//! A time namespace, such as a restored container's, shifts what `clock_gettime` says. It does not
//! shift the times of records, nor those that BPF programs read.
//!
//! ```
//! use perfclock::{ClockId, now_ns};
//!
//! assert!(now_ns(ClockId::Monotonic) <= now_ns(ClockId::Boottime));
//! ```
#![forbid(unsafe_code)]

use std::sync::LazyLock;

pub use rustix::time::ClockId;

const SECOND_NS: i64 = 1_000_000_000;

/// The namespace's shifts of the monotonic and boot clocks. They are fixed before a task enters it.
static SHIFTS_NS: LazyLock<[i64; 2]> = LazyLock::new(|| {
    // A kernel without the file has no time namespaces.
    let table = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    ["monotonic", "boottime"].map(|clock| {
        let row = table.lines().find_map(|line| line.strip_prefix(clock));
        let numbers = row.unwrap_or_default().split_whitespace();
        let parts = numbers.zip([SECOND_NS, 1]);
        parts
            .map(|(number, unit_ns)| number.parse().unwrap_or(0) * unit_ns)
            .sum()
    })
});

/// The time that the kernel would give a record now.
pub fn now_ns(clock: ClockId) -> u64 {
    let shift_ns = match clock {
        ClockId::Monotonic | ClockId::MonotonicRaw => SHIFTS_NS[0],
        ClockId::Boottime => SHIFTS_NS[1],
        _ => 0,
    };
    let now = rustix::time::clock_gettime(clock);
    (now.tv_sec * SECOND_NS + now.tv_nsec - shift_ns) as u64
}

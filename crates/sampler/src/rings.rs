//! The size of the rings, and what the events that write to them have in common.

use perfring::{Attr, AttrFlags};
use session::{RingPlan, RingSize, Target};

use crate::Config;

/// A record's size has 16 bits.
const MAX_RECORD_BYTES: usize = 64 << 10;
/// Each also takes that much of our own memory, while it waits for its turn.
const MAX_COPIES: usize = 8;

/// How many unread copies of stacks a ring may hold. They get at most half of it, and other hits the rest.
pub(crate) fn most_copies(size: RingSize) -> u64 {
    (size.pages * perfring::page_size() / 2 / MAX_RECORD_BYTES).min(MAX_COPIES) as u64
}

/// [`session::stamped`], for a user who may be unable to see the kernel.
pub(crate) fn stamped(mut attr: Attr, kernel_hidden: bool) -> Attr {
    if kernel_hidden {
        attr.flags |=
            AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV | AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
    }
    session::stamped(attr)
}

/// `attr`, with the stack that the caller wants for each delivered tick.
pub(crate) fn with_sample(attr: Attr, sample: &Attr) -> Attr {
    Attr {
        kind: attr.kind,
        config: attr.config,
        sample_period: attr.sample_period,
        sample_type: attr.sample_type | sample.sample_type,
        read_format: attr.read_format,
        flags: attr.flags | sample.flags,
        ..*sample
    }
}

/// `forks_wake` makes each side-band record wake us, so that new threads can be attached to.
pub(crate) fn plan(
    config: &Config,
    target: &Target,
    forks_wake: bool,
    kernel_judges: bool,
) -> RingPlan {
    // Room for every tick to be a hit while the reader spends a second on a module's symbols.
    let record_bytes =
        600 + config.sample.sample_stack_user as usize + 24 * config.schema.events().len();
    let records = (1_000_000_000 / config.period_ns).max(16) as usize;
    let most_bytes = if record_bytes > 4096 {
        16 << 20
    } else {
        2 << 20
    };
    let mut bytes = record_bytes * records;
    if config.usable_hit_sample(kernel_judges).is_some() {
        // Eight copies on a small machine, and two on the largest.
        let for_copies = ((64 << 20) / target.cpus.len().max(1)).clamp(256 << 10, 1 << 20);
        bytes = (2 * bytes).max(for_copies);
    }
    let usual = RingSize::of_bytes(bytes.clamp(64 << 10, most_bytes));
    let usual = usual.within(256 << 20, target.cpus.len()).shrinking_to(16);
    let ticks = config.ring_pages.map_or(usual, RingSize::of_pages);

    let whole_cpus = target.tasks().is_none();
    let side_band = RingSize::of_bytes(if whole_cpus { 256 << 10 } else { 128 << 10 });
    RingPlan {
        whole_cpus,
        name: "the timer".into(),
        ..RingPlan::new(
            ticks.waking_at_percent(config.watermark_percent.unwrap_or(50)),
            side_band.waking_at_percent(if forks_wake { 0 } else { 50 }),
        )
    }
}

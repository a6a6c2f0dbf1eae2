//! The size of the rings, and what the events that write to them have in common.

use perfring::{Attr, AttrFlags};
use session::{RingPlan, RingSize, Target};

use crate::Config;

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
pub(crate) fn plan(config: &Config, target: &Target, forks_wake: bool) -> RingPlan {
    // Room for every tick to be a hit while the reader spends a second on a module's symbols.
    let record_bytes =
        600 + config.sample.sample_stack_user as usize + 24 * config.schema.events().len();
    let records = (1_000_000_000 / config.period_ns).max(16) as usize;
    let most_bytes = if record_bytes > 4096 {
        16 << 20
    } else {
        2 << 20
    };
    let usual = RingSize::of_bytes((record_bytes * records).clamp(64 << 10, most_bytes));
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

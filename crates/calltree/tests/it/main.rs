//! Tests of the tree and its formats through the public API.

mod exports;
mod folded;
mod live;
mod page;
mod sums;

use calltree::{Collector, EventId, Frame, FrameKind, Profile, Sample, Task, Unit};

/// Names that would be markup, syntax or terminal commands if they were not kept as text.
const HOSTILE: [&str; 7] = [
    "</script><script>alert(1)</script>",
    "<!--<script>",
    "a;b",
    "<&\">",
    "bell\x07\x1b[2J\nnext\u{202e}",
    "ns::f<void (*)(int, char)>(std::function<int (long)>)",
    "worker 12",
];

/// `k:name` is in the kernel, `i:name` is inlined, and `?` has no name.
fn frame(name: &str) -> Frame {
    let plain = |name: &str| Frame {
        module: "/bin/app".into(),
        ..Frame::named(name)
    };
    match name.split_once(':') {
        Some(("k", name)) => Frame {
            kind: FrameKind::Kernel,
            module: "[kernel.kallsyms]".into(),
            ..plain(name)
        },
        Some(("i", name)) => Frame {
            inline: true,
            ..plain(name)
        },
        _ if name == "?" => Frame {
            symbol: Err("no symbol"),
            module: "/lib/libz.so".into(),
            offset: 0x40,
            ..plain("")
        },
        _ => plain(name),
    }
}

/// Samples of an event and a task: frames from the outermost, between `|`. A first `...` cuts a stack.
fn collect(samples: &[(&str, &str, &str, u64)]) -> Profile {
    let mut collector = Collector::new();
    let mut comms = Vec::new();
    for &(event, comm, stack, weight) in samples {
        let unit = if event == "cpu-clock" {
            Unit::Nanoseconds
        } else {
            Unit::Events
        };
        let event = collector.event(event, unit);
        if !comms.contains(&comm) {
            comms.push(comm);
        }
        let tid = comms
            .iter()
            .position(|known| *known == comm)
            .map(|index| 100 + index as u32);
        let task = &Task {
            comm: comm.into(),
            pid: Some(100),
            tid,
            ..Task::default()
        };
        let truncated = stack.starts_with("...");
        let stack: Vec<&str> = stack
            .rsplit('|')
            .filter(|name| !["...", ""].contains(name))
            .collect();
        collector.add(Sample {
            event,
            task,
            cpu: Some(0),
            weight,
            stack: &stack,
            truncated,
        });
    }
    collector.finish(|name, frames| frames.push(frame(name)))
}

fn profile(stacks: &[(&str, u64)]) -> Profile {
    let samples: Vec<_> = stacks
        .iter()
        .map(|&(stack, weight)| ("cpu-clock", "app", stack, weight))
        .collect();
    collect(&samples)
}

fn hostile() -> Profile {
    let mut profile = collect(&HOSTILE.map(|name| ("cpu-clock", name, name, 1000)));
    profile.title = HOSTILE.concat();
    profile
}

fn first(profile: &Profile) -> EventId {
    profile.events()[0].0
}

fn folded_text(profile: &Profile) -> String {
    let mut text = Vec::new();
    calltree::folded::write(profile, first(profile), &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

//! What a live view does with a profile.

use calltree::{Collector, Frame, Names, Neighbours, Profile, Sample, Task, Unit};

/// Each stack is its functions' letters, innermost first, and has that many samples of weight 10.
fn profile(stacks: &[(&str, usize)]) -> Profile {
    let mut collector = Collector::new();
    let event = collector.event("cpu-clock", Unit::Nanoseconds);
    for &(stack, count) in stacks {
        for _ in 0..count {
            collector.add(Sample {
                event,
                task: &Task::default(),
                cpu: None,
                weight: 10,
                stack: stack.as_bytes(),
                truncated: false,
            });
        }
    }
    collector.finish(|letter, frames| frames.push(Frame::named(&char::from(letter).to_string())))
}

fn folded(profile: &Profile) -> String {
    let mut text = Vec::new();
    calltree::folded::write(profile, profile.events()[0].0, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn thinning_keeps_shares_and_ends_with_nothing() {
    let mut profile = profile(&[("am", 800), ("bm", 200), ("c", 1), ("d", 1)]).thinned(0.5);
    assert_eq!(folded(&profile), "d 10\nm;a 4000\nm;b 1000\n");
    for _ in 0..60 {
        profile = profile.thinned(0.9);
    }
    assert!(profile.is_empty() && profile.frames().count() == 0);
}

#[test]
fn a_recursive_call_counts_once_among_neighbours() {
    let profile = profile(&[("afffm", 3), ("fm", 2), ("bfx", 1), ("bm", 9)]);
    let found = Neighbours::of(&profile, profile.events()[0].0, |label| label.name == "f");
    assert_eq!((found.own.samples, found.total.samples), (2, 6));
    let [callers, callees] = [found.callers, found.callees].map(|side| {
        let mut counts = Vec::from_iter(
            side.iter()
                .map(|it| format!("{}{}", it.0.name, it.1.samples)),
        );
        counts.sort();
        counts.join(" ")
    });
    assert_eq!((&*callers, &*callees), ("f3 m5 x1", "a3 b1 f3"));
}

#[test]
fn a_depth_keeps_the_innermost_frames() {
    let mut profile = profile(&[("abm", 1), ("abx", 1), ("c", 1)]);
    profile.limit_depth(2);
    assert_eq!(folded(&profile), "b;a 20\nc 10\n");
}

#[test]
fn a_function_answers_to_the_end_of_its_path() {
    let matches = |typed: &str, name| Names::parse(&[typed.into()]).matches(&Frame::named(name));
    assert!(matches("rebuild_cache", "app::demo::rebuild_cache"));
    assert!(matches(
        "demo::rebuild_cache",
        "app::demo::rebuild_cache::<u8>"
    ));
    assert!(matches(
        "Table::find",
        "db::Table<std::string>::find(int) const"
    ));
    assert!(matches("handle", "main.(*Server).handle"));
    assert!(!matches("cache", "app::rebuild_cache"));
    assert!(!matches("string", "db::find(std::string)"));
    assert!(!matches("cold", "parse.cold"));
}

//! That the sums are right.

use std::io::sink;

use calltree::table::{Cell, Key, Table};
use calltree::{Collector, Frame, Profile, Sample, Task, Unit, html, pprof, svg, top, tree};

use crate::{collect, first, folded_text, profile};

fn rows(profile: &Profile, keys: &[Key]) -> Vec<String> {
    let cell = |cell: &Option<Cell<'_>>| match cell {
        Some(Cell::Text(text)) => text.to_string(),
        Some(Cell::Number(number)) => number.to_string(),
        None => "-".into(),
    };
    let table = Table::new(profile, first(profile), keys, 0.0);
    let names = |cells: &[_]| cells.iter().map(cell).collect::<Vec<_>>().join(" ");
    table
        .rows
        .iter()
        .map(|row| {
            format!(
                "{} {}/{}",
                names(&row.cells),
                row.own.value,
                row.total.value
            )
        })
        .collect()
}

fn outline(lines: &[tree::Line<'_>]) -> String {
    let line = |line: &tree::Line<'_>| {
        format!(
            "{}{}={}",
            ".".repeat(line.depth),
            line.label.name,
            line.total.value
        )
    };
    lines.iter().map(line).collect::<Vec<_>>().join(" ")
}

#[test]
fn periods_weigh_and_recursion_counts_once() {
    let profile = profile(&[
        ("main|a|b|a", 10),
        ("main|a|b|a", 10),
        ("main|a|k:read", 70),
        ("main", 5),
    ]);
    assert_eq!(
        rows(&profile, &[Key::Symbol]),
        ["read 70/70", "a 20/90", "main 5/95", "b 0/20"]
    );
    assert_eq!(
        rows(&profile, &[Key::Module]),
        ["[kernel.kallsyms] 70/70", "/bin/app 25/95"]
    );
    assert_eq!(rows(&profile, &[Key::Cpu, Key::Host]), ["0 - 95/95"]);
}

#[test]
fn events_and_tasks_stay_apart() {
    let profile = collect(&[
        ("cpu-clock", "a", "main|f", 3),
        ("faults", "a", "main|f", 100),
        ("cpu-clock", "b", "main|f", 4),
    ]);
    assert_eq!(
        rows(&profile, &[Key::Symbol, Key::Tid]),
        ["f 101 4/4", "f 100 3/3", "main 101 0/4", "main 100 0/3"]
    );
    let headlines: Vec<_> = profile
        .events()
        .iter()
        .map(|&(event, _)| profile.summary(event).headline())
        .collect();
    assert_eq!(
        headlines,
        [
            "cpu-clock: 7 ns in 2 samples",
            "faults: 100 events in 1 sample"
        ]
    );
}

#[test]
fn a_location_is_named_once_and_its_inlined_calls_are_nodes() {
    let mut collector = Collector::new();
    let event = collector.event("cycles", Unit::Events);
    let task = &Task::default();
    for stack in [&[2, 1][..], &[2, 2, 1], &[1]] {
        collector.add(Sample {
            event,
            task,
            cpu: None,
            weight: 1,
            stack,
            truncated: false,
        });
    }
    let mut asked = Vec::new();
    let profile = collector.finish(|location, frames| {
        asked.push(location);
        let names = if location == 2 {
            &["i:inner", "outer"][..]
        } else {
            &["main"]
        };
        frames.extend(names.iter().map(|name| crate::frame(name)));
    });
    assert_eq!(asked, [1, 2]);
    assert_eq!(
        folded_text(&profile),
        "main 1\nmain;outer;inner 1\nmain;outer;inner;outer;inner 1\n"
    );
}

#[test]
fn what_is_cut_unnamed_or_lost_is_said() {
    let mut profile = profile(&[("...|f|g", 20), ("main|?", 10), ("main|?|g", 30), ("", 40)]);
    profile.lost = 3;
    let text = "app;[no stack] 40\napp;[truncated];f;g 20\napp;main;[libz.so] 10\napp;main;[libz.so];g 30\n";
    assert_eq!(folded_text(&profile), text);
    let notes = [
        "3 records lost",
        "unnamed: 10.00% self, 40.00% total (mostly libz.so: no symbol)",
        "truncated: 20.00%",
    ];
    assert_eq!(profile.summary(first(&profile)).notes(), notes);
    assert!(rows(&profile, &[Key::Line]).contains(&"libz.so+0x40 10/40".into()));
}

#[test]
fn trees_go_both_ways_down_to_a_threshold() {
    let mut profile = profile(&[
        ("main|a|copy", 30),
        ("main|b|copy", 45),
        ("main|b|copy|k:fault", 5),
        ("main|b", 20),
    ]);
    let event = first(&profile);
    assert_eq!(
        outline(&tree::callees(&profile, event, 10.0)),
        "main=100 .b=70 ..copy=50 .a=30 ..copy=30"
    );
    assert_eq!(
        outline(&tree::callers(&profile, event, 25.0)),
        "copy=75 .b=45 ..main=45 .a=30 ..main=30"
    );
    profile.cut_stacks_at(|frame| frame.name() == "copy");
    assert_eq!(
        outline(&tree::callers(&profile, event, 0.0)),
        "copy=80 .b=50 ..main=50 .a=30 ..main=30"
    );
    profile.retain_stacks(|frame| frame.name() == "a");
    assert_eq!(folded_text(&profile), "app;main;a;copy 30\n");
}

#[test]
fn merging_adds_like_to_like() {
    let mut merged = Profile::default();
    merged.merge(profile(&[("main|a", 1)]));
    merged.merge(collect(&[
        ("faults", "app", "main|a", 7),
        ("cpu-clock", "app", "main|b", 2),
        ("cpu-clock", "app", "main|a", 4),
    ]));
    assert_eq!(folded_text(&merged), "app;main;a 5\napp;main;b 2\n");
    assert_eq!(merged.events().len(), 2);
}

#[test]
fn a_comparison_is_normalised_and_matches_names_across_builds() {
    let base = collect(&[
        ("cpu-clock", "v1", "main|parse.isra.0", 500),
        ("cpu-clock", "v1", "main|app::run::h0123456789abcdef", 300),
        ("cpu-clock", "v1", "main|gone.coldstart", 200),
    ]);
    let new = collect(&[
        ("faults", "v2", "main", 1),
        ("cpu-clock", "v2", "main|i:parse", 2),
        ("cpu-clock", "v2", "main|app::run.llvm.42", 8),
    ]);
    let both = new.compare(&base).unwrap();
    assert_eq!(
        folded_text(&both),
        "main;app::run 3 8\nmain;gone.coldstart 2 0\nmain;parse 5 2\n"
    );
    let table = Table::new(&both, first(&both), &[Key::Symbol], 0.0);
    let changes: Vec<_> = table
        .rows
        .iter()
        .map(|row| row.own.change(table.whole))
        .collect();
    assert_eq!(changes, [50.0, -30.0, -20.0, 0.0]);
    let error = collect(&[("cycles", "a", "main", 1)])
        .compare(&base)
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("the base has cpu-clock, and the new one has cycles")
    );
}

#[test]
fn a_bounded_collector_keeps_the_leaders_and_the_total() {
    let mut collector = Collector::bounded(400);
    let event = collector.event("hits", Unit::Samples);
    let name =
        |location: u32, frames: &mut Vec<Frame>| frames.push(Frame::named(&format!("f{location}")));
    for turn in 0..10_000 {
        for id in [1, 1000 + turn] {
            let task = &Task {
                tid: Some(id),
                ..Task::default()
            };
            collector.add(Sample {
                event,
                task,
                cpu: None,
                weight: 1,
                stack: &[id, 0],
                truncated: false,
            });
        }
        collector.name(name);
    }
    let profile = collector.finish(name);
    assert!(profile.frames().count() < 400);
    assert_eq!(profile.summary(event).whole.value, 20_000);
    let tasks = top::tasks(&profile, event, 2);
    assert_eq!(
        (tasks[0].0.tid, tasks[0].1.value, tasks[1].1.value),
        (Some(1), 10_000, 1)
    );
    let stacks = top::stacks(&profile, event, 1, top::Depth { own: 5, kernel: 0 });
    let names: Vec<_> = stacks[0].0.iter().map(|label| &*label.name).collect();
    assert_eq!((names, stacks[0].1.value), (vec!["f1", "f0"], 10_000));
}

#[test]
fn a_bounded_collector_gives_up_only_rare_calls_and_thread_ids() {
    let mut collector = Collector::bounded(2000);
    let event = collector.event("hits", Unit::Samples);
    let name =
        |location: u32, frames: &mut Vec<Frame>| frames.push(Frame::named(&format!("f{location}")));
    let mut add = |comm: &str, tid, stack: &[u32]| {
        let task = &Task {
            comm: comm.into(),
            tid: Some(tid),
            ..Task::default()
        };
        collector.add(Sample {
            event,
            task,
            cpu: Some(tid % 4),
            weight: 1,
            stack,
            truncated: false,
        });
        collector.name(name);
    };
    for turn in 1000..31_000 {
        add("server", 1, &[turn, 1, 0]);
        add("cc", turn, &[3, 2, 0]);
        if turn >= 30_000 {
            add("late", 2, &[5, 4, 0]);
        }
    }
    let profile = collector.finish(name);
    assert!(profile.frames().count() < 500);
    assert!(profile.warnings[0].contains("[other]"));

    let mut folded = Vec::new();
    calltree::folded::write(&profile, event, &mut folded).unwrap();
    let folded = String::from_utf8(folded).unwrap();
    let under = |start: &str| -> u64 {
        let lines = folded.lines().filter(|line| line.starts_with(start));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    };
    let sums = ["server;f0;f1;", "cc;f0;f2;f3 ", "late;f0;f4;f5 "].map(under);
    assert_eq!(sums, [30_000, 30_000, 1000]);
    assert_eq!(
        top::unranked(&profile, event).samples,
        under("server;f0;f1;[other] ")
    );
    let tasks = top::tasks(&profile, event, 2);
    let tasks = Vec::from_iter(tasks.iter().map(|it| (it.0.tid, it.1.value)));
    assert_eq!(tasks, [(Some(1), 30_000), (Some(2), 1000)]);
    let stacks = top::stacks(&profile, event, 2, top::Depth { own: 5, kernel: 0 });
    let leaves = Vec::from_iter(stacks.iter().map(|it| (&*it.0[0].name, it.1.value)));
    assert_eq!(leaves, [("f3", 30_000), ("f5", 1000)]);
}

#[test]
fn a_very_deep_stack_needs_no_deep_stack_of_ours() {
    let work = || {
        let stack = ["a|b"; 10_000].join("|");
        let profile = profile(&[(&stack, 9)]);
        let event = first(&profile);
        assert_eq!(rows(&profile, &[Key::Symbol]), ["b 9/9", "a 0/9"]);
        assert_eq!(tree::callees(&profile, event, 0.0).len(), 20_000);
        assert_eq!(
            tree::callers(&profile.compare(&profile).unwrap(), event, 0.0).len(),
            20_000
        );
        assert_eq!(
            folded_text(&profile),
            format!("app;{} 9\n", stack.replace('|', ";"))
        );
        svg::write(&profile, event, sink()).unwrap();
        html::write(&profile, sink()).unwrap();
        pprof::write(&profile, sink()).unwrap();
    };
    std::thread::Builder::new()
        .stack_size(1 << 20)
        .spawn(work)
        .unwrap()
        .join()
        .unwrap();
}

//! The flame graphs, in Chromium. Each test runs the scenario of its name in `page.mjs`.

use std::fs::File;

use calltree::{Profile, html, svg, tree};

use crate::{HOSTILE, collect, first, hostile, profile};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/page.mjs");

fn drive(profile: &Profile, file: &str, arguments: &[&str]) -> String {
    let folder = testkit::scratch();
    let path = folder.path().join(file);
    let out = std::io::BufWriter::new(File::create(&path).unwrap());
    let written = if file.ends_with(".svg") {
        svg::write(profile, first(profile), out)
    } else {
        html::write(profile, out)
    };
    written.unwrap();
    testkit::browser::drive(&path, SCRIPT, arguments)
}

fn two_threads() -> Profile {
    collect(&[
        ("cpu-clock", "one", "main|alpha|i:copy", 50_000_000),
        ("cpu-clock", "one", "main|beta|beta|copy", 10_000_000),
        ("cpu-clock", "one", "main|beta|k:read", 20_000_000),
        ("cpu-clock", "two", "main|gamma", 20_000_000),
        ("faults", "two", "main|touch", 7),
    ])
}

#[track_caller]
fn passes(profile: &Profile, scenario: &str) {
    assert_eq!(drive(profile, "page.html", &[scenario]), "done\n");
}

#[test]
fn explore() {
    testkit::require_browser!();
    passes(&two_threads(), "explore");
}

#[test]
fn the_address_holds_the_view() {
    testkit::require_browser!();
    passes(&two_threads(), "address");
}

#[test]
fn inverting_keeps_the_zoom() {
    testkit::require_browser!();
    passes(&two_threads(), "zoom");
}

#[test]
fn search_reaches_every_match() {
    testkit::require_browser!();
    let profile = profile(&[
        ("main|a|malloc", 300_000),
        ("main|b|realloc", 100_000),
        ("main|c", 599_998),
        ("main|c|rare", 1),
        ("main|c|rare|alloc_tiny", 1),
    ]);
    passes(&profile, "search");
}

#[test]
fn callers_are_those_of_the_command() {
    testkit::require_browser!();
    let mut profile = profile(&[
        ("main|fresh_buffer|memset", 10),
        ("main|fresh_buffer|memset|k:fault", 60),
        ("main|clear|memset", 20),
        ("main|clear|memset|memset", 10),
        ("main|other", 100),
    ]);
    let shown = drive(&profile, "page.html", &["callers"]);
    profile.cut_stacks_at(|frame| frame.name() == "memset");
    let lines = tree::callers(&profile, first(&profile), 0.0);
    let mut callers: Vec<_> = (lines.iter().filter(|line| line.depth == 1))
        .map(|line| {
            format!(
                "{} {:.2}%",
                line.label.name,
                line.total.percent(lines[0].total)
            )
        })
        .collect();
    callers.sort();
    assert_eq!(shown.trim(), callers.join(", "));
    assert!(shown.contains("fresh_buffer 70.00%"));
}

#[test]
fn a_comparison_matches_threads_by_name() {
    testkit::require_browser!();
    let base = collect(&[
        ("cpu-clock", "old", "main|gone", 40),
        ("cpu-clock", "same", "main|a", 30),
        ("cpu-clock", "same", "main|b", 30),
    ]);
    let new = collect(&[
        ("cpu-clock", "same", "main|a", 45),
        ("cpu-clock", "same", "main|b", 45),
        ("cpu-clock", "fresh", "main|c", 10),
    ]);
    passes(&new.compare(&base).unwrap(), "threads");
}

#[test]
fn narrow_windows_and_long_names_hide_nothing() {
    testkit::require_browser!();
    let arguments = ["std::basic_string<char, std::char_traits<char> >"; 4].join(", ");
    let long = format!("store::Table<{arguments}>::lookup({arguments}) const");
    let stack = format!("main|{long}");
    let profile = profile(&[
        ("main|perfwhen::demo::workload::rebuild_cache", 20),
        (&stack, 80),
    ]);
    let both = profile.compare(&profile).unwrap();
    assert_eq!(drive(&both, "page.html", &["narrow"]).trim(), long);
}

#[test]
fn a_cut_off_file_says_so() {
    testkit::require_browser!();
    let mut page = Vec::new();
    html::write(&two_threads(), &mut page).unwrap();
    let folder = testkit::scratch();
    let path = folder.path().join("cut.html");
    std::fs::write(&path, &page[..page.len() / 2]).unwrap();
    let heading = testkit::browser::drive(&path, SCRIPT, &["heading"]);
    assert_eq!(heading, "This file is cut off\n");
}

#[test]
fn compare() {
    testkit::require_browser!();
    let base = profile(&[("main|gone", 500), ("main|kept", 500)]);
    let both = profile(&[("main|kept", 1), ("main|new", 3)])
        .compare(&base)
        .unwrap();
    passes(&both, "compare");
}

#[test]
fn names_stay_text() {
    testkit::require_browser!();
    for (file, scenario) in [("page.html", "names"), ("picture.svg", "picture")] {
        let shown = drive(&hostile(), file, &[scenario]);
        for name in HOSTILE.iter().filter(|name| !name.contains('\x1b')) {
            assert!(shown.contains(name), "{name} is not in {shown}");
        }
        assert!(
            shown.contains(r"bell\u{7}\u{1b}[2J\nnext\u{202e}"),
            "{shown}"
        );
    }
}

#[test]
fn large_and_deep() {
    testkit::require_browser!();
    let mut stacks: Vec<_> = (0..100_000)
        .map(|n| {
            (
                format!("main|a{}|b{}|c{}", n / 2500, n / 50 % 50, n % 50),
                1,
            )
        })
        .collect();
    stacks.push((["deep"; 10_000].join("|") + "|bottom", 100_000));
    let stacks: Vec<_> = stacks
        .iter()
        .map(|(stack, weight)| (stack.as_str(), *weight))
        .collect();
    passes(&profile(&stacks), "large");
}

#[test]
fn empty() {
    testkit::require_browser!();
    assert_eq!(
        drive(&Profile::default(), "page.html", &["notes"]),
        "There are no samples.\n"
    );
}

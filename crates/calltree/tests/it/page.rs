//! The flame graphs, in Chromium. Each test runs the scenario of its name in `page.mjs`.

use std::fs::File;

use calltree::{Profile, html, svg};

use crate::{HOSTILE, collect, first, hostile, profile};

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
    testkit::browser::drive(
        &path,
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/page.mjs"),
        arguments,
    )
}

#[test]
fn explore() {
    testkit::require_browser!();
    let profile = collect(&[
        ("cpu-clock", "one", "main|alpha|i:copy", 50_000_000),
        ("cpu-clock", "one", "main|beta|beta|copy", 10_000_000),
        ("cpu-clock", "one", "main|beta|k:read", 20_000_000),
        ("cpu-clock", "two", "main|gamma", 20_000_000),
        ("faults", "two", "main|touch", 7),
    ]);
    assert_eq!(drive(&profile, "page.html", &["explore"]), "done\n");
}

#[test]
fn compare() {
    testkit::require_browser!();
    let base = profile(&[("main|gone", 500), ("main|kept", 500)]);
    let both = profile(&[("main|kept", 1), ("main|new", 3)])
        .compare(&base)
        .unwrap();
    assert_eq!(drive(&both, "page.html", &["compare"]), "done\n");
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
    assert_eq!(drive(&profile(&stacks), "page.html", &["large"]), "done\n");
}

#[test]
fn empty() {
    testkit::require_browser!();
    assert_eq!(
        drive(&Profile::default(), "page.html", &["notes"]),
        "There are no samples.\n"
    );
}

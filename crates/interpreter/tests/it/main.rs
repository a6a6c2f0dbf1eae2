//! Each version of CPython, against its own headers and its own idea of lines.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use interpreter::{Finder, Layout, LineTable};

fn output(python: &str, script: &str) -> String {
    let output = Command::new(python).args(["-c", script]).output().unwrap();
    assert!(output.status.success(), "{python}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn layout_of_running(python: &str) -> Layout {
    let mut child = Command::new(python)
        .args(["-c", "import sys; print(flush=True); sys.stdin.read()"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next();
    let sightings = Finder::default().in_process(child.id());
    child.wait().unwrap();
    assert_eq!(sightings.len(), 1, "{python}: {sightings:?}");
    *sightings[0].layout().unwrap()
}

#[test]
fn layouts_agree_with_each_versions_headers() {
    testkit::require_programs!("cc");
    let folder = testkit::scratch();
    for python in testkit::pythons() {
        let include = output(
            python,
            "import sysconfig; print(sysconfig.get_path('include'), end='')",
        );
        let source = include_str!("offsets.c");
        let program = testkit::compile_c(folder.path(), "offsets", source, &["-w", "-I", &include]);
        let printed = Command::new(program).output().unwrap().stdout;
        let mut expected = Vec::from_iter(str::from_utf8(&printed).unwrap().lines());

        let derived = ["minor_version", "frame_bytes", "code_bytes"];
        let ours = format!("{:#?}", layout_of_running(python)).replace([':', ','], "");
        let ours = ours.lines().filter_map(|line| line.strip_prefix("    "));
        let mut ours =
            Vec::from_iter(ours.filter(|line| !derived.iter().any(|it| line.starts_with(it))));
        for offsets in [&mut ours, &mut expected] {
            offsets.retain(|line| !line.ends_with(" 0"));
            offsets.sort_unstable();
        }
        assert_eq!(ours, expected, "{python}");
    }
}

#[test]
fn lines_agree_with_each_versions_own() {
    for python in testkit::pythons() {
        let printed = output(python, include_str!("lines.py"));
        assert!(printed.lines().count() > 200);
        for function in printed.lines() {
            let mut numbers = function.split(' ').map(|it| it.parse::<u32>().unwrap());
            let mut next = || numbers.next().unwrap();
            let minor = next() as u8;
            let first_line = next() as i32;
            let bytes = Vec::from_iter((0..next()).map(|_| next() as u8));
            let whole = LineTable::parse(minor, first_line, &bytes, true);
            let half = LineTable::parse(minor, first_line, &bytes[..bytes.len() / 2], false);
            for (offset, line) in (0..).step_by(2).zip(numbers) {
                assert_eq!(
                    whole.line(offset).unwrap_or(0),
                    line,
                    "{python} at {offset}: {function}"
                );
                assert!(
                    half.line(offset).is_none_or(|it| it == line),
                    "{python}: {function}"
                );
            }
        }
    }
}

#[test]
fn other_programs_hold_no_interpreter() {
    assert!(Finder::default().in_process(std::process::id()).is_empty());
}

//! Python's frames, from each real interpreter, in each command that takes stacks.

mod builds;
mod record;
mod watches;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use testkit::TempDir;

use crate::common::{Run, Running, Value, perfwhen_in, symbols};

const SCENES: &str = include_str!("scenes.py");
/// Stripped, and without frame pointers.
const SYSTEM_PYTHON: &str = "/usr/bin/python3";

macro_rules! require_python {
    () => {
        testkit::require_root!();
        testkit::require_programs!(SYSTEM_PYTHON);
    };
}
use require_python;

/// A folder that holds `scenes.py`.
fn stage() -> TempDir {
    let folder = testkit::scratch();
    std::fs::write(folder.path().join("scenes.py"), SCENES).unwrap();
    folder
}

/// The number of the line that ends in `# line: LABEL`.
fn line(label: &str) -> u64 {
    let comment = format!("# line: {label}");
    SCENES
        .lines()
        .position(|it| it.ends_with(&comment))
        .unwrap() as u64
        + 1
}

/// Starts a scene that prints a line once it is under way.
fn start(folder: &Path, python: &str, scene: &str) -> Running {
    let mut command = Command::new(python);
    let mut running = command
        .args(["scenes.py", scene, "0.1", "at-once"])
        .current_dir(folder)
        .start();
    BufReader::new(running.child().stdout.as_mut().unwrap())
        .lines()
        .next();
    running
}

/// The samples of `record` with these arguments.
fn record(folder: &Path, arguments: &str) -> Vec<Value> {
    perfwhen_in(folder, &format!("record {arguments}"))
        .run()
        .succeeds();
    perfwhen_in(folder, "script --json")
        .run()
        .succeeds()
        .json("sample")
}

/// The name and the line of each of an object's Python frames, innermost first.
fn python_frames(object: &Value) -> Vec<(&str, u64)> {
    let stack = object["stack"].as_array().into_iter().flatten();
    let frames = stack.filter(|frame| frame["runtime"] == "python");
    frames
        .map(|it| {
            (
                it["symbol"].as_str().unwrap_or("?"),
                it["line"].as_u64().unwrap_or(0),
            )
        })
        .collect()
}

/// Whether a stack has a function of this name, which may be qualified.
fn has(object: &Value, name: &str) -> bool {
    symbols(object)
        .iter()
        .any(|it| it.rsplit('.').next() == Some(name))
}

fn within<'a>(objects: &'a [Value], name: &str) -> Vec<&'a Value> {
    objects.iter().filter(|it| has(it, name)).collect()
}

/// Asserts that most of `objects` are in the scene `calls`, each with exactly its frames.
#[track_caller]
fn assert_calls(objects: &[Value], python: &str) {
    let inside = within(objects, "spin");
    assert!(
        inside.len() >= 20 && inside.len() * 2 > objects.len(),
        "{python}: {} of {}",
        inside.len(),
        objects.len()
    );
    let is_qualified = !python.ends_with("3.9") && !python.ends_with("3.10");
    let price = if is_qualified { "Shop.price" } else { "price" };
    let callers = [
        (price, line("price")),
        ("größe_計算", line("unicode")),
        ("calls", line("calls")),
    ];
    for object in &inside {
        let frames = python_frames(object);
        assert_eq!(frames[1..4], callers, "{python}");
        assert_eq!(
            frames.last(),
            Some(&("<module>", line("module"))),
            "{python}"
        );
        let stack = object["stack"].as_array().unwrap();
        let innermost = stack.iter().find(|it| it["runtime"] == "python").unwrap();
        assert!(innermost["file"].as_str().unwrap().ends_with("scenes.py"));
    }
    let in_loop = inside
        .iter()
        .filter(|it| python_frames(it)[0] == ("spin", line("spin")));
    assert!(in_loop.count() * 2 > inside.len(), "{python}");
}

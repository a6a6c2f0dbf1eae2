//! `record`, and what a recording keeps.

use std::process::Command;

use testkit::{pythons, require_programs};

use super::*;
use crate::common::unprivileged;

const TOGETHER: &str = "[python frames together]";

fn scene(python: &str, options: &str, scene: &str) -> Vec<Value> {
    record(
        stage().path(),
        &format!("-e cpu-clock -F 1000 {options} -- {python} scenes.py {scene}"),
    )
}

#[test]
fn frames_stand_in_their_places_among_whole_native_ones() {
    require_python!();
    for python in pythons() {
        let samples = scene(python, "--call-graph dwarf", "calls 0.3");
        assert_calls(&samples, python);
        let inside = within(&samples, "spin");
        let placed = Vec::from_iter(inside.iter().filter(|it| !has(it, TOGETHER)));
        assert!(
            placed.len() * 10 >= inside.len() * 9,
            "{python}: {}",
            inside[0]
        );
        for sample in placed {
            let names = symbols(sample);
            let at = |name: &str| names.iter().position(|it| *it == name).unwrap();
            // `sorted` is native, and calls the interpreter again.
            let loops = |part: &[&str]| {
                part.iter()
                    .filter(|it| it.starts_with("_PyEval_EvalFrameDefault"))
                    .count()
            };
            assert_eq!(loops(&names[..at("spin")]), 1, "{names:?}");
            assert_eq!(loops(&names[at("größe_計算")..at("calls")]), 1, "{names:?}");
            assert_eq!(loops(&names[at("<module>")..at("_start")]), 0, "{names:?}");
        }
    }
}

#[test]
fn frames_stand_together_and_marked_where_native_ones_are_missing() {
    require_python!();
    let samples = scene(SYSTEM_PYTHON, "--call-graph dwarf,64", "calls 0.2");
    assert_calls(&samples, SYSTEM_PYTHON);
    for sample in within(&samples, "spin") {
        let names = symbols(sample);
        let spin = names.iter().position(|it| *it == "spin").unwrap();
        assert_eq!(names[spin + 3..spin + 6], ["calls", "<module>", TOGETHER]);
    }
}

#[test]
fn each_thread_has_its_own_frames() {
    require_python!();
    for python in pythons() {
        let samples = scene(python, "-g", "threads 0.2");
        for (name, is_main) in [("in_main", true), ("in_thread", false)] {
            let inside = within(&samples, name);
            assert!(inside.len() >= 20, "{python} {name}: {}", inside.len());
            assert!(
                inside.iter().all(|it| (it["pid"] == it["tid"]) == is_main),
                "{python}"
            );
        }
    }
}

#[test]
fn a_coroutine_has_those_that_await_it_also_while_it_is_cancelled() {
    require_python!();
    for python in pythons() {
        let samples = scene(python, "-g", "coroutines 0.2");
        let inside = within(&samples, "spin");
        assert!(inside.iter().all(|it| has(it, "handler")), "{python}");
        // Before 3.11, a coroutine that passes an exception on has no link to its caller.
        let is_linked = |it: &&Value| {
            has(it, "run_forever") || python_frames(it)[1] == ("inner", line("cancelled"))
        };
        assert!(inside.iter().all(is_linked), "{python}");
        for label in ["awaited", "cancelled"] {
            let there = inside
                .iter()
                .filter(|it| python_frames(it)[1].1 == line(label));
            assert!(there.count() >= 20, "{python} {label}");
        }
    }
}

#[test]
fn a_forked_worker_that_has_exited_has_frames() {
    require_python!();
    for python in pythons() {
        let samples = scene(python, "-g", "forks 0.06");
        let inside = within(&samples, "worker");
        assert!(
            inside.len() >= 20 && inside[0]["pid"] != samples[0]["pid"],
            "{python}"
        );
    }
}

#[test]
fn code_at_a_reused_address_never_has_the_name_or_line_of_the_old() {
    require_python!();
    for python in pythons() {
        let samples = scene(python, "-g", "reused 0.4");
        for (callee, line) in [("even", 102), ("odd", 103)] {
            let mut names = Vec::new();
            for sample in within(&samples, callee) {
                let stack = sample["stack"].as_array().unwrap().iter();
                let made = stack.filter(|it| it["file"] == "made" || it["file"] == "make");
                let [made] = Vec::from_iter(made)[..] else {
                    panic!("{python}: {sample}")
                };
                assert!(
                    made["symbol"] == made["file"] && made["line"] == line,
                    "{python}: {made}"
                );
                names.push(made["symbol"].as_str().unwrap());
            }
            assert!(
                names.contains(&"made") && names.contains(&"make"),
                "{python}"
            );
        }
    }
}

#[test]
fn a_very_deep_stack_keeps_its_inner_frames_and_says_so() {
    require_python!();
    let samples = scene(SYSTEM_PYTHON, "-g", "deep 0.2");
    let inside = within(&samples, "spin");
    assert!(inside.len() >= 20);
    assert!(
        inside
            .iter()
            .all(|it| python_frames(it).len() == 511 && has(it, "[python frames cut]"))
    );
}

#[test]
fn damaged_links_give_no_frames() {
    require_python!();
    require_programs!("cpython3.11");
    let samples = scene("cpython3.11", "-g", "damaged 0.4");
    assert!(samples.len() > 200);
    // Only an instant in which the link is not yet damaged has any.
    let inside = within(&samples, "victim");
    assert!(
        inside
            .iter()
            .all(|it| has(it, "<module>") && !has(it, "spin")),
        "{}",
        inside[0]
    );
}

#[test]
fn a_thread_that_runs_during_anothers_finalizer_is_not_collecting() {
    require_python!();
    for python in pythons() {
        let samples = scene(python, "-g", "finalizer 0.1");
        let inside = within(&samples, "spin");
        assert!(
            inside.len() >= 20 && !inside.iter().any(|it| has(it, "[garbage collection]")),
            "{python}"
        );
    }
}

#[test]
fn tracepoints_counters_and_waits_have_frames() {
    require_python!();
    let folder = stage();
    let run = |options, scene| record(folder.path(), &format!("-g {options} -- sh -c {scene}"));
    std::fs::write(
        folder.path().join("run"),
        format!("exec {SYSTEM_PYTHON} scenes.py $1 0.1"),
    )
    .unwrap();
    // The shell's child inherits its events before there is an interpreter.
    std::fs::write(folder.path().join("writes"), "sh run writes; true").unwrap();
    std::fs::write(folder.path().join("serves"), "sh run gil_asleep; true").unwrap();

    let calls = run("-e syscalls:sys_enter_getppid", ".${IFS}./writes");
    let logged = calls
        .iter()
        .filter(|it| python_frames(it).first() == Some(&("writes.<locals>.log", line("log"))));
    assert_eq!(logged.count(), 100);
    for options in ["-e context-switches -c 1", "--offcpu"] {
        let waits = run(options, ".${IFS}./serves");
        let polls = waits
            .iter()
            .filter(|it| python_frames(it).first() == Some(&("serve", line("poll"))));
        assert!(polls.count() >= 150, "{options}");
    }
}

#[test]
fn a_running_process_has_frames_from_its_first_sample_or_while_it_sleeps() {
    require_python!();
    let folder = stage();
    for python in pythons() {
        let mut busy = start(folder.path(), python, "forever");
        let samples = record(
            folder.path(),
            &format!("-g -e cpu-clock -F 2000 --duration 300ms -p {}", busy.pid()),
        );
        assert_calls(&samples, python);
        assert!(has(&samples[0], "forever"), "{python}: {}", samples[0]);
    }
    let mut sleeper = start(folder.path(), SYSTEM_PYTHON, "asleep");
    crate::common::wait_until("it sleeps", || {
        let samples = record(
            folder.path(),
            &format!("--offcpu --duration 100ms -p {}", sleeper.pid()),
        );
        matches!(&samples[..], [only] if python_frames(only) == [("asleep", line("asleep")), ("<module>", line("module"))])
    });
}

#[test]
fn perf_reads_the_recording_and_a_report_names_python_functions() {
    require_python!();
    require_programs!("perf");
    let folder = stage();
    let samples = record(
        folder.path(),
        &format!("--call-graph dwarf -F 500 -- {SYSTEM_PYTHON} scenes.py calls 0.2"),
    );
    std::fs::remove_file(folder.path().join("scenes.py")).unwrap();
    let folded = perfwhen_in(folder.path(), "report --format folded")
        .run()
        .succeeds();
    assert!(
        folded.stdout.contains(";größe_計算;Shop.price;spin"),
        "{}",
        folded.stdout
    );

    let mut perf = Command::new("perf");
    let script = perf
        .args(["script", "-F", "tid,ip,sym"])
        .current_dir(folder.path())
        .run()
        .succeeds();
    assert_eq!(
        script.stdout.split_terminator("\n\n").count(),
        samples.len()
    );
    assert!(script.stdout.matches("Py_RunMain").count() >= within(&samples, "spin").len() / 2);
}

#[test]
fn no_interpreter_leaves_the_frames_out() {
    require_python!();
    let samples = scene(SYSTEM_PYTHON, "-g --no-interpreter", "calls 0.1");
    assert!(samples.len() >= 20 && samples.iter().all(|it| python_frames(it).is_empty()));
}

#[test]
fn without_privileges_trampolines_unwind_to_the_end() {
    testkit::require_perf!();
    for python in ["cpython3.12", "cpython3.13", "cpython3.14"] {
        require_programs!(python);
        let folder = stage();
        // The interpreter's own folder may be closed to other users.
        let home = builds::copy_of(python, folder.path());
        let words = format!(
            "record --call-graph dwarf -F 500 -- {home}/bin/python3 -X perf scenes.py calls 0.2 at-once"
        );
        unprivileged(folder.path(), &words).run().succeeds();
        let samples = perfwhen_in(folder.path(), "script --json")
            .run()
            .succeeds()
            .json("sample");
        _ = std::fs::remove_file(format!("/tmp/perf-{}.map", samples[0]["pid"]));
        let has_start =
            |sample: &Value, start| symbols(sample).iter().any(|it| it.starts_with(start));
        let inside = Vec::from_iter(samples.iter().filter(|it| has_start(it, "py::spin:")));
        let is_whole = |it: &&&Value| {
            has_start(it, "py::<module>:") && has(it, "_start") && it["truncated"] != true
        };
        assert!(
            inside.len() >= 20 && inside.iter().filter(is_whole).count() + 2 >= inside.len(),
            "{python}: {}",
            inside[0]
        );
    }
}

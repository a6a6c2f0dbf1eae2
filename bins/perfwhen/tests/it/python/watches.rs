//! `hrtimer` and `why`.

use testkit::pythons;

use super::*;

fn watch(folder: &Path, arguments: &str, kind: &str) -> Vec<Value> {
    perfwhen_in(folder, arguments).run().succeeds().json(kind)
}

#[test]
fn hits_that_the_kernel_judges_have_frames() {
    require_python!();
    let _alone = testkit::exclusive_cpus();
    let folder = stage();
    for python in pythons() {
        let mut busy = start(folder.path(), python, "forever");
        let arguments = format!(
            "hrtimer -g --json --period 1ms --duration 400ms pid=={}",
            busy.pid()
        );
        assert_calls(&watch(folder.path(), &arguments, "hit"), python);
    }
}

#[test]
fn a_tasks_hits_have_frames_and_so_has_their_replay() {
    require_python!();
    let folder = stage();
    let arguments = format!(
        "hrtimer -g --json --period 2ms --record ticks 1 -- {SYSTEM_PYTHON} scenes.py calls 0.3"
    );
    assert_calls(&watch(folder.path(), &arguments, "hit"), SYSTEM_PYTHON);
    assert_calls(
        &watch(folder.path(), "hrtimer --json -i ticks 1", "hit"),
        SYSTEM_PYTHON,
    );
}

#[test]
fn a_watch_that_sleeps_finds_an_interpreter_that_starts_later() {
    require_python!();
    let _alone = testkit::exclusive_cpus();
    let folder = stage();
    let home = builds::copy_of(SYSTEM_PYTHON, folder.path());
    let arguments =
        "hrtimer -g --json --period 20ms --max-hits 1 --duration 20 --metrics ready comm==\"late\"";
    let watch = perfwhen_in(folder.path(), arguments).start();
    crate::common::wait_until("the watch has started", || {
        folder.path().join("ready").exists()
    });
    let script = "import time\ntime.sleep(.5)\nopen('/proc/self/comm', 'w').write('late')\ndef rare():\n while 1: pass\nrare()";
    let _late = Command::new(format!("{home}/bin/python3"))
        .args(["-S", "-c", script])
        .start();
    let hits = watch.wait().json("hit");
    assert_eq!(
        python_frames(&hits[0]).last().map(|it| it.0),
        Some("<module>"),
        "{}",
        hits[0]
    );
}

/// The longest record of `kind` from `why` about the scene's main thread.
fn worst(python: &str, scene: &str, kind: &str) -> Value {
    let mut stalls = watch(
        stage().path(),
        &format!("why --json -- {python} scenes.py {scene} at-once"),
        kind,
    );
    stalls.retain(|it| it["pid"] == it["tid"] && has(it, "serve"));
    let length = |it: &Value| {
        it["parts"]
            .as_object()
            .unwrap()
            .values()
            .filter_map(Value::as_u64)
            .sum::<u64>()
    };
    stalls
        .into_iter()
        .max_by_key(length)
        .unwrap_or_else(|| panic!("{python} {scene}: no {kind}"))
}

#[track_caller]
fn assert_blames_the_holder(stall: &Value) {
    assert_eq!(stall["cause"], "lock", "{stall}");
    assert!(has(stall, "[waiting for the GIL]"), "{stall}");
    let holder = &stall["culprits"][0];
    assert!(
        holder["pid"] == stall["pid"] && holder["tid"] != stall["tid"],
        "{stall}"
    );
    assert!(
        python_frames(holder)
            .iter()
            .any(|it| it.0.ends_with("compress") && it.1 == line("compress")),
        "{stall}"
    );
}

#[test]
fn a_wait_for_the_gil_is_a_lock_whose_culprit_is_the_holder() {
    require_python!();
    let _alone = testkit::exclusive_cpus();
    for python in pythons().into_iter().filter(|it| !it.ends_with('t')) {
        assert_blames_the_holder(&worst(python, "gil_busy 0.2", "stall"));
    }
}

#[test]
fn a_holder_that_sleeps_with_the_gil_is_named_before_it_lets_go() {
    require_python!();
    let _alone = testkit::exclusive_cpus();
    assert_blames_the_holder(&worst(SYSTEM_PYTHON, "gil_asleep 0.3", "stall"));
    assert_blames_the_holder(&worst(SYSTEM_PYTHON, "gil_asleep 2", "stall_open"));
}

#[test]
fn a_culprit_that_is_no_target_has_frames_and_they_give_its_place() {
    require_python!();
    testkit::require_programs!("flock");
    let _alone = testkit::exclusive_cpus();
    let folder = stage();
    std::fs::write(
        folder.path().join("wait"),
        "for i in $(seq 12); do flock ledger true; sleep 0.07; done",
    )
    .unwrap();
    let _holder = start(folder.path(), SYSTEM_PYTHON, "lends");
    let ran = perfwhen_in(folder.path(), "why -- sh wait")
        .run()
        .succeeds();
    let is_summed_up = |line: &str| line.contains("lock, flock") && line.ends_with("settle");
    assert!(ran.stdout.lines().any(is_summed_up), "{}", ran.stdout);
}

#[test]
fn a_collection_is_plain_to_see() {
    require_python!();
    let _alone = testkit::exclusive_cpus();
    for python in pythons().into_iter().filter(|it| !it.ends_with('t')) {
        let stalls = watch(
            stage().path(),
            &format!("why --json -- {python} scenes.py collection 0 at-once"),
            "stall",
        );
        let tidying = within(&stalls, "tidy");
        assert!(
            tidying.iter().any(|it| has(it, "[garbage collection]")),
            "{python}: {stalls:?}"
        );
    }
}

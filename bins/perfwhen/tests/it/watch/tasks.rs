//! Task and cgroup targets, with and without root.

use std::io::Write;
use std::process::Stdio;

use super::*;
use crate::common::{Run, unprivileged};

const FAULTS: &str = "hrtimer -e page-faults --period 5ms -g --json page_faults>20";

macro_rules! user_lab {
    () => {{
        testkit::require!(testkit::paranoid() <= 2, "kernel.perf_event_paranoid <= 2");
        testkit::require_programs!("cc");
        Lab::new()
    }};
}

fn distinct(objects: &[Value], field: &str) -> usize {
    objects
        .iter()
        .map(|object| number(object, field))
        .collect::<std::collections::BTreeSet<_>>()
        .len()
}

#[test]
fn without_root_a_command_its_threads_and_its_children_are_followed() {
    let lab = user_lab!();
    let steps = "spin=100 faults=150 thread spin=100 faults=150 fork spin=100 faults=150";
    let ran = unprivileged(
        lab.path(),
        &format!("{FAULTS} -- ./phases cpu={} {steps}", lab.cpu),
    )
    .run()
    .succeeds();
    let hits = ran.json("hit");
    assert!(
        count_in(&hits, "faults") >= 9 && count_in(&hits, "spin") <= 3,
        "{}",
        ran.stdout
    );
    assert_eq!((distinct(&hits, "pid"), distinct(&hits, "tid")), (2, 3));
    assert_eq!(summary(&ran)["evaluated"], "user");
}

#[test]
fn threads_that_already_run_and_later_ones_are_covered_until_the_process_ends() {
    let lab = user_lab!();
    let mut workload = testkit::unprivileged(lab.file("phases"), lab.path());
    let steps = format!(
        "cpu={} thread name=ready wait faults=200 thread faults=200",
        lab.cpu
    );
    let mut workload = workload
        .args(steps.split(' '))
        .stdin(Stdio::piped())
        .start();
    let pid = workload.pid();
    wait_until("the thread", || {
        std::fs::read_dir(format!("/proc/{pid}/task"))
            .unwrap()
            .count()
            == 2
    });
    let log = File::create(lab.file("log")).unwrap();
    let mut watch = unprivileged(lab.path(), &format!("{FAULTS} -v -p {pid}"));
    let watch = watch.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    lab.wait_for("log", "at each tick");
    workload
        .child()
        .stdin
        .take()
        .unwrap()
        .write_all(b"\n")
        .unwrap();
    let hits = Ran::from(watch.wait_with_output().unwrap())
        .succeeds()
        .json("hit");
    assert_eq!((distinct(&hits, "pid"), distinct(&hits, "tid")), (1, 2));
    assert!(count_in(&hits, "faults") >= 6);
}

#[test]
fn ticks_hidden_in_the_kernel_are_judged_by_their_mean() {
    testkit::require!(testkit::paranoid() == 2, "kernel.perf_event_paranoid = 2");
    let lab = user_lab!();
    let words = format!(
        "hrtimer --period 2ms -v --json period>8ms -- ./phases cpu={} repeat=6 kernel=60 spin=10",
        lab.cpu
    );
    let ran = unprivileged(lab.path(), &words).run().succeeds();
    let mut long = all_ticks(&ran);
    long.retain(|tick| number(tick, "period_ns") > 8 * MS);
    assert_most(&long, 3, |tick| {
        tick["type"] == "tick" && number(tick, "periods") >= 4
    });

    unprivileged(lab.path(), "hrtimer -e cs --period 5ms cs==0 -- true")
        .run()
        .exits(1, "perf_event_paranoid");
    unprivileged(lab.path(), "irq-off")
        .run()
        .exits(1, "perf_event_paranoid");
}

#[test]
fn a_task_does_not_tick_while_it_sleeps_and_each_spin_is_an_incident() {
    let lab = user_lab!();
    let words = format!(
        "hrtimer --period 2ms --json 1 -- ./phases cpu={} repeat=3 spin=40 sleep=300",
        lab.cpu
    );
    let ran = unprivileged(lab.path(), &words).run().succeeds();
    assert!(number(&summary(&ran), "observed_ns") < 300 * MS);
    assert!(
        (3..=5).contains(&ran.json("incident").len()),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_failed_command_gives_its_status_after_the_results() {
    let lab = user_lab!();
    let ran = unprivileged(lab.path(), "hrtimer --period 5ms --json 1 -- false")
        .run()
        .exits(1, "");
    assert_eq!(summary(&ran)["lost"], 0);
    unprivileged(lab.path(), "hrtimer --period 5ms 1 -- ./absent")
        .run()
        .exits(1, "command not found");
}

#[test]
fn too_little_locked_memory_or_too_few_descriptors_say_what_to_change() {
    let lab = user_lab!();
    testkit::require_programs!("prlimit");
    drop(unprivileged(lab.path(), ""));
    let limited = |limit: &str, words: &str| {
        let mut command = testkit::unprivileged("/usr/bin/prlimit", lab.path());
        command
            .args([limit, "./perfwhen", "hrtimer", "-F", "100"])
            .args(words.split(' '))
            .run()
    };
    limited("--memlock=0", "-m 1G 1 -- true").exits(1, "perf_event_mlock_kb");
    limited(
        "--nofile=12",
        "-e page-faults,minor-faults,major-faults 1 -- true",
    )
    .exits(1, "ulimit -n");
    // The default sizes shrink to fit.
    limited("--memlock=0", "--call-graph dwarf 1 -- true").succeeds();
}

/// A new cgroup in the hierarchy that perf events use.
fn new_cgroup(name: &str) -> Option<PathBuf> {
    let root = session::Cgroup::hierarchy().ok()?;
    let group = root.join(format!("perfwhen-test-{name}-{}", std::process::id()));
    std::fs::create_dir(&group).ok().map(|()| group)
}

#[test]
fn a_cgroups_wait_for_a_cpu_does_not_end_an_incident_but_its_sleep_does() {
    let lab = root_lab!();
    let group = new_cgroup("waits");
    testkit::require!(group.is_some(), "a writable cgroup tree");
    let group = group.unwrap();
    let runs = EVALUATIONS.map(|eval| {
        // It takes the CPU away for more than twice the longest pause.
        let _rival = lab.phases("fifo=90 repeat=100 spin=150 sleep=50").start();
        let script = format!(
            "$PERFWHEN hrtimer --period 5ms --json --eval {eval} --cgroup {0} 'comm == \"worker\"' \
             -- sh -c 'echo $$ > {0}/cgroup.procs; exec ./phases cpu=$CPU fifo=1 \
             name=worker spin=1200 sleep=400 spin=1200 name=resting spin=400'",
            group.display()
        );
        lab.shell("", &script).run()
    });
    std::fs::remove_dir(&group).unwrap();
    for ran in runs.map(Ran::succeeds) {
        let incidents = ran.json("incident");
        let length_ns = |it: &Value| number(it, "end_ns") - number(it, "start_ns");
        assert_eq!(incidents.len(), 2, "{incidents:?} {}", summary(&ran));
        assert!(incidents.iter().all(|it| length_ns(it) > 700 * MS));
        let hits: u64 = incidents.iter().map(|it| number(it, "hits")).sum();
        assert_eq!(hits, number(&summary(&ran), "hits"));
    }
}

#[test]
fn a_cgroup_ticks_only_while_its_own_tasks_run() {
    let lab = root_lab!();
    let group = new_cgroup("ticks");
    testkit::require!(group.is_some(), "a writable cgroup tree");
    let group = group.unwrap();
    let runs = EVALUATIONS.map(|eval| {
        let inside = format!("echo $$ > {}/cgroup.procs; exec ./phases cpu=$CPU name=inside repeat=2 spin=80 sleep=300", group.display());
        let script = format!("$PERFWHEN hrtimer -F 500 --json --eval {eval} --cgroup {} 1 -- sh -c '{inside}'", group.display());
        let _outside = lab.phases("name=outside nice=19 spin=9000").start();
        lab.shell("", &script).run()
    });
    std::fs::remove_dir(&group).unwrap();
    for (ran, eval) in runs.into_iter().zip(EVALUATIONS) {
        let ran = ran.succeeds();
        assert_most(&ran.json("hit"), 15, |hit| {
            hit["comm"] == "inside" && hit["cgroup"].as_str().unwrap().contains("perfwhen-test")
        });
        assert!(ran.json("hit").iter().all(|hit| hit["comm"] != "outside"));
        assert!(ran.json("incident").len() >= 2, "{}", ran.stdout);
        assert_eq!(summary(&ran)["evaluated"], eval);
    }
}

#[test]
fn the_demo_shows_named_hits_without_root() {
    testkit::require!(testkit::paranoid() <= 2, "kernel.perf_event_paranoid <= 2");
    let folder = testkit::scratch();
    let _cpus = testkit::exclusive_cpus();
    let ran = unprivileged(folder.path(), "demo").run().succeeds();
    assert!(
        ran.stdout.contains("workload::rebuild_cache") && ran.stdout.contains("summary: "),
        "{}",
        ran.stdout
    );
}

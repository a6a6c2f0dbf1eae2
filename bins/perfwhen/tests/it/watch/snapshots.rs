//! The flight recorder.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::common::Run;

const WORKER: &str = r#"comm == "worker""#;

fn snapshots(ran: &Ran) -> Vec<PathBuf> {
    ran.json("incident")
        .iter()
        .filter_map(|incident| Some(incident["snapshot"].as_str()?.into()))
        .collect()
}

#[test]
fn a_snapshot_holds_the_moments_around_its_incident_and_stands_alone() {
    let lab = root_lab!();
    testkit::require_programs!("perf");
    let steps = "fifo=90 name=early sleep=1 name=rest sleep=600 name=before sleep=1 name=rest sleep=50 \
                 name=worker spin=80 name=after spin=10 sleep=1 name=rest sleep=500 name=late sleep=1";
    let ran = lab
        .watch(
            "hrtimer --period 5ms --snapshot new/folder --before 300ms --after 200ms",
            WORKER,
            steps,
        )
        .run()
        .succeeds();
    let [path] = &snapshots(&ran)[..] else {
        panic!("{}", ran.stdout)
    };
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    std::fs::remove_file(lab.file("phases")).unwrap();

    let read = |words: &str| perfwhen_in(lab.path(), words).arg(path).run().succeeds();
    let samples = read("script --json -i").json("sample");
    let left = |name: &str| {
        samples
            .iter()
            .any(|sample| sample["fields"]["prev_comm"] == name)
    };
    assert_eq!(
        ["early", "before", "after", "late"].map(left),
        [false, true, true, false]
    );
    let hits: Vec<_> = samples
        .iter()
        .filter(|sample| sample["event"] == "perfwhen:hit")
        .cloned()
        .collect();
    assert_eq!(
        hits.iter().map(|hit| &hit["time_ns"]).collect::<Vec<_>>(),
        ran.json("hit")
            .iter()
            .map(|hit| &hit["time_ns"])
            .collect::<Vec<_>>()
    );
    assert_eq!(count_in(&hits, "spin"), count_in(&ran.json("hit"), "spin"));
    assert!(
        read("report --format folded -i")
            .stdout
            .contains("main;run;spin")
    );
    let tasks = read("timeline --summary --json -i").json("task");
    assert!(
        tasks.iter().any(|task| task["comm"] == "before"),
        "{tasks:?}"
    );
    assert_eq!(read("info --json").json("info")[0]["complete"], true);
    let by_perf = Command::new("perf")
        .args(["script", "-i"])
        .arg(path)
        .run()
        .succeeds()
        .stdout;
    assert!(by_perf.contains("prev_comm=before") && by_perf.contains("perfwhen:hit"));
}

#[test]
fn only_our_own_oldest_snapshots_make_room() {
    let lab = root_lab!();
    let names = [
        "perfwhen-20200101T000000.000000Z.data",
        "perfwhen-20210101T000000.000000Z.data",
        "perfwhen-keep.data",
        "notes",
    ];
    std::fs::create_dir(lab.file("kept")).unwrap();
    for name in names {
        File::create(lab.file("kept").join(name))
            .unwrap()
            .set_len(40 << 20)
            .unwrap();
    }
    let ran = lab
        .watch(
            "hrtimer -F 200 --snapshot kept --snapshot-size 60M",
            WORKER,
            "fifo=90 name=worker spin=40",
        )
        .run()
        .succeeds();
    assert!(snapshots(&ran)[0].exists());
    assert_eq!(
        names.map(|name| lab.file("kept").join(name).exists()),
        [false, true, true, true]
    );
}

#[test]
fn a_full_disk_costs_snapshots_and_the_watch_goes_on() {
    let lab = root_lab!();
    testkit::require_programs!("unshare");
    let script = "mkdir small && mount -t tmpfs -o size=4k none small && \
                  $PERFWHEN hrtimer -F 200 -C $CPU --json --snapshot small --after 10ms 'comm == \"worker\"' -- \
                  ./phases cpu=$CPU fifo=90 repeat=3 name=worker spin=30 name=rest spin=15 sleep=400 && ls -A small >&2";
    let ran = lab.shell("unshare -m", script).run().succeeds();
    assert_eq!((ran.json("incident").len(), snapshots(&ran).len()), (3, 0));
    assert_eq!(
        ran.stderr.matches("No space left").count(),
        1,
        "{}",
        ran.stderr
    );
    assert!(
        ran.stderr
            .lines()
            .all(|line| line.starts_with("spin ") || line.starts_with("perfwhen: ")),
        "{}",
        ran.stderr
    );
}

#[test]
fn each_scheduler_event_has_the_name_that_its_thread_had_then() {
    let lab = root_lab!();
    let mut old = lab
        .phases("repeat=9000 name=even sleep=1 sleep=1 name=odd sleep=1")
        .start();
    let words = "hrtimer --period 5ms --snapshot saved";
    let steps = "sleep=300 fifo=90 name=worker spin=40";
    let ran = lab.watch(words, WORKER, steps).run().succeeds();
    let mut script = perfwhen_in(lab.path(), &format!("script --json -t {} -i", old.pid()));
    let samples = script.arg(&snapshots(&ran)[0]).run().json("sample");
    let switches = samples
        .iter()
        .filter(|it| it["event"] == "sched:sched_switch");
    assert!(switches.clone().count() > 20);
    for switch in switches {
        assert_eq!(switch["comm"], switch["fields"]["prev_comm"]);
    }
    let is_named = |sample: &Value| sample["comm"] == "even" || sample["comm"] == "odd";
    assert!(samples.iter().all(is_named));
}

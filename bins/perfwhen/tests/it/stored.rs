//! The files of each stored version, which `tests/stored/make.sh` made, read as they did then.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::{Run, Value, json_lines, perfwhen, perfwhen_in, symbols};

fn versions() -> Vec<PathBuf> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored");
    assert!(top.join("v1").is_dir());
    let paths = fs::read_dir(top).unwrap().map(|it| it.unwrap().path());
    paths.filter(|path| path.is_dir()).collect()
}

fn logged(version: &Path, kind: &str) -> Vec<Value> {
    let mut lines = json_lines(&fs::read_to_string(version.join("log.json")).unwrap());
    lines.retain(|line| line["type"] == kind);
    assert!(!lines.is_empty());
    lines
}

#[test]
fn stored_ticks_replay_to_the_log_of_their_watch() {
    let kinds = [
        (
            "hit",
            "time_ns cpu pid tid comm cgroup period_ns periods counts",
        ),
        ("incident", "start_ns end_ns cpu hits tasks"),
        ("summary", "ticks hits observed_ns unobserved_ns"),
    ];
    for version in versions() {
        let mut replay = perfwhen_in(&version, "hrtimer -i ticks.data -g --json");
        let condition = "comm == 'worker' && policy == 1 && prio == 92 && !idle";
        let ran = replay.arg(condition).run().succeeds();
        for (kind, fields) in kinds {
            let replayed = ran.json(kind);
            let logged = logged(&version, kind);
            assert_eq!(replayed.len(), logged.len(), "{version:?}: {kind}");
            for (now, then) in replayed.iter().zip(&logged) {
                for field in fields.split(' ') {
                    assert_eq!(now[field], then[field], "{version:?}: {kind}.{field}");
                }
                if kind != "summary" {
                    assert_eq!(symbols(now), symbols(then), "{version:?}");
                }
            }
        }
    }
}

#[test]
fn stored_recordings_and_snapshots_give_the_same_profile() {
    for version in versions() {
        for name in ["profile", "snapshot"] {
            let words = format!("report -q --format folded -i {name}.data");
            let ran = perfwhen_in(&version, &words).run().succeeds();
            let then = fs::read_to_string(version.join(name).with_extension("folded"));
            assert_eq!(ran.stdout, then.unwrap(), "{version:?}: {name}");
        }
    }
}

#[test]
fn a_stored_snapshot_keeps_its_hits_and_opens_as_a_timeline() {
    for version in versions() {
        let snapshot = version.join("snapshot.data");
        let mut script = perfwhen("script --json -e perfwhen:hit -i");
        let samples = json_lines(&script.arg(&snapshot).run().succeeds().stdout);
        let times = |all: &[Value]| Vec::from_iter(all.iter().map(|it| it["time_ns"].as_u64()));
        assert_eq!(times(&samples), times(&logged(&version, "hit")));

        let mut info = perfwhen("info --json");
        let info = &info.arg(&snapshot).run().succeeds().json("info")[0];
        let samples_of = |name: &str| {
            let mut events = info["events"].as_array().unwrap().iter();
            events.find(|it| it["name"] == name).unwrap()["samples"].as_u64()
        };
        assert_eq!(info["complete"], true);
        assert_eq!(samples_of("perfwhen:incident"), Some(1));
        assert!(samples_of("sched:sched_switch") > Some(0));

        let folder = testkit::scratch();
        let mut timeline = perfwhen_in(folder.path(), "timeline -o page.html -i");
        timeline.arg(&snapshot).run().succeeds();
    }
}

use perfring::Record;
use serde_json::json;
use tracefile::perf::Losses;

use crate::common::{Run, perfwhen_in};
use crate::recordings::MadeUp;

#[test]
fn it_says_what_a_recording_holds_and_what_was_lost() {
    let folder = testkit::scratch();
    let mut recording = MadeUp::new(folder.path());
    recording.tick(10, 1_000_000_000).fault(3_500_000_000, 1, 1);
    recording.record(Record::Lost { id: 1, count: 9 }, 2);
    let losses = Losses {
        kernel_samples: 4,
        buffer_samples: 5,
        cut_stacks: 6,
        ..Losses::default()
    };
    recording.writer.write_losses(&losses).unwrap();
    recording.writer.flush().unwrap();

    let unfinished = perfwhen_in(folder.path(), "info perf.data --json")
        .run()
        .exits(0, "never finished");
    let mut info = unfinished.json("info").remove(0);
    assert_eq!(
        (&info["format"], &info["complete"]),
        (&json!("perf.data"), &json!(false))
    );
    assert_eq!((&info["samples"], &info["lost"]), (&json!(2), &json!(9)));
    let events =
        json!([{"name": "cpu-clock:u", "samples": 2}, {"name": "page-faults", "samples": 1}]);
    assert_eq!(info["events"], events);
    assert_eq!(info["losses"]["cut_stacks"], 6);
    assert_eq!(info["arch"], std::env::consts::ARCH);

    recording.finish();
    info["complete"] = true.into();
    assert_eq!(
        perfwhen_in(folder.path(), "info --json")
            .run()
            .succeeds()
            .json("info"),
        [info]
    );
    let text = perfwhen_in(folder.path(), "info -i perf.data")
        .run()
        .succeeds()
        .stdout;
    for line in [
        "span        2.500000 s, from 1.000000 to 3.500000",
        "in the kernel 4 samples",
        "1  page-faults",
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
#[ignore = "needs PERFWHEN_CORPUS"]
fn corpus_counts_equal_the_manifest() {
    let manifest = std::fs::read_to_string(testkit::corpus("manifest.tsv")).unwrap();
    let rows = manifest
        .lines()
        .map(|line| line.split('\t').collect::<Vec<_>>());
    let rows: Vec<_> = rows
        .filter(|row| row[0].starts_with("perf-data/") && row[1] != "-")
        .collect();
    assert!(rows.len() > 20);
    for row in rows {
        let file = row[0];
        let ran = perfwhen_in(&testkit::corpus(""), &format!("info --json {file}"))
            .run()
            .succeeds();
        let info = &ran.json("info")[0];
        assert_eq!(info["samples"].to_string(), row[1], "{file}");
        // The manifest has perf's names, and these recorders have their own.
        let compared = |name: &str| {
            if info["recorder"] == "perf" {
                name.to_owned()
            } else {
                String::new()
            }
        };
        let events = info["events"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["samples"] != 0);
        let found = events.map(|it| {
            (
                compared(it["name"].as_str().unwrap()),
                it["samples"].to_string(),
            )
        });
        let expected = row[2]
            .split(';')
            .map(|event| event.rsplit_once('=').unwrap());
        let expected = expected.map(|(name, samples)| (compared(name), samples.to_owned()));
        let (mut found, mut expected): (Vec<_>, Vec<_>) = (found.collect(), expected.collect());
        found.sort();
        expected.sort();
        assert_eq!(found, expected, "{file}");
    }
}

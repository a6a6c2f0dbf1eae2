//! `info`, `script` and `timeline` on public trace.dat files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use crate::common::{Run, perfwhen};
use crate::recordings::squeezed;
use crate::timeline::assert_times_add_up;

/// Each file with its counts by event, and whether trace-cmd can read it.
fn corpus() -> Vec<(PathBuf, BTreeMap<String, u64>, bool)> {
    let manifest = std::fs::read_to_string(testkit::corpus("manifest.tsv")).unwrap();
    let rows = manifest
        .lines()
        .filter(|line| line.starts_with("trace-dat/"));
    let files = rows.map(|row| {
        let columns: Vec<_> = row.split('\t').collect();
        // Where trace-cmd fails, the counts are in the last column.
        let counts = columns[if columns[2] == "-" { 6 } else { 2 }].split([';', ' ']);
        let counts = counts.filter_map(|it| it.split_once('='));
        let counts = counts.map(|(name, count)| (name.into(), count.parse().unwrap()));
        (
            testkit::corpus(columns[0]),
            counts.collect(),
            columns[2] != "-",
        )
    });
    let files: Vec<_> = files.collect();
    assert!(files.len() >= 4);
    files
}

#[test]
#[ignore = "needs PERFWHEN_CORPUS"]
fn corpus_counts_equal_the_manifest() {
    for (file, expected, _) in corpus() {
        let info = &perfwhen("info --json")
            .arg(&file)
            .run()
            .succeeds()
            .json("info")[0];
        let events = info["events"].as_array().unwrap().iter().map(|event| {
            let name = event["name"].as_str().unwrap().split_once(':').unwrap().1;
            (name.to_owned(), event["samples"].as_u64().unwrap())
        });
        assert_eq!(events.collect::<BTreeMap<_, _>>(), expected, "{file:?}");
        assert_eq!(
            (&info["format"], &info["complete"]),
            (&"trace.dat".into(), &true.into())
        );

        let summary = perfwhen("timeline --json -i").arg(&file).run().succeeds();
        assert_times_add_up(&summary);
        let switches = summary
            .json("cpu")
            .into_iter()
            .map(|cpu| cpu["switches"].as_u64().unwrap());
        assert_eq!(switches.sum::<u64>(), expected["sched_switch"], "{file:?}");
        assert!(
            !summary.stderr.contains("are missing"),
            "{}",
            summary.stderr
        );
    }
}

#[test]
#[ignore = "needs PERFWHEN_CORPUS"]
fn corpus_events_read_as_in_trace_cmd() {
    testkit::require_programs!("trace-cmd");
    // From the CPU on, without the event's system.
    let lines = |text: &str| -> Vec<String> {
        let lines = squeezed(text).into_iter().filter_map(|line| {
            let (place, rest) = line[line.find(" [0")?..].split_once(": ")?;
            let (event, fields) = rest.split_once(": ")?;
            let event = event.rsplit(':').next()?;
            let fields = fields.split("\\n").next()?;
            // trace-cmd prints a stack on lines of its own.
            Some(format!(
                "{place} {event} {}",
                if event == "kernel_stack" { "" } else { fields }
            ))
        });
        lines.collect()
    };
    for (file, counts, _) in corpus().into_iter().filter(|it| it.2) {
        let ours = lines(
            &perfwhen("script --ns -i")
                .arg(&file)
                .run()
                .succeeds()
                .stdout,
        );
        let report = Command::new("trace-cmd")
            .args(["report", "-N", "-t"])
            .arg(&file)
            .run();
        let theirs = lines(&report.succeeds().stdout);
        assert_eq!(
            (ours.len() as u64, theirs.len()),
            (counts.values().sum(), ours.len())
        );
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_eq!(ours, theirs, "{file:?}");
        }
    }
}

#[test]
#[ignore = "needs PERFWHEN_CORPUS"]
fn corpus_files_that_are_cut_off_give_what_is_whole() {
    let folder = testkit::scratch();
    let cut = folder.path().join("cut.dat");
    for (file, ..) in corpus() {
        let bytes = std::fs::read(&file).unwrap();
        std::fs::write(&cut, &bytes[..bytes.len() - 20_000]).unwrap();
        let whole = perfwhen("script --ns -i")
            .arg(&file)
            .run()
            .succeeds()
            .stdout;
        let whole: std::collections::HashSet<_> = whole.lines().collect();
        let part = perfwhen("script --ns -i")
            .arg(&cut)
            .run()
            .exits(0, "cut off")
            .stdout;
        assert!(part.lines().count() > whole.len() / 2, "{file:?}");
        assert!(part.lines().all(|line| whole.contains(line)), "{file:?}");
        assert_times_add_up(
            &perfwhen("timeline --json -i")
                .arg(&cut)
                .run()
                .exits(0, "cut off"),
        );
    }
}

#[test]
#[ignore = "needs PERFWHEN_CORPUS"]
fn corpus_perf_data_all_draws() {
    for entry in std::fs::read_dir(testkit::corpus("perf-data")).unwrap() {
        let file = entry.unwrap().path();
        let summary = perfwhen("timeline --json -i").arg(&file).run();
        if !summary.stderr.contains("have no times") {
            assert_times_add_up(&summary.succeeds());
            let page = perfwhen("timeline -i").arg(&file).run().succeeds();
            assert!(page.stdout.ends_with("</html>\n"), "{file:?}");
        }
    }
}

#[test]
fn a_clock_that_steps_back_still_gives_the_whole_span() {
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
    // Version 6, with pages of 256 bytes, no formats or names, and one CPU.
    let mut file = [
        &b"\x17\x08\x44tracing6\0\0\x08\0\x01\0\0header_page\0"[..],
        &[0; 8],
        b"header_event\0",
        &[0; 32],
        b"\x01\0\0\0flyrecord\0",
        &words(&[256, 512]),
    ]
    .concat();
    for (page, second) in [(1, 9), (2, 2)] {
        file.resize(256 * page, 0);
        file.extend(words(&[second * 1_000_000_000, 12, 7 << 32 | 2]));
    }
    file.resize(768, 0);
    let folder = testkit::scratch();
    let path = folder.path().join("trace.dat");
    std::fs::write(&path, file).unwrap();
    let info = perfwhen("info").arg(&path).run().succeeds().stdout;
    assert!(info.contains("2.000000") && info.contains("7.0"), "{info}");
}

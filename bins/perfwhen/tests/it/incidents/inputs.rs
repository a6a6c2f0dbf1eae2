//! Logs and snapshots as they are found on a server.

use std::fs::File;
use std::process::Command;

use serde_json::json;

use super::*;
use crate::common::symbols;

fn hourly(hours: std::ops::Range<u64>) -> String {
    lines(&Vec::from_iter(
        hours.map(|hour| incident(hour * 3600, 10, "a")),
    ))
}

#[test]
fn rotated_gzipped_and_repeated_logs_count_each_incident_once() {
    testkit::require_programs!("gzip");
    let scratch = testkit::scratch();
    let folder = scratch.path();
    fs::create_dir_all(folder.join("hosts/web-2")).unwrap();
    for (name, text) in [
        ("log", hourly(8..12)),
        ("log.1", hourly(4..9)),
        ("log.2", hourly(0..4)),
        ("web-2/log", hourly(0..3).replace("web-1", "web-2")),
        ("empty", String::new()),
        ("README", "Logs of the shop\n".into()),
    ] {
        fs::write(folder.join("hosts").join(name), text).unwrap();
    }
    let mut gzip = Command::new("gzip");
    gzip.arg(folder.join("hosts/log.2")).run().succeeds();
    let ran = run_in(folder, "--json hosts hosts/log").exits(0, "README is not a watch's JSON log");
    assert_eq!(rows(&ran), ["a 15 150"]);
    assert_eq!(ran.json("group")[0]["hosts"], json!(["web-1", "web-2"]));

    run_in(folder, "hosts -o hosts/log.1").exits(2, "being read");
    assert_eq!(
        fs::read_to_string(folder.join("hosts/log.1")).unwrap(),
        hourly(4..9)
    );

    let packed = fs::read(folder.join("hosts/log.2.gz")).unwrap();
    fs::write(folder.join("cut.gz"), &packed[..packed.len() - 4]).unwrap();
    assert_eq!(
        rows(&run_in(folder, "--json cut.gz").exits(0, "cut off")),
        ["a 4 40"]
    );
}

#[test]
fn an_announced_stall_counts_once_whether_or_not_it_ends() {
    let announced = |second| {
        let fields = json!({"type": "stall_open", "end_ns": null, "parts": {"blocked": SECOND}});
        with(stall(second, 0, "lock", "a"), fields)
    };
    let folder = testkit::scratch();
    let ended = |second| stall(second, 3000, "lock", "a");
    let older = lines(&[announced(1), ended(1), announced(10)]);
    fs::write(folder.path().join("log.1"), older).unwrap();
    fs::write(
        folder.path().join("log"),
        lines(&[ended(10), announced(20)]),
    )
    .unwrap();
    for order in ["log log.1", "log.1 log"] {
        let ran = run_in(folder.path(), &format!("--json {order}")).succeeds();
        assert_eq!(rows(&ran), ["a 3 7000"]);
        assert_eq!(ran.json("group")[0]["unfinished"], 1);
    }
}

#[test]
fn torn_and_foreign_lines_in_a_pipe_are_skipped_and_counted() {
    let line = |hour| hourly(hour..hour + 1);
    let text = [
        "\u{feff}Started perfwhen.service.\n",
        &line(0).replace('\n', "\r\n\n"),
        "{\"type\":\"request\",\"start_ns\":1}\n[1]\n",
        &line(1)[..50],
        &line(2),
        "Mar 01 03:00:00 web-1 perfwhen[7]: ",
        &line(3),
        "\0\0\0",
        &line(4),
        &format!("{}\n", incident(5, 10, "a")),
        "{\"type\":\"summary\",\"unprinted\":6}\n",
        &line(6)[..90],
    ];
    let folder = testkit::scratch();
    let path = folder.path().join("journal");
    fs::write(&path, text.concat()).unwrap();
    for words in ["incidents --json -", "incidents --json"] {
        let mut command = perfwhen_in(folder.path(), words);
        let ran = command.stdin(File::open(&path).unwrap()).run();
        let ran = ran.exits(0, "skipped 5 lines").exits(0, "6 results");
        assert_eq!(rows(&ran), ["a 5 50"]);
        assert_eq!(ran.json("total")[0]["skipped"], 5);
    }
}

#[test]
fn what_is_no_log_gets_its_cause_named() {
    let scratch = testkit::scratch();
    let folder = scratch.path();
    let replay = format!("hrtimer -i {} -o text 1", stored("v1/ticks.data"));
    perfwhen_in(folder, &replay).run().succeeds();
    let pretty = serde_json::to_string_pretty(&incident(1, 1, "a")).unwrap();
    fs::write(folder.join("pretty"), pretty).unwrap();
    fs::write(folder.join("zstd"), b"\x28\xb5\x2f\xfd\x04\0").unwrap();
    fs::write(folder.join("empty"), "").unwrap();
    run_in(folder, "text").exits(1, "a watch's text");
    run_in(folder, "pretty").exits(1, "one object a line");
    run_in(folder, "zstd").exits(1, "only gzip");
    run_in(folder, "empty missing").exits(1, "cannot read missing");
    run_in(folder, &stored("v1/profile.data")).exits(1, "not a watch's snapshot");
    run_in(folder, "").exits(2, "name a watch's JSON log");
    assert_eq!(run_in(folder, "empty").succeeds().stdout, "no incidents\n");
}

#[test]
fn stored_logs_and_their_snapshots_agree_and_count_once() {
    for version in ["v1", "v2"] {
        let group = |paths: &str| {
            let ran = run_in(stored(version).as_ref(), &format!("--json {paths}"));
            let groups = ran.succeeds().json("group");
            assert_eq!(groups.len(), 1, "{version}: {paths}");
            groups[0].clone()
        };
        let logged = group("log.json");
        assert_eq!(logged["count"], 1);
        for paths in ["snapshot.data", "log.json snapshot.data", "."] {
            let found = group(paths);
            for field in ["count", "total_ns", "place", "comm"] {
                assert_eq!(found[field], logged[field], "{version}: {paths}");
            }
            assert_eq!(symbols(&found), symbols(&logged));
            let first_ns = |group: &Value| group["first_unix_ns"].as_u64().unwrap();
            assert!(first_ns(&found).abs_diff(first_ns(&logged)) < 50 * MS);
            assert_eq!(found["hosts"].as_array().unwrap().len(), 1);
            assert!(
                found["snapshot"]
                    .as_str()
                    .unwrap()
                    .ends_with("snapshot.data")
            );
        }
    }
}

#[test]
fn incidents_only_leaves_the_hits_out_and_keeps_each_stack() {
    let replay = |words: &str| {
        let words = format!("hrtimer -i ticks.data --incidents-only --max-hits 1 {words}");
        let mut command = perfwhen_in(stored("v1").as_ref(), &words);
        command.arg("comm == 'worker'").run().succeeds()
    };
    let text = replay("").stdout;
    assert!(
        !text.contains("cpu-clock") && text.contains(" spin+0x"),
        "{text}"
    );
    let ran = replay("--json");
    assert_eq!(ran.json("hit").len(), 0);
    assert_eq!(ran.json("summary")[0]["hits"], 1);

    let info = perfwhen_in(stored("v1").as_ref(), "info --json ticks.data").run();
    let recorded_on = ran.json("incident")[0]["host"].to_string();
    assert!(recorded_on.len() > 2 && info.stdout.contains(&recorded_on));
}

#[test]
fn a_long_log_keeps_its_order_and_its_line_numbers() {
    let mut text = String::new();
    for second in 0..6000 {
        // Each end must find its announcement, whichever thread parsed it.
        let fields = json!({"type": "stall_open", "end_ns": null, "parts": {"blocked": MS}});
        let announced = with(stall(second, 0, "lock", "a < b"), fields);
        text += &lines(&[announced, stall(second, 2, "lock", "a < b")]);
        match second {
            2999 => text += "Restarting\n",
            4000 => text += &lines(&[incident(0, 7, &["deep"; 20_000].join(" < "))]),
            5000 => text += &lines(&[incident(1, 7, &"x".repeat(17 << 20))]),
            _ => {}
        }
    }
    let folder = testkit::scratch();
    fs::write(folder.path().join("log"), text).unwrap();
    let ran = run_in(folder.path(), "--json log").exits(0, "skipped 2 lines");
    let ran = ran.exits(0, "from line 6001 on");
    assert_eq!(rows(&ran), ["a 6000 12000", "deep 1 7"]);
    assert_eq!(ran.json("group")[0]["unfinished"], 0);
}

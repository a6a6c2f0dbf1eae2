//! `report` on real recordings of programs with known answers, and on folded text.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use testkit::{TempDir, require_programs, require_root};

use crate::common::{Run, Value, perfwhen, perfwhen_in};

/// Spends its arguments' milliseconds of CPU time in three functions, ten times over, then sleeps.
const SHARES: &str = r#"
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
static long used_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
__attribute__((always_inline)) static inline void spin(long ms) {
    for (long end = used_ms() + ms; used_ms() < end;)
        for (volatile int n = 0; n < 100000; n++) {}
}
void half(long ms) { spin(ms); }
void third(long ms) { spin(ms); }
void fifth(long ms) { spin(ms); }
void nap(void) { syscall(SYS_nanosleep, &(struct timespec){0, 300000000}, 0); }
int main(int argc, char **argv) {
    for (int round = 0; round < 10; round++) half(atoi(argv[1])), third(atoi(argv[2])), fifth(atoi(argv[3]));
    if (argc > 4) nap();
}
"#;

fn workshop() -> TempDir {
    let folder = testkit::scratch();
    testkit::compile_c(folder.path(), "shares", SHARES, &["-O0", "-g"]);
    folder
}

fn perf(folder: &Path, words: &str) -> String {
    let mut perf = Command::new("perf");
    perf.args(words.split(' '))
        .current_dir(folder)
        .env("HOME", folder);
    perf.run().succeeds().stdout
}

fn rows(folder: &Path, words: &str) -> Vec<Value> {
    perfwhen_in(folder, &format!("report --json {words}"))
        .run()
        .succeeds()
        .json("row")
}

fn field(rows: &[Value], symbol: &str, name: &str) -> f64 {
    let row = rows.iter().find(|row| row["symbol"] == symbol);
    row.unwrap_or_else(|| panic!("no {symbol} in {rows:?}"))[name]
        .as_f64()
        .unwrap()
}

#[track_caller]
fn assert_near(value: f64, expected: f64, room: f64) {
    assert!(
        (value - expected).abs() <= room,
        "{value} is not {expected}"
    );
}

fn folded(files: &[(&str, &str)]) -> TempDir {
    let folder = testkit::scratch();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

#[test]
fn known_shares_are_reported_and_agree_with_perf() {
    // Without root, some kernels refuse the events that perf asks for here.
    require_root!();
    require_programs!("cc", "perf");
    let _cpus = testkit::exclusive_cpus();
    let folder = workshop();
    let folder = folder.path();
    perf(
        folder,
        "record -e cpu-clock:u -F 2000 --call-graph dwarf -m 128 --no-bpf-event -o perf.data ./shares 50 30 20",
    );

    let ours = rows(folder, "");
    let flat = rows(folder, "--no-inline");
    let theirs = perf(
        folder,
        "report --stdio --no-children --no-inline -g none --sort sym",
    );
    for (symbol, share) in [("half", 50.0), ("third", 30.0), ("fifth", 20.0)] {
        assert_near(field(&ours, symbol, "total_percent"), share, 6.0);
        let line = theirs
            .lines()
            .find(|line| line.trim_end().ends_with(symbol))
            .unwrap();
        let perfs = line.split('%').next().unwrap().trim().parse().unwrap();
        assert_near(field(&flat, symbol, "self_percent"), perfs, 0.011);
    }
    assert!(
        ours[0]["symbol"] == "spin" && ours[0]["inline"] == true && ours[0]["comm"] == "shares"
    );
    assert_near(field(&ours, "main", "total_percent"), 100.0, 1.0);
    let lines = rows(folder, "--sort line");
    assert!(
        lines[0]["line"].as_str().unwrap().ends_with("shares.c:13"),
        "{}",
        lines[0]
    );

    let whole = &perfwhen_in(folder, "report --json").run().json("report")[0];
    assert_eq!(whole["unit"], "nanoseconds");
    assert_eq!(
        whole["weight"],
        whole["samples"].as_u64().unwrap() * 500_000
    );
    let callers = perfwhen_in(folder, "report --callers -S fif* --json")
        .run()
        .json("node");
    assert_eq!(
        (&callers[0]["symbol"], &callers[1]["symbol"]),
        (&"fifth".into(), &"main".into())
    );
    perfwhen_in(folder, "report --comm nobody")
        .run()
        .exits(0, "no samples in perf.data match");
    perfwhen_in(folder, "report --time 0,0.001")
        .run()
        .exits(0, "no samples in perf.data match");
    perfwhen_in(folder, "report -S halve")
        .run()
        .exits(0, "did you mean `half`?");
    perfwhen_in(folder, "report --offcpu")
        .run()
        .exits(2, "record with --offcpu");
}

#[test]
fn recordings_merge_and_compare_and_events_stay_apart() {
    // Without root, some kernels refuse the events that perf asks for here.
    require_root!();
    require_programs!("cc", "perf");
    let _cpus = testkit::exclusive_cpus();
    let folder = workshop();
    let folder = folder.path();
    perf(
        folder,
        "record -e cpu-clock:u -g --no-bpf-event -o old.data ./shares 10 30 0",
    );
    perf(
        folder,
        "record -e cpu-clock:u,page-faults/period=1/u -g --no-bpf-event -o perf.data ./shares 60 20 0",
    );

    let changes = rows(folder, "--diff old.data");
    assert_near(field(&changes, "half", "total_change"), 50.0, 12.0);
    assert_near(field(&changes, "third", "total_change"), -50.0, 12.0);
    let totals = |words: &str| {
        perfwhen_in(folder, &format!("report --json {words}"))
            .run()
            .json("report")
    };
    let (old, new, both) = (
        totals("-i old.data"),
        totals(""),
        totals("-i old.data -i perf.data"),
    );
    let weight = |report: &Value| report["weight"].as_u64().unwrap();
    assert_eq!(weight(&both[0]), weight(&old[0]) + weight(&new[0]));
    assert_eq!(
        (&both[1]["unit"], &both[1]["weight"]),
        (&"events".into(), &new[1]["samples"])
    );
    perfwhen_in(folder, "report -o one.svg")
        .run()
        .exits(0, "shows cpu-clock:u and not page-faults");
}

#[test]
fn a_sleep_is_off_cpu_time() {
    require_root!();
    require_programs!("cc", "perf");
    let _cpus = testkit::exclusive_cpus();
    let folder = workshop();
    let folder = folder.path();
    let switches = "record -e sched:sched_switch -g --no-bpf-event -o perf.data";
    let runs: [&dyn Fn(); 3] = [
        &|| drop(perf(folder, &format!("{switches} -a ./shares 1 0 0 nap"))),
        &|| {
            drop(perf(
                folder,
                &format!("{switches} --switch-events ./shares 1 0 0 nap"),
            ))
        },
        &|| {
            drop(
                perfwhen_in(folder, "record --offcpu -g -- ./shares 1 0 0 nap")
                    .run()
                    .succeeds(),
            )
        },
    ];
    for record in runs {
        record();
        let waits = rows(folder, "--offcpu --comm shares -s symbol");
        assert_near(field(&waits, "syscall", "total") / 1e6, 370.0, 75.0);
        assert!(waits.iter().all(|row| row["event"] == "offcpu-time"));
    }
    // A span inside the sleep holds exactly its own length of it.
    let samples = perfwhen_in(folder, "script --json -e offcpu-time")
        .run()
        .json("sample");
    let nap = samples
        .iter()
        .max_by_key(|sample| sample["period"].as_u64())
        .unwrap();
    let start = nap["time_ns"].as_u64().unwrap() / 1_000_000 - 200;
    let seconds = |ms: u64| format!("{}.{:03}", ms / 1000, ms % 1000);
    let waits = rows(
        folder,
        &format!(
            "--offcpu -s symbol --time {},{}",
            seconds(start),
            seconds(start + 50)
        ),
    );
    assert_eq!(field(&waits, "syscall", "total"), 50e6);
}

#[test]
fn tables_and_trees_are_laid_out_for_people() {
    let folder = folded(&[
        (
            "a.txt",
            "main;run;a\x1b;read_[k] 6\nmain;run;b_[i] 3\nmain 1\n",
        ),
        ("b.txt", "main;run;b 5\n"),
    ]);
    let report = |words: &str| {
        let text = perfwhen_in(folder.path(), &format!("report -i a.txt {words}"))
            .run()
            .succeeds()
            .stdout;
        text.lines().skip(2).map(String::from).collect::<Vec<_>>()
    };
    let table = [
        "#   self    total  count  symbol",
        "  60.00%   60.00%      6  read",
        "  30.00%   30.00%      3  b (inlined)",
        "  10.00%  100.00%      1  main",
        "   0.00%   90.00%      0  run",
        r"   0.00%   60.00%      0  a\u{1b}",
    ];
    assert_eq!(report("--stdio"), table);
    let tree = [
        "#   total     self  functions above their callees, down to 0.5%",
        "  100.00%   10.00%  main",
        "   90.00%             run",
        r"   60.00%             ├─ a\u{1b}",
        "   60.00%   60.00%    │  read [k]",
        "   30.00%   30.00%    └─ b (inlined)",
    ];
    assert_eq!(report("--format tree"), tree);
    assert_eq!(report("--children --threshold 70%")[1..], table[3..5]);
    let hosts = [
        "#   self   total  count  host",
        "  66.67%  66.67%     10  a.txt",
        "  33.33%  33.33%      5  b.txt",
    ];
    assert_eq!(report("-i b.txt --sort host"), hosts);
    assert_eq!(
        report("--diff b.txt")[1],
        "  -70.00  100.00%  30.00%  -70.00  100.00%   30.00%  b"
    );
}

#[test]
fn the_extension_chooses_the_format_of_a_private_file() {
    let folder = folded(&[("in.folded", "main;f(int, char) const 2\nmain;g 1\n")]);
    let starts: [(&str, &[u8]); 6] = [
        ("a.HTML", b"<!doctype html>"),
        ("a.svg", b"<svg"),
        ("a.pb.gz", b"\x1f\x8b"),
        ("a.folded", b"main;f(int, char) const 2\n"),
        ("a.json", b"{"),
        ("a.txt", b"# stacks: 2\n"),
    ];
    for (name, start) in starts {
        perfwhen_in(
            folder.path(),
            &format!("report -i in.folded -S f,h -o {name}"),
        )
        .run()
        .succeeds();
        let path = folder.path().join(name);
        assert!(fs::read(&path).unwrap().starts_with(start), "{name}");
        assert_eq!(
            fs::metadata(path).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[test]
fn bad_requests_and_bad_input_name_their_cause() {
    let folder = folded(&[
        ("ok", "main 1\n"),
        ("empty", ""),
        ("prose", "hello there\n"),
        ("binary", "\x7fELF\0"),
    ]);
    for (words, code, message) in [
        ("-i ok --sort symbl", 2, "did you mean `symbol`?"),
        ("-i ok --format flame", 2, "the formats are"),
        ("-i ok --json -o a.svg", 2, "--json goes only with"),
        ("-i ok --callers -o a.html", 2, "go with --format tree"),
        ("-i ok --threshold 200", 2, "from 0 to 100"),
        ("-i ok -p 1", 2, "only --symbol can filter"),
        ("-i ok -o ./ok", 2, "being read"),
        ("-i ok --diff empty", 1, "the base has no samples"),
        ("-i empty", 0, "there are no samples in empty"),
        ("-i prose", 1, "line 1 does not end in a count"),
        ("-i binary", 1, "neither a perf.data"),
        ("-i missing", 1, "cannot read missing"),
    ] {
        perfwhen_in(folder.path(), &format!("report {words}"))
            .run()
            .exits(code, message);
    }
}

#[test]
#[ignore = "needs PERFWHEN_CORPUS"]
fn every_corpus_recording_adds_up_to_its_samples() {
    for file in fs::read_dir(testkit::corpus("perf-data")).unwrap() {
        let path = file.unwrap().path();
        let run = |words: &str| perfwhen(words).arg(&path).run().succeeds();
        let count = |objects: &[Value], name: &str| {
            objects
                .iter()
                .map(|it| it[name].as_u64().unwrap())
                .sum::<u64>()
        };
        let info = run("info --json -i").json("info");
        let report = run("report --json -i");
        let samples = count(info[0]["events"].as_array().unwrap(), "samples");
        assert_eq!(
            count(&report.json("report"), "samples"),
            samples,
            "{path:?}"
        );
        assert_eq!(
            count(&report.json("row"), "self_samples"),
            samples,
            "{path:?}"
        );
    }
}

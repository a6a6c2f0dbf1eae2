use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use perfring::Record;

use crate::common::{Run, Value, perfwhen, perfwhen_in, symbols};
use crate::recordings::{MadeUp, shell, squeezed};

const SECOND: u64 = 1_000_000_000;

const SPIN: &str = "#include <time.h>
volatile long sink;
__attribute__((noinline)) void inner(void) { for (int i = 0; i < 1000000; i++) sink++; }
__attribute__((noinline)) void outer(void) { inner(); sink++; }
int main(void) { while (clock() < CLOCKS_PER_SEC / 10) outer(); }";

const PERF_RECORD: &str = "perf record -q --no-bpf-event -N -o perf.data";

fn three_threads() -> testkit::TempDir {
    let folder = testkit::scratch();
    let mut recording = MadeUp::new(folder.path());
    recording
        .name(10, b"db", 0)
        .name(20, b"web server", 0)
        .name(21, b"a-name-of-15-by", 0);
    recording
        .tick(21, 3 * SECOND)
        .tick(10, SECOND + 1234)
        .tick(20, 2 * SECOND);
    recording
        .name(10, b"renamed", 4 * SECOND)
        .tick(10, 5 * SECOND);
    recording.finish();
    folder
}

fn samples(folder: &Path, words: &str) -> Vec<Value> {
    perfwhen_in(folder, &format!("script --json {words}"))
        .run()
        .succeeds()
        .json("sample")
}

#[test]
fn text_has_perfs_layout() {
    let folder = three_threads();
    let text = |words| perfwhen_in(folder.path(), words).run().succeeds().stdout;
    let expected = "db    10 [000]     1.000001:        250 cpu-clock:u: \n\
        \t            1000 [unknown] ([unknown])\n\
        \t            2000 [unknown] ([unknown])\n\n";
    assert_eq!(text("script --time ,1.5"), expected);
    assert_eq!(
        text("script -t 21 -G --ns -F +pid,-period"),
        " a-name-of-15-by    20/21    [001]     3.000000000: cpu-clock:u:              1000 [unknown] ([unknown])\n"
    );
    assert_eq!(
        squeezed(&text("script -F comm,tid")),
        ["db 10", "web server 20", "a-name-of-15-by 21", "renamed 10"]
    );
}

#[test]
fn each_filter_selects_its_samples() {
    let folder = three_threads();
    for (words, seconds) in [
        ("", &[1, 2, 3, 5][..]),
        ("-e cpu-clock", &[1, 2, 3, 5]),
        ("-e faults", &[]),
        ("-C 1", &[3]),
        ("-p 20", &[2, 3]),
        ("-t 21 -t 10", &[1, 3, 5]),
        ("--comm db,a-name-of-15-bytes-and-more", &[1, 3]),
        ("--time 2,3", &[2, 3]),
        ("--time 2.5, -C0", &[5]),
    ] {
        let second = |sample: &Value| sample["time_ns"].as_u64().unwrap() / SECOND;
        let found: Vec<_> = samples(folder.path(), words).iter().map(second).collect();
        assert_eq!(found, seconds, "{words}");
    }
}

#[test]
fn a_bad_command_line_names_its_cause() {
    let folder = three_threads();
    for (words, cause) in [
        ("script -e cpu-clok", "did you mean `cpu-clock`?"),
        ("script -e sched:*", "it has cpu-clock:u, page-faults"),
        ("script -p nginx", "--comm takes names"),
        ("script -C 3-1", "list of CPUs"),
        ("script --time 5", "START,END"),
        ("script -F comm,size", "unknown field `size`"),
    ] {
        perfwhen_in(folder.path(), words).run().exits(2, cause);
    }
    perfwhen("script -i /nonexistent")
        .run()
        .exits(1, "cannot read /nonexistent");
    perfwhen("script -i /bin/sh").run().exits(1, "offset 0");
}

#[test]
fn a_group_read_counts_for_each_member_that_moved() {
    let folder = testkit::scratch();
    let mut recording = MadeUp::new(folder.path());
    recording
        .fault(1, 10, 700)
        .fault(2, 25, 700)
        .fault(3, 26, 900);
    recording.finish();
    let periods = |words| {
        samples(folder.path(), words)
            .iter()
            .map(|it| it["period"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(periods("-e page-faults"), [10, 15, 1]);
    assert_eq!(periods("-e cpu-clock"), [700, 200]);
}

#[test]
fn a_task_name_stays_text() {
    let folder = testkit::scratch();
    let mut recording = MadeUp::new(folder.path());
    recording.name(10, b"#a\n\x1b[2J\"\xff", 0).tick(10, 1);
    recording.finish();
    let text = perfwhen_in(folder.path(), "script").run().succeeds().stdout;
    assert!(
        text.starts_with("\\u{23}a\\n\\u{1b}[2J\"\u{fffd} "),
        "{text}"
    );
    assert_eq!(
        samples(folder.path(), "")[0]["comm"],
        "#a\n\x1b[2J\"\u{fffd}"
    );
}

#[test]
fn whole_samples_come_before_a_warning_or_an_error() {
    let folder = testkit::scratch();
    let mut recording = MadeUp::new(folder.path());
    recording
        .tick(10, 1)
        .record(Record::Lost { id: 1, count: 7 }, 2)
        .tick(10, 3)
        .tick(10, 4);
    recording.writer.flush().unwrap();
    let path = folder.path().join("perf.data");
    let mut bytes = std::fs::read(&path).unwrap();
    let script = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        perfwhen_in(folder.path(), "script --json").run()
    };
    let cut = script(&bytes[..bytes.len() - 1])
        .exits(0, "cut off")
        .exits(0, "7 records were lost");
    assert_eq!(cut.json("sample").len(), 2);

    let last_sample = bytes.len() - 88;
    let chain_length = bytes.len() - 32;
    bytes[chain_length] = 200;
    let damaged = script(&bytes).exits(1, &format!("perf.data: damaged at offset {last_sample} "));
    assert_eq!(damaged.json("sample").len(), 2);
}

#[test]
fn output_ends_well_or_says_that_it_did_not() {
    let folder = testkit::scratch();
    let mut recording = MadeUp::new(folder.path());
    for time_ns in 1..20_000 {
        recording.tick(10, time_ns);
    }
    recording.finish();
    let ran = shell(
        folder.path(),
        r#"cat perf.data | { "$PERFWHEN" script -i -; echo "status $?" >&2; } | head -n 1"#,
    );
    assert_eq!(ran.stderr, "status 0\n");
    perfwhen_in(folder.path(), "script -o /dev/full")
        .run()
        .exits(1, "No space left");
    perfwhen_in(folder.path(), "script -o out").run().succeeds();
    let mode = folder
        .path()
        .join("out")
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn perfs_recordings_give_perfs_samples_and_the_right_stacks() {
    testkit::require_perf!();
    testkit::require_programs!("perf", "cc");
    let scratch = testkit::scratch();
    let folder = scratch.path();
    testkit::compile_c(folder, "spin", SPIN, &["-O0", "-g"]);
    let stacks = "--user-callchains --call-graph";
    for how in [
        format!("{stacks} fp ./spin"),
        format!("{stacks} dwarf,1024 ./spin"),
        format!("{stacks} fp -o - ./spin >perf.data"),
        format!("{stacks} fp -z --buildid-mmap ./spin"),
    ] {
        shell(
            folder,
            &format!("rm -f perf.data; {PERF_RECORD} -e cpu-clock:u -F 999 {how}"),
        );
        let columns = "script --ns -F comm,pid,tid,time,period,event";
        let ours = perfwhen_in(folder, columns).run().succeeds().stdout;
        let mut theirs = squeezed(&shell(folder, &format!("perf {columns} -i perf.data")).stdout);
        // For a pipe, perf prints frames that nobody asked for.
        theirs.retain(|line| line.contains("cpu-clock"));
        assert_eq!(squeezed(&ours), theirs, "{how}");
        let samples = samples(folder, "");
        let in_inner = samples
            .iter()
            .filter(|it| symbols(it).starts_with(&["inner", "outer", "main"]));
        assert!(in_inner.count() * 2 > samples.len(), "{how}: {samples:?}");
    }

    testkit::compile_c(folder, "spin", &SPIN.replace("inner", "other"), &["-O0"]);
    let ran = perfwhen_in(folder, "script")
        .run()
        .exits(0, "differs from the one mapped");
    assert!(!ran.stdout.contains("other+") && !ran.stdout.contains("outer+"));
}

#[test]
fn tracepoint_fields_agree_with_perf() {
    testkit::require_root!();
    testkit::require_programs!("perf", "unshare");
    let folder = testkit::scratch();
    let events =
        "sched:sched_switch,sched:sched_process_*,raw_syscalls:*,signal:*,task:*,kmem:kfree";
    let work = "sh -c 'sleep 0.01; ls / >/dev/null; kill -URG $$'";
    shell(
        folder.path(),
        &format!("{PERF_RECORD} -e '{events}' -- {work}"),
    );
    let ours = perfwhen_in(folder.path(), "script").run().succeeds().stdout;
    let ours = squeezed(&ours);
    let theirs = squeezed(&shell(folder.path(), "perf script -i perf.data").stdout);
    assert_eq!(ours.len(), theirs.len());
    // perf prints some events with plugins of its own, and gives up on others.
    let is_plain = |line: &&String| !line.contains("[FAILED TO PARSE]") && !line.contains("kmem:");
    for (ours, theirs) in ours
        .iter()
        .zip(&theirs)
        .filter(|(_, theirs)| is_plain(theirs))
    {
        assert_eq!(ours, theirs);
    }
    assert!(
        ours.iter()
            .any(|line| line.contains("prev_comm=sleep") && line.contains("prev_state=S ==>"))
    );
    let has_symbol = |line: &&String| line.contains("call_site=") && !line.contains("call_site=0x");
    assert!(ours.iter().any(|line| has_symbol(&line)));
    let exec = &samples(folder.path(), "-e sched_process_exec --comm sleep")[0];
    assert!(
        exec["fields"]["filename"]
            .as_str()
            .unwrap()
            .ends_with("/sleep")
    );
    assert_eq!(exec["fields"]["pid"], exec["pid"]);
}

#[test]
#[ignore = "needs PERFWHEN_CORPUS"]
fn corpus_stacks_have_their_embedded_names() {
    let folder = testkit::corpus("perf-data");
    for (file, names) in [
        (
            "hiperf-arm64-dedup-stack",
            &[
                "_raw_spin_unlock_irq",
                "OHOS::AppExecFwk::EventQueue::GetEvent()",
            ][..],
        ),
        ("hiperf-armv7-callchain", &["n_tty_read", "GetProgName()"]),
        (
            "simpleperf-arm64-lost",
            &["android_main", "java.lang.Object.internalClone [DEDUPED]"],
        ),
        (
            "simpleperf-arm64-offcpu",
            &[
                "android.app.ActivityThread.main",
                "android.view.ViewGroup.dispatchGetDisplayList",
            ],
        ),
        ("simpleperf-arm64-private-records", &["perf_event_comm"]),
    ] {
        let samples = samples(&folder, &format!("-i {file}.data"));
        for name in names {
            assert!(
                samples.iter().any(|it| symbols(it).contains(name)),
                "{file}: {name}"
            );
        }
    }
}

#[test]
#[ignore = "needs PERFWHEN_CORPUS"]
fn corpus_branches_and_fields_agree_with_perf() {
    testkit::require_programs!("perf");
    let corpus = testkit::corpus("perf-data");
    let folder = testkit::scratch();
    for (file, columns) in [
        ("perf-3.4-raw-callchain-branch", "brstack"),
        ("perf-5.15-arm64-branch-hw-index", "brstack"),
        ("perf-5.17-weight-struct", "comm,addr"),
        ("perf-5.18-zstd-dwarf-sched", "time,event,trace"),
    ] {
        let words = format!("script -F {columns} -i {}/{file}.data", corpus.display());
        let ours = squeezed(&perfwhen(&words).run().succeeds().stdout);
        let theirs =
            squeezed(&shell(folder.path(), &format!("perf {words} -f --no-itrace")).stdout);
        assert_eq!(ours.len(), theirs.len(), "{file}");
        for (ours, theirs) in ours.iter().zip(theirs) {
            // perf adds each branch's type, in a form that changes between its versions.
            let brief = |word: &str| word.split('/').take(6).collect::<Vec<_>>().join("/");
            assert_eq!(
                *ours,
                theirs.split(' ').map(brief).collect::<Vec<_>>().join(" "),
                "{file}"
            );
        }
    }
}

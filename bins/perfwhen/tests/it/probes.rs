//! Functions, their returns and USDT probes as events.

use std::path::Path;
use std::process::Command;

use testkit::{TempDir, require, require_programs, require_root};

use crate::common::*;

/// Skips the test without uprobes, or without the compilers and headers of its programs.
macro_rules! require_uprobes {
    () => {
        testkit::require_root!();
        testkit::require_programs!("cc", "c++");
        let tracefs = tracefs::Tracefs::find();
        testkit::require!(
            tracefs.is_ok_and(|it| it.read("uprobe_events").is_ok()),
            "uprobes"
        );
        testkit::require!($crate::probes::has_sdt_header(), "<sys/sdt.h>");
    };
}
pub(crate) use require_uprobes;

pub fn has_sdt_header() -> bool {
    let mut cc = Command::new("cc");
    cc.args(["-E", "-include", "sys/sdt.h", "-xc", "/dev/null"])
        .run()
        .code
        == Some(0)
}

/// A folder that holds the program built from `tests/programs/SOURCE`.
pub fn built(source: &str, flags: &[&str]) -> TempDir {
    let folder = testkit::scratch();
    let (name, language) = source.split_once('.').unwrap();
    let mut compiler = match language {
        "go" => Command::new("go"),
        "cc" => Command::new("c++"),
        _ => Command::new("cc"),
    };
    compiler.arg(if language == "go" { "build" } else { "-O2" });
    compiler.arg("-o").arg(folder.path().join(name)).args(flags);
    compiler.arg(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/programs")
            .join(source),
    );
    compiler.run().succeeds();
    folder
}

fn stat(folder: &TempDir, events: &str, target: &str) -> Ran {
    let mut command = perfwhen_in(folder.path(), "stat --json -e");
    command.arg(events).args(target.split(' ')).run()
}

fn counts(ran: Ran) -> Vec<u64> {
    let rows = json_lines(&ran.succeeds().stdout);
    rows.iter()
        .filter_map(|row| row["count"].as_u64())
        .collect()
}

/// Whether any process has a probe in a file of `folder`.
pub fn has_probes(folder: &TempDir) -> bool {
    let defined = tracefs::Tracefs::find()
        .unwrap()
        .read("uprobe_events")
        .unwrap();
    String::from_utf8_lossy(&defined).contains(folder.path().to_str().unwrap())
}

#[test]
fn usdt_probes_count_at_all_their_sites_with_their_semaphores_and_arguments() {
    require_uprobes!();
    let folder = built("marked.c", &["-s"]);
    let events = "usdt:shop:order__start,sdt_shop:order__done,usdt:shop:order-done@marked/arg2<0/,\
                  usdt:shop:order__start(item=+0($arg2):string)/item~\"pia*\"/,usdt:shop:*/arg1>=15/";
    let ran = stat(&folder, events, "-- taskset 1 ./marked 20");
    assert_eq!(counts(ran), [20, 20, 2, 2, 5, 5]);
    assert!(!has_probes(&folder));

    let record = "record -q -e usdt:shop:order__start(item=+0($arg2):string) -- ./marked 8";
    perfwhen_in(folder.path(), record).run().succeeds();
    let script = perfwhen_in(folder.path(), "script").run().succeeds().stdout;
    assert!(
        script.contains("arg1=7") && script.contains("piano"),
        "{script}"
    );

    stat(&folder, "usdt:shop:order__strat", "-- ./marked 1").exits(2, "shop:order__start");
    stat(&folder, "usdt:shop:order__done(x=$arg3)", "-- ./marked 1").exits(2, "no `$arg3`");
}

#[test]
fn a_running_program_shows_its_probes_once_deleted_and_loses_them_at_sigkill() {
    require_uprobes!();
    let folder = built("marked.c", &[]);
    let path = folder.path().join("marked");
    let mut running = Command::new(&path).arg("0").start();
    let pid = running.pid();
    wait_until("it has started", || {
        !perfwhen(&format!("list -p {pid}")).run().stdout.is_empty()
    });
    let mut killed = perfwhen(&format!("stat -e usdt:shop:order__done -p {pid}")).start();
    wait_until("the probe is defined", || has_probes(&folder));
    killed.signal(Signal::KILL);
    wait_until("the probe is gone", || !has_probes(&folder));

    std::fs::remove_file(&path).unwrap();
    let listed = perfwhen(&format!("list --json --fields shop -p {pid}"))
        .run()
        .succeeds();
    let listed = listed.json("event");
    let names: Vec<_> = listed
        .iter()
        .map(|it| it["name"].as_str().unwrap())
        .collect();
    assert_eq!(names, ["usdt:shop:order__done", "usdt:shop:order__start"]);
    assert_eq!(listed[1]["fields"][0]["declaration"], "s32 arg1");
    let events = "usdt:shop:order__start,uprobe:order";
    let counts = counts(stat(&folder, events, &format!("-p {pid} --duration 0.3")));
    assert!(counts.iter().all(|&count| count > 0), "{counts:?}");
}

#[test]
fn a_path_means_the_file_in_the_targets_container() {
    require_uprobes!();
    require_programs!("unshare", "chroot");
    let folder = built("marked.c", &["-static"]);
    let mut contained = Command::new("unshare");
    contained
        .args(["-m", "chroot"])
        .arg(folder.path())
        .args(["/marked", "0"]);
    let mut running = contained.start();
    let pid = running.pid();
    let program = || std::fs::read_link(format!("/proc/{pid}/exe")).unwrap();
    wait_until("it has started", || program().ends_with("marked"));
    let events = "usdt:shop:order__done@/marked,uprobe:usleep@/marked,uprobe:usleep";
    let counts = counts(stat(&folder, events, &format!("-p {pid} --duration 0.3")));
    assert!(counts.iter().all(|&count| count > 0), "{counts:?}");
}

#[test]
fn a_return_probe_lets_exceptions_pass_or_is_refused() {
    require_uprobes!();
    let folder = built("throws.cc", &[]);
    let events = r#"uprobe:"shop::price(int)",uretprobe:_ZN4shop5priceEi(got=$retval:s32)/got<20/,uretprobe:bill"#;
    assert_eq!(counts(stat(&folder, events, "-- ./throws")), [100, 9, 90]);
    stat(&folder, "uretprobe:quote", "-- ./throws").exits(2, "could crash the C++");
    stat(&folder, "uretprobe:bill+1", "-- ./throws").exits(2, "drop the offset");
}

#[test]
fn a_return_probe_lets_go_move_its_stacks() {
    require_uprobes!();
    require_programs!("go");
    let folder = built("grows.go", &[]);
    assert_eq!(
        counts(stat(&folder, "uretprobe:main.handle", "-- ./grows")),
        [100]
    );
}

#[test]
fn a_name_that_is_missing_ambiguous_or_inlined_gets_the_candidates() {
    require_root!();
    require!(testkit::has_program("c++"), "c++");
    let folder = built("throws.cc", &["-g"]);
    let refusal = |name: &str, message| {
        stat(&folder, &format!("uprobe:{name}"), "-- ./throws").exits(2, message)
    };
    refusal("price", "shop::price(char const*)@").exits(2, "shop::price(int)@");
    refusal("qoute", "shop::quote(int)");
    refusal("shop::tax", "only inlined").exits(2, "bill(int)");
    refusal("strlen", "picks an implementation");
}

#[test]
fn timing_a_function_of_libc_puts_no_breakpoint_into_perfwhen() {
    require_uprobes!();
    // A copy of its own, which no other test probes.
    let folder = testkit::scratch();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let mut words = maps.split_whitespace();
    let libc = words.find(|it| it.ends_with("/libc.so.6"));
    testkit::require!(libc.is_some(), "glibc");
    std::fs::copy(libc.unwrap(), folder.path().join("libc.so.6")).unwrap();
    perfwhen_in(
        folder.path(),
        "why --no-inherit --in getuid@./libc.so.6 -- sh -c",
    )
    .arg("cat /proc/$$/smaps >target; cat /proc/$PPID/smaps >perfwhen; true")
    .env("LD_LIBRARY_PATH", folder.path())
    .run()
    .succeeds();

    // A breakpoint makes a private copy of its page.
    let has_breakpoints = |process: &str| {
        let smaps = std::fs::read_to_string(folder.path().join(process)).unwrap();
        let is_code = |line: &str| line.contains(" r-xp ") && line.ends_with("/libc.so.6");
        let mut lines = smaps.lines().skip_while(|line| !is_code(line));
        let copied = lines.find_map(|line| line.strip_prefix("Anonymous:"));
        copied.unwrap().trim() != "0 kB"
    };
    assert_eq!(["target", "perfwhen"].map(has_breakpoints), [true, false]);
}

//! Command lines from perf's manual pages and tutorials: each has its effect, or says what to do.

use std::path::Path;
use std::process::Command;

use testkit::{TempDir, require_programs, require_root};

use crate::common::{Ran, Run, perfwhen_in};

use Effect::*;

enum Effect {
    /// The output is that of this line of ours, and is not empty.
    Like(&'static str),
    /// The output has the first text, and lacks the second.
    Prints(&'static str, &'static str),
    /// Once it has run, this line prints the first text and not the second.
    Then(&'static str, &'static str, &'static str),
}

const NOTHING: &str = "\0";

const READING: &[(&str, Effect)] = &[
    ("report perf.data", Like("report -i perf.data")),
    (
        "report perf.data.old perf.data",
        Like("report -i perf.data.old -i perf.data"),
    ),
    (
        "report night",
        Like("report -i night/a/1.data -i night/b/2.data"),
    ),
    (
        "report -f -n --stdio --no-children --inline --demangle",
        Like("report"),
    ),
    ("report -g graph,0.5,caller", Like("report --callees")),
    ("report -g", Like("report --callees")),
    (
        "report --stdio -n -g fractal,5,callee",
        Like("report --callers --threshold 5"),
    ),
    (
        "report --no-children --call-graph=graph,0.5",
        Like("report --callers"),
    ),
    ("report -g 2.5 -G", Like("report --callees --threshold 2.5")),
    (
        "report --stdio -n -g folded",
        Like("report --format folded"),
    ),
    (
        "report --no-children -g folded,0,caller,count -s comm",
        Like("report --format folded"),
    ),
    ("report -g none --sort dso", Like("report --sort module")),
    (
        "report -g graph --sort comm,dso",
        Prints("above their callees", "  symbol\n"),
    ),
    ("report --sort overhead,sym", Like("report --sort symbol")),
    (
        "report -s overhead_children,sym",
        Like("report --sort symbol --children"),
    ),
    (
        "report -F overhead,sample,comm,dso",
        Like("report --sort comm,module"),
    ),
    (
        "report --sort=+cpu",
        Like("report --sort comm,module,symbol,cpu"),
    ),
    ("report --sort srcfile", Prints("workload.rs", NOTHING)),
    ("report --sort srcline", Prints("workload.rs:", NOTHING)),
    ("report -T", Like("report --sort pid,tid,comm")),
    ("report -c perfwhen", Like("report --comm perfwhen")),
    ("report -c nobody", Prints("no samples", NOTHING)),
    (
        "report --dsos=[kernel.kallsyms] -s dso --threshold 99.99",
        Prints("100.00%  100.00%", NOTHING),
    ),
    (
        "report -d perfwhen -s dso",
        Prints("100.00%  100.00%", "kernel"),
    ),
    ("report -U", Prints("handle_requests", NOTHING)),
    (
        "report -S rebuild_cache",
        Prints("workload::rebuild_cache", "handle_requests"),
    ),
    (
        "report --symbol-filter=rebuild",
        Prints("rebuild_cache", "handle_requests"),
    ),
    (
        "report --max-stack 1 --format folded",
        Prints("checksum", "handle_requests;"),
    ),
    ("report --percent-limit 50", Like("report --threshold 50")),
    ("report --header --stdio", Prints("# host", NOTHING)),
    (
        "report --header-only -I",
        Prints("# host", "handle_requests"),
    ),
    ("report --time 0%-100%", Like("report")),
    ("script --header", Prints("# host", NOTHING)),
    (
        "script --header -F comm,pid,tid,cpu,time,event,ip,sym,dso",
        Prints("handle_requests", NOTHING),
    ),
    ("script --header-only", Prints("# host", "handle_requests")),
    ("script -F +srcline", Prints("workload.rs:", NOTHING)),
    ("script -F +tod", Prints(":", NOTHING)),
    ("script --reltime", Prints(" 0.000000: ", NOTHING)),
    ("script --deltatime --ns", Prints(" 0.000000000: ", NOTHING)),
    (
        "script -f --inline -c perfwhen",
        Like("script --comm perfwhen"),
    ),
    (
        "script --max-stack 1",
        Prints("checksum", "__libc_start_call_main"),
    ),
    (
        "script -G --dsos perfwhen",
        Prints("perfwhen)", "kernel.kallsyms"),
    ),
    (
        "script -G --symbols=rebuild_cache",
        Prints("rebuild_cache", "handle_requests"),
    ),
    ("diff", Like("report --diff perf.data.old")),
    (
        "diff night/a/1.data",
        Like("report --diff perf.data.old -i night/a/1.data"),
    ),
    (
        "diff perf.data perf.data.old",
        Like("report --diff perf.data -i perf.data.old"),
    ),
    (
        "diff -C perfwhen -d perfwhen -s sym",
        Like("report --diff perf.data.old --comm perfwhen --dsos perfwhen"),
    ),
    ("evlist", Like("info")),
    ("buildid-list -i perf.data", Like("info -v")),
];

const MEASURING: &[(&str, Effect)] = &[
    ("stat -j -e cs true", Prints(r#""event":"cs""#, NOTHING)),
    (
        "stat -e duration_time true",
        Prints("ns  duration_time", "task-clock"),
    ),
    (
        "stat -x, -e cs,duration_time -r 2 true",
        Prints(",ns,duration_time,", NOTHING),
    ),
    (
        "stat --null -r 3 true",
        Prints("mean of 3 runs", "task-clock"),
    ),
    (
        "stat -B -i --all-user -e faults true",
        Prints("faults:u", NOTHING),
    ),
    (
        "stat --all-kernel -e faults true",
        Prints("faults:k", NOTHING),
    ),
    (
        "stat -a -e cs -x, -I 200 --interval-count 2",
        Prints("\n0.", "\n0.6"),
    ),
    (
        "stat -a -e cs --no-aggr --timeout 50",
        Prints("cpu", NOTHING),
    ),
    (
        "stat -j -D 500 -e faults sleep 0.1",
        Prints(r#""count":0,"#, NOTHING),
    ),
    (
        "stat -j -e syscalls:sys_enter_write --filter fd==99 echo",
        Prints(r#""count":0"#, NOTHING),
    ),
    (
        "record -F 99 -ag -- sleep 0.1",
        Then("info", "samples", NOTHING),
    ),
    (
        "record --all-user -e faults -c 1 true",
        Then("script", "faults:u:", "kernel.kallsyms"),
    ),
    (
        "record --all-kernel -e faults -c 1 true",
        Then("script", "faults:k:", "ld-linux"),
    ),
    (
        "record -s -P -T -R -N -B -i -e faults -c 1 true",
        Then("report -T", "true", NOTHING),
    ),
    (
        "record -g --user-callchains -e faults:u -c 1 true",
        Then("script", "ld-linux", "kernel.kallsyms"),
    ),
    (
        "record -u root -F 99 -- sleep 0.1",
        Then("info", "samples", NOTHING),
    ),
    (
        "record -e syscalls:sys_enter_write --filter count==5 dd if=/dev/zero of=/dev/null bs=5 count=1",
        Then("script", "count: 0x00000005", "fd: 0x00000002"),
    ),
    (
        "sched record -- sleep 0.1",
        Then("script", "sched:sched_switch", NOTHING),
    ),
    (
        "sched latency",
        Like("timeline --summary --sort avg-wait,max-wait,switches"),
    ),
    (
        "sched -i perf.data latency -s max",
        Like("timeline --summary --sort max-wait"),
    ),
    (
        "sched latency --sort runtime -C 0 -p",
        Like("timeline --summary -C 0"),
    ),
    ("sched timehist -s", Like("timeline --summary")),
    ("sched script", Like("script")),
    (
        "top --stdio -F 99 -d 1 -E 5 -z -ns comm,dso --duration 0.3",
        Prints("#", "  symbol\n"),
    ),
    (
        "top -g -K -e faults -c 1 --sort dso -- true",
        Prints("ld-linux", NOTHING),
    ),
    (
        "top -U -e faults:u -c 1 -- true",
        Prints("no samples", NOTHING),
    ),
    ("list sw", Like("list software")),
    ("list --no-desc sched:*", Like("list sched:*")),
    ("list -j sw", Like("list --json software")),
];

/// Each with a part of what it must say.
const REFUSED: &[(&str, &str)] = &[
    ("report --tui", "-o flame.html"),
    ("report --stats", "perfwhen info"),
    ("report -D", "perfwhen script --json"),
    ("report --vmlinux vmlinux", "--kallsyms"),
    ("report --hierarchy", "--callees"),
    ("report --group", "a table of its own"),
    ("report --branch-history", "brstack"),
    ("report --sort parent", "the keys are"),
    ("report -g graph,0.5,caller,address", "--sort line"),
    ("report --time 10%/1,10%/2", "one part"),
    ("script -s script.py", "--json"),
    ("script -g python", "--json"),
    ("script record syscall-counts", "--json"),
    ("script --show-mmap-events", "use perf"),
    ("script -F trace:time,ip", "one list of fields"),
    ("stat --per-socket -a true", "-A gives a row for each CPU"),
    ("stat -M IPC true", "no vendor metrics"),
    ("stat --topdown true", "no vendor metrics"),
    ("stat --pre make true", "shell loop"),
    ("stat --append true", ">> FILE"),
    ("stat -e user_time true", "task-clock"),
    ("stat --interval-count 2", "needs -I"),
    ("stat record true", "-o counts.json"),
    ("record --overwrite true", "--snapshot"),
    ("record --switch-output=1G true", "--snapshot"),
    ("record -W true", "use perf"),
    ("record --filter pid==1 true", "after the -e"),
    ("record -u no-such-user", "no such user"),
    ("top -b", "perfwhen record -b"),
    ("list --details", "--fields"),
    ("sched timehist", "perfwhen timeline"),
    ("sched map", "perfwhen timeline"),
    ("sched replay", "use perf"),
    ("sched", "record, latency"),
    ("diff a b c", "two recordings"),
    ("diff -c ratio", "difference of the shares"),
    ("annotate --stdio", "--sort line"),
    ("probe --add tcp_sendmsg", "kprobe:"),
    ("trace -p 1", "syscalls:"),
    ("mem record", "use perf"),
    // No flag of ours is the one that these stand for.
    ("timeline --inline", "--help"),
    ("hrtimer --filter x", "--help"),
    ("report --topdwn", "--help"),
    ("stat --per-sockt", "--help"),
];

fn run(folder: &Path, line: &str) -> Ran {
    let ran = perfwhen_in(folder, line).run();
    assert_eq!(ran.code, Some(0), "{line}: {}", ran.stderr);
    ran
}

/// Says which lines fail, so that one run shows them all.
fn check(folder: &Path, habits: &[(&str, Effect)]) {
    let mut failures = Vec::new();
    for (line, effect) in habits {
        let ran = perfwhen_in(folder, line).run();
        let has = |text: &str, wanted, unwanted| text.contains(wanted) && !text.contains(unwanted);
        let holds = ran.code == Some(0)
            && match *effect {
                Like(ours) => {
                    ran.stdout.lines().count() > 1 && ran.stdout == run(folder, ours).stdout
                }
                Prints(wanted, unwanted) => has(&ran.stdout, wanted, unwanted),
                Then(next, wanted, unwanted) => has(&run(folder, next).stdout, wanted, unwanted),
            };
        failures.extend((!holds).then(|| format!("{line}\n{:.600}{}", ran.stdout, ran.stderr)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Two recordings of the manual's workload, as perf.data and perf.data.old, and again in a folder.
fn recordings() -> TempDir {
    let folder = testkit::scratch();
    for copy in ["night/a/1.data", "night/b/2.data"] {
        let mut record = perfwhen_in(
            folder.path(),
            "record -e cpu-clock -F 2000 --call-graph dwarf",
        );
        record
            .args([crate::common::BINARY, "demo", "--workload"])
            .run()
            .succeeds();
        let copy = folder.path().join(copy);
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(folder.path().join("perf.data"), copy).unwrap();
    }
    std::fs::write(folder.path().join("night/watch.json"), "{}\n").unwrap();
    folder
}

#[test]
fn lines_that_read_have_their_effect() {
    require_root!();
    check(recordings().path(), READING);
}

#[test]
fn lines_that_measure_have_their_effect() {
    require_root!();
    check(testkit::scratch().path(), MEASURING);
}

#[test]
fn the_other_lines_say_what_to_do() {
    let folder = testkit::scratch();
    for (line, advice) in REFUSED {
        let ran = perfwhen_in(folder.path(), line).run().exits(2, advice);
        assert!(
            !ran.stderr.contains("did you mean"),
            "{line}: {}",
            ran.stderr
        );
    }
}

#[test]
fn events_of_perf_probe_lead_to_probes() {
    require_root!();
    let folder = testkit::scratch();
    for (event, advice) in [
        ("probe_libc:malloc", "`uprobe:malloc@PATH`"),
        ("probe:tcp_sendmsg__return", "`kretprobe:tcp_sendmsg`"),
        ("libc:malloc", "unknown"),
    ] {
        let ran = perfwhen_in(folder.path(), &format!("stat -e {event} true"))
            .run()
            .exits(2, advice);
        assert!(!ran.stderr.contains("did you mean"), "{}", ran.stderr);
    }
}

/// The table is of perf 6.1. A later perf's new flags get the usual message.
#[test]
fn no_flag_of_perfs_is_unknown() {
    require_programs!("perf");
    let version = Command::new("perf").arg("--version").run().stdout;
    testkit::require!(version.contains(" 6.1."), "perf 6.1");
    let folder = testkit::scratch();
    let mut unknown = Vec::new();
    for command in [
        "report",
        "script",
        "stat",
        "record",
        "top",
        "list",
        "diff",
        "sched latency",
    ] {
        let help = Command::new("perf")
            .args(command.split(' '))
            .arg("-h")
            .current_dir(folder.path())
            .run();
        let help = help.stdout + &help.stderr;
        let lines = help
            .lines()
            .filter(|line| line.len() - line.trim_start().len() <= 8);
        let words = lines.flat_map(|line| {
            line.split([' ', ',', '['])
                .filter(|it| !it.is_empty())
                .take_while(|it| it.starts_with('-'))
        });
        let flags: Vec<_> = words.collect();
        assert!(flags.len() > 4, "{help}");
        for flag in flags {
            // With --help, nothing runs.
            let ran = perfwhen_in(folder.path(), &format!("{command} --help {flag}")).run();
            unknown.extend(
                ran.stderr
                    .contains("unknown option")
                    .then(|| format!("{command} {flag}")),
            );
        }
    }
    assert!(unknown.is_empty(), "{unknown:?}");
}

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;

use testkit::{TempDir, require, require_perf, require_programs, require_root};

use crate::common::{
    BINARY, Ran, Run, Running, Signal, Value, json_lines, perfwhen, perfwhen_in, unprivileged,
    wait_until,
};

const CALLS: &str = "syscalls:sys_enter_getppid";

/// A folder with `./calls`, whose main thread makes 7 calls.
struct Bench(TempDir);

macro_rules! bench {
    () => {{
        require_root!();
        require_programs!("cc");
        let folder = testkit::scratch();
        let source = include_str!("../programs/calls.c");
        testkit::compile_c(folder.path(), "calls", source, &["-pthread"]);
        Bench(folder)
    }};
}

impl Bench {
    fn program(&self) -> PathBuf {
        self.0.path().join("calls")
    }

    fn stat(&self, words: &str) -> Command {
        perfwhen_in(
            self.0.path(),
            &format!("stat {}", words.replace("CALLS", CALLS)),
        )
    }

    fn rows(&self, words: &str) -> Vec<Value> {
        self.stat(&format!("--json {words}"))
            .run()
            .succeeds()
            .json("count")
    }

    /// Starts `./calls -w`, and returns once it waits for its signal.
    fn waiting(&self, words: &str) -> Running {
        let mut running = Command::new(self.program())
            .arg("-w")
            .args(words.split(' '))
            .start();
        let stdout = running.child().stdout.as_mut().unwrap();
        BufReader::new(stdout)
            .read_line(&mut String::new())
            .unwrap();
        running
    }

    /// Counts, sends the signal to `pid`, and ends with the target or else after `seconds`.
    fn signalled(&self, words: &str, pid: u32, seconds: f32) -> Ran {
        let script = format!("kill -USR1 {pid}; exec sleep {seconds}");
        self.stat(&format!("--json -e CALLS {words} -- sh -c"))
            .arg(script)
            .run()
            .succeeds()
    }
}

fn numbers(rows: &[Value], field: &str) -> Vec<u64> {
    rows.iter()
        .map(|row| row[field].as_u64().expect(field))
        .collect()
}

fn counts(rows: &[Value]) -> Vec<u64> {
    numbers(rows, "count")
}

fn texts<'a>(rows: &'a [Value], field: &str) -> Vec<&'a str> {
    rows.iter()
        .map(|row| row[field].as_str().expect(field))
        .collect()
}

fn has_two_cpus() -> bool {
    evspec::CpuSet::select("0-1").is_ok()
}

#[test]
fn a_command_is_counted_from_its_exec_with_all_its_threads() {
    let bench = bench!();
    let rows = bench.rows("-e CALLS,syscalls:sys_enter_execve -- ./calls 100 2000");
    assert_eq!(counts(&rows), [2107, 0]);
    assert_eq!(
        counts(&bench.rows("-e CALLS --no-inherit -- ./calls 100")),
        [7]
    );
}

#[test]
fn threads_that_come_and_go_have_their_own_rows() {
    let bench = bench!();
    for timing in ["", "--duration 100"] {
        let rows = bench.rows(&format!(
            "-e CALLS --per-thread {timing} -- ./calls 100 2000 0"
        ));
        assert_eq!(counts(&rows), [2000, 100, 7, 0]);
        assert_eq!(
            texts(&rows, "comm"),
            ["worker-2000", "worker-100", "calls", "worker-0"]
        );
    }
    let rows = bench.rows("-e CALLS --per-thread -- ./calls -t 500 3");
    assert_eq!(counts(&rows), [vec![7], vec![3; 500]].concat());
}

#[test]
fn descendants_that_share_a_cpu_keep_their_own_counts() {
    require_programs!("taskset", "unshare");
    let bench = bench!();
    let script = "./calls -p 1 100 200 & ./calls -p 1 300 400; wait";
    let words =
        format!("stat --json --per-thread -e {CALLS},page-faults,task-clock -- taskset -c 0 sh -c");
    // In a new pid namespace, the old /proc would give other tasks' names.
    for wrapper in [&["env"][..], &["unshare", "--pid", "--fork"]] {
        let mut stat = Command::new(wrapper[0]);
        stat.args(&wrapper[1..])
            .arg(BINARY)
            .args(words.split(' '))
            .arg(script);
        let rows = stat
            .current_dir(bench.0.path())
            .run()
            .succeeds()
            .json("count");
        assert_eq!(counts(&rows)[..6], [400, 300, 200, 100, 7, 7]);
        assert_eq!(
            texts(&rows, "comm")[3..7],
            ["worker-100", "calls", "calls", "sh"]
        );
    }
}

#[test]
fn a_migrating_threads_rows_add_up_and_sort() {
    require!(has_two_cpus(), "CPUs 0 and 1");
    let bench = bench!();
    let busy = |sort: &str| {
        let mut rows = bench.rows(&format!(
            "-e CALLS --per-thread --per-core {sort} -- ./calls -m 400 1000"
        ));
        rows.retain(|row| row["count"] != 0);
        counts(&rows)
    };
    assert_eq!(busy(""), [250, 750, 100, 300, 7]);
    assert_eq!(busy("--sort count"), [750, 300, 250, 100, 7]);
    assert_eq!(busy("--sort cpu,comm"), [7, 250, 100, 750, 300]);
    let rows = bench.rows("-e CALLS --per-core -- ./calls -m 400");
    assert_eq!(
        (&counts(&rows)[..2], &numbers(&rows, "cpu")[..2]),
        (&[107, 300][..], &[0, 1][..])
    );
}

#[test]
fn cpu_and_filter_options_bind_their_neighbours() {
    require!(has_two_cpus(), "CPUs 0 and 1");
    let bench = bench!();
    let rows =
        bench.rows("-e CALLS --cpu 0 -e CALLS --cpu 1 --group CALLS,CALLS -- ./calls -m 400");
    assert_eq!(counts(&rows), [407, 107, 300, 300]);
    assert_eq!(
        counts(&bench.rows("-e CALLS --cpu 1 -- ./calls -m 400")),
        [300]
    );
    let rows = bench.rows(
        r#"-e CALLS,CALLS --tp-filter comm=="worker-5" -e CALLS/comm=="calls"/ -- ./calls 5 60"#,
    );
    assert_eq!(counts(&rows), [72, 5, 7]);
    let rows = bench.rows(r#"-e syscalls:sys_*_getppid --tp-filter comm=="calls" -- ./calls 5"#);
    assert_eq!(counts(&rows), [7, 7]);
    let rows = bench.rows(r#"-C 1 -e CALLS/comm=="bound"/ -- ./calls -m -n bound 400"#);
    assert_eq!(counts(&rows), [300]);
}

#[test]
fn a_running_process_is_counted_with_present_and_later_threads() {
    let bench = bench!();
    for (program, words, expected) in [
        ("10 200", "", vec![217]),
        ("10 200", "--per-thread --no-inherit", vec![200, 10, 7]),
        ("-l 10 200", "", vec![217]),
        ("-l 10 200", "--no-inherit", vec![7]),
        ("-l 10 200", "--per-thread", vec![200, 10, 7]),
    ] {
        let pid = &mut bench.waiting(program);
        let ran = bench.signalled(&format!("{words} -p {}", pid.pid()), pid.pid(), 60.0);
        assert_eq!(counts(&ran.json("count")), expected, "{program} {words}");
    }
}

#[test]
fn a_group_whose_first_event_counts_nothing_still_has_the_others() {
    let bench = bench!();
    let mut running = bench.waiting("-p 1000 -t 3 5");
    let pid = running.pid();
    let words = format!("-e emulation-faults,task-clock -p {pid}");
    let mut stat = bench.stat(&format!("--json {words} -- sh -c"));
    let script = format!("kill -USR1 {pid}; exec sleep 60");
    let counts = counts(&stat.arg(script).run().succeeds().json("count"));
    assert!(counts[0] == 0 && counts[1] > 0, "{counts:?}");
}

#[test]
fn a_target_may_be_one_thread_or_a_name() {
    let bench = bench!();
    let mut running = bench.waiting("10 200");
    let pid = running.pid();
    assert_eq!(
        counts(
            &bench
                .signalled(&format!("-t {pid}"), pid, 60.0)
                .json("count")
        ),
        [7]
    );

    let mut running = bench.waiting("10 200");
    let by_name = format!("-p {}", bench.program().display());
    assert_eq!(
        counts(&bench.signalled(&by_name, running.pid(), 60.0).json("count")),
        [217]
    );
}

#[test]
fn later_threads_that_outlast_the_run_still_add_up() {
    let bench = bench!();
    let mut running = bench.waiting("-l -s 10 200");
    let pid = running.pid();
    let rows = bench
        .signalled(&format!("--per-thread -p {pid}"), pid, 1.0)
        .json("count");
    assert_eq!(counts(&rows).iter().sum::<u64>(), 217);
}

#[test]
fn threads_that_start_while_we_attach_count_exactly_once() {
    let bench = bench!();
    for words in ["", "", "--per-thread"] {
        let mut running = bench.waiting("-c 3");
        let pid = running.pid();
        let ran = bench.signalled(&format!("{words} -p {pid}"), pid, 60.0);
        let made: u64 = running.wait().stdout.trim().parse().unwrap();
        assert_eq!(
            counts(&ran.json("count")).iter().sum::<u64>(),
            made,
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn two_thousand_threads_fit_under_a_soft_limit_that_the_command_keeps() {
    let bench = bench!();
    let mut running = bench.waiting("-t 2000 5");
    let pid = running.pid();
    let command = format!("ulimit -Sn >&2; kill -USR1 {pid}; exec sleep 60");
    let script =
        format!("ulimit -Sn 1024; exec $0 stat --json -e {CALLS} -p {pid} -- sh -c '{command}'");
    let ran = Command::new("sh")
        .args(["-c", &script, BINARY])
        .run()
        .exits(0, "1024");
    assert_eq!(counts(&ran.json("count")), [10007]);

    let mut running = bench.waiting("-t 100 5");
    let script = format!("ulimit -n 50; exec $0 stat -p {}", running.pid());
    Command::new("sh")
        .args(["-c", &script, BINARY])
        .run()
        .exits(1, "ulimit -n");
}

#[test]
fn intervals_add_up_to_the_total() {
    let bench = bench!();
    for words in [
        "-I 20",
        "--interval 20ms --interval-only-values",
        "-I 20 --per-thread",
    ] {
        let rows = bench.rows(&format!("-e CALLS {words} -- ./calls -p 500 100 200"));
        assert!(rows.len() > 2 && numbers(&rows, "time_ns").is_sorted());
        assert_eq!(counts(&rows).iter().sum::<u64>(), 307, "{words}");
    }
    let totals = counts(&bench.rows("-e CALLS --interval 20 -- ./calls -p 500 200"));
    assert!(totals.len() > 2 && totals.is_sorted() && totals.last() == Some(&207));
}

#[test]
fn repeats_give_the_mean_and_its_spread() {
    let bench = bench!();
    let script = "echo >>runs; exec ./calls $(wc -l <runs)00";
    let mut stat = bench.stat(r#"--json -r 3 -e CALLS/comm~"worker*"/ -- sh -c"#);
    let rows = stat.arg(script).run().succeeds().json("count");
    assert!(
        rows[0]["count"] == 200 && rows[0]["stddev"] == 100.0 && rows[0]["runs"] == 3,
        "{rows:?}"
    );
}

#[test]
fn a_uprobe_counts_in_every_thread_and_leaves_nothing_behind() {
    let bench = bench!();
    let tracefs = tracefs::Tracefs::find().unwrap();
    require!(tracefs.read("uprobe_events").is_ok(), "uprobes");
    let path = bench.program().display().to_string();
    let is_defined = || {
        String::from_utf8(tracefs.read("uprobe_events").unwrap())
            .unwrap()
            .contains(&path)
    };
    let list = format!(
        r#"uprobe:one_call@"{path}",uretprobe:one_call@{path}//alias=back/,uprobe:main@{path}(sp=$stack)"#
    );
    let rows = bench.rows(&format!("-e {list} -- ./calls 10 20"));
    assert_eq!(
        (counts(&rows), texts(&rows, "event")[1]),
        (vec![37, 37, 1], "back")
    );
    assert!(!is_defined());
    let rows = bench.rows("-a -e uprobe:one_call@calls -- ./calls 10");
    assert_eq!(counts(&rows), [17]);
    bench
        .stat("-e uprobe:one_cal@calls")
        .run()
        .exits(2, "did you mean `one_call`");

    let mut running = bench.waiting("1");
    let mut stat = bench
        .stat(&format!("-e uprobe:one_call@calls -p {}", running.pid()))
        .start();
    let descriptors = format!("/proc/{}/fd", stat.pid());
    wait_until("the probe is open", || {
        let links = std::fs::read_dir(&descriptors).unwrap().flatten();
        let mut links = links.filter_map(|link| link.path().read_link().ok());
        links.any(|link| link.as_os_str() == "anon_inode:[perf_event]")
    });
    assert!(is_defined());
    stat.signal(Signal::KILL);
    wait_until("the probe is gone", || !is_defined());
}

#[test]
fn the_child_that_closes_tracepoints_holds_nothing_else_and_exits() {
    require_root!();
    let marker = format!("closer-of-{}", std::process::id());
    perfwhen("stat -e sched:* -- true")
        .arg(&marker)
        .run()
        .succeeds();
    let find = || {
        let mut processes = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|it| it.path());
        processes.find(|it| {
            std::fs::read_to_string(it.join("cmdline")).is_ok_and(|it| it.contains(&marker))
        })
    };
    let closer = find().expect("closing takes longer than exiting");
    assert_eq!(closer.join("cwd").read_link().unwrap().as_os_str(), "/");
    let links = std::fs::read_dir(closer.join("fd")).unwrap().flatten();
    let others = links.filter_map(|link| link.path().read_link().ok());
    let others: Vec<_> = others
        .filter(|it| it.as_os_str() != "anon_inode:[perf_event]")
        .collect();
    // The pipe that told it when to start.
    assert!(others.len() <= 1, "{others:?}");
    wait_until("it has exited", || find().is_none());
}

#[test]
fn user_and_kernel_counts_make_a_sum_but_clocks_do_not() {
    require_root!();
    let list = "page-faults:u,page-faults:k,task-clock:u,task-clock:k";
    let rows = perfwhen(&format!("stat --json -e {list} -- true"))
        .run()
        .succeeds()
        .json("count");
    assert_eq!(
        texts(&rows, "event").join(","),
        format!("{list},page-faults")
    );
    let counts = counts(&rows);
    assert!(counts[4] == counts[0] + counts[1] && rows[4]["generated"] == true);
}

#[test]
fn what_cannot_count_is_never_zero() {
    require!(testkit::paranoid() == 2, "kernel.perf_event_paranoid = 2");
    let folder = testkit::scratch();
    let stat = |words: &str| unprivileged(folder.path(), &format!("stat {words}")).run();
    let rows = stat("--json -- true")
        .exits(0, "only user space")
        .json("count");
    assert_eq!(
        texts(&rows, "event")[..4],
        [
            "task-clock",
            "context-switches",
            "cpu-migrations",
            "page-faults:u"
        ]
    );
    assert!(rows[1]["count"].is_null() && rows[1]["status"] == "not counted");
    assert!(rows[3]["count"].as_u64() > Some(0));
    let rows = stat("--json -e software/config=99/ -- true")
        .exits(0, "not supported")
        .json("count");
    assert!(rows[0]["count"].is_null() && rows[0]["status"] == "not supported");
    assert!(
        stat("-e software/config=99/ -- true")
            .stdout
            .contains("<not supported>")
    );
    assert!(
        stat("--json --per-thread -e faults -- sh -c true;/bin/true;:")
            .json("count")
            .len()
            > 1
    );
    stat("-e cs -- true").exits(1, "perf_event_paranoid=1");
    stat("-a --duration 0.01").exits(1, "perf_event_paranoid=0");
    stat("-p 1").exits(1, "another user");
}

#[test]
fn a_failed_or_interrupted_command_still_gets_its_counts() {
    require_perf!();
    let ran = perfwhen("stat -e task-clock -- sh -c")
        .arg("exit 42")
        .run()
        .exits(42, "");
    assert!(ran.stdout.contains("CPUs used"), "{}", ran.stdout);

    let folder = testkit::scratch();
    let mut stat = perfwhen_in(
        folder.path(),
        "stat --json -o counts -e task-clock -- sh -c",
    );
    let mut stat = stat.arg("touch started; exec sleep 60").start();
    wait_until("the command runs", || {
        folder.path().join("started").exists()
    });
    stat.signal(Signal::INT);
    stat.wait().succeeds();
    let rows = json_lines(&std::fs::read_to_string(folder.path().join("counts")).unwrap());
    assert!(counts(&rows)[0] > 0);
}

#[test]
fn a_threads_name_stays_text() {
    let bench = bench!();
    for (name, csv, perf) in [
        ("=1+1", "\n'=1+1,", "'=1+1-"),
        ("a,\"b", "\n\"a,\"\"b\",", "\"a,\"\"b-"),
        ("\x1b[2J\n", "\n\\u{1b}[2J\\n,", "\\u{1b}[2J\\n-"),
    ] {
        let output = |style: &str| {
            let mut stat = bench.stat(&format!("{style} --per-thread -e CALLS -- ./calls -n"));
            stat.args([name, "100"]).run().succeeds()
        };
        assert!(output("--csv").stdout.contains(csv), "{name}");
        assert!(output("-x::").stdout.starts_with(perf), "{name}");
        assert!(!output("").stdout.contains('\x1b'));
        assert_eq!(output("--json").json("count")[0]["comm"], name);
    }
}

#[test]
fn separated_values_have_perfs_fields() {
    require_programs!("perf");
    let bench = bench!();
    let ours = bench
        .stat("-x; -e faults,task-clock -- true")
        .run()
        .succeeds()
        .stdout;
    let theirs = Command::new("perf")
        .args("stat -x; -e faults,task-clock true".split(' '))
        .run()
        .stderr;
    let shape = |text: &str| -> Vec<(usize, String, String, String)> {
        let lines = text.lines().map(|line| Vec::from_iter(line.split(';')));
        lines
            .map(|it| (it.len(), it[1].into(), it[2].into(), it[4].into()))
            .collect()
    };
    assert_eq!(shape(&ours), shape(&theirs));
}

#[test]
fn mistakes_name_their_cause() {
    require_perf!();
    for (words, code, message) in [
        ("-e page-falts true", 2, "did you mean `page-faults`"),
        ("--sort cuont true", 2, "did you mean `count`"),
        ("-C 9999", 2, "CPU 9999 does not exist"),
        ("--cpu 9999 -e cs true", 2, "CPU 9999 does not exist"),
        ("--tp-filter x==1 true", 2, "after its tracepoint"),
        ("-a -p self-made-name", 2, "different targets"),
        ("-r 0 true", 2, "from 1"),
        ("-r 2 -I 10 true", 2, "intervals"),
        ("-I 0 true", 2, "shortest interval"),
        ("--csv --json true", 2, "choose one"),
        ("-p 2147483647", 1, "no such process"),
        ("-t 2147483647", 1, "no such thread"),
        ("--cgroup no/such/group", 1, "cgroup"),
        ("no-such-program", 1, "command not found"),
        ("-o /dev/full true", 1, "No space left"),
    ] {
        perfwhen(&format!("stat {words}"))
            .run()
            .exits(code, message);
    }
}

//! What a target covers, in every command that takes one.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::common::{BINARY, Ran, Run, Running, Signal, Value, json_lines, perfwhen, perfwhen_in};
use crate::common::{unprivileged, wait_until};

/// Spins for so many milliseconds of CPU time, under this name.
const SPIN: &str = r"
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
int main(int argc, char **argv) {
    prctl(PR_SET_NAME, argv[1]);
    while (clock() < atol(argv[2]) * 1000) for (volatile int i = 0; i < 100000; i++);
}";

fn with_spin() -> testkit::TempDir {
    let folder = testkit::scratch();
    testkit::compile_c(folder.path(), "spin", SPIN, &[]);
    folder
}

fn shell(folder: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).current_dir(folder);
    command.env("PERFWHEN", BINARY);
    command
}

fn named(objects: &[Value], comm: &str) -> usize {
    objects.iter().filter(|it| it["comm"] == comm).count()
}

fn samples(folder: &Path) -> Vec<Value> {
    json_lines(&perfwhen_in(folder, "script --json").run().succeeds().stdout)
}

fn milliseconds(ran: &Ran) -> f64 {
    ran.json("count")[0]["count"].as_f64().unwrap() / 1e6
}

/// A cgroup `service` inside one of the test's own.
struct Slice(PathBuf);

impl Slice {
    fn new(hierarchy: &Path, test: &str) -> Option<Self> {
        let slice = Self(hierarchy.join(format!("perfwhen-{}-{test}", std::process::id())));
        fs::create_dir_all(slice.service()).ok().map(|()| slice)
    }

    fn for_perf(test: &str) -> Option<Self> {
        Self::new(&session::Cgroup::hierarchy().ok()?, test)
    }

    fn service(&self) -> PathBuf {
        self.0.join("service")
    }

    /// Runs `words` on the service, which is restarted with its parent after a gap.
    fn restarted_under(&self, folder: &Path, words: &str) -> Ran {
        let script = "run() { sh -c \"echo \\$\\$ >$SERVICE/cgroup.procs; exec ./spin $1 200\"; }
            run before; rmdir $SERVICE ${SERVICE%/*}; sleep 0.4; mkdir -p $SERVICE; sleep 0.4; run after";
        let mut command = perfwhen_in(folder, words);
        command.arg("--cgroup").arg(self.service());
        command.args(["--", "sh", "-c", script]);
        let ran = command.env("SERVICE", self.service()).run();
        ran.exits(0, "was removed").exits(0, "was made again")
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.service());
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cgroup_that_is_made_again_is_followed_by_every_command() {
    testkit::require_root!();
    let slice = Slice::for_perf("restart");
    testkit::require!(slice.is_some(), "a writable cgroup hierarchy");
    let slice = slice.unwrap();
    let folder = with_spin();
    let folder = folder.path();

    let counted = slice.restarted_under(folder, "stat --json -e cpu-clock");
    assert!(milliseconds(&counted) > 380.0, "{}", counted.stdout);

    slice.restarted_under(folder, "record -e cpu-clock -F 200");
    let recorded = samples(folder);
    assert!(named(&recorded, "before") > 25 && named(&recorded, "after") > 25);

    for evaluation in ["kernel", "user"] {
        let words = format!("hrtimer --json --period 5ms --eval {evaluation} 1");
        let watched = slice.restarted_under(folder, &words);
        let hits = watched.json("hit");
        assert!(named(&hits, "before") > 20 && named(&hits, "after") > 20);
        let summary = &watched.json("summary")[0];
        assert!(
            summary["unobserved_ns"].as_u64() > Some(300_000_000),
            "{summary}"
        );
    }
}

#[test]
fn the_cgroup_of_a_hit_can_be_the_next_target() {
    testkit::require_root!();
    let folder = with_spin();
    // Where v1 is mounted too, this is a hierarchy that perf events do not use.
    let slices = [
        Slice::new(Path::new("/sys/fs/cgroup/cpu/."), "name")
            .filter(|it| it.0.join("tasks").exists()),
        Slice::for_perf("name"),
    ];
    testkit::require!(slices[1].is_some(), "a writable cgroup hierarchy");
    for slice in slices.iter().flatten() {
        let service = slice.service();
        let script = format!(
            "echo $$ >{}/cgroup.procs; exec ./spin named 300",
            service.display()
        );
        let watch = |target: &str| {
            let mut command = perfwhen_in(folder.path(), "hrtimer --json -F 100 comm==\"named\"");
            command
                .args(target.split(' '))
                .args(["--", "sh", "-c", &script]);
            command.run().succeeds().json("hit")
        };
        let name = watch("-a")[0]["cgroup"].as_str().unwrap().to_owned();
        assert!(watch(&format!("--cgroup {name}")).len() > 10, "{name}");
    }
}

/// A shell whose grandchild spins for as long as the shell lives.
fn family(folder: &Path) -> Running {
    let script = "sh -c './spin grandchild 60000 & echo $! >pid; while kill -0 $PPID; do sleep 0.1; done; kill $!'; :";
    let root = shell(folder, script).start();
    wait_until("the grandchild runs", || {
        let pid = fs::read_to_string(folder.join("pid")).unwrap_or_default();
        fs::read(format!("/proc/{}/comm", pid.trim())).is_ok_and(|it| it == b"grandchild\n")
    });
    root
}

#[test]
fn a_process_brings_its_running_descendants_unless_told_not_to() {
    testkit::require_perf!();
    let folder = with_spin();
    let folder = folder.path();
    let mut root = family(folder);
    let pid = root.pid();
    for (flag, is_covered) in [("", true), ("--no-inherit", false)] {
        let run = |words: &str| {
            let words = format!("{words} -p {pid} --duration 0.5 {flag}");
            perfwhen_in(folder, &words).run().succeeds()
        };
        let counted = run("stat --json -e task-clock");
        assert_eq!(milliseconds(&counted) > 20.0, is_covered);
        let rows = run("stat --json -e task-clock --per-thread").json("count");
        assert_eq!(named(&rows, "grandchild"), usize::from(is_covered));
        let hits = run("hrtimer --json -F 1000 1").json("hit");
        assert_eq!(named(&hits, "grandchild") > 0, is_covered);
        run("record -e cpu-clock -g");
        let is_in_main = |it: &Value| crate::common::symbols(it).contains(&"main");
        assert_eq!(samples(folder).iter().any(is_in_main), is_covered);
    }
}

#[test]
fn perfwhen_never_measures_itself_as_a_descendant() {
    testkit::require_perf!();
    let folder = with_spin();
    let script = "./spin sibling 300 &
        $PERFWHEN stat --json -e task-clock --per-thread -p $$ -- ./spin timer 100; wait";
    let rows = shell(folder.path(), script).run().succeeds().json("count");
    let names = Vec::from_iter(rows.iter().map(|row| row["comm"].as_str().unwrap()));
    assert!(names.contains(&"sibling"), "{names:?}");
    assert!(
        !names.contains(&"perfwhen") && !names.contains(&"timer"),
        "{names:?}"
    );
}

#[test]
fn a_descendant_that_may_not_be_observed_is_left_out_with_a_warning() {
    testkit::require!(testkit::paranoid() <= 2, "perf events without root");
    let source = r#"
        #include <signal.h>
        #include <stdio.h>
        #include <sys/prctl.h>
        #include <unistd.h>
        int main(void) {
            if (!fork()) prctl(PR_SET_DUMPABLE, 0), prctl(PR_SET_PDEATHSIG, SIGKILL), dprintf(1, "\n");
            pause();
        }"#;
    let folder = testkit::scratch();
    let program = testkit::compile_c(folder.path(), "secretive", source, &[]);
    let mut parent = testkit::unprivileged(program, folder.path()).start();
    let ready = BufReader::new(parent.child().stdout.take().unwrap());
    ready.lines().next();
    let words = format!("stat -e task-clock -p {} --duration 0.01", parent.pid());
    let ran = unprivileged(folder.path(), &words).run();
    ran.exits(0, "1 threads of the target's descendants are left out");
}

#[test]
fn a_watermark_holds_after_the_first_wake_up() {
    testkit::require_root!();
    let folder = testkit::scratch();
    // A quarter of this ring takes some 0.2 s to fill. Steady reading wakes 40 times a second.
    let script = "sleep 1; grep ^vol /proc/$PPID/status; sleep 2; grep ^vol /proc/$PPID/status";
    let words = "hrtimer -C 0 -F 500 -m 64 --watermark 25 -o /dev/null 1 -- sh -c";
    let ran = perfwhen_in(folder.path(), words)
        .arg(script)
        .run()
        .succeeds();
    let numbers = ran
        .stdout
        .split_whitespace()
        .filter_map(|it| it.parse().ok());
    let [before, after]: [u64; 2] = Vec::from_iter(numbers).try_into().unwrap();
    assert!((1..45).contains(&(after - before)), "{before} {after}");
}

#[test]
fn a_command_that_ignores_sigterm_does_not_hold_our_own() {
    testkit::require_perf!();
    let folder = testkit::scratch();
    for words in ["stat", "record", "hrtimer -F 10 0"] {
        let mut command = perfwhen_in(folder.path(), words);
        let script = "trap '' TERM; echo $$ >pid; exec sleep 100";
        let mut running = command.args(["--", "sh", "-c", script]).start();
        let pid = || fs::read_to_string(folder.path().join("pid")).unwrap_or_default();
        wait_until("it runs", || pid().ends_with('\n'));
        let began = Instant::now();
        running.signal(Signal::TERM);
        running.wait().succeeds();
        assert!(began.elapsed() < Duration::from_secs(2));
        assert!(!Path::new("/proc").join(pid().trim()).exists());
        fs::remove_file(folder.path().join("pid")).unwrap();
    }
}

#[test]
fn at_the_end_of_a_duration_a_command_has_time_to_clean_up() {
    testkit::require_perf!();
    let script = "trap 'sleep 1.1; echo clean; exit' TERM; while :; do sleep 0.05; done";
    let ran = perfwhen("stat --duration 0.5 -- sh -c").arg(script).run();
    assert!(ran.succeeds().stdout.contains("clean"));
}

#[test]
fn a_kernel_without_pidfds_is_named_as_the_cause() {
    testkit::require_perf!();
    let source = r"
        #include <errno.h>
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int argc, char **argv) {
            struct sock_filter code[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_open, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
            };
            struct sock_fprog program = {4, code};
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
            return execv(argv[1], argv + 1);
        }";
    let folder = testkit::scratch();
    testkit::compile_c(folder.path(), "old-kernel", source, &[]);
    for target in ["-- true", "-p $$"] {
        let script = format!("./old-kernel $PERFWHEN stat {target}; exit");
        shell(folder.path(), &script).run().exits(1, "Linux 5.3");
    }
}

/// How often the calling thread forks while it opens and drops each user of a session.
fn forks_of_libraries(close_in_background: bool) -> Vec<u64> {
    let catalog = evspec::Catalog::new();
    let fork = catalog
        .events(&["sched:sched_process_fork"])
        .unwrap()
        .remove(0);
    let attr = fork.attr(None).unwrap();
    let mut forks = fork
        .open(&attr, perfring::Scope::THIS_THREAD, None)
        .unwrap();
    let spec = session::TargetSpec {
        close_in_background,
        ..session::TargetSpec::this_thread()
    };
    let target = || session::Target::open(&spec).unwrap();
    let groups = || catalog.parse("sched:sched_process_fork").unwrap();
    let counters = || {
        let requests = groups().into_iter().map(Into::into).collect();
        drop(counters::Counters::open(requests, target(), Default::default()).unwrap());
    };
    let sampler = || {
        let schema = sampler::Schema::new(groups().remove(0).events).unwrap();
        let never = schema.parse("0").unwrap();
        let config = sampler::Config::new(schema, 1_000_000);
        drop(sampler::Sampler::open(config, never, target()).unwrap());
    };
    let recorder = || {
        let settings = recorder::RecordOptions {
            events: groups(),
            ..Default::default()
        };
        drop(recorder::Recorder::open(settings, &catalog, &mut target()).unwrap());
    };
    let users: [&dyn Fn(); 3] = [&counters, &sampler, &recorder];
    let so_far = users.map(|open_and_drop| {
        open_and_drop();
        forks.read().unwrap().counts[0].value
    });
    so_far.into()
}

#[test]
fn the_libraries_fork_only_when_asked() {
    testkit::require_root!();
    assert_eq!(forks_of_libraries(false), [0, 0, 0]);
    assert_eq!(forks_of_libraries(true), [1, 2, 3]);
}

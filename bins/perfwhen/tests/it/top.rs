//! `top`, in tmux and in a pipe.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, kill_process};
use testkit::{TempDir, require_perf, require_programs};

use crate::common::{BINARY, Run, Running, Signal, perfwhen_in, unprivileged, wait_until};

fn workshop() -> TempDir {
    let folder = testkit::scratch();
    let source = include_str!("../programs/spinner.c");
    testkit::compile_c(
        folder.path(),
        "spinner",
        source,
        &["-O0", "-fno-omit-frame-pointer"],
    );
    fs::write(folder.path().join("phase"), "e").unwrap();
    folder
}

fn start_spinner(folder: &Path) -> Running {
    Command::new(folder.join("spinner"))
        .current_dir(folder)
        .start()
}

/// A tmux server of its own, with one window of 120 by 30.
struct Tmux<'a>(&'a Path);

impl<'a> Tmux<'a> {
    /// Runs `perfwhen top WORDS`. Files then tell its pid, and the terminal's modes before and after.
    fn top(folder: &'a Path, words: &str) -> Self {
        let script = format!(
            "stty -g >before; sh -c 'echo $$ >pid; exec \"$0\" top {words}' '{BINARY}'; \
             status=$?; stty -g >after; echo \"status $status\"; read line"
        );
        let tmux = Self(folder);
        tmux.run(&[
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "30",
            "sh",
            "-c",
            &script,
        ]);
        tmux
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.join("socket"));
        command
            .current_dir(self.0)
            .env_remove("TMUX")
            .env_remove("DEBUGINFOD_URLS");
        command
    }

    fn run(&self, words: &[&str]) -> String {
        self.command().args(words).run().succeeds().stdout
    }

    /// `keys` has tmux's names for keys, or text, with spaces between them.
    fn press(&self, keys: &str) {
        self.run(&Vec::from_iter(
            ["send-keys"].into_iter().chain(keys.split(' ')),
        ));
    }

    fn screen(&self) -> String {
        self.run(&["capture-pane", "-p"])
    }

    #[track_caller]
    fn until(&self, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            let screen = self.screen();
            if holds(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "the screen stays:\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    fn shows(&self, text: &str) -> String {
        self.until(|screen| screen.contains(text))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }

    #[track_caller]
    fn ends_restored(&self, status: u8) -> String {
        let screen = self.shows(&format!("status {status}"));
        assert_eq!(self.read("before"), self.read("after"));
        assert_eq!(
            self.run(&["display", "-p", "#{alternate_on} #{cursor_flag}"]),
            "0 1\n"
        );
        screen
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.command().arg("kill-server").run();
    }
}

fn has_row(screen: &str, words: [&str; 2]) -> bool {
    screen
        .lines()
        .any(|line| words.iter().all(|word| line.contains(word)))
}

fn first_row(screen: &str) -> &str {
    screen.lines().nth(3).unwrap_or_default()
}

#[test]
fn keys_open_filter_pause_and_save() {
    require_perf!();
    require_programs!("tmux", "cc");
    let folder = workshop();
    let mut spinner = start_spinner(folder.path());
    let tmux = Tmux::top(
        folder.path(),
        &format!("-p {} -F 500 --interval 200", spinner.pid()),
    );
    tmux.until(|screen| first_row(screen).ends_with(" spin") && screen.contains("early_work"));
    tmux.press("s");
    tmux.until(|screen| screen.contains("▼total") && !first_row(screen).ends_with(" spin"));

    tmux.press("/ EARLY Enter");
    tmux.until(|screen| screen.contains("[text: EARLY]") && !screen.contains(" spin\n"));
    tmux.press("Enter");
    let opened = tmux.until(|screen| has_row(screen, ["callee", "spin"]));
    assert!(has_row(&opened, ["caller", "main"]) && has_row(&opened, ["function", "early_work"]));
    tmux.press("Up Enter");
    tmux.until(|screen| {
        has_row(screen, ["function", "main"]) && has_row(screen, ["callee", "early_work"])
    });
    tmux.press("Left w shown.folded Enter");
    tmux.shows("saved shown.folded");
    let folded = tmux.read("shown.folded");
    assert!(
        folded.contains("main;early_work;spin ")
            && folded.lines().all(|it| it.contains("early_work"))
    );
    tmux.press("w Enter");
    tmux.shows("saved top-1.html");
    assert!(tmux.read("top-1.html").contains("<html"));
    tmux.press("w no/such.svg Enter");
    tmux.shows("not saved");

    tmux.press("Left Left p nobody Enter");
    tmux.shows("no samples");
    tmux.press("p spinn Enter");
    tmux.until(|screen| screen.contains("[process: spinn]") && screen.contains("early_work"));

    tmux.press("Space");
    let paused = tmux.shows("[paused]");
    fs::write(folder.path().join("phase"), "l").unwrap();
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(tmux.screen(), paused);
    tmux.press("Space");
    tmux.shows("late_work");

    tmux.run(&["resize-window", "-x", "12", "-y", "2"]);
    tmux.until(|screen| screen.lines().count() == 2);
    tmux.run(&["resize-window", "-x", "120", "-y", "30"]);
    tmux.press("?");
    tmux.shows("callers and callees");
    tmux.press("x q");
    tmux.ends_restored(0);
}

#[test]
fn old_samples_fade_and_a_commands_end_leaves_a_table() {
    require_perf!();
    require_programs!("tmux", "cc");
    let folder = workshop();
    let tmux = Tmux::top(
        folder.path(),
        "-F 500 --interval 100 --half-life 200ms ./spinner",
    );
    tmux.shows("early_work");
    fs::write(folder.path().join("phase"), "l").unwrap();
    tmux.until(|screen| screen.contains("late_work") && !screen.contains("early_work"));
    fs::write(folder.path().join("phase"), "q").unwrap();
    assert!(tmux.ends_restored(0).contains("late_work"));
}

#[test]
fn every_ending_restores_the_terminal() {
    require_perf!();
    require_programs!("tmux", "cc");
    let folder = workshop();
    let mut spinner = start_spinner(folder.path());
    let words = format!("-p {} -F 200", spinner.pid());
    let pid = |tmux: &Tmux<'_>| Pid::from_raw(tmux.read("pid").trim().parse().unwrap()).unwrap();
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
        let folder = testkit::scratch();
        let tmux = Tmux::top(folder.path(), &words);
        tmux.shows("q quit");
        kill_process(pid(&tmux), signal).unwrap();
        tmux.ends_restored(0);
    }
    for (more, keys, status) in [
        ("", "C-c", 0),
        ("--duration 0.5", "", 0),
        ("./missing", "", 1),
    ] {
        let folder = testkit::scratch();
        let tmux = Tmux::top(folder.path(), &format!("{words} {more}"));
        if !keys.is_empty() {
            tmux.shows("q quit");
            tmux.press(keys);
        }
        tmux.ends_restored(status);
    }

    // It ends with its terminal.
    let tmux = Tmux::top(folder.path(), &words);
    tmux.shows("q quit");
    let status = format!("/proc/{}/stat", pid(&tmux).as_raw_pid());
    drop(tmux);
    wait_until("top has ended", || {
        fs::read_to_string(&status).map_or(true, |it| it.contains(") Z "))
    });
}

#[test]
fn a_pipe_gets_a_table_at_each_interval_and_at_the_end() {
    require_perf!();
    require_programs!("cc");
    let folder = workshop();
    let mut spinner = start_spinner(folder.path());
    let target = format!(
        "top -p {} -F 500 --interval 300 --duration 2",
        spinner.pid()
    );
    let top = |words| {
        perfwhen_in(folder.path(), &format!("{target} {words}"))
            .run()
            .succeeds()
    };
    let ran = top("--json -E 1");
    let rows = ran.json("row");
    assert!(
        rows.len() >= 2 && rows.len() == ran.json("report").len(),
        "{}",
        ran.stdout
    );
    assert_eq!(rows.last().unwrap()["symbol"], "spin");
    assert!(top("-o all.folded").stdout.is_empty());
    let folded = fs::read_to_string(folder.path().join("all.folded")).unwrap();
    assert!(folded.contains("main;early_work;spin "), "{folded}");
}

#[test]
fn without_root_it_shows_the_users_own_processes() {
    testkit::require_root!();
    require_programs!("cc");
    testkit::require!(testkit::paranoid() == 2, "perf_event_paranoid at 2");
    let folder = workshop();
    let mut own = testkit::unprivileged(folder.path().join("spinner"), folder.path()).start();
    let mut roots = start_spinner(folder.path());
    let ran = unprivileged(
        folder.path(),
        "top --json -s pid,symbol -F 500 --duration 1.5",
    )
    .run()
    .succeeds();
    let rows = ran.json("row");
    let spins = |pid: u32| {
        rows.iter()
            .any(|row| row["pid"] == pid && row["symbol"] == "spin")
    };
    assert!(spins(own.pid()) && !spins(roots.pid()), "{}", ran.stdout);
}

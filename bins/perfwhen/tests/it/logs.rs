//! A watch's log, across restarts and beside other files.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use testkit::require_perf;

use crate::common::{Ran, Run, Signal, json_lines, perfwhen_in, wait_until};

fn watch(folder: &Path, words: &str) -> Ran {
    perfwhen_in(folder, &format!("hrtimer --period 5ms {words} 1 -- true")).run()
}

#[test]
fn a_restart_appends_on_a_new_line() {
    require_perf!();
    let folder = testkit::scratch();
    for (name, torn, summary) in [
        ("log.json", r#"{"type":"hi"#, r#"{"type":"summary""#),
        ("log.txt", "2026-01-", "summary: "),
    ] {
        let path = folder.path().join(name);
        watch(folder.path(), &format!("-o {name}")).succeeds();
        let mut file = File::options().append(true).open(&path).unwrap();
        file.write_all(torn.as_bytes()).unwrap();
        let before = fs::read_to_string(&path).unwrap() + "\n";
        watch(folder.path(), &format!("-o {name}")).succeeds();
        let after = fs::read_to_string(&path).unwrap();
        assert!(after.strip_prefix(&before).unwrap().contains(summary));

        // A crash may have left nothing else.
        fs::write(&path, torn).unwrap();
        watch(folder.path(), &format!("-o {name}")).succeeds();
    }
}

#[test]
fn a_log_that_the_shell_opened_gets_a_new_line_too() {
    require_perf!();
    let folder = testkit::scratch();
    let path = folder.path().join("log");
    fs::write(&path, "torn").unwrap();
    let log = File::options().append(true).open(&path).unwrap();
    let words = "hrtimer --period 5ms --json 1 -- true";
    perfwhen_in(folder.path(), words)
        .stdout(log)
        .run()
        .succeeds();
    let text = fs::read_to_string(&path).unwrap();
    assert!(!json_lines(text.strip_prefix("torn\n").unwrap()).is_empty());
}

#[test]
fn only_a_private_log_of_the_same_form_is_appended_to() {
    require_perf!();
    let folder = testkit::scratch();
    let folder = folder.path();
    let refuses = |name: &str, flags: &str, reason: &str| {
        let before = fs::read(folder.join(name)).unwrap();
        watch(folder, &format!("-o {name} {flags}")).exits(1, reason);
        assert_eq!(fs::read(folder.join(name)).unwrap(), before);
    };
    watch(folder, "-o text --record ticks").succeeds();
    watch(folder, "-o json --json").succeeds();
    perfwhen_in(folder, "info ticks --json -o info")
        .run()
        .succeeds();
    refuses("text", "--json", "holds text, not JSON");
    refuses("json", "", "holds JSON, not text");
    refuses("ticks", "", "holds something else");
    refuses("info", "--json", "holds something else");
    fs::set_permissions(folder.join("text"), Permissions::from_mode(0o644)).unwrap();
    refuses("text", "", "its mode 644 lets other users read");
}

#[test]
fn logrotate_leaves_whole_records_in_either_mode() {
    require_perf!();
    testkit::require_programs!("logrotate");
    for mode in ["copytruncate", "create 0644"] {
        // logrotate refuses a folder that others can write to.
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log.json");
        let words = "hrtimer --period 5ms -o log.json 1 -- sh -c";
        let mut watch = perfwhen_in(folder.path(), words)
            .arg("while :; do :; done")
            .start();
        let has_hits = || fs::metadata(&log).is_ok_and(|it| it.len() > 0);
        wait_until("there are hits", has_hits);
        let rules = format!("{} {{\nrotate 1\n{mode}\n}}\n", log.display());
        fs::write(folder.path().join("rules"), rules).unwrap();
        fs::set_permissions(folder.path().join("rules"), Permissions::from_mode(0o600)).unwrap();
        let mut logrotate = Command::new("logrotate");
        logrotate.args(["--force", "--state", "state", "rules"]);
        logrotate.current_dir(&folder).run().succeeds();
        if mode != "copytruncate" {
            watch.signal(Signal::HUP);
        }
        wait_until("there are hits again", has_hits);
        watch.signal(Signal::TERM);
        watch.wait().succeeds();
        let records = json_lines(&fs::read_to_string(&log).unwrap());
        assert_eq!(records.last().unwrap()["type"], "summary");
        assert_eq!(
            fs::metadata(&log).unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert!(log.with_extension("json.1").exists());
    }
}

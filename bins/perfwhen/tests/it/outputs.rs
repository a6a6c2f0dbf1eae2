//! What every command does with `-o`: it guards its inputs, and goes by the extension.

use std::fs;
use std::path::Path;
use std::process::Command;

use testkit::{TempDir, require_perf};

use crate::common::{BINARY, Ran, Run, json_lines, perfwhen_in};

/// Runs `perfwhen WORDS` through the shell, for its redirections.
fn shell(folder: &Path, words: &str) -> Ran {
    let script = format!("exec \"$0\" {words}");
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script, BINARY])
        .current_dir(folder)
        .run()
}

/// A folder with the recording `perf.data`, which can also be replayed.
fn recorded() -> TempDir {
    let folder = testkit::scratch();
    let words = "hrtimer --period 1ms --record perf.data 1 -- sh -c 'i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done'";
    shell(folder.path(), words).succeeds();
    folder
}

#[test]
fn an_output_that_is_an_input_is_refused_under_any_name() {
    require_perf!();
    let folder = recorded();
    let at = |name: &str| folder.path().join(name);
    let before = fs::read(at("perf.data")).unwrap();
    fs::hard_link(at("perf.data"), at("hard")).unwrap();
    std::os::unix::fs::symlink("perf.data", at("soft")).unwrap();
    let refuses = |words: &str| {
        shell(folder.path(), words).exits(2, "names a file that is being read");
        assert!(fs::read(at("perf.data")).unwrap() == before, "{words}");
    };
    for command in [
        "script",
        "report",
        "info",
        "timeline",
        "hrtimer 1",
        "irq-off",
    ] {
        for files in [
            "-i perf.data -o ./perf.data",
            "-i soft -o hard",
            "-i hard -o soft",
            "-i perf.data >>hard",
            "-i perf.data -o /dev/stdout >>perf.data",
            "-i - -o perf.data <perf.data",
        ] {
            refuses(&format!("{command} {files}"));
        }
    }
    for words in [
        "script -o perf.data",
        "info hard -o soft",
        "report -i other --diff hard -o soft",
        "record --kallsyms hard -- true",
        "stat -o soft -- ./hard",
    ] {
        refuses(words);
    }
    fs::copy(at("perf.data"), at("copy")).unwrap();
    shell(folder.path(), "info copy -o /dev/stdout >text").succeeds();
    shell(folder.path(), "info copy -o perf.data").succeeds();
}

#[test]
fn two_outputs_in_one_file_are_refused_before_either_exists() {
    let folder = testkit::scratch();
    std::os::unix::fs::symlink("s", folder.path().join("dangling")).unwrap();
    fs::write(folder.path().join("kept"), "old").unwrap();
    for files in [
        "--record s -o s",
        "--record dangling --metrics ./s",
        "--snapshot s/ -o s",
        "--record kept -o kept.old",
        "--metrics kept >>kept",
        "--record /dev/stdout",
    ] {
        let words = format!("hrtimer --period 5ms {files} 1 -- true");
        shell(folder.path(), &words).exits(2, "are the same file");
    }
    for words in ["-o kept --json >>kept", "-o /dev/stdout --json"] {
        shell(folder.path(), &format!("record {words} -- true")).exits(2, "are the same file");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    assert_eq!(fs::read(folder.path().join("kept")).unwrap(), b"old");
}

#[test]
fn a_command_that_fails_to_start_leaves_the_old_output_alone() {
    require_perf!();
    let folder = recorded();
    let path = folder.path().join("out");
    for words in [
        "stat -I 100 -o out -- ./missing",
        "stat -o out -- ./missing",
        "stat -I 100 -e nonsense -o out -- true",
        "record -o out -- ./missing",
        "timeline -o out -- ./missing",
        "hrtimer --period 5ms --format folded -o out 1 -- ./missing",
        "hrtimer --period 5ms --record out 1 -- ./missing",
        "hrtimer --period 5ms --metrics out 1 -- ./missing",
        "hrtimer -i perf.data -o out nonsense",
        "script -i missing -o out",
        "script -e nonsense -o out",
        "report -i missing -o out",
        "info missing -o out",
        "list --tracefs missing -o out",
    ] {
        fs::write(&path, "old").unwrap();
        assert_ne!(shell(folder.path(), words).code, Some(0), "{words}");
        assert_eq!(fs::read_to_string(&path).unwrap(), "old", "{words}");
    }
    shell(folder.path(), "stat -I 100 -o out -- true").succeeds();
    assert!(!fs::read_to_string(&path).unwrap().starts_with("old"));
}

#[test]
fn a_json_extension_gives_json() {
    require_perf!();
    let folder = recorded();
    let output = |command: &str, name: &str| {
        let (command, rest) = command.split_once(' ').unwrap_or((command, ""));
        shell(folder.path(), &format!("{command} -o {name} {rest}")).succeeds();
        let text = fs::read_to_string(folder.path().join(name)).unwrap();
        fs::remove_file(folder.path().join(name)).unwrap();
        text
    };
    for command in [
        "hrtimer --period 5ms 1 -- true",
        "hrtimer -i perf.data 1",
        "irq-off -i perf.data",
        "stat -- true",
        "report",
        "report --format tree",
        "script",
        "timeline -- true",
        "info",
        "list software",
        "doctor",
    ] {
        for name in ["a.json", "a.JSONL"] {
            assert!(!json_lines(&output(command, name)).is_empty(), "{command}");
        }
    }
    for command in [
        "stat -x, -- true",
        "stat --csv -- true",
        "report --format svg",
    ] {
        assert!(!output(command, "a.json").starts_with('{'), "{command}");
    }
}

#[test]
fn json_escapes_what_a_terminal_would_obey() {
    require_perf!();
    let folder = testkit::scratch();
    let name = "a\u{7f}\u{9b}\u{202e}\u{2028}b";
    std::os::unix::fs::symlink("/bin/sh", folder.path().join(name)).unwrap();
    let workload = format!("-- './{name}' -c 'i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done'");
    for words in [
        format!("record --switch-events --sample-cpu -o '{name}.data' --json {workload}"),
        format!("hrtimer --period 1ms --json 1 {workload}"),
        format!("stat --per-thread --json {workload}"),
        format!("script --json -i '{name}.data'"),
        format!("report --json -i '{name}.data'"),
        format!("timeline --json -i '{name}.data'"),
        format!("info --json -i '{name}.data'"),
    ] {
        let json = shell(folder.path(), &words).succeeds().stdout;
        assert!(
            json.contains(r"a\u007f\u009b\u202e\u2028b"),
            "{words}: {json}"
        );
        assert!(
            !json.contains(['\u{7f}', '\u{9b}', '\u{202e}', '\u{2028}']),
            "{words}"
        );
        json_lines(&json);
    }
}

#[test]
fn a_flag_that_would_do_nothing_is_refused() {
    let folder = testkit::scratch();
    for (words, message) in [
        (
            "script --json -F comm",
            "--fields would do nothing beside --json",
        ),
        (
            "script -o a.json -F comm",
            "--fields would do nothing beside --json",
        ),
        ("stat --print-hw-counter -e cs", "--event would do nothing"),
        (
            "stat --print-hw-counter -- true",
            "a command would do nothing",
        ),
        ("timeline --summary -g -- true", "--stacks would do nothing"),
        ("timeline --json --symfs .", "--symfs would do nothing"),
        ("demo --workload --json", "--json would do nothing"),
        ("report --children --no-children", "not both"),
        (
            "record --user-callchain --no-user-callchain -- true",
            "not both",
        ),
    ] {
        perfwhen_in(folder.path(), words).run().exits(2, message);
    }
}

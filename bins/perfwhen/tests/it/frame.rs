//! What every command shares: help, mistakes, exit codes and output.

use std::fs::{self, File};
use std::process::Command;

use crate::common::{Run, perfwhen};

fn commands() -> Vec<String> {
    let overview = perfwhen("--help").run().succeeds().stdout;
    let rows = overview
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    rows.filter(|name| !name.is_empty())
        .map(String::from)
        .collect()
}

#[test]
fn the_overview_has_one_sentence_for_each_command() {
    let overview = perfwhen("--help").run().succeeds().stdout;
    assert!(overview.contains("Report each stall"), "{overview}");
    assert!(!overview.contains("C expression"), "{overview}");
}

#[test]
fn every_command_has_help_a_manual_section_and_completions() {
    let manual = perfwhen("man").run().succeeds().stdout.replace(r"\-", "-");
    let script = perfwhen("completions bash").run().succeeds().stdout;
    assert!(commands().contains(&"man".into()));
    for name in commands() {
        let help = perfwhen(&name).arg("-h").run().succeeds().stdout;
        assert!(help.contains(&format!("Usage: perfwhen {name} ")), "{help}");
        assert_eq!(perfwhen("help").arg(&name).run().stdout, help);
        assert!(manual.contains(&format!("perfwhen {name} [OPTION]")));
        assert!(script.contains(&format!("perfwhen_{name})")));
    }
}

#[test]
fn the_manual_and_completions_have_every_flag() {
    let manual = perfwhen("man").run().succeeds().stdout.replace(r"\-", "-");
    let script = perfwhen("completions fish").run().succeeds().stdout;
    for name in commands() {
        let help = perfwhen(&name).arg("-h").run().succeeds().stdout;
        let rows = help
            .lines()
            .filter_map(|row| row.get(6..)?.strip_prefix("--"));
        let flags = Vec::from_iter(rows.filter_map(|row| row.split(' ').next()));
        assert!(flags.contains(&"verbose"), "{help}");
        for flag in flags {
            assert!(manual.contains(&format!("--{flag}")), "{name} --{flag}");
            let offers = |line: &str| line.contains(&name) && line.contains(&format!("-l {flag} "));
            assert!(script.lines().any(offers), "{name} --{flag}");
        }
    }
}

#[test]
fn the_version_is_the_packages() {
    let version = concat!("perfwhen ", env!("CARGO_PKG_VERSION"), "\n");
    for words in ["-V", "--version", "man -V"] {
        assert_eq!(perfwhen(words).run().succeeds().stdout, version);
    }
}

#[test]
fn a_bad_command_line_exits_2_with_advice() {
    for (words, message) in [
        ("", "no command given"),
        ("completoins", "did you mean `completions`?"),
        ("man --verbos", "did you mean `--verbose`?"),
        ("completions", "missing SHELL"),
        ("completions csh", "use bash, zsh"),
        ("man \x1b[2J", r"unexpected `\u{1b}[2J`"),
    ] {
        assert_eq!(perfwhen(words).run().exits(2, message).stdout, "");
    }
}

#[test]
fn a_full_disk_exits_1_and_a_closed_pipe_ends_quietly() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    perfwhen("man").stdout(full).run().exits(1, "No space left");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(perfwhen("man").stdout(writer).run().succeeds().stderr, "");
}

#[test]
fn shells_accept_their_completions() {
    testkit::require_programs!("bash", "zsh", "fish");
    let folder = testkit::scratch();
    for shell in ["bash", "zsh", "fish"] {
        let script = perfwhen("completions").arg(shell).run().succeeds().stdout;
        fs::write(folder.path().join(shell), script).unwrap();
        Command::new(shell)
            .arg("-n")
            .arg(folder.path().join(shell))
            .run()
            .succeeds();
    }
    let ask =
        "source ./bash; COMP_WORDS=(perfwhen man --verb); COMP_CWORD=2; _perfwhen; echo $COMPREPLY";
    let answer = Command::new("bash")
        .args(["-c", ask])
        .current_dir(&folder)
        .run();
    assert_eq!(answer.stdout, "--verbose\n");
}

#[test]
fn groff_reads_the_manual_without_warnings() {
    testkit::require_programs!("groff");
    let folder = testkit::scratch();
    let page = folder.path().join("perfwhen.1");
    fs::write(&page, perfwhen("man").run().stdout).unwrap();
    let shown = Command::new("groff")
        .args(["-man", "-ww", "-Tutf8", "-P-cbou"])
        .arg(page)
        .run();
    assert!(shown.stdout.contains("-q, --quiet"), "{}", shown.stdout);
    assert_eq!(shown.succeeds().stderr, "");
}

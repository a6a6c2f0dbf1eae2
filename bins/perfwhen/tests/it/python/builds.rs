//! The ways in which an interpreter is built and deployed.

use std::process::Command;

use testkit::require_programs;

use super::*;

const EMBEDDER: &str = "int Py_BytesMain(int, char **); int main(int n, char **words) { return Py_BytesMain(n, words); }";

fn ask(python: &str, expression: &str) -> String {
    let script = format!("import sys, sysconfig; print({expression}, end='')");
    Command::new(python)
        .args(["-c", &script])
        .run()
        .succeeds()
        .stdout
}

/// Copies what `python` needs to start into `folder`, and returns its new prefix.
pub fn copy_of(python: &str, folder: &Path) -> String {
    let script = "mkdir -p home/bin home/lib/${2##*/} && cp -L $1 home/bin/python3 && \
                  cp -r $2/os.py $2/encodings home/lib/${2##*/} && mkdir home/lib/${2##*/}/lib-dynload && \
                  find $2/lib-dynload -name 'unicodedata*' -exec cp {} home/lib/${2##*/}/lib-dynload \\;";
    let paths = [
        ask(python, "sys.executable"),
        ask(python, "sysconfig.get_path('stdlib')"),
    ];
    Command::new("sh")
        .args(["-c", script, "sh"])
        .args(paths)
        .current_dir(folder)
        .run()
        .succeeds();
    folder.join("home").display().to_string()
}

/// A stripped program that embeds the system's interpreter, and whose name does not say so.
fn embed(folder: &Path, libraries: &[&str]) -> String {
    let search = format!(
        "-L{}",
        ask(SYSTEM_PYTHON, "sysconfig.get_config_var('LIBPL')")
    );
    let flags = [&["-s", &search], libraries].concat();
    testkit::compile_c(folder, "server", EMBEDDER, &flags)
        .display()
        .to_string()
}

fn library() -> String {
    ask(
        SYSTEM_PYTHON,
        "'-lpython' + sysconfig.get_config_var('LDVERSION')",
    )
}

fn assert_recorded(folder: &Path, command: &str) {
    let samples = record(
        folder,
        &format!("-g -e cpu-clock -F 1000 -- {command} scenes.py calls 0.3"),
    );
    assert_calls(&samples, command);
}

#[test]
fn libpython_in_another_program_and_in_its_forks() {
    require_python!();
    require_programs!("cc");
    let folder = stage();
    let server = embed(folder.path(), &[&library()]);
    assert_recorded(folder.path(), &server);
    let samples = record(
        folder.path(),
        &format!("-g -F 1000 -- {server} scenes.py forks 0.1"),
    );
    assert!(within(&samples, "worker").len() >= 20);
}

#[test]
fn a_static_and_stripped_program() {
    require_python!();
    require_programs!("cc");
    let folder = stage();
    let server = embed(
        folder.path(),
        &["-static", &library(), "-lm", "-lz", "-lexpat"],
    );
    assert_recorded(folder.path(), &server);
}

#[test]
fn a_virtual_environment_with_its_own_copy() {
    require_python!();
    let folder = stage();
    let words = ["-m", "venv", "--copies", "--without-pip", "env"];
    Command::new(SYSTEM_PYTHON)
        .args(words)
        .current_dir(folder.path())
        .run()
        .succeeds();
    assert_recorded(folder.path(), "env/bin/python");
}

#[test]
fn a_container_with_its_own_files_and_pids() {
    require_python!();
    require_programs!("cc", "unshare");
    let folder = stage();
    embed(folder.path(), &[&library()]);
    let script = "mkdir private && mount -t tmpfs none private && \
                  cp $(ldd server | awk '/libpython/ { print $3 }') server private && \
                  LD_LIBRARY_PATH=private private/server \"$@\"";
    std::fs::write(folder.path().join("enter"), script).unwrap();
    assert_recorded(folder.path(), "unshare -mpf --mount-proc sh enter");
}

#[test]
fn an_unknown_version_gets_native_frames_and_one_line() {
    require_python!();
    require_programs!("cc");
    let folder = stage();
    let source = "#include <time.h>
        char _PyRuntime[4096] = \"xdebugpy\\xf0\\x00\\x63\\x03\";
        int main(void) { while (clock() < CLOCKS_PER_SEC / 4) {} }";
    testkit::compile_c(folder.path(), "python3.99", source, &["-rdynamic"]);
    let words = "record --call-graph dwarf -F 500 -- sh -c ./python3.99;./python3.99";
    let ran = perfwhen_in(folder.path(), words)
        .run()
        .exits(0, "python3.99: it is 3.99");
    assert_eq!(ran.stderr.matches("no Python frames").count(), 1);
    let samples = perfwhen_in(folder.path(), "script --json")
        .run()
        .json("sample");
    assert!(
        within(&samples, "main").len() >= 20
            && samples.iter().all(|it| python_frames(it).is_empty())
    );
}

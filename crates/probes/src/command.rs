//! The files that a command will load, found before it runs.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ksym::ElfFile;

/// The kernel's `BINPRM_BUF_SIZE`.
const MAX_SHEBANG_BYTES: u64 = 256;

/// Each program that `words` may run, followed by its libraries.
///
/// The first word may be a script, or a wrapper such as `taskset` that runs a later word.
pub(crate) fn programs(words: &[OsString]) -> Vec<Vec<PathBuf>> {
    let Some(first) = words.first().and_then(|word| executable(word)) else {
        return Vec::new();
    };
    let mut paths = shebang(&first);
    if paths.is_empty() {
        paths.push(first);
    }
    paths.extend(words[1..].iter().filter_map(|word| executable(word)));
    // Only the first program is sure to run, so no other file gets to choose what we execute.
    let interpreter = |path: &Path| ElfFile::open(None, path).ok()?.interpreter();
    let linker = interpreter(&paths[0]);
    let with_libraries = |program: PathBuf| {
        let linker = linker.as_ref().filter(|_| interpreter(&program) == linker);
        let libraries = linker.map_or(Vec::new(), |linker| libraries(linker, &program));
        [vec![program], libraries].concat()
    };
    paths.into_iter().map(with_libraries).collect()
}

/// The file that `execvp` would run.
fn executable(word: &OsStr) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    let folders: Vec<_> = match word.as_encoded_bytes().contains(&b'/') {
        true => vec![PathBuf::new()],
        false => std::env::split_paths(&search_path).collect(),
    };
    let is_executable = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let mut paths = folders.iter().map(|folder| folder.join(word));
    paths.find(is_executable)?.canonicalize().ok()
}

/// The programs on a script's first line: its interpreter, or `env` and then that.
fn shebang(script: &Path) -> Vec<PathBuf> {
    let mut start = Vec::new();
    let _ = File::open(script).and_then(|it| it.take(MAX_SHEBANG_BYTES).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let line = start.strip_prefix("#!").and_then(|it| it.lines().next());
    let words = line.unwrap_or_default().split_whitespace();
    words.filter_map(|it| executable(it.as_ref())).collect()
}

/// Asks the dynamic linker, as `ldd` does. It runs none of the program's code.
fn libraries(linker: &Path, program: &Path) -> Vec<PathBuf> {
    let mut list = Command::new(linker);
    let listed = list
        .arg("--list")
        .arg(program)
        .stdin(Stdio::null())
        .output();
    let listed = listed.map(|it| it.stdout).unwrap_or_default();
    let path = |line: &str| {
        let (names, _address) = line.trim().rsplit_once(" (")?;
        let path = names.split_once(" => ").map_or(names, |(_, path)| path);
        fs::canonicalize(path).ok().filter(|_| path.contains('/'))
    };
    let listed = String::from_utf8_lossy(&listed);
    listed.lines().filter_map(path).collect()
}

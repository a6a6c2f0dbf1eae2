//! Refuses a command line on which an output is also an input, or another output.
//!
//! It runs before every command, on every flag whose value is a `FILE`. Such a flag counts as an
//! output unless it is listed here, so a new one is guarded from the start.

use std::io;
use std::path::{Path, PathBuf};

use outfile::Identity;

use crate::args::{Line, values};
use crate::exit::{Failure, Result};
use crate::flags::DEFAULT_RECORDING;
use crate::output::is_standard;

/// The flags whose files are only read, as are those of positionals.
const INPUT_FLAGS: &[&str] = &["--input", "--diff", "--kallsyms"];
/// The flags that name folders to create.
const FOLDER_FLAGS: &[&str] = &["--snapshot"];

#[derive(Default)]
struct Files {
    inputs: Vec<Identity>,
    /// Each with the words that name it in a message.
    outputs: Vec<(Identity, String)>,
}

pub fn refuse(line: &Line) -> Result<()> {
    let Files { inputs, outputs } = Files::of(line);
    for (index, (file, name)) in outputs.iter().enumerate() {
        if inputs.contains(file) {
            return Err(Failure::usage(format_args!(
                "{name} names a file that is being read"
            )));
        }
        if let Some((_, other)) = outputs[..index].iter().find(|other| other.0 == *file) {
            return Err(Failure::usage(format_args!(
                "{other} and {name} are the same file; give each its own"
            )));
        }
    }
    Ok(())
}

impl Files {
    fn of(line: &Line) -> Self {
        let mut files = Self::default();
        let is_record = line.command() == "record";
        let mut has_input = false;
        for (flag, value_name, value) in line.values() {
            let path = PathBuf::from(values::word(value).unwrap_or_default());
            match (flag, value_name) {
                (None, "FILE" | "PATH") | (Some("--input"), _) => {
                    has_input = true;
                    files.read(&path);
                }
                (Some(flag), _) if INPUT_FLAGS.contains(&flag) => files.read(&path),
                (Some(flag), _) if value_name == "FILE" || FOLDER_FLAGS.contains(&flag) => {
                    let name = if flag == "--output" { "-o" } else { flag };
                    files.write(name, &path, is_record || flag == "--record");
                }
                _ => {}
            }
        }
        let program = line.program();
        let is_live = program.is_some() || line.has("--all") || line.has("--duration");
        if line.takes::<crate::flags::Inputs>() && !has_input && !is_live {
            files.read(DEFAULT_RECORDING.as_ref());
        }
        // A bare name is looked up in PATH, not in this folder.
        if let Some(program) = program.filter(|it| it.as_encoded_bytes().contains(&b'/')) {
            files.read(program.as_ref());
        }
        if is_record && !line.has("--output") {
            files.write(DEFAULT_RECORDING, DEFAULT_RECORDING.as_ref(), true);
        }
        let uses_standard_output = match is_record {
            // With `-o -`, the command has a better message.
            true => line.has("--json") && !line.in_order().any(|it| it == ("--output", "-")),
            false => !line.has("--output"),
        };
        if uses_standard_output {
            files.write("standard output", "-".as_ref(), false);
        }
        files
    }

    fn read(&mut self, path: &Path) {
        self.inputs.extend(match is_standard(path) {
            true => Identity::of_open(io::stdin()),
            false => Identity::of(path),
        });
    }

    /// `keeps_old` is for a recording, whose predecessor becomes `NAME.old`.
    fn write(&mut self, name: &str, path: &Path, keeps_old: bool) {
        let file = match is_standard(path) {
            true => Identity::of_open(io::stdout()),
            false => Identity::of(path),
        };
        let old = keeps_old.then(|| Identity::of_old(path)).flatten();
        // A hard link to the file itself loses nothing.
        if let Some(old) = old.filter(|old| file.as_ref() != Some(old)) {
            let name = format!("{}.old, where the previous recording goes,", path.display());
            self.outputs.push((old, name));
        }
        self.outputs.extend(file.map(|file| (file, name.into())));
    }
}

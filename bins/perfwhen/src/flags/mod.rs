//! Groups of flags that several commands share. A command lists its groups in `command!`.

mod call_graph;
mod filters;
mod format;
mod header;
mod modes;
mod rows;
mod sampling;
mod stacks;
mod targets;
mod users;

use std::path::{Path, PathBuf};

use argh::{ArgsInfo, FromArgs};

pub use {
    call_graph::ChainLayout,
    filters::Filters,
    format::{Document, Formats},
    header::Heading,
    modes::refuse_idle_flags,
    rows::{Rows, module_list},
    sampling::{Levels, Sampling},
    stacks::{Stacks, Symbols},
    targets::Targets,
};

use crate::args::{Line, values};
use crate::exit::{Failure, Result};
use crate::output::{Access, Output};

/// The recording that is written and read unless another is named.
pub const DEFAULT_RECORDING: &str = "perf.data";

/// Where results go, and in which form.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Results {
    /// write to FILE instead of standard output
    #[argh(option, short = 'o', arg_name = "FILE", from_str_fn(values::path))]
    pub output: Option<PathBuf>,
    /// write one JSON object a line; implied by -o NAME.json and -o NAME.jsonl
    #[argh(switch)]
    pub json: bool,
}

impl Results {
    /// See [`Output::create`].
    pub fn create(&self, access: Access) -> Result<Output> {
        Ok(Output::create(self.output.as_deref(), access)?)
    }

    /// See [`Output::replace`].
    pub fn replace(&self, access: Access) -> Result<Output> {
        Ok(Output::replace(self.output.as_deref(), access)?)
    }
}

/// Adds `--json` where `-o` names a JSON file, unless a flag asks for a form that is never JSON.
pub fn imply_json(line: &mut Line) {
    let is_json_file = |(flag, value): (&str, &str)| {
        let extension = Path::new(value).extension().unwrap_or_default();
        flag == "--output"
            && ["json", "jsonl"]
                .iter()
                .any(|it| extension.eq_ignore_ascii_case(it))
    };
    let is_other_form = |(flag, value): (&str, &str)| match flag {
        "--format" => !["table", "tree"].contains(&&*value.trim().to_lowercase()),
        _ => matches!(flag, "--csv" | "--field-separator"),
    };
    if line.in_order().any(is_json_file) && !line.in_order().any(is_other_form) {
        line.imply::<Results>("--json");
    }
}

/// The recordings to read.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Inputs {
    /// the recording to read, or - for standard input (default: perf.data)
    #[argh(option, short = 'i', arg_name = "FILE", from_str_fn(values::path))]
    pub input: Vec<PathBuf>,
}

impl Inputs {
    pub fn all(&self) -> Vec<&Path> {
        match &self.input[..] {
            [] => vec![DEFAULT_RECORDING.as_ref()],
            paths => paths.iter().map(PathBuf::as_path).collect(),
        }
    }

    pub fn single(&self) -> Result<&Path> {
        match self.all()[..] {
            [path] => Ok(path),
            _ => Err(Failure::usage(
                "this command reads one recording: give -i once",
            )),
        }
    }
}

/// The size of the kernel's rings.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Rings {
    /// the size of each ring: a number of pages, or a size such as 4M
    #[argh(option, short = 'm', arg_name = "N", from_str_fn(values::pages))]
    pub mmap_pages: Option<usize>,
}

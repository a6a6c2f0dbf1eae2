#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

#[cfg(feature = "unwind")]
mod cfi;
mod code;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod elf_file;
mod embedded;
mod files;
mod footprint;
mod frame;
mod go;
mod identity;
mod image;
mod inlined;
mod interpreted;
mod kernel;
mod listed;
mod mapping;
mod module_id;
mod modules;
mod naming;
mod open;
mod open_files;
mod options;
mod process;
mod procfs;
mod ranges;
mod reason;
mod stack;
mod symbolizer;
mod table;
#[cfg(feature = "unwind")]
mod unwind;
#[cfg(feature = "unwind")]
mod walk;
mod wanted;
mod warning;

#[cfg(feature = "unwind")]
pub use cfi::{Arch, Registers};
pub use demangle::demangle;
pub use elf_file::{ElfFile, ElfSymbol, SymbolKind};
pub use embedded::ImportError;
pub use frame::{Frame, Location};
pub use identity::{BuildId, Identity};
pub use interpreted::{Interpreted, Runtime};
pub use mapping::Mapping;
pub use open_files::OpenFiles;
pub use options::{Options, Recording, RunningKernel};
pub use process::{Change, JitProcesses, Task};
pub use procfs::now_ns;
pub use reason::Reason;
pub use stack::{Address, Stack, StackBuilder};
pub use symbolizer::Symbolizer;
pub use table::Symbol;
pub use warning::Warning;

#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod error;
mod field;
mod filter;
mod format;
mod mount;
mod probe;
mod render;
mod tree;

pub use error::Error;
pub use field::{Abi, Array, Field, Storage, Value};
pub use filter::{Filter, FilterError, FilterValue};
pub use format::Format;
pub use probe::{Probe, ProbeGroup, ProbeKind};
pub use render::{Kernel, Renderer};
pub use tree::{Tracefs, Tracepoint};

//! Builds, loads and attaches eBPF programs, with no compiler, headers or libbpf.
//!
//! A [`Builder`] takes statements over values whose registers and stack slots it allocates itself.
//! State is declared once with [`record!`], and both sides use its fields by name.
//!
//! ```no_run
//! use ebpf::{Array, Builder, Host, Program, ProgramType, Value};
//!
//! ebpf::record! {
//!     struct Switches { all: u64, preempted: u64 }
//! }
//!
//! let switches = Array::<Switches>::new(Host::Kernel, "switches", 1)?;
//! let mut code = Builder::new(Host::Kernel);
//! let counts = switches.first(&mut code);
//! code.atomic_add(counts.all, 1);
//! code.when(code.argument(0).is_set(), |code| code.atomic_add(counts.preempted, 1));
//! let program = Program::load("count", ProgramType::RawTracepoint, &code.finish()?)?;
//! let _link = program.attach_raw_tracepoint("sched_switch")?;
//! println!("{:?}", switches.read(0));
//! # Ok::<(), ebpf::Error>(())
//! ```

pub mod btf;
mod build;
mod compile;
mod error;
mod helper;
mod map;
mod program;
mod record;
#[cfg(feature = "simulate")]
pub mod simulate;
mod sys;

pub use build::{Block, Builder, Int, KernelStruct, Place, Span, Target, Test, Value, Var};
pub use build::{PF_EXITING, PF_NO_USER_CODE, THREAD_POINTER, UserRegisters};
pub use compile::Code;
pub use error::Error;
pub use helper::Helper;
pub use map::{
    Array, Bell, Constant, HashMap, Host, OverwriteRings, PerfEventArray, ProgramSlot, TaskStorage,
};
pub use program::{Link, Program, ProgramType};
pub use record::{Record, Word};
pub use sys::loaded_functions;

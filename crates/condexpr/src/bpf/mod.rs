//! A small eBPF assembler, for the program that surrounds a condition.
//!
//! ```
//! use condexpr::bpf::{Assembler, Jump, Register::*, Size};
//!
//! let mut asm = Assembler::new();
//! let done = asm.label();
//! asm.load(Size::U64, R0, R1, 8).jump_if(R0, Jump::Le, 100, done);
//! asm.mov(R0, 100).bind(done).exit();
//! let program = asm.finish()?;
//! assert_eq!(program.instructions().len(), 4);
//! assert!(program.to_string().contains("if r0 <= 100 goto 3"));
//! # Ok::<(), condexpr::bpf::AssembleError>(())
//! ```

mod assembler;
pub(crate) mod emit;
mod instruction;
mod program;

pub use assembler::Assembler;
pub use emit::SCRATCH_BYTES;
pub use instruction::{Helper, Jump, Label, Operand, Register, Size};
pub use program::{AssembleError, Program};

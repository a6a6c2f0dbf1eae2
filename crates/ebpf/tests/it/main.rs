//! The builder, the maps and the loader, in the interpreter and in the kernel.

mod allocation;
mod kernel;

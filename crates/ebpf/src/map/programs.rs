//! A place for a program that is loaded after its caller.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use super::{RawMap, handle, raw, shape};
use crate::{Builder, Error, Helper, Host, Program};

/// Holds a program that others of its type can hand over to. Dropping this empties it.
#[derive(Debug)]
pub struct ProgramSlot(Arc<RawMap>);

impl ProgramSlot {
    /// Creates it empty.
    pub fn new(name: &str) -> Result<Self, Error> {
        RawMap::create(Host::Kernel, name, shape(raw::PROG_ARRAY, 0, 4, 1)).map(Self)
    }

    /// Puts `program` there.
    pub fn set(&self, program: &Program) -> Result<(), Error> {
        let mut descriptor = program.as_fd().as_raw_fd().to_ne_bytes();
        let mut map = self.0.kernel.iter();
        map.try_for_each(|map| map.update(&[0; 4], Some(&mut descriptor)))
            .map_err(Error::during("put a program in a BPF map"))
    }

    /// In a program: runs the one that is there in place of the rest, or else goes on.
    pub fn hand_over(&self, code: &mut Builder<'_>) {
        let arguments = [code.context().into(), handle(code, &self.0), 0.into()];
        code.call(Helper::TailCall, arguments);
    }
}

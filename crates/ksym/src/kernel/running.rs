//! The running kernel names an address in microseconds, and lists them all in 40 ms or more.

use std::ops::Range;
use std::sync::Arc;

use super::kallsyms::{ENTRY_CODE, is_label};
use super::{BPF, IMAGE};
use crate::RunningKernel;
use crate::code::Code;
use crate::demangle::demangle;

pub(super) struct Running {
    kernel: Box<dyn RunningKernel>,
    pub code: Range<u64>,
    pub entry_code: Range<u64>,
    /// The rest of the image, where the kernel would give the names of variables.
    data: Range<u64>,
}

impl Running {
    /// `None` if the kernel keeps its addresses to itself.
    pub fn new(mut kernel: Box<dyn RunningKernel>) -> Option<Self> {
        let mut between =
            |[start, end]: [&str; 2]| Some(kernel.address_of(start)?..kernel.address_of(end)?);
        let code = between(["_stext", "_etext"])?;
        let entry_code = between(ENTRY_CODE).unwrap_or_default();
        let data = code.end..kernel.address_of("_end").unwrap_or(0);
        Some(Self {
            kernel,
            code,
            entry_code,
            data,
        })
    }

    pub fn function(&mut self, address: u64) -> Option<Arc<Code>> {
        if self.data.contains(&address) {
            return None;
        }
        let text = self.kernel.describe(address)?;
        let (place, module) = match text.split_once(' ') {
            Some(parts) => parts,
            None if text.starts_with("bpf_") && !self.code.contains(&address) => (&*text, BPF),
            None => (&*text, IMAGE),
        };
        let (name, numbers) = place.rsplit_once("+0x")?;
        let (offset, size) = numbers.split_once("/0x")?;
        let [offset, size] = [offset, size].map(|digits| u64::from_str_radix(digits, 16).ok());
        let start = address.checked_sub(offset?)?;
        let name = name.as_bytes();
        (!is_label(name)).then_some(Code::new(start, size?, demangle(name), module.into()))
    }
}

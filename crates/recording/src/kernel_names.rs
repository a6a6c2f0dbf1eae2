//! Names the kernel addresses in tracepoint payloads.

use ksym::{Address, Frame, Stack, Symbolizer, Task};
use tracefile::TracingData;

/// What a [`tracefs::Renderer`] needs to know about the recorded kernel.
pub struct KernelNames<'a> {
    /// Names functions.
    pub symbolizer: &'a mut Symbolizer,
    /// Holds the constant strings.
    pub tracing: Option<&'a TracingData>,
    /// The payload's time, since modules and BPF programs come and go.
    pub time_ns: u64,
}

impl tracefs::Kernel for KernelNames<'_> {
    fn write_symbol(&mut self, address: u64, out: &mut Vec<u8>) -> Option<u64> {
        let mut stack = Stack::default();
        let idle = Task { pid: 0, tid: 0 };
        let mut builder = self.symbolizer.stack(idle, self.time_ns, &mut stack);
        builder.push_kernel(Address::Instruction(address));
        let frame = self.symbolizer.frames(*stack.locations().first()?).last()?;
        let name = frame.symbol.as_deref().ok();
        out.extend_from_slice(
            name.filter(|name| *name != Frame::HIDDEN_KERNEL)?
                .as_bytes(),
        );
        Some(frame.offset)
    }

    fn string(&self, address: u64) -> Option<&[u8]> {
        self.tracing?.strings.get(&address).map(Vec::as_slice)
    }
}

//! Looks up the kernel's symbols, through a BPF program that runs only when it is called.

use std::sync::atomic::Ordering::Relaxed;

use ebpf::{Array, Builder, Constant, Helper, Host, Program, ProgramType, Value};
use ksym::RunningKernel;

/// Room for the kernel's longest name, of 512 bytes, with its numbers and its module.
const TEXT_BYTES: usize = 640;

ebpf::record! {
    /// The program fills in the text for an address, or the address for a text if that is zero.
    struct Symbol {
        address: u64,
        text: [u64; TEXT_BYTES / 8],
    }
}

struct Lookup {
    program: Program,
    symbol: Array<Symbol>,
}

/// `None` before Linux 5.16, or without `CAP_BPF` and `CAP_PERFMON`.
pub(super) fn connect() -> Option<Box<dyn RunningKernel>> {
    let symbol = Array::<Symbol>::new(Host::Kernel, "pw_symbol", 1).ok()?;
    let format = Constant::new("pw_format", b"%pS\0").ok()?;
    let mut code = Builder::new(Host::Kernel);
    let Symbol { address, text } = symbol.first(&mut code);
    code.when(address.is_zero(), |code| {
        let arguments = [
            text[0].address(),
            TEXT_BYTES.into(),
            0.into(),
            address.address(),
        ];
        let status = code.call(Helper::KallsymsLookupName, arguments);
        code.exit(status);
    });
    let format = format.address(&mut code);
    let arguments = [
        text[0].address(),
        TEXT_BYTES.into(),
        format,
        address.address(),
        8.into(),
    ];
    let length = code.call(Helper::Snprintf, arguments);
    code.exit(length);
    let program = Program::load("pw_symbol", ProgramType::Syscall, &code.finish().ok()?).ok()?;
    Some(Box::new(Lookup { program, symbol }))
}

impl Lookup {
    /// Returns the helper's result, unless that is an error.
    fn run(&self, address: u64) -> Option<usize> {
        self.symbol.shared(0).address.store(address, Relaxed);
        usize::try_from(self.program.test_run().ok()?.cast_signed()).ok()
    }
}

impl RunningKernel for Lookup {
    fn address_of(&mut self, name: &str) -> Option<u64> {
        let mut text = [0; TEXT_BYTES];
        text.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        let symbol = self.symbol.shared(0);
        for (word, bytes) in symbol.text.iter().zip(text.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        self.run(0)?;
        Some(symbol.address.load(Relaxed))
    }

    fn describe(&mut self, address: u64) -> Option<String> {
        if address == 0 {
            return None;
        }
        let len = self.run(address)?.checked_sub(1)?;
        let bytes = self
            .symbol
            .read(0)
            .text
            .into_iter()
            .flat_map(u64::to_ne_bytes);
        String::from_utf8(bytes.take(len).collect()).ok()
    }
}

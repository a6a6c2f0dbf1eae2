//! Spans that are the calls of a kernel function, between a kprobe and a kretprobe.

use std::sync::Arc;

use ebpf::{Builder, Value};
use tracefs::ProbeKind;

use super::attach::Point;
use super::fetch::{probed_register, register};
use super::timing::NamedPlan;

/// The smallest size of a kernel stack.
const STACK_BYTES: u64 = 16 << 10;

#[derive(Debug)]
pub struct KernelFunction {
    pub name: Arc<str>,
    /// Its own symbol, or those of the copies that the compiler made in its place.
    symbols: Vec<String>,
}

impl KernelFunction {
    pub fn find(name: &str) -> Option<Self> {
        let kallsyms = std::fs::read_to_string("/proc/kallsyms").ok()?;
        let symbol = |line: &str| {
            let mut words = line.split_ascii_whitespace().skip(1);
            let is_code = matches!(words.next()?, "t" | "T" | "w" | "W");
            let symbol = words.next()?;
            let suffix = symbol.strip_prefix(name)?;
            let is_copy =
                suffix.starts_with('.') && !suffix.contains(".cold") && !suffix.contains(".part");
            (is_code && (suffix.is_empty() || is_copy)).then(|| symbol.to_owned())
        };
        let mut symbols: Vec<_> = kallsyms.lines().filter_map(symbol).collect();
        symbols.sort();
        symbols.dedup();
        let name = name.into();
        (!symbols.is_empty()).then_some(Self { name, symbols })
    }

    pub fn point(&self, on_return: bool) -> Point {
        let probe = |symbol: &String| tracefs::Probe {
            kind: ProbeKind::Kernel,
            name: self.name.to_string(),
            on_return,
            place: symbol.clone(),
            arguments: String::new(),
        };
        Point::Probes(self.symbols.iter().map(probe).collect())
    }
}

pub fn emit_entry(code: &mut Builder<'_>, named: NamedPlan<'_>) {
    named.on_thread_or_idle(code, |code, hit, done| {
        let sp = probed_register(code, register::SP);
        code.block(|code, none_open| {
            // A call that is deeper, or on an interrupt's stack, is part of the open one.
            let call = hit.find(code, none_open).span().named;
            code.leave_if((sp - call.sp).at_least(STACK_BYTES), done);
        });
        let call = hit.begin(code, 0.into()).span().named;
        code.set(call.sp, sp);
    });
}

pub fn emit_return(code: &mut Builder<'_>, named: NamedPlan<'_>) {
    named.on_thread_or_idle(code, |code, hit, done| {
        let open = hit.find(code, done);
        // On x86 the return address has been taken off the stack by now.
        let risen = probed_register(code, register::SP) - open.span().named.sp;
        code.leave_if(risen.above(8), done);
        hit.end(code, open, 0.into(), None);
    });
}

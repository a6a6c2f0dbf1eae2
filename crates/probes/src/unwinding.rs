//! The ways in which a call can end without returning: `longjmp`, exceptions and panics.

use std::path::PathBuf;
use std::rc::Rc;

use crate::binary::Binary;
use crate::decode::Flow;
use crate::site::distinct;
use crate::{Function, Site, TargetFiles, files, names};

const LONG_JUMPS: [&str; 4] = ["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"];
/// What a frame calls first when it has caught something, in C++ and in each version of Rust.
const CATCHERS: [&str; 3] = [
    "__cxa_begin_catch",
    "std::panicking::try::cleanup",
    "std::panicking::catch_unwind::cleanup",
];
const THROWERS: [&str; 3] = [
    "__gxx_personality_v0",
    "_Unwind_RaiseException",
    "__cxa_throw",
];

/// Where to see that frames have been dropped from a stack.
#[derive(Clone, Debug, Default)]
pub struct Unwinding {
    /// Instructions at which the stack pointer is that of the frame that goes on. Each call that
    /// began at or below it is over.
    pub landings: Vec<Site>,
    /// Where a goroutine begins to panic.
    pub go_panics: Vec<Site>,
}

impl TargetFiles {
    /// The places where the processes that have `function` drop frames.
    pub fn unwinding(&self, function: &Function) -> Unwinding {
        let mut found = Unwinding::default();
        for binary in self.around(function) {
            let sites =
                |addresses: Vec<u64>| addresses.into_iter().filter_map(|it| binary.site(it));
            if function.is_go() {
                let named = |name| sites(binary.functions(|it| it == name));
                found.go_panics.extend(named("runtime.gopanic"));
                found.go_panics.extend(named("runtime.Goexit"));
            } else if binary.elf.is_native() {
                let jumps = binary.functions(|name| LONG_JUMPS.contains(&name));
                let jumps = jumps.into_iter().flat_map(|it| final_jumps(&binary, it, 2));
                found.landings.extend(sites(jumps.collect()));
                found.landings.extend(sites(binary.functions(is_catcher)));
            }
        }
        found.landings = distinct(found.landings);
        found
    }

    /// A file of C++, Rust or Go in a process that has `function`, if there is one. Such code reads
    /// return addresses, so that the kernel's return probe can crash it.
    pub fn file_that_unwinds(&self, function: &Function) -> Option<PathBuf> {
        let unwinds = |binary: &Rc<Binary>| {
            let mut throws = binary.is_go();
            let note = |symbol: ksym::ElfSymbol<'_>| throws |= THROWERS.contains(&symbol.name);
            binary.elf.for_each_symbol(note);
            throws
        };
        let found = self.around(function).into_iter().find(unwinds);
        found.map(|binary| binary.elf.path().into())
    }

    fn around(&self, function: &Function) -> Vec<Rc<Binary>> {
        let own = files::distinct(function.copies.iter().map(|it| it.binary.clone()));
        files::distinct(own.iter().flat_map(|binary| self.beside(binary)))
    }
}

fn is_catcher(symbol: &str) -> bool {
    let is_rust = symbol.contains("panicking") && symbol.contains("cleanup");
    CATCHERS.contains(&symbol) || is_rust && CATCHERS.contains(&&*names::source_name(symbol))
}

/// The jumps by which the `longjmp` at `address` leaves, once it has set the stack pointer.
///
/// In glibc they are in a nameless function that it calls.
fn final_jumps(binary: &Binary, address: u64, depth: u32) -> Vec<u64> {
    let range = binary.range_at(address).unwrap_or_default();
    let instructions = binary.decode(range.clone()).unwrap_or_default();
    if depth == 0 || instructions.iter().any(|it| it.flow == Flow::Return) {
        return Vec::new();
    }
    let is_other = |target: u64| !range.contains(&target) && !binary.elf.is_stub(target);
    let jumps = instructions.iter().flat_map(|it| match it.flow {
        Flow::JumpToPointer => vec![it.address],
        Flow::Call(Some(target)) | Flow::Jump(target) if is_other(target) => {
            final_jumps(binary, target, depth - 1)
        }
        _ => Vec::new(),
    });
    jumps.collect()
}

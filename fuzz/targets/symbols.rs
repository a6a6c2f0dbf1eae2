//! A program with its debug info and unwind tables, a list of kernel symbols, or embedded names.
#![no_main]

use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use ksym::{Address, Arch, Identity, Mapping, Options, Registers, Stack, Symbolizer, Task};

const TASK: Task = Task { pid: 1, tid: 1 };
const START: u64 = 1 << 40;
const KERNEL: u64 = 0xffff_ffff_8100_0000;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = Options {
        lines: true,
        kallsyms: None,
        ..harness::symbols()
    };
    let mut symbolizer = Symbolizer::recorded(options, ksym::Recording::default());
    let file = harness::file(bytes);
    let mut stack = Stack::default();
    symbolizer.import_kallsyms(bytes.into());
    harness::shown(symbolizer.import(bytes));

    let status = file.metadata().unwrap();
    let major = rustix::fs::major(status.dev());
    let minor = rustix::fs::minor(status.dev());
    let mapping = Mapping {
        start: START,
        len: 1 << 20,
        file_offset: 0,
        path: format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
        identity: Identity::Inode {
            major,
            minor,
            inode: status.ino(),
            generation: 0,
        },
    };
    symbolizer.map(TASK, mapping, 0);

    let copy: Vec<u8> = (0..64)
        .flat_map(|n| (START + 0x200 + 17 * n).to_le_bytes())
        .collect();
    for offset in (0..0x800).step_by(0x1d) {
        // The frame pointer, the stack pointer and the instruction pointer, as perf numbers them.
        let registers = Registers::from_perf(Arch::X86_64, 0x1c0, [0x7010, 0x7000, START + offset]);
        let mut builder = symbolizer.stack(TASK, 0, &mut stack);
        builder.push_kernel(Address::Return(KERNEL + offset));
        builder.unwind(registers, &copy);
        symbolizer.export(&stack);
    }
    symbolizer
        .take_warnings()
        .into_iter()
        .for_each(|it| drop(it.to_string()));
});

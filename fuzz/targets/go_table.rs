//! Go's table of functions, in a program whose other parts are sound and whose code is the table.
#![no_main]

use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use ksym::{Address, Arch, Identity, Mapping, Options, Registers, Stack, Symbolizer, Task};

const TASK: Task = Task { pid: 1, tid: 1 };
const START: u64 = 1 << 40;
/// Where the parts of the file are. They are loaded at the same addresses.
const SECTIONS: u64 = 0x80;
const NAMES: u64 = 0x180;
const MODULE: u64 = 0x200;
const TABLE: u64 = 0x400;

fn program(table: &[u8], machine: u64) -> Vec<u8> {
    let len = table.len() as u64;
    let mut bytes = vec![0; TABLE as usize];
    let mut put = |at: u64, words: &[u64]| {
        let words = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        bytes[at as usize..][..words.len()].copy_from_slice(&words);
    };
    let ident = u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0");
    put(0, &[ident, 0, 1 << 32 | machine << 16 | 2, 0, 64, SECTIONS]);
    put(48, &[56 << 48 | 64 << 32, 3 << 48 | 4 << 32 | 64 << 16 | 1]);
    put(64, &[5 << 32 | 1, 0, 0, 0, TABLE + len, TABLE + len]);
    put(SECTIONS + 64, &[1 << 32 | 1, 2, TABLE, TABLE, len]);
    put(SECTIONS + 128, &[1 << 32 | 12, 2, MODULE, MODULE, 0x200]);
    put(SECTIONS + 192, &[3 << 32, 0, 0, NAMES, 23]);
    let names = table
        .as_chunks()
        .0
        .get(4)
        .copied()
        .map_or(0, u64::from_le_bytes);
    put(MODULE, &[TABLE; 48]);
    put(MODULE + 8, &[TABLE.wrapping_add(names)]);
    bytes[NAMES as usize..][..23].copy_from_slice(b"\0.gopclntab\0.noptrdata\0");
    [&bytes, table].concat()
}

libfuzzer_sys::fuzz_target!(|table: &[u8]| {
    let (arch, machine) = match table.get(6) {
        Some(4) => (Arch::Arm64, 183),
        _ => (Arch::X86_64, 62),
    };
    let options = Options {
        lines: true,
        ..harness::symbols()
    };
    let mut symbolizer = Symbolizer::recorded(options, ksym::Recording::default());
    let file = harness::file(&program(table, machine));
    let status = file.metadata().unwrap();
    let mapping = Mapping {
        start: START,
        len: 1 << 20,
        file_offset: TABLE,
        path: format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
        identity: Identity::Inode {
            major: rustix::fs::major(status.dev()),
            minor: rustix::fs::minor(status.dev()),
            inode: status.ino(),
            generation: 0,
        },
    };
    symbolizer.map(TASK, mapping, 0);

    let callers = (1..32).map(|n| START + 5 * n);
    let copy = Vec::from_iter(callers.clone().flat_map(u64::to_le_bytes));
    let mut stack = Stack::default();
    for pc in (START..START + 0x80).step_by(7) {
        let registers = Registers::minimal(arch, pc, 0x7000, Some(0x7010));
        let mut builder = symbolizer.stack(TASK, 0, &mut stack);
        builder.unwind_with_walk(registers, &copy, callers.clone());
        symbolizer.export(&stack);
        let mut builder = symbolizer.stack(TASK, 0, &mut stack);
        builder.push_user(Address::Instruction(pc));
        builder.push_user(Address::Return(pc + 5));
        builder.finish_walk(2);
        symbolizer.export(&stack);
    }
});

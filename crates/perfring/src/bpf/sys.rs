//! The bpf(2) commands, each with its part of `union bpf_attr`.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const PROG_LOAD: i32 = 5;
const PROG_TEST_RUN: i32 = 10;

const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;
const F_MMAPABLE: u32 = 1 << 10;

/// The helpers that read counters and kernel memory are open only to GPL-compatible programs.
const LICENSE: &CStr = c"Dual MIT/GPL";

// The kernel insists that unused bytes are zero, so these structs have no implicit padding.

#[repr(C)]
#[derive(Default)]
struct MapCreate {
    map_type: u32,
    key_size: u32,
    value_size: u32,
    max_entries: u32,
    map_flags: u32,
    inner_map_fd: u32,
    numa_node: u32,
    map_name: [u8; 16],
}

#[repr(C)]
#[derive(Default)]
struct MapElement {
    map_fd: RawFd,
    padding: u32,
    key: u64,
    value: u64,
    flags: u64,
}

#[repr(C)]
#[derive(Default)]
struct ProgLoad {
    prog_type: u32,
    insn_cnt: u32,
    insns: u64,
    license: u64,
    log_level: u32,
    log_size: u32,
    log_buf: u64,
    kern_version: u32,
    prog_flags: u32,
    prog_name: [u8; 16],
}

/// The kernel writes results at fixed offsets whatever size it is given, so this spans them all.
#[repr(C)]
#[derive(Default)]
struct TestRun {
    prog_fd: RawFd,
    retval: u32,
    rest: [u64; 9],
}

/// # Safety
///
/// `attr` must be `command`'s struct, and its addresses must be valid for what the command does.
unsafe fn bpf<T>(command: i32, attr: &mut T) -> io::Result<RawFd> {
    // SAFETY: `attr` is valid for its size, and the caller vouches for what it points to.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attr, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as RawFd),
    }
}

/// An object's name holds 15 letters, digits, `_` and `.`.
fn object_name(name: &str) -> [u8; 16] {
    let mut bytes = [0; 16];
    for (to, from) in bytes[..15].iter_mut().zip(name.bytes()) {
        *to = if from.is_ascii_alphanumeric() || from == b'.' {
            from
        } else {
            b'_'
        };
    }
    bytes
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

fn narrow(size: usize) -> io::Result<u32> {
    u32::try_from(size).map_err(|_| io::Error::from_raw_os_error(libc::E2BIG))
}

fn create_map(
    name: &str,
    map_type: u32,
    map_flags: u32,
    value_size: usize,
    entries: usize,
) -> io::Result<OwnedFd> {
    let mut attr = MapCreate {
        map_type,
        key_size: 4,
        value_size: narrow(value_size)?,
        max_entries: narrow(entries)?,
        map_flags,
        map_name: object_name(name),
        ..MapCreate::default()
    };
    // SAFETY: the struct holds no addresses, and the result is a new descriptor.
    unsafe { bpf(MAP_CREATE, &mut attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

pub fn create_mappable_array(name: &str, value_size: usize, entries: usize) -> io::Result<OwnedFd> {
    create_map(name, MAP_TYPE_ARRAY, F_MMAPABLE, value_size, entries)
}

/// A map whose keys and values are known to be 4 bytes long.
#[derive(Debug)]
pub struct EventMap(OwnedFd);

impl EventMap {
    pub fn create(name: &str, entries: usize) -> io::Result<Self> {
        create_map(
            name,
            MAP_TYPE_PERF_EVENT_ARRAY,
            0,
            size_of::<RawFd>(),
            entries,
        )
        .map(Self)
    }

    pub fn fd(&self) -> &OwnedFd {
        &self.0
    }

    /// Puts `event` at `index`, or with `None` empties it.
    pub fn set(&self, index: usize, event: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let (key, value) = (narrow(index)?, event.map(|event| event.as_raw_fd()));
        let mut attr = MapElement {
            map_fd: self.0.as_raw_fd(),
            key: address(&key),
            value: value.as_ref().map_or(0, |value| address(value)),
            ..MapElement::default()
        };
        let command = if value.is_some() {
            MAP_UPDATE_ELEM
        } else {
            MAP_DELETE_ELEM
        };
        // SAFETY: the kernel reads 4 bytes each from `key` and `value`, which outlive the call.
        unsafe { bpf(command, &mut attr) }.map(drop)
    }
}

/// Loads a program. The verifier writes to `log`, unless that is empty.
pub fn load(name: &str, prog_type: u32, code: &[[u8; 8]], log: &mut [u8]) -> io::Result<OwnedFd> {
    let mut attr = ProgLoad {
        prog_type,
        insn_cnt: narrow(code.len())?,
        insns: address(code.as_ptr()),
        license: address(LICENSE.as_ptr()),
        log_level: u32::from(!log.is_empty()),
        log_size: narrow(log.len())?,
        log_buf: if log.is_empty() {
            0
        } else {
            address(log.as_mut_ptr())
        },
        prog_name: object_name(name),
        ..ProgLoad::default()
    };
    // SAFETY: each address comes with its length or a NUL, and the result is a new descriptor.
    unsafe { bpf(PROG_LOAD, &mut attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

pub fn test_run(program: BorrowedFd<'_>) -> io::Result<u32> {
    let mut attr = TestRun {
        prog_fd: program.as_raw_fd(),
        ..TestRun::default()
    };
    // SAFETY: every address in the struct is null.
    unsafe { bpf(PROG_TEST_RUN, &mut attr) }?;
    Ok(attr.retval)
}

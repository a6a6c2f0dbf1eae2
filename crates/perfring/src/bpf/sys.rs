//! The bpf(2) commands, each with its part of `union bpf_attr`.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use super::ProgramType;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const PROG_LOAD: i32 = 5;
const PROG_TEST_RUN: i32 = 10;
const PROG_GET_NEXT_ID: i32 = 11;
const PROG_GET_FD_BY_ID: i32 = 13;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const MAP_FREEZE: i32 = 22;

const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;
const F_SLEEPABLE: u32 = 1 << 4;
const F_RDONLY_PROG: u32 = 1 << 7;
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

#[repr(C)]
#[derive(Default)]
struct ById {
    id: u32,
    next_id: u32,
}

#[repr(C)]
struct InfoByFd {
    fd: RawFd,
    info_len: u32,
    info: u64,
}

/// `struct bpf_prog_info`, as far as its functions' addresses and sizes.
#[repr(C)]
#[derive(Default)]
struct ProgInfo {
    others: [u64; 13],
    nr_jited_ksyms: u32,
    nr_jited_func_lens: u32,
    jited_ksyms: u64,
    jited_func_lens: u64,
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

pub fn create_frozen_array(name: &str, value: &[u8]) -> io::Result<OwnedFd> {
    let map = create_map(name, MAP_TYPE_ARRAY, F_RDONLY_PROG, value.len(), 1)?;
    let (mut map_fd, key) = (map.as_raw_fd(), 0_u32);
    let mut attr = MapElement {
        map_fd,
        key: address(&key),
        value: address(value.as_ptr()),
        ..MapElement::default()
    };
    // SAFETY: the kernel reads a key and a value of the map's sizes, which outlive the call.
    unsafe { bpf(MAP_UPDATE_ELEM, &mut attr) }?;
    // SAFETY: this command's struct is the descriptor alone.
    unsafe { bpf(MAP_FREEZE, &mut map_fd) }?;
    Ok(map)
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
pub fn load(
    name: &str,
    kind: ProgramType,
    code: &[[u8; 8]],
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let mut attr = ProgLoad {
        prog_type: kind as u32,
        prog_flags: if kind == ProgramType::Syscall {
            F_SLEEPABLE
        } else {
            0
        },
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

/// The machine code of every loaded program's functions. Without privileges, there is none.
pub fn loaded_functions() -> Vec<Range<u64>> {
    let next = |&id: &u32| {
        let mut attr = ById { id, next_id: 0 };
        // SAFETY: the struct holds no addresses.
        unsafe { bpf(PROG_GET_NEXT_ID, &mut attr) }
            .ok()
            .map(|_| attr.next_id)
    };
    let ids = std::iter::successors(next(&0), next);
    ids.filter_map(|id| functions_of(id).ok())
        .flatten()
        .collect()
}

fn functions_of(id: u32) -> io::Result<Vec<Range<u64>>> {
    /// The kernel's limit on a program's functions, and its main one.
    const MAX: usize = 257;
    // SAFETY: the struct holds no addresses, and the result is a new descriptor.
    let program =
        unsafe { OwnedFd::from_raw_fd(bpf(PROG_GET_FD_BY_ID, &mut ById { id, next_id: 0 })?) };
    let (mut starts, mut sizes) = ([0_u64; MAX], [0_u32; MAX]);
    let mut info = ProgInfo {
        nr_jited_ksyms: MAX as u32,
        nr_jited_func_lens: MAX as u32,
        jited_ksyms: address(starts.as_mut_ptr()),
        jited_func_lens: address(sizes.as_mut_ptr()),
        ..ProgInfo::default()
    };
    let mut attr = InfoByFd {
        fd: program.as_raw_fd(),
        info_len: size_of::<ProgInfo>() as u32,
        info: address(&raw mut info),
    };
    // SAFETY: `info` and its two arrays come with their lengths, and its other addresses are null.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut attr) }?;
    let functions = starts
        .into_iter()
        .zip(sizes)
        .filter(|&(start, _)| start != 0);
    Ok(functions
        .map(|(start, size)| start..start + u64::from(size))
        .collect())
}

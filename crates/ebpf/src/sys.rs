//! The bpf(2) commands, each with its part of `union bpf_attr`.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use crate::Code;

const MAP_CREATE: i32 = 0;
const MAP_LOOKUP_ELEM: i32 = 1;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const PROG_LOAD: i32 = 5;
const PROG_TEST_RUN: i32 = 10;
const PROG_GET_NEXT_ID: i32 = 11;
const PROG_GET_FD_BY_ID: i32 = 13;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const BTF_LOAD: i32 = 18;
const MAP_FREEZE: i32 = 22;
const LINK_CREATE: i32 = 28;
const ITER_CREATE: i32 = 33;

pub const ATTACH_ITERATOR: u32 = 28;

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
    map_ifindex: u32,
    btf_fd: RawFd,
    btf_key_type_id: u32,
    btf_value_type_id: u32,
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
    prog_ifindex: u32,
    expected_attach_type: u32,
    prog_btf_fd: RawFd,
    func_info_rec_size: u32,
    func_info: u64,
    func_info_cnt: u32,
    line_info: [u32; 4],
    attach_btf_id: u32,
}

#[repr(C)]
#[derive(Default)]
struct BtfLoad {
    btf: u64,
    log_buf: u64,
    btf_size: u32,
    log_size: u32,
}

#[repr(C)]
struct RawTracepointOpen {
    name: u64,
    prog_fd: RawFd,
    padding: u32,
}

#[repr(C)]
#[derive(Default)]
struct LinkCreate {
    prog_fd: RawFd,
    target_fd: u32,
    attach_type: u32,
    flags: u32,
    iter_info: u64,
    iter_info_len: u32,
    padding: u32,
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

/// # Safety
///
/// As for [`bpf`], and the command's result must be a new descriptor.
unsafe fn open<T>(command: i32, attr: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both.
    unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// The kind and the sizes of a map.
#[derive(Clone, Copy, Debug)]
pub struct MapShape {
    pub map_type: u32,
    pub flags: u32,
    pub key_bytes: usize,
    pub value_bytes: usize,
    pub entries: usize,
}

/// A map that is not per-CPU, so that the kernel copies exactly its shape's sizes.
#[derive(Debug)]
pub struct Map {
    pub fd: OwnedFd,
    shape: MapShape,
}

impl Map {
    /// `types` is BTF whose type 1 is the key and whose type 2 is the value.
    pub fn create(name: &str, shape: MapShape, types: Option<&[u8]>) -> io::Result<Self> {
        let types = types.map(load_btf).transpose()?;
        let mut attr = MapCreate {
            map_type: shape.map_type,
            key_size: narrow(shape.key_bytes)?,
            value_size: narrow(shape.value_bytes)?,
            max_entries: narrow(shape.entries)?,
            map_flags: shape.flags,
            map_name: object_name(name),
            btf_fd: types.as_ref().map_or(0, AsRawFd::as_raw_fd),
            btf_key_type_id: types.as_ref().map_or(0, |_| 1),
            btf_value_type_id: types.as_ref().map_or(0, |_| 2),
            ..MapCreate::default()
        };
        // SAFETY: the struct holds no addresses, and the result is a new descriptor.
        let fd = unsafe { open(MAP_CREATE, &mut attr) }?;
        Ok(Self { fd, shape })
    }

    pub fn lookup(&self, key: &[u8]) -> io::Result<Vec<u8>> {
        let mut value = vec![0; self.shape.value_bytes];
        self.access(MAP_LOOKUP_ELEM, key, Some(&mut value))
            .map(|()| value)
    }

    /// Sets the value of `key`, or with `None` removes it.
    pub fn update(&self, key: &[u8], value: Option<&mut [u8]>) -> io::Result<()> {
        let command = value.as_ref().map_or(MAP_DELETE_ELEM, |_| MAP_UPDATE_ELEM);
        self.access(command, key, value)
    }

    fn access(&self, command: i32, key: &[u8], value: Option<&mut [u8]>) -> io::Result<()> {
        assert_eq!(key.len(), self.shape.key_bytes);
        assert!(
            value
                .as_ref()
                .is_none_or(|it| it.len() == self.shape.value_bytes)
        );
        let mut attr = MapElement {
            map_fd: self.fd.as_raw_fd(),
            key: address(key.as_ptr()),
            value: value.map_or(0, |value| address(value.as_mut_ptr())),
            ..MapElement::default()
        };
        // SAFETY: the key and the value have the map's sizes, and outlive the call.
        unsafe { bpf(command, &mut attr) }.map(drop)
    }

    pub fn freeze(&self) -> io::Result<()> {
        // SAFETY: this command's struct is the descriptor alone.
        unsafe { bpf(MAP_FREEZE, &mut self.fd.as_raw_fd()) }.map(drop)
    }
}

/// BTF whose type 1 is `int`, followed by `types`. Its second string, at offset 5, is `name`.
pub fn types_after_int(types: &[u32], name: &[u8]) -> Vec<u8> {
    const SIGNED_32_BITS: u32 = 1 << 24 | 32;
    let names = [b"\0int\0", name, b"\0"].concat();
    let types = [&[1, 1 << 24, 4, SIGNED_32_BITS], types].concat();
    let types_bytes = 4 * types.len() as u32;
    let header = [24, 0, types_bytes, types_bytes, names.len() as u32];
    let mut bytes = [0xeb9f_u16.to_ne_bytes(), [1, 0]].concat();
    bytes.extend(header.into_iter().chain(types).flat_map(u32::to_ne_bytes));
    bytes.extend(names);
    bytes
}

/// In [`function_types`]: `static int name(void)`.
const FUNCTION_TYPE: u32 = 3;

fn function_types(name: &str) -> Vec<u8> {
    let prototype = [0, 13 << 24, 1];
    let function = [5, 12 << 24, 2];
    types_after_int([prototype, function].as_flattened(), &object_name(name))
}

fn load_btf(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut attr = BtfLoad {
        btf: address(bytes.as_ptr()),
        btf_size: narrow(bytes.len())?,
        ..BtfLoad::default()
    };
    // SAFETY: the one address comes with its length, and the result is a new descriptor.
    unsafe { open(BTF_LOAD, &mut attr) }
}

/// What the kernel is told about a program's kind.
#[derive(Clone, Copy, Default)]
pub struct ProgramShape {
    pub program_type: u32,
    pub flags: u32,
    pub attach_type: u32,
    pub attach_btf_id: u32,
}

/// Without a name, the program's own BTF id says which tracepoint.
pub fn open_raw_tracepoint(program: BorrowedFd<'_>, name: Option<&CStr>) -> io::Result<OwnedFd> {
    let mut attr = RawTracepointOpen {
        name: name.map_or(0, |name| address(name.as_ptr())),
        prog_fd: program.as_raw_fd(),
        padding: 0,
    };
    // SAFETY: the name is null or ends in a NUL, and the result is a new descriptor.
    unsafe { open(RAW_TRACEPOINT_OPEN, &mut attr) }
}

/// A descriptor whose reads run an iterator program, and give what that writes.
pub fn open_iterator(program: BorrowedFd<'_>, tid: Option<u32>) -> io::Result<OwnedFd> {
    let mut attr = LinkCreate {
        prog_fd: program.as_raw_fd(),
        attach_type: ATTACH_ITERATOR,
        ..LinkCreate::default()
    };
    if let Some(tid) = &tid {
        attr.iter_info = address(tid);
        attr.iter_info_len = size_of_val(tid) as u32;
    }
    // SAFETY: the one address comes with its length, and each result is a new descriptor.
    unsafe {
        let link = open(LINK_CREATE, &mut attr)?;
        open(ITER_CREATE, &mut [link.as_raw_fd(), 0])
    }
}

/// Loads a program. The verifier writes to `log`, unless that is empty.
pub fn load(name: &str, shape: ProgramShape, code: &Code, log: &mut [u8]) -> io::Result<OwnedFd> {
    let callbacks = code.callbacks();
    let code = code.instructions();
    let mut attr = ProgLoad {
        prog_type: shape.program_type,
        prog_flags: shape.flags,
        expected_attach_type: shape.attach_type,
        attach_btf_id: shape.attach_btf_id,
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
    // Callbacks need BTF, which gives each function's first instruction and its type.
    let starts = std::iter::once(0).chain(callbacks.iter().copied());
    let functions = Vec::from_iter(starts.map(|start| [start, FUNCTION_TYPE]));
    let types = (!callbacks.is_empty()).then(|| load_btf(&function_types(name)));
    let types = types.transpose()?;
    if let Some(types) = &types {
        attr.prog_btf_fd = types.as_raw_fd();
        attr.func_info_rec_size = size_of::<[u32; 2]>() as u32;
        attr.func_info = address(functions.as_ptr());
        attr.func_info_cnt = narrow(functions.len())?;
    }
    // SAFETY: each address comes with its length or a NUL, and the result is a new descriptor.
    unsafe { open(PROG_LOAD, &mut attr) }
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
    let program = unsafe { open(PROG_GET_FD_BY_ID, &mut ById { id, next_id: 0 }) }?;
    let mut starts = [0_u64; MAX];
    let mut sizes = [0_u32; MAX];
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

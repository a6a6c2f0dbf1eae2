//! Looks at what lies behind a task's descriptors.

use ebpf::{Block, Builder, Int, KernelStruct, Place, Value, Var};

use super::state::Wait;
use super::waits;

pub const SOCKFS_MAGIC: u64 = 0x534f_434b;

/// The file behind `descriptor`. If that is out of range, this leaves `missing`.
pub fn file_of(
    code: &mut Builder<'_>,
    task: KernelStruct,
    descriptor: Int,
    missing: Block,
) -> KernelStruct {
    let table = code.pointee(task.untyped(), "files.fdt", "fdtable");
    let count = code.member(table, "max_fds");
    code.leave_if(descriptor.clone().at_least(count), missing);
    let files = code.member(table, "fd");
    KernelStruct::probed(code.read_kernel(files + descriptor * 8, 8), "file")
}

/// The one descriptor that the current task waits to read. If there is none, this leaves `missing`.
fn awaited_descriptor(code: &mut Builder<'_>, wait: Wait<Place>, missing: Block) -> Var {
    let descriptor = code.keep(wait.object & u32::MAX);
    code.when(!wait.syscall.is_one_of(waits::READS), |code| {
        code.leave_if(!wait.syscall.is_one_of(waits::polls()), missing);
        // A `struct pollfd`: the descriptor, and then the events.
        let request = code.read_user(wait.object, 8);
        code.leave_if(!(request >> 32).has_any(libc::POLLIN as u64), missing);
        code.set(descriptor, request & u32::MAX);
    });
    descriptor
}

/// Leaves `other` unless the current task waits to read from a connection that was accepted.
pub fn require_client(code: &mut Builder<'_>, task: KernelStruct, wait: Wait<Place>, other: Block) {
    let descriptor = awaited_descriptor(code, wait, other);
    let file = file_of(code, task, descriptor.into(), other);
    let magic = code.member(file, "f_inode.i_sb.s_magic");
    code.leave_if(magic.differs(SOCKFS_MAGIC), other);
    let socket = code.pointee(file, "private_data", "socket");
    let kind = code.member(socket, "type");
    code.leave_if(kind.differs(libc::SOCK_STREAM as u64), other);
    // It inherits its listener's backlog or, if it is a unix socket, its listener's address.
    let inherited = code.member(socket, "sk.sk_max_ack_backlog");
    let family = code.member(socket, "sk.__sk_common.skc_family");
    code.when(family.equals(libc::AF_UNIX as u64), |code| {
        code.set(inherited, 0);
        if code.has_member("unix_sock", "addr") {
            let unix = code.pointee(socket, "sk", "unix_sock");
            let address = code.member(unix, "addr");
            code.set(inherited, address);
        }
    });
    code.leave_if(inherited.is_zero(), other);
}

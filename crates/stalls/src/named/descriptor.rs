//! Finds the path behind a descriptor in the kernel, since the process may close it at once.

use ebpf::{Builder, Helper, Int, Place, Span, Value};

use super::details::bytes_of;
use crate::kernel::descriptors::{SOCKFS_MAGIC, file_of};

/// The room for a path's names, and for one more that starts at its last byte.
const PATH_WORDS: usize = 96;
const NAME_BYTES: usize = 256;
const MOST_STEPS: u32 = 32;

const PIPEFS_MAGIC: u64 = 0x5049_5045;
const ANON_INODE_FS_MAGIC: u64 = 0x0904_1934;

ebpf::record! {
    pub struct FilePath {
        /// That of the file's system, or 0 if there is no file.
        magic: u64,
        inode: u64,
        reached_root: u64,
        bytes: u64,
        /// From the file's own name upwards, each with its NUL.
        names: [u64; PATH_WORDS + NAME_BYTES / 8],
    }
}

/// Fills in `path` for the current task's `descriptor`.
pub fn emit_path(code: &mut Builder<'_>, path: FilePath<Place>, descriptor: Int) {
    code.clear([path.magic, path.reached_root, path.bytes]);
    code.block(|code, done| {
        let task = code.current_task();
        let file = file_of(code, task, descriptor, done);
        let inode = code.member(file, "f_inode.i_ino");
        code.set(path.inode, inode);
        let magic = code.member(file, "f_inode.i_sb.s_magic");
        code.set(path.magic, magic);
        let dentry = code.pointee(file, "f_path.dentry", "dentry");
        let mount = code.pointee(file, "f_path.mnt", "mount");
        let embedded_at = code.layout("mount", "mnt").offset;
        code.set(mount.address, mount.address - embedded_at);
        code.repeat(MOST_STEPS, |code, _, _| {
            code.block(|code, stepped| {
                let root = code.member(mount, "mnt.mnt_root");
                code.when(dentry.address.equals(root), |code| {
                    let parent = code.member(mount, "mnt_parent");
                    code.set(path.reached_root, parent.equals(mount.address));
                    code.leave_if(path.reached_root.is_set(), done);
                    let mount_point = code.member(mount, "mnt_mountpoint");
                    code.set(dentry.address, mount_point);
                    code.set(mount.address, parent);
                    code.leave(stepped);
                });
                code.leave_if(path.bytes.at_least(8 * PATH_WORDS), done);
                let name = code.member(dentry, "d_name.name");
                let room = Span {
                    first: path.names[0],
                    words: PATH_WORDS,
                };
                let end = code.byte(room, path.bytes);
                let arguments = [end.address(), NAME_BYTES.into(), name.into()];
                let copied = code.call(Helper::ProbeReadKernelStr, arguments);
                code.leave_if(copied.signed_below(1), done);
                code.add(path.bytes, copied);
                let parent = code.member(dentry, "d_parent");
                code.set(path.reached_root, parent.equals(dentry.address));
                code.leave_if(path.reached_root.is_set(), done);
                code.set(dentry.address, parent);
            });
        });
    });
}

impl FilePath {
    /// As `/proc/PID/fd` would show it to the process. One that was too long starts with `...`.
    pub fn text(&self) -> Option<String> {
        let bytes = bytes_of(&self.names);
        let names = String::from_utf8_lossy(bytes.get(..self.bytes as usize)?);
        let names: Vec<_> = names.split_terminator('\0').rev().collect();
        Some(match self.magic {
            0 => return None,
            SOCKFS_MAGIC => format!("socket:[{}]", self.inode),
            PIPEFS_MAGIC => format!("pipe:[{}]", self.inode),
            ANON_INODE_FS_MAGIC => format!("anon_inode:{}", names.concat()),
            _ if self.reached_root == 0 => format!(".../{}", names.join("/")),
            _ => format!("/{}", names.join("/")),
        })
    }
}

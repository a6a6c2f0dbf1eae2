//! What tells one file from another at the same path.

/// A GNU build id, cut or padded to the 20 bytes that the kernel and perf keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BuildId(pub [u8; 20]);

impl BuildId {
    /// Returns `None` for an empty or all-zero id, which recorders write when they have none.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut id = [0; 20];
        let len = bytes.len().min(id.len());
        id[..len].copy_from_slice(&bytes[..len]);
        (id != [0; 20]).then_some(Self(id))
    }

    /// The id without its padding: 8, 16 or 20 bytes, as linkers write them.
    pub fn bytes(&self) -> &[u8] {
        let padded_after = |len: &usize| self.0[*len..].iter().all(|&byte| byte == 0);
        &self.0[..[8, 16].into_iter().find(padded_after).unwrap_or(20)]
    }
}

/// What is known about the file behind a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// Nothing: anonymous memory, or an old recording.
    Unknown,
    /// Its contents.
    BuildId(BuildId),
    /// Its place on a file system.
    Inode {
        /// The device's major number.
        major: u32,
        /// The device's minor number.
        minor: u32,
        /// The inode's number.
        inode: u64,
        /// Tells apart files that reused a number; 0 if unknown.
        generation: u64,
    },
}

impl Identity {
    /// The device, as `stat` gives one, and the inode's number.
    pub(crate) fn inode(self) -> Option<(u64, u64)> {
        match self {
            Self::Inode {
                major,
                minor,
                inode,
                ..
            } => Some((rustix::fs::makedev(major, minor), inode)),
            _ => None,
        }
    }
}

/// Lower-case hex, as in the paths of debug files.
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

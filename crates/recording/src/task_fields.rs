//! A task's id and name in a tracepoint's payload.

use timeline::Named;
use tracefs::{Abi, Field, Format};

const ONES: u128 = u128::from_le_bytes([1; 16]);

/// A pair of fields, such as `next_pid` and `next_comm`.
#[derive(Debug)]
pub(crate) struct TaskFields {
    tid: Field,
    comm: Option<Field>,
}

impl TaskFields {
    pub fn find(format: &Format, prefix: &str) -> Option<Self> {
        let field = |name| format.field(&format!("{prefix}{name}")).cloned();
        Some(Self {
            tid: field("pid")?,
            comm: field("comm"),
        })
    }

    #[inline(always)]
    pub fn read<'a>(&self, payload: &'a [u8], abi: Abi) -> Option<Named<'a>> {
        let comm = self
            .comm
            .as_ref()
            .and_then(|comm| comm.bytes(payload, abi))
            .unwrap_or_default();
        // Nearly always 16 bytes, whose first NUL one subtraction finds.
        let length = match <[u8; 16]>::try_from(comm).map(u128::from_le_bytes) {
            Ok(word) => (word.wrapping_sub(ONES) & !word & ONES << 7).trailing_zeros() as usize / 8,
            Err(_) => comm.iter().take_while(|&&byte| byte != 0).count(),
        };
        Some(Named {
            tid: self.tid.integer(payload, abi)? as u32,
            comm: &comm[..length],
        })
    }
}

//! The numbers by which locations refer to modules.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::Reason;

/// Never reused, so a location is never named after another module.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ModuleId(pub u32);

impl ModuleId {
    pub const KERNEL: Self = Self(1);
    pub const HIDDEN_KERNEL: Self = Self(2);
    const FIRST_REASON: u32 = 3;
    pub const INTERPRETED: Self = Self(63);
    pub const FIRST_FREE: u32 = 64;

    /// Stands for the addresses that have no module for this reason.
    #[inline]
    pub fn unknown(reason: Reason) -> Self {
        Self(Self::FIRST_REASON + reason as u32)
    }

    #[inline]
    pub fn reason(self) -> Option<Reason> {
        Reason::ALL
            .get(self.0.wrapping_sub(Self::FIRST_REASON) as usize)
            .copied()
    }
}

/// Remembers which module a mapping or function turned out to be.
#[derive(Default)]
pub(crate) struct Binding(AtomicU32);

impl Binding {
    pub fn get(&self) -> ModuleId {
        ModuleId(self.0.load(Ordering::Relaxed))
    }

    pub fn set(&self, id: ModuleId) -> ModuleId {
        self.0.store(id.0, Ordering::Relaxed);
        id
    }
}

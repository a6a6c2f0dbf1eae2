//! Saves the work of rendering a payload that was seen lately, as most switches and wake-ups were.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// What was made of up to `SLOTS` payloads.
#[derive(Debug, Default)]
pub struct Memo<T, const SLOTS: usize>(Vec<(Vec<u8>, T)>);

impl<T: Clone + Default, const SLOTS: usize> Memo<T, SLOTS> {
    /// The value for `payload`. If that is not remembered, `make` overwrites an older one.
    ///
    /// A payload begins with its tracepoint's id, so equal ones have equal text.
    #[inline]
    pub fn get(&mut self, payload: &[u8], make: impl FnOnce(&mut T)) -> &T {
        if self.0.is_empty() {
            self.0.resize(SLOTS, Default::default());
        }
        let (known, value) = &mut self.0[FxBuildHasher.hash_one(payload) as usize % SLOTS];
        if known != payload || payload.is_empty() {
            make(value);
            payload.clone_into(known);
        }
        value
    }
}

//! Events in time order, in about five bytes each.

use crate::{FieldsId, varint};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub time_ns: u64,
    /// A position in the log's shapes.
    pub shape: u32,
    pub fields: FieldsId,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entries {
    /// For each: the time since the one before, its shape and its fields.
    bytes: Vec<u8>,
    len: usize,
    last_ns: u64,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// `entry` must not be older than the last.
    #[inline]
    pub fn push(&mut self, entry: Entry) {
        let step_ns = entry.time_ns - self.last_ns;
        let parts = [step_ns, entry.shape.into(), entry.fields.0.into()];
        varint::put(&mut self.bytes, parts);
        self.last_ns = entry.time_ns;
        self.len += 1;
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Entry> {
        let mut bytes = &self.bytes[..];
        let mut time_ns = 0;
        std::iter::from_fn(move || {
            time_ns += varint::take(&mut bytes)?;
            Some(Entry {
                time_ns,
                shape: varint::take(&mut bytes)? as u32,
                fields: FieldsId(varint::take(&mut bytes)? as u32),
            })
        })
    }

    pub fn retain(&mut self, wanted: impl FnMut(&Entry) -> bool) {
        for entry in std::mem::take(self).iter().filter(wanted) {
            self.push(entry);
        }
    }
}

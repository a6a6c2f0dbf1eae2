//! Functions that belong to no file: JIT code, BPF programs and what kernel modules export.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::module_id::Binding;
use crate::ranges::RangeMap;

/// One such function.
pub(crate) struct Code {
    pub range: Range<u64>,
    pub name: Arc<str>,
    pub module: Arc<str>,
    pub binding: Binding,
}

impl Code {
    pub fn new(start: u64, size: u64, name: Arc<str>, module: Arc<str>) -> Arc<Self> {
        Arc::new(Self {
            range: start..start.saturating_add(size),
            name,
            module,
            binding: Binding::default(),
        })
    }
}

/// Functions by address and time, since new code reuses the memory of old.
#[derive(Default)]
pub(crate) struct CodeMap {
    current: RangeMap<Arc<Code>>,
    /// In time order.
    future: VecDeque<(u64, Arc<Code>)>,
}

impl CodeMap {
    /// Adds `code`, which replaces what it overlaps for lookups from `since_ns` on.
    pub fn add(&mut self, code: Arc<Code>, since_ns: u64) {
        // The first code at an address needs no time, so a runtime's clock need not match ours.
        if since_ns == 0 || self.current.last_overlap(&code.range).is_none() {
            self.current.insert(code.range.clone(), code.clone());
        }
        if since_ns > 0 {
            let position = self.future.partition_point(|(time, _)| *time <= since_ns);
            self.future.insert(position, (since_ns, code));
        }
    }

    /// The last code added that starts at `start`.
    pub fn latest(&self, start: u64) -> Option<&Arc<Code>> {
        let mut future = self.future.iter().rev().map(|(_, code)| code);
        future
            .find(|code| code.range.start == start)
            .or_else(|| Some(self.current.get(start)?.1))
    }

    /// `time_ns` must not decrease from call to call.
    pub fn get(&mut self, address: u64, time_ns: u64) -> Option<&Arc<Code>> {
        while let Some((_, code)) = self.future.pop_front_if(|(since, _)| *since <= time_ns) {
            self.current.insert(code.range.clone(), code);
        }
        self.current.get(address).map(|(_, code)| code)
    }
}

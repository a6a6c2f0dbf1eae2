//! Spares naming the same stack of an idle CPU again and again.
//!
//! Most samples of a whole machine are such.

use perfring::Sample;

/// CPUs share this many entries.
const ENTRIES: usize = 64;
/// No record tells of a kernel module that takes another's place, so a stack is named anew this often.
const LIFETIME_NS: u64 = 20_000_000;

/// The call chain that was last named for each CPU's idle task, and its time.
pub(super) struct IdleChains([(Vec<u8>, u64); ENTRIES]);

impl Default for IdleChains {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Default::default()))
    }
}

impl IdleChains {
    /// Whether `sample` is an idle task's, with a chain that has just been named. If it is not,
    /// the caller names it.
    #[inline]
    pub fn is_repeat(&mut self, sample: &Sample<'_>, time_ns: u64) -> bool {
        // A task outside our namespace has pid 0 too, but a user part as well.
        let chain = sample.callchain();
        let is_idle = sample.pid() == Some(0)
            && !chain.is_empty()
            && chain.iter().all(|word| word != perfring::context::USER);
        is_idle && self.note(sample.cpu().unwrap_or(0), chain.as_bytes(), time_ns)
    }

    fn note(&mut self, cpu: u32, chain: &[u8], time_ns: u64) -> bool {
        let (named, named_ns) = &mut self.0[cpu as usize % ENTRIES];
        let is_repeat = named == chain && time_ns.abs_diff(*named_ns) < LIFETIME_NS;
        if !is_repeat {
            chain.clone_into(named);
            *named_ns = time_ns;
        }
        is_repeat
    }

    /// For when the kernel's code has changed.
    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(|(chain, _)| chain.clear());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_repeats_until_another_comes_or_it_grows_old() {
        let mut chains = IdleChains::default();
        assert!(!chains.note(0, b"idle", 1));
        assert!(chains.note(0, b"idle", LIFETIME_NS));
        assert!(!chains.note(0, b"idle", LIFETIME_NS + 1));
        assert!(!chains.note(1, b"idle", LIFETIME_NS + 2));
        assert!(!chains.note(0, b"interrupt", LIFETIME_NS + 3));
        assert!(chains.note(1, b"idle", LIFETIME_NS + 4));
        chains.clear();
        assert!(!chains.note(1, b"idle", LIFETIME_NS + 5));
    }
}

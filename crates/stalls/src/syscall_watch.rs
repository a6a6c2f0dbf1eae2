//! Decides when system calls are watched, which a busy event loop needs and everything else pays for.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ebpf::Link;

use crate::Error;
use crate::kernel::Kernel;
use crate::kernel::state::LongSpan;

/// How long they stay watched after a loop was seen to need it.
const AFTER_NEED: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct SyscallWatch {
    /// How long they stay watched after a long turn; `None` is from the start, and for ever.
    linger: Option<Duration>,
    link: Option<Link>,
    began_ns: u64,
    ended_ns: u64,
}

impl SyscallWatch {
    pub fn new(linger: Option<Duration>) -> Self {
        Self {
            linger,
            link: None,
            began_ns: 0,
            ended_ns: 0,
        }
    }

    /// Starts or stops watching, as the programs have asked.
    pub fn update(&mut self, kernel: &Kernel) -> Result<(), Error> {
        let globals = kernel.maps.globals.shared(0);
        let now_ns = ksym::now_ns();
        let is_recent = |time_ns: u64, within: Duration| {
            time_ns > 0 && time_ns + within.as_nanos() as u64 > now_ns
        };
        let is_wanted = self.linger.is_none_or(|linger| {
            is_recent(globals.wanted_syscalls_ns.load(Relaxed), linger)
                || is_recent(globals.needed_syscalls_ns.load(Relaxed), AFTER_NEED)
        });
        if is_wanted && self.link.is_none() {
            self.link = Some(kernel.watch_syscalls()?);
            self.began_ns = ksym::now_ns();
        } else if !is_wanted && self.link.take().is_some() {
            self.ended_ns = now_ns;
        }
        globals.watches_syscalls.store(is_wanted.into(), Relaxed);
        Ok(())
    }

    /// How much of a long turn may really have been many short ones, whose ends nobody saw.
    pub fn uncertain_ns(&self, long: &LongSpan) -> u64 {
        let start_ns = long.span.start_ns;
        let was_watched = self.link.is_some() || self.ended_ns > start_ns;
        let unwatched_ns = match was_watched {
            true => self.began_ns.saturating_sub(start_ns),
            false => u64::MAX,
        };
        long.may_loop * unwatched_ns.min(long.span.parts.running)
    }
}

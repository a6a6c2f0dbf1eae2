//! Looks for other tools' BPF programs, which can hide a tracepoint from our perf events.

use std::collections::BTreeSet;

use super::monotonic_ns;
use crate::timers::Timers;
use crate::{Config, Notice, Sink};

#[derive(Debug)]
pub(super) struct Screening {
    judges_anyway: bool,
    must_poll: bool,
    hidden_until_ns: u64,
    /// The warnings that have been given.
    warned: BTreeSet<String>,
}

impl Screening {
    /// `has_program` says that the kernel's program drops the hidden time, so that we only warn.
    pub fn new(config: &Config, timers: &Timers, has_program: bool) -> Self {
        Self {
            judges_anyway: config.allow_screened,
            must_poll: !has_program && !config.allow_screened && timers.has_tracepoints(),
            hidden_until_ns: 0,
            warned: BTreeSet::new(),
        }
    }

    /// Whether [`look`](Self::look) must be called often, since nothing else notices a program.
    pub fn must_poll(&self) -> bool {
        self.must_poll
    }

    /// Returns the time before which an interval must not have begun, if it is to be judged.
    pub fn look(&mut self, timers: &Timers, sink: &mut impl Sink) -> u64 {
        let mut is_hidden = false;
        for mut warning in timers.screened() {
            if !self.judges_anyway {
                is_hidden = true;
                warning += "; while it is there, the time is unobserved";
            }
            if self.warned.insert(warning.clone()) {
                sink.notice(Notice::EventScreened(warning));
            }
        }
        if is_hidden {
            self.hidden_until_ns = u64::MAX;
        } else if self.hidden_until_ns == u64::MAX {
            self.hidden_until_ns = monotonic_ns();
        }
        self.hidden_until_ns
    }
}

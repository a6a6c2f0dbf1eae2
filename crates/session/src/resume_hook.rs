//! Runs a BPF program in each thread that has just been switched to.
//!
//! The thread's stack is then still the one that it waited in. So a program can wait until it
//! knows a wait's length, and only then decide whether its stack is worth taking.

use std::error::Error;
use std::os::fd::AsFd;

use ebpf::btf::Btf;
use ebpf::{Link, Program, ProgramType};
use evspec::Catalog;
use perfring::{Event, Scope};

use crate::Closer;

/// Why a [`ResumeHook`] could not be attached.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ResumeError {
    #[error(transparent)]
    Bpf(#[from] ebpf::Error),
    #[error("no kprobe on finish_task_switch: {0}")]
    NoProbe(String),
}

/// A program on the tracepoint `sched_exit_tp` or, where the kernel lacks that, on a kprobe.
#[derive(Debug)]
pub struct ResumeHook {
    program: Program,
    needs_probe: bool,
    link: Option<Link>,
    probe: Option<Event>,
}

impl ResumeHook {
    /// `load` loads the program as the type that this kernel needs.
    pub fn load(
        btf: &Btf,
        load: impl FnOnce(ProgramType) -> Result<Program, ebpf::Error>,
    ) -> Result<Self, ebpf::Error> {
        let tracepoint = ProgramType::typed_tracepoint(btf, "sched_exit_tp").ok();
        Ok(Self {
            program: load(tracepoint.unwrap_or(ProgramType::Probe))?,
            needs_probe: tracepoint.is_none(),
            link: None,
            probe: None,
        })
    }

    /// Runs the program on all CPUs from now on. `cpu` is any that is online.
    pub fn attach(&mut self, cpu: u32) -> Result<(), ResumeError> {
        if !self.needs_probe {
            self.link = Some(self.program.attach()?);
            return Ok(());
        }
        // The function's name depends on the compiler.
        let probe = self
            .probe_at("finish_task_switch.isra.0", cpu)
            .or_else(|error| self.probe_at("finish_task_switch", cpu).or(Err(error)));
        self.probe = Some(probe.map_err(|error| ResumeError::NoProbe(error.to_string()))?);
        Ok(())
    }

    fn probe_at(&self, function: &str, cpu: u32) -> Result<Event, Box<dyn Error>> {
        let spec = Catalog::new()
            .events(&[format!("kprobe:{function}")])?
            .remove(0);
        let mut event = spec.open(&spec.attr(None).unwrap_or_default(), Scope::Cpu(cpu), None)?;
        event.set_bpf(self.program.as_fd())?;
        Ok(event)
    }

    /// Stops running the program. A kprobe is slow to close, so `closer` does that.
    pub fn detach(&mut self, closer: Closer) {
        self.link = None;
        closer.close(Vec::from_iter(self.probe.take()));
    }
}

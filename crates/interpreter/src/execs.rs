//! Tells a reader that otherwise sleeps when to look for a new interpreter.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use ebpf::btf::Btf;
use ebpf::{Bell, Builder, Host, Link, Program, ProgramType, Value};

use crate::shared::Maps;

/// A library is mapped a little after its program starts. Each wait is as long as all before it.
const SHORTEST_WAIT: Duration = Duration::from_millis(3);
const LOOK_FOR: Duration = Duration::from_millis(400);

/// Polls readable when a program starts whose name begins with `python`, unless it is an
/// interpreter that the kernel knows already. The reader should then take in its mappings.
#[derive(Debug)]
pub struct Execs {
    bell: Bell,
    link: Link,
    latest: Option<Instant>,
}

impl Execs {
    /// Starts to watch the whole machine.
    pub(crate) fn watch(maps: &Maps, btf: &Btf) -> Result<Self, ebpf::Error> {
        let bell = Bell::new("pw_py_execs")?;
        let mut code = Builder::with_btf(Host::Kernel, btf);
        let task = code.current_task_typed();
        let name = code.member(task.untyped(), "mm.exe_file.f_path.dentry.d_name.name");
        let start = code.read_kernel(name, 8);
        code.exit_if((start << 16).differs(u64::from_le_bytes(*b"\0\0python")));
        let ([key, _], _) = crate::copy::keys(&mut code, task);
        for entry in maps.bucket(&mut code, key) {
            code.exit_if(entry.key.equals(key));
        }
        bell.ring(&mut code);
        let program = Program::load("pw_py_exec", ProgramType::RawTracepoint, &code.finish()?)?;
        Ok(Self {
            bell,
            link: program.attach_raw_tracepoint("sched_process_exec")?,
            latest: None,
        })
    }

    /// What keeps its program attached.
    pub fn into_link(self) -> Link {
        self.link
    }

    /// Says that a program of another name is about to start, and may hold an interpreter.
    pub fn expect(&mut self) {
        self.latest = Some(Instant::now());
    }

    /// How long the reader may sleep before it reads mappings again, if that is limited.
    pub fn time_limit(&mut self) -> Option<Duration> {
        if self.bell.take() {
            self.expect();
        }
        self.latest.take_if(|latest| latest.elapsed() > LOOK_FOR);
        Some(self.latest?.elapsed().max(SHORTEST_WAIT))
    }
}

impl AsFd for Execs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

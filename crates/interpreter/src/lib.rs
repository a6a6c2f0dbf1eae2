#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod copy;
mod elf;
mod execs;
mod find;
mod layout;
mod lines;
mod names;
mod registry;
mod shared;
mod sleeper;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use ebpf::btf::Btf;
use ebpf::{Builder, Host, Program, ProgramType};

pub use self::execs::Execs;
pub use self::find::{Finder, MappedFile, Sighting};
pub use self::layout::Layout;
pub use self::lines::LineTable;
pub use self::names::{Activity, CallStack, Frame, Function};

/// Why an interpreter's frames are missing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// The layout of its frames is not known.
    #[error(
        "no Python frames from {}: it is {}, and only releases of 64-bit CPython 3.9 to 3.14 are known",
        path.display(),
        version.as_deref().unwrap_or("of an unknown version")
    )]
    UnknownVersion {
        /// The program or library.
        path: PathBuf,
        /// What it says that it is.
        version: Option<String>,
    },
    /// The kernel does not run the program that copies them.
    #[error("no Python frames: {0}")]
    Refused(String),
}

/// The interpreters that the kernel knows of, and the functions that it has copied from them.
#[derive(Debug)]
pub struct Interpreters {
    maps: shared::Maps,
    registry: Mutex<registry::Registry>,
    functions: Mutex<names::Functions>,
    sleeper_program: OnceLock<Option<Mutex<Program>>>,
}

impl Interpreters {
    /// Creates the maps, for CPUs numbered below `cpus`. It fails if this kernel is too old.
    pub fn new(btf: &Btf, cpus: usize) -> Result<Arc<Self>, ebpf::Error> {
        copy::check_architecture(btf)?;
        let maps = shared::Maps::new(cpus)?;
        // Distributions backport what is needed, so an older kernel is asked.
        if !sleeper::is_supported(btf) {
            let mut code = Builder::new(Host::Kernel);
            let totals = maps.totals.first(&mut code);
            let position = code.fetch_add(totals.log_end, 0);
            code.call_repeatedly(1, [position], |_, _, _| {});
            Program::load("pw_loop", ProgramType::RawTracepoint, &code.finish()?)?;
        }
        Ok(Arc::new(Self {
            maps,
            registry: Mutex::default(),
            functions: Mutex::default(),
            sleeper_program: OnceLock::new(),
        }))
    }

    /// Has samples of this interpreter carry its frames from now on.
    pub fn add(&self, sighting: Sighting) {
        locked(&self.registry).add(&self.maps, sighting);
    }

    /// Adds the interpreters that run in these processes, or else in any.
    ///
    /// A hung process can block that, so a thread does it. This waits for at most `patience`.
    pub fn add_running(self: &Arc<Self>, pids: Option<Vec<u32>>, patience: Duration) {
        let this = Arc::downgrade(self);
        let (is_running, ended) = mpsc::channel::<()>();
        let search = move || {
            let _is_running = is_running;
            let mut finder = Finder::default();
            for pid in pids.unwrap_or_else(find::all_processes) {
                let sightings = finder.in_process(pid);
                let Some(this) = this.upgrade() else { break };
                sightings.into_iter().for_each(|it| this.add(it));
            }
        };
        let thread = std::thread::Builder::new().name("perfwhen-python".into());
        match thread.spawn(search) {
            Ok(_) => _ = ended.recv_timeout(patience),
            Err(error) => locked(&self.registry).warn(Warning::Refused(error.to_string())),
        }
    }

    /// The warnings that have arisen since the last call. Each is given once.
    pub fn take_warnings(&self) -> Vec<Warning> {
        locked(&self.registry).take_warnings()
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

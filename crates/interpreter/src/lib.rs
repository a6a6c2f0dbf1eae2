#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod copy;
mod elf;
mod execs;
mod find;
mod kept;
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
use self::shared::Maps;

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
    cpus: usize,
    /// They are made when they are first needed.
    maps: OnceLock<Result<Maps, String>>,
    registry: Mutex<registry::Registry>,
    functions: Mutex<names::Functions>,
    kept: Mutex<kept::Kept>,
    execs: Mutex<Option<Execs>>,
    sleeper_program: OnceLock<Option<Mutex<Program>>>,
}

impl Interpreters {
    /// For a machine whose CPUs are numbered below `cpus`. It does nothing in the kernel yet.
    pub fn new(cpus: usize) -> Arc<Self> {
        Arc::new(Self {
            cpus,
            maps: OnceLock::new(),
            registry: Mutex::default(),
            functions: Mutex::default(),
            kept: Mutex::default(),
            execs: Mutex::default(),
            sleeper_program: OnceLock::new(),
        })
    }

    /// Gets ready for programs that copy frames, and returns whether this kernel runs those.
    /// If not, there is a warning once an interpreter is found.
    pub fn prepare(&self, btf: &Btf) -> bool {
        let ready = self.make_maps().and_then(|maps| {
            let checked = check_kernel(maps, btf).and_then(|()| Execs::watch(maps, btf));
            checked.map_err(|error| format!("they need Linux 5.17, or 5.18 on arm64: {error}"))
        });
        match ready {
            Ok(execs) => *locked(&self.execs) = Some(execs),
            Err(reason) => {
                locked(&self.registry).refuse(reason);
                return false;
            }
        }
        true
    }

    fn make_maps(&self) -> Result<&Maps, String> {
        let make = || Maps::new(self.cpus).map_err(|error| error.to_string());
        self.maps.get_or_init(make).as_ref().map_err(Clone::clone)
    }

    fn maps(&self) -> Option<&Maps> {
        self.maps.get()?.as_ref().ok()
    }

    /// Has samples of this interpreter carry its frames from now on.
    pub fn add(&self, sighting: Sighting) {
        match self.make_maps() {
            Ok(maps) => locked(&self.registry).add(maps, sighting),
            Err(reason) => self.warn(&reason),
        }
    }

    /// Whether the kernel has been told of an interpreter.
    pub fn has_any(&self) -> bool {
        self.maps()
            .is_some_and(|maps| maps.totals.read(0).has_entries != 0)
    }

    /// After [`prepare`](Self::prepare), what tells the rings' reader of new interpreters.
    pub fn take_execs(&self) -> Option<Execs> {
        locked(&self.execs).take()
    }

    /// Adds a warning that frames are missing for this reason.
    pub fn warn(&self, reason: &dyn std::fmt::Display) {
        locked(&self.registry).warn(Warning::Refused(reason.to_string()));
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
            Err(error) => self.warn(&error),
        }
    }

    /// The warnings that have arisen since the last call. Each is given once.
    pub fn take_warnings(&self) -> Vec<Warning> {
        locked(&self.registry).take_warnings()
    }
}

fn check_kernel(maps: &Maps, btf: &Btf) -> Result<(), ebpf::Error> {
    copy::check_architecture(btf)?;
    // Distributions backport what is needed, so an older kernel is asked.
    if !sleeper::is_supported(btf) {
        let mut code = Builder::new(Host::Kernel);
        let totals = maps.totals.first(&mut code);
        let position = code.fetch_add(totals.log_end, 0);
        code.call_repeatedly(1, [position], |_, _, _| {});
        Program::load("pw_py_check", ProgramType::RawTracepoint, &code.finish()?)?;
    }
    Ok(())
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

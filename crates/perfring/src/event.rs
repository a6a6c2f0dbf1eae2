//! An open perf event.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError, Weak};

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use perf_event_open_sys::bindings::{perf_event_attr, perf_event_query_bpf};
use perf_event_open_sys::ioctls;

use crate::{Attr, Count, ReadFormat};

/// Where an event counts.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    /// Everything that runs on one CPU.
    Cpu(u32),
    /// One thread, on one CPU or on any.
    #[allow(missing_docs)]
    Thread { tid: u32, cpu: Option<u32> },
    /// The tasks of a cgroup, given as its open folder, on one CPU.
    #[allow(missing_docs)]
    Cgroup { folder: &'a File, cpu: u32 },
}

impl Scope<'_> {
    /// The calling thread, wherever it runs.
    pub const THIS_THREAD: Self = Self::Thread { tid: 0, cpu: None };

    /// The one CPU that the scope is limited to.
    pub fn cpu(self) -> Option<u32> {
        match self {
            Self::Cpu(cpu) | Self::Cgroup { cpu, .. } => Some(cpu),
            Self::Thread { cpu, .. } => cpu,
        }
    }
}

/// The result of [`Event::read`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// How long the event has been enabled, if its read format has that.
    pub enabled_ns: Option<u64>,
    /// How long it has really counted, if its read format has that.
    pub running_ns: Option<u64>,
    /// The event's count or, under [`ReadFormat::GROUP`], that of each event in its group.
    pub counts: Vec<Count>,
}

/// Where an event's records go.
#[derive(Debug)]
pub(crate) enum Output {
    /// To its own ring, while a mapping holds this claim.
    Own(Weak<()>),
    /// To another event's ring, which the kernel would map through this event too.
    Shared,
}

impl Output {
    /// A second reader could free the records that the first has lent out.
    pub fn has_reader(&self) -> bool {
        match self {
            Self::Own(claim) => claim.strong_count() > 0,
            Self::Shared => true,
        }
    }
}

/// An open perf event. Dropping it closes it; `poll` says when its ring has passed its watermark.
#[derive(Debug)]
pub struct Event {
    counter: Counter,
    read_format: ReadFormat,
    output: Mutex<Output>,
}

impl Event {
    /// Opens an event, as a member of `leader`'s group if one is given.
    ///
    /// Open members enabled under a disabled leader: some kernels never start a member that is
    /// enabled later through its group.
    pub fn open(attr: &Attr, scope: Scope<'_>, leader: Option<&mut Event>) -> io::Result<Self> {
        let mut builder = Builder::new(Software::DUMMY);
        let bytes = attr.to_bytes(Attr::SIZE as u32);
        // SAFETY: the struct is plain integers, and `transmute` checks that the sizes agree.
        *builder.attrs_mut() =
            unsafe { std::mem::transmute::<[u8; Attr::SIZE], perf_event_attr>(bytes) };
        match scope {
            Scope::Cpu(_) => builder.any_pid(),
            Scope::Thread { tid, .. } => {
                builder.observe_pid(tid.try_into().map_err(|_| no_such_task())?)
            }
            Scope::Cgroup { folder, .. } => builder.observe_cgroup(folder),
        };
        if let Some(cpu) = scope.cpu() {
            builder.one_cpu(cpu as usize);
        }
        let counter = match leader {
            Some(leader) => builder.build_with_group(&mut leader.counter),
            None => builder.build(),
        }?;
        Ok(Self {
            counter,
            read_format: attr.read_format,
            output: Mutex::new(Output::Own(Weak::new())),
        })
    }

    pub(crate) fn output(&self) -> MutexGuard<'_, Output> {
        self.output.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The id that the event's records carry.
    pub fn id(&self) -> u64 {
        self.counter.id()
    }

    /// Starts the event, and with a leader its enabled members.
    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the request takes a number.
        check(unsafe { ioctls::ENABLE(self.counter.as_raw_fd(), 0) })
    }

    /// Stops the event, and with a leader its whole group.
    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the request takes a number.
        check(unsafe { ioctls::DISABLE(self.counter.as_raw_fd(), 0) })
    }

    /// Counts only the tracepoint hits that match an ftrace filter.
    pub fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = CString::new(filter)?;
        // SAFETY: the kernel only reads the string, which outlives the call.
        check(unsafe { ioctls::SET_FILTER(self.counter.as_raw_fd(), filter.as_ptr().cast_mut()) })
    }

    /// Sends the event's records to `owner`'s ring, which must be mapped already.
    ///
    /// Both need the same clock, and the same CPU or, without a CPU, the same thread. The event
    /// can then have no ring of its own.
    pub fn set_output(&self, owner: &Event) -> io::Result<()> {
        let mut output = self.output();
        // SAFETY: the request takes a descriptor.
        check(unsafe { ioctls::SET_OUTPUT(self.counter.as_raw_fd(), owner.counter.as_raw_fd()) })?;
        *output = Output::Shared;
        Ok(())
    }

    /// Runs a BPF program at each overflow. The sample is written only if it returns non-zero.
    pub fn set_bpf(&mut self, program: BorrowedFd<'_>) -> io::Result<()> {
        self.counter.set_bpf(program.as_raw_fd())
    }

    /// How many BPF programs, of any process, run at this event's tracepoint. It takes privileges.
    pub fn tracepoint_programs(&self) -> io::Result<u32> {
        let mut query = perf_event_query_bpf::default();
        // SAFETY: the struct says that it has room for no ids, so the kernel writes only the count.
        check(unsafe { ioctls::QUERY_BPF(self.counter.as_raw_fd(), &mut query) })?;
        Ok(query.prog_cnt)
    }

    /// Reads the counts. A pinned event that has lost the PMU gives `UnexpectedEof`.
    pub fn read(&mut self) -> io::Result<Reading> {
        let nanoseconds =
            |time: Option<std::time::Duration>| time.map(|time| time.as_nanos() as u64);
        let has_id = self.read_format.contains(ReadFormat::ID);
        if self.read_format.contains(ReadFormat::GROUP) {
            let group = self.counter.read_group()?;
            let counts = group.iter().map(|entry| Count {
                value: entry.value(),
                id: has_id.then(|| entry.id()),
                lost: entry.lost(),
            });
            return Ok(Reading {
                enabled_ns: nanoseconds(group.time_enabled()),
                running_ns: nanoseconds(group.time_running()),
                counts: counts.collect(),
            });
        }
        let data = self.counter.read_full()?;
        Ok(Reading {
            enabled_ns: nanoseconds(data.time_enabled()),
            running_ns: nanoseconds(data.time_running()),
            counts: vec![Count {
                value: data.count(),
                id: has_id.then(|| self.id()),
                lost: data.lost(),
            }],
        })
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the counter keeps its descriptor open for as long as it is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.counter.as_raw_fd()) }
    }
}

impl From<Event> for OwnedFd {
    fn from(event: Event) -> Self {
        // SAFETY: the counter gives up its descriptor.
        unsafe { Self::from_raw_fd(event.counter.into_raw_fd()) }
    }
}

fn no_such_task() -> io::Error {
    io::Error::from_raw_os_error(libc::ESRCH)
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

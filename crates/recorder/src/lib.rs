//! Records live events into a perf.data that stands alone.
//!
//! ```no_run
//! use recorder::{Control, Destination, Recorder, RecordOptions};
//! use evspec::Catalog;
//! use session::{Target, TargetSpec};
//!
//! let mut target = Target::open(&TargetSpec::default())?;
//! let (control, mut remote) = Control::pair()?;
//! let options = RecordOptions { control: Some(control), ..RecordOptions::default() };
//! std::thread::spawn(move || remote.pause().and(remote.resume()).and(remote.stop()));
//!
//! let recorder = Recorder::open(options, &Catalog::new(), &mut target)?;
//! let summary = recorder.run(Destination::Path("perf.data".as_ref()), None, &mut ())?;
//! println!("{} samples", summary.samples);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A thread of its own copies the kernel's rings into a bounded buffer, and waits for nothing else.
//! Another unwinds stack copies, if there are any. The calling thread orders the records, names
//! their stacks, and writes them.
#![forbid(unsafe_code)]

mod buffer;
mod control;
mod events;
mod frames;
mod gaps;
mod idle;
mod kept;
mod off_cpu;
mod options;
mod outcome;
mod pipeline;
mod plan;
mod planner;
mod reader;
mod running;
mod sink;
mod space;
mod standalone;
mod unwinder;

use std::io::Write;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::thread::{self, Scope, ScopedJoinHandle};

use evspec::Catalog;
use outfile::{Access, Pending};
use session::Target;

pub use control::{Control, Remote};
pub use kept::KeptSample;
pub use options::{Clock, Delay, Exclusions, Precision, RecordOptions, Scheduler, branch_filter};
pub use outcome::{Error, Notice, Observer, RecordSummary, StopReason};
pub use planner::{IRQ_EVENTS, SCHED_EVENTS};
pub use standalone::{Excerpt, StandaloneWriter};

use buffer::Layouts;
use events::OpenEvents;
use pipeline::Pipeline;
use plan::Plan;
use reader::Reader;
use resolve::Resolver;
use running::RunningThreads;
use sink::Sink;
use space::Space;
use unwinder::Unwinder;

/// Where a recording goes.
pub enum Destination<'a> {
    /// A private file. One that is there becomes `NAME.old` once recording has begun.
    Path(&'a Path),
    /// A stream, in the form of `perf record -o -`.
    Stream(&'a mut dyn Write),
}

/// A recording whose events are open, and not yet started.
pub struct Recorder<'a> {
    // First, so that its events close before the plan's probes are removed.
    events: OpenEvents,
    plan: Plan,
    options: RecordOptions,
    target: &'a mut Target,
}

impl<'a> Recorder<'a> {
    /// Opens the events on `target`. `catalog` is the one that parsed the options' events.
    pub fn open(
        options: RecordOptions,
        catalog: &Catalog,
        target: &'a mut Target,
    ) -> Result<Self, Error> {
        options.check()?;
        let mut plan = Plan::new(&options, catalog, target)?;
        let events = OpenEvents::open(&mut plan, &options, target)?;
        Ok(Self {
            events,
            plan,
            options,
            target,
        })
    }

    /// Releases the target's command, and records until the target exits, a limit is reached or
    /// `stop` becomes readable. [`Target::finish`] is left to the caller.
    pub fn run(
        self,
        destination: Destination<'_>,
        stop: Option<BorrowedFd<'_>>,
        observer: &mut dyn Observer,
    ) -> Result<RecordSummary, Error> {
        let header = self.plan.header(self.events.ids());
        let compression = self.options.compression;
        let resolver = Resolver::live(self.options.symbols.clone());
        let mut space = Space::new(self.options.max_size);
        let (file, pending) = match destination {
            Destination::Path(path) => {
                Pending::create(path, Access::Private).map_err(Error::Create)?
            }
            Destination::Stream(stream) => {
                let sink = Sink::new(
                    StandaloneWriter::pipe(stream, &header, compression)?,
                    &header,
                    resolver,
                );
                return self.record(sink, space, None, stop, observer);
            }
        };
        let writer = if pending.is_stream() {
            StandaloneWriter::pipe(file, &header, compression)?
        } else {
            space.watch_disk(&file)?;
            StandaloneWriter::file(file, &header, compression)?
        };
        self.record(
            Sink::new(writer, &header, resolver),
            space,
            Some(pending),
            stop,
            observer,
        )
    }

    fn record<W: Write>(
        mut self,
        mut sink: Sink<W>,
        space: Space,
        pending: Option<Pending>,
        stop: Option<BorrowedFd<'_>>,
        observer: &mut dyn Observer,
    ) -> Result<RecordSummary, Error> {
        self.plan
            .notices
            .drain(..)
            .for_each(|notice| observer.notice(notice));
        let control = self.options.control.take();
        let plan = &self.plan;
        let options = &self.options;
        let frames = frames::copier(plan);
        sink.resolver
            .set_interpreters(frames.as_ref().map(|it| it.interpreters().clone()));
        let jit_processes = sink.resolver.symbolizer().jit_processes();
        let mut pipeline = Pipeline::new(plan, options, self.events.ids(), sink, space);
        self.events
            .set_running(true, |stream| !plan.streams[stream].role.pauses())
            .map_err(Error::Wait)?;
        if let Some(frames) = frames {
            self.events.session.follow_interpreters(frames, self.target);
            self.events.attach_frames(plan);
        }
        let described = pipeline.describe(self.target)?;

        let layouts = || Layouts::new(&plan.attrs, self.events.ids());
        let (mut filler, mut rounds) = buffer::new(options.buffer_bytes(), layouts());
        filler.jit_processes = jit_processes;
        filler.interpreters = plan
            .interpreters
            .clone()
            .filter(|_| plan.wait_sampler.is_some());
        let unwinder = (plan.attrs != plan.stored_attrs)
            .then(|| Unwinder::new(layouts(), options.symbols.clone(), &described));
        let unwinder = unwinder.transpose()?;
        drop(described);
        let mut reader = Reader::new(&mut self.events, plan, options, filler, control);
        reader.start()?;
        self.target.release()?;

        let target = &*self.target;
        thread::scope(|scope| {
            // Dropping `halt`, for whatever reason, ends the reader, and that ends the unwinder.
            let (halted, halt) = std::io::pipe().map_err(Error::Wait)?;
            let mut threads = vec![spawn(scope, "perfwhen-rings", move || {
                reader.run(stop, &halted)
            })?];
            if let Some(unwinder) = unwinder {
                let (sender, unwound) = rounds.extend();
                let copies = std::mem::replace(&mut rounds, unwound);
                threads.push(spawn(scope, "perfwhen-unwind", || {
                    Ok(unwinder.run(copies, sender)?)
                })?);
            }
            pending
                .map_or(Ok(()), Pending::commit_keeping_old)
                .map_err(Error::Create)?;
            let summary = pipeline.run(rounds, halt, target, observer);
            for thread in threads {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
            summary
        })
    }
}

fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> Result<(), Error> + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, Result<(), Error>>, Error> {
    thread::Builder::new()
        .name(name.into())
        .spawn_scoped(scope, work)
        .map_err(Error::Wait)
}

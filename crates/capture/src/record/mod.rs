//! Records live events into a perf.data that stands alone.
//!
//! ```no_run
//! use capture::record::{Control, Destination, Recorder, Settings};
//! use evspec::{Catalog, Target, TargetSpec};
//!
//! let mut target = Target::open(&TargetSpec::default())?;
//! let (control, mut remote) = Control::pair()?;
//! let settings = Settings { control: Some(control), ..Settings::default() };
//! std::thread::spawn(move || remote.pause().and(remote.resume()).and(remote.stop()));
//!
//! let recorder = Recorder::open(settings, &Catalog::new(), &mut target)?;
//! let summary = recorder.run(Destination::Path("perf.data".as_ref()), None, &mut ())?;
//! println!("{} samples", summary.samples);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A thread of its own copies the kernel's rings into a bounded buffer, and waits for nothing else.
//! The calling thread orders the records, unwinds and names their stacks, and writes them.

mod buffer;
mod control;
mod off_cpu;
mod outcome;
mod pipeline;
mod plan;
mod reader;
mod running;
mod session;
mod settings;
mod sink;
mod space;

use std::io::Write;
use std::os::fd::BorrowedFd;
use std::path::Path;

use evspec::{Catalog, Target};
use outfile::{Access, Pending};
use tracefile::perf::Writer;

pub use control::{Control, Remote};
pub use outcome::{Ending, Error, Notice, Observer, Summary};
pub use plan::{IRQ_EVENTS, SCHED_EVENTS};
pub use running::{Running, describe_kernel};
pub use settings::{Clock, Delay, Precision, Scheduler, Settings, branch_filter};
pub use sink::Sink;
pub(crate) use {running::user_mmap, sink::embed};

use crate::Resolver;
use pipeline::Pipeline;
use plan::Plan;
use reader::Reader;
use session::Session;
use space::Space;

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
    session: Session,
    plan: Plan,
    settings: Settings,
    target: &'a mut Target,
}

impl<'a> Recorder<'a> {
    /// Opens the events on `target`. `catalog` is the one that parsed the settings' events.
    pub fn open(
        settings: Settings,
        catalog: &Catalog,
        target: &'a mut Target,
    ) -> Result<Self, Error> {
        let mut plan = Plan::new(&settings, catalog, target)?;
        let session = Session::open(&mut plan, &settings, target)?;
        Ok(Self {
            session,
            plan,
            settings,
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
    ) -> Result<Summary, Error> {
        let (compression, keep_stacks) = (self.settings.compression, self.settings.keep_stacks);
        let header = self.plan.header(self.session.ids());
        let resolver = Resolver::live(self.settings.symbols.clone());
        let mut space = Space::new(self.settings.max_size);
        let (file, pending) = match destination {
            Destination::Path(path) => {
                Pending::create(path, Access::Private).map_err(Error::Create)?
            }
            Destination::Stream(stream) => {
                let sink = Sink::new(header, resolver, keep_stacks, |it| {
                    Writer::pipe(stream, it, compression)
                })?;
                return self.record(sink, space, None, stop, observer);
            }
        };
        let start = match pending.is_stream() {
            true => Writer::pipe,
            false => {
                space.watch_disk(&file)?;
                Writer::file
            }
        };
        let sink = Sink::new(header, resolver, keep_stacks, |it| {
            start(file, it, compression)
        })?;
        self.record(sink, space, Some(pending), stop, observer)
    }

    fn record<W: Write>(
        mut self,
        sink: Sink<W>,
        space: Space,
        pending: Option<Pending>,
        stop: Option<BorrowedFd<'_>>,
        observer: &mut dyn Observer,
    ) -> Result<Summary, Error> {
        self.plan
            .notices
            .drain(..)
            .for_each(|notice| observer.notice(notice));
        let control = self.settings.control.take();
        let (plan, settings) = (&self.plan, &self.settings);
        let mut pipeline = Pipeline::new(plan, settings, self.session.ids(), sink, space);
        self.session.start_tracking(plan).map_err(Error::Wait)?;
        pipeline.describe(self.target)?;

        let (filler, rounds) = buffer::new(settings.buffer_bytes(), pipeline.layouts().clone());
        let mut reader = Reader::new(&mut self.session, plan, settings, filler, control);
        reader.start()?;
        self.target.release()?;
        let target = &*self.target;
        let (halted, halt) = std::io::pipe().map_err(Error::Wait)?;
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("perfwhen-rings".into());
            let reading = thread.spawn_scoped(scope, move || reader.run(target, stop, &halted));
            let reading = reading.map_err(Error::Wait)?;
            // Dropping `halt`, for whatever reason, ends the reader.
            let halt = halt;
            pending
                .map_or(Ok(()), Pending::commit_keeping_old)
                .map_err(Error::Create)?;
            let summary = pipeline.run(rounds, target, observer);
            drop(halt);
            reading
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            summary
        })
    }
}

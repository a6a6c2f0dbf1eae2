//! Where a run's results go.

use std::{fmt, io};

use perfring::{Record, Sample};

use crate::{AnalyzerError, Streak, Tick};

/// Receives a run's results in time order. A closure over a tick and its sample is a sink.
pub trait Sink {
    /// A hit or, under [`Config::every_tick`](crate::Config::every_tick), any tick. The sample
    /// holds its address and whatever [`Config::sample`](crate::Config::sample) asked for.
    fn tick(&mut self, tick: &Tick, sample: &Sample<'_>) -> io::Result<()>;

    /// The end of a streak that had hits, even if all of them were capped.
    fn streak_end(&mut self, _streak: Streak) -> io::Result<()> {
        Ok(())
    }

    /// A record that [`Config::side_band`](crate::Config::side_band) asked for, or word that some
    /// of those were lost.
    fn side_band(&mut self, _record: &Record<'_>, _time_ns: u64) -> io::Result<()> {
        Ok(())
    }

    /// A tick's sample or a side-band record, as soon as it leaves its ring and ahead of its turn.
    /// Each read takes the ticks first, so `/proc` can be consulted here about a sample's process,
    /// and whatever changed it meanwhile is previewed before the sample's turn comes.
    fn preview(&mut self, _record: &Record<'_>, _time_ns: u64) {}

    /// The [`Analyzer`](crate::Analyzer) failed on this tick, in user space. The run goes on.
    fn analyzer_error(&mut self, _tick: &Tick, _error: AnalyzerError) {}

    /// Something that the user should know.
    fn notice(&mut self, _notice: Notice) {}

    /// The name of the tick's thread, as [`condexpr::text_slots`] gives it. User space asks for it when the
    /// analyzer uses `comm`. A sink that follows the side band knows it better than `/proc` does.
    fn comm(&mut self, tick: &Tick) -> [i64; 2] {
        let thread = session::Thread {
            pid: tick.pid(),
            tid: tick.tid(),
        };
        let name = thread.comm().unwrap_or_default();
        condexpr::text_slots(name.as_bytes())
    }
}

impl<F: FnMut(&Tick, &Sample<'_>)> Sink for F {
    fn tick(&mut self, tick: &Tick, sample: &Sample<'_>) -> io::Result<()> {
        self(tick, sample);
        Ok(())
    }
}

/// Something that changes what a run's results mean. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The kernel cannot do the judging, for this reason.
    JudgingInUserSpace(String),
    /// Without privileges, ticks and events inside the kernel are hidden.
    KernelHidden,
    /// Another tool's BPF program can hide an event from us, as this text says. That time is not
    /// judged, except under [`Config::allow_screened`](crate::Config::allow_screened).
    EventScreened(String),
    /// A part of the target is not covered, or was not for a while.
    Target(session::Warning),
    /// A new thread cannot be watched, for this reason. Only the first is reported.
    ThreadMissed(String),
    /// A watched CPU went offline.
    CpuOffline(u32),
    /// A CPU came online and is being watched, after this long a gap.
    #[allow(missing_docs)]
    CpuOnline { cpu: u32, gap_ns: u64 },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::JudgingInUserSpace(reason) => write!(f, "judging in user space: {reason}"),
            Self::KernelHidden => f.write_str(
                "without privileges only user space is seen; an interval with hidden ticks is judged by its mean per period",
            ),
            Self::EventScreened(warning) => f.write_str(warning),
            Self::Target(warning) => warning.fmt(f),
            Self::ThreadMissed(reason) => write!(f, "a new thread is not watched: {reason}"),
            Self::CpuOffline(cpu) => write!(f, "CPU {cpu} went offline"),
            Self::CpuOnline { cpu, gap_ns } => {
                write!(f, "CPU {cpu} is online and watched, after a gap of {:.3} s", *gap_ns as f64 / 1e9)
            }
        }
    }
}

//! A perf.data of every tick, with what a replay must know about them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ksym::Stack;
use outfile::{Access, Pending};
use perfring::{CpuMode, Sample};
use recorder::StandaloneWriter;
use resolve::Resolver;
use sampler::{Summary, Tick, TickFormat};
use serde::{Deserialize, Serialize};
use tracefile::perf::{Blob, Compression, Header, Losses};

use super::TimerError;
use super::pipeline::{Pipeline, TickSource};
use crate::snapshots::hit_event;

pub(super) const EVENT: &str = "perfwhen:tick";
/// Its version is that of the ticks' [`TickFormat`].
pub(super) const DESCRIPTION_BLOB: &str = "ticks";
pub(super) const COVERAGE_BLOB: &str = "ticks-coverage";
pub(super) const COVERAGE_VERSION: u32 = 1;

/// How long ticks may wait in memory, and so the most that SIGKILL can cost.
const CHECKPOINT_EVERY: Duration = Duration::from_millis(500);

/// What the ticks hold. It is stored ahead of them, as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Description {
    pub period_ns: u64,
    pub per_thread: bool,
    #[serde(default)]
    pub has_one_cpu: bool,
    pub explains_lateness: bool,
    /// The names of the context variables that were measured, and of the counts.
    pub context: Vec<String>,
    pub counts: Vec<String>,
}

pub(super) fn description_blob(source: &TickSource) -> Blob {
    let description = Description {
        period_ns: source.period_ns,
        per_thread: source.per_thread,
        has_one_cpu: source.has_one_cpu,
        explains_lateness: source.explains_lateness,
        context: source.measured.iter().map(|it| it.name().into()).collect(),
        counts: source.counts.clone(),
    };
    Blob {
        name: DESCRIPTION_BLOB.into(),
        version: TickFormat::VERSION,
        bytes: serde_json::to_vec(&description).expect("it holds no map"),
    }
}

/// What one CPU's ticks cannot tell. A list of these is stored at the end, as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Coverage {
    pub cpu: u32,
    pub lost: u64,
    pub watched_ns: u64,
    pub throttled_ns: u64,
    pub offline_ns: u64,
}

/// After an error, drop it: what was written stays readable.
pub(super) struct Journal {
    path: PathBuf,
    pending: Option<Pending>,
    writer: StandaloneWriter<File>,
    /// The last checkpoint, and whether ticks have come since.
    written: Instant,
    has_news: bool,
}

impl Journal {
    pub fn create(path: PathBuf, source: &TickSource) -> Result<Self, TimerError> {
        let (file, pending) =
            Pending::create(&path, Access::Private).map_err(TimerError::Create)?;
        let start = || -> io::Result<_> {
            let mut header = Header::new(vec![hit_event(EVENT, source.has_stacks)]);
            header.blobs.push(description_blob(source));
            let mut writer = StandaloneWriter::file(file, &header, Compression::Zstd(1))?;
            writer.describe_kernel().map(|()| writer)
        };
        Ok(Self {
            writer: start().map_err(failed(&path))?,
            path,
            pending: Some(pending),
            written: Instant::now(),
            has_news: false,
        })
    }

    /// Takes the name, now that the watch has really begun. An older file becomes `NAME.old`.
    pub fn begin(&mut self, resolver: &mut Resolver) -> Result<(), TimerError> {
        self.checkpoint(resolver)?;
        let pending = self.pending.take();
        let committed = pending.map_or(Ok(()), Pending::commit_keeping_old);
        committed.map_err(TimerError::Create)
    }

    /// Adds the tick that `pipeline` has just taken.
    pub fn add(
        &mut self,
        tick: &Tick,
        sample: &Sample<'_>,
        pipeline: &mut Pipeline,
        resolver: &mut Resolver,
    ) -> Result<(), TimerError> {
        // A late tick's cause depends on its kernel function, even without a stack.
        if pipeline.source.explains_lateness && sample.cpu_mode() == CpuMode::Kernel {
            let mut leaf = Stack::default();
            resolver.leaf(sample, &mut leaf);
            self.writer.embed(&leaf, resolver);
        }
        let (fields, thread) = pipeline.stored(tick, sample);
        let comm = thread.comm.clone().unwrap_or_default();
        self.has_news = true;
        let written = self
            .writer
            .write_sample(0, fields, &comm, &thread.stack, resolver);
        written.map_err(failed(&self.path))
    }

    /// How long until the next [`checkpoint`](Self::checkpoint) is due.
    pub fn timeout(&self) -> Option<Duration> {
        let left = CHECKPOINT_EVERY.saturating_sub(self.written.elapsed());
        self.has_news.then_some(left)
    }

    pub fn checkpoint(&mut self, resolver: &mut Resolver) -> Result<(), TimerError> {
        self.written = Instant::now();
        self.has_news = false;
        self.writer.checkpoint(resolver).map_err(failed(&self.path))
    }

    pub fn finish(mut self, summary: &Summary, resolver: &mut Resolver) -> Result<(), TimerError> {
        let coverage = summary.cpus.iter().map(|(cpu, tally)| Coverage {
            cpu: *cpu,
            lost: tally.lost,
            watched_ns: tally.watched_ns,
            throttled_ns: tally.throttled_ns,
            offline_ns: tally.offline_ns,
        });
        let end = || -> io::Result<()> {
            let coverage = serde_json::to_vec(&coverage.collect::<Vec<_>>())?;
            self.writer
                .write_blob(COVERAGE_BLOB, COVERAGE_VERSION, &coverage)?;
            self.writer.write_losses(Losses {
                kernel_samples: summary.total().lost,
                ..Losses::default()
            })?;
            self.writer.finish(resolver).map(drop)
        };
        end().map_err(failed(&self.path))
    }
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> TimerError {
    |cause| TimerError::Write {
        path: path.into(),
        cause,
    }
}

//! A perf.data of every tick, with what a replay must know about them.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ksym::{Stack, Symbolizer};
use outfile::{Access, Pending};
use perfring::CpuMode;
use rustc_hash::FxHashSet;
use sampler::{Summary, Tally};
use serde::{Deserialize, Serialize};
use tracefile::perf::{Compression, Header, Losses, Writer};

use super::Error;
use super::pipeline::Origin;
use super::transcript::{Entry, Transcript};
use recorder::{describe_kernel, embed};
use resolve::Resolver;

pub(super) const EVENT: &str = "perfwhen:tick";
/// The version of both blobs, and of the ticks' payload.
pub(super) const VERSION: u32 = 1;
pub(super) const DESCRIPTION_BLOB: &str = "ticks";
pub(super) const COVERAGE_BLOB: &str = "ticks-coverage";

/// How long ticks may wait in memory, and so the most that SIGKILL can cost.
const CHECKPOINT_EVERY: Duration = Duration::from_millis(500);

/// What the ticks hold. It is stored ahead of them, as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Description {
    pub period_ns: u64,
    pub per_thread: bool,
    pub explains_lateness: bool,
    /// The names of the context variables that were measured, and of the counts.
    pub context: Vec<String>,
    pub counts: Vec<String>,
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

pub(super) struct Journal {
    path: PathBuf,
    pending: Option<Pending>,
    writer: Writer<File>,
    pub transcript: Transcript,
    /// Whether a tick without a stack still needs its kernel function's name.
    names_leaves: bool,
    records: Vec<u8>,
    build_ids: FxHashSet<ksym::BuildId>,
    failure: Option<io::Error>,
    written: Instant,
}

impl Journal {
    pub fn create(path: PathBuf, origin: &Origin) -> Result<Self, Error> {
        let transcript = Transcript::new(origin.has_stacks);
        let description = Description {
            period_ns: origin.period_ns,
            per_thread: origin.per_thread,
            explains_lateness: origin.explains_lateness,
            context: origin
                .measured
                .iter()
                .map(|context| context.name().into())
                .collect(),
            counts: origin.counts.clone(),
        };
        let (file, pending) = Pending::create(&path, Access::Private).map_err(Error::Create)?;
        let start = || -> io::Result<_> {
            let header = Header::new(vec![transcript.event(EVENT)]);
            let mut records = Vec::new();
            let kernel = describe_kernel(&transcript.layout, Transcript::nobody(), &mut records)
                .map_err(io::Error::other)?;
            let mut writer = Writer::file(file, &header, Compression::Zstd(1))?;
            writer.write_blob(
                DESCRIPTION_BLOB,
                VERSION,
                &serde_json::to_vec(&description)?,
            )?;
            writer.write_build_ids(kernel.as_slice())?;
            writer.write_records(&records)?;
            writer.flush().map(|()| writer)
        };
        let writer = start().map_err(|cause| Error::Write {
            path: path.clone(),
            cause,
        })?;
        let (records, build_ids, failure) = Default::default();
        let (names_leaves, written) = (origin.explains_lateness, Instant::now());
        Ok(Self {
            path,
            pending: Some(pending),
            writer,
            transcript,
            names_leaves,
            records,
            build_ids,
            failure,
            written,
        })
    }

    /// Takes the name, now that the watch has really begun. An older file becomes `NAME.old`.
    pub fn begin(&mut self) -> Result<(), Error> {
        let committed = self
            .pending
            .take()
            .map_or(Ok(()), Pending::commit_keeping_old);
        committed.map_err(Error::Create)
    }

    /// A failure waits for the next checkpoint.
    pub fn add(&mut self, entry: &Entry<'_>, resolver: &mut Resolver) {
        if self.names_leaves && entry.sample.cpu_mode() == CpuMode::Kernel {
            let mut leaf = Stack::default();
            resolver.leaf(entry.sample, &mut leaf);
            resolver.symbolizer().export(&leaf);
        }
        resolver.symbolizer().export(entry.stack);
        if let Err(error) = self
            .transcript
            .write(entry, resolver.symbolizer(), &mut self.records)
        {
            self.failure = Some(io::Error::other(error));
        }
    }

    pub fn is_due(&self) -> bool {
        !self.records.is_empty() && self.written.elapsed() >= CHECKPOINT_EVERY
    }

    pub fn checkpoint(&mut self, symbolizer: &mut Symbolizer) -> Result<(), Error> {
        self.written = Instant::now();
        self.write(symbolizer).map_err(|cause| Error::Write {
            path: self.path.clone(),
            cause,
        })
    }

    fn write(&mut self, symbolizer: &mut Symbolizer) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let names: Vec<_> = std::iter::from_fn(|| symbolizer.take_exported()).collect();
        embed(&mut self.writer, &names, symbolizer, &mut self.build_ids)?;
        self.writer.write_records(&self.records)?;
        self.records.clear();
        self.writer.finish_round()?;
        self.writer.flush()
    }

    pub fn finish(mut self, summary: &Summary, symbolizer: &mut Symbolizer) -> Result<(), Error> {
        self.checkpoint(symbolizer)?;
        let Self {
            path, mut writer, ..
        } = self;
        let cpus = summary.cpus.iter().map(
            |&(
                cpu,
                Tally {
                    lost,
                    watched_ns,
                    throttled_ns,
                    offline_ns,
                    ..
                },
            )| Coverage {
                cpu,
                lost,
                watched_ns,
                throttled_ns,
                offline_ns,
            },
        );
        let end = || -> io::Result<()> {
            writer.write_blob(
                COVERAGE_BLOB,
                VERSION,
                &serde_json::to_vec(&cpus.collect::<Vec<_>>())?,
            )?;
            writer.write_losses(&Losses {
                kernel_samples: summary.total().lost,
                ..Losses::default()
            })?;
            writer.finish().map(drop)
        };
        end().map_err(|cause| Error::Write { path, cause })
    }
}

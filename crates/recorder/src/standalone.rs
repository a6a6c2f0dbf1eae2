//! Writes a perf.data that keeps its names without the binaries, also if it is never finished.

use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use ksym::{Identity, Mapping, Stack};
use perfring::{Layout, RawRecord, Record, SampleFields, SampleId};
use resolve::Resolver;
use rustc_hash::FxHashSet;
use tracefile::perf::{Blob, BuildId, Compression, Header, Losses, Writer};

use super::kept::{Described, KeptSample, NamedSample};
use super::running::kernel_mmap;

/// Writes records, and embeds the names and build ids that their stacks need.
///
/// Records and samples go in in time order. A resolver serves one writer, and any number of
/// [`Excerpt`]s. After an error, stop using the writer: what was written stays readable.
pub struct StandaloneWriter<W: Write> {
    writer: Writer<W>,
    /// Each event's layout, and one of its ids.
    events: Vec<(Layout, Option<u64>)>,
    described: Described,
    build_ids: FxHashSet<ksym::BuildId>,
    losses: Option<Losses>,
    encoded: Vec<u8>,
}

impl<W: Write + Seek> StandaloneWriter<W> {
    /// Starts a file in `output`, which is empty. `header` has at least one event.
    pub fn file(output: W, header: &Header, compression: Compression) -> io::Result<Self> {
        let writer = Writer::file(output, header, compression)?;
        Ok(Self::new(writer, header))
    }
}

impl<W: Write> StandaloneWriter<W> {
    /// Starts a stream, as `perf record -o -` does. `header` has at least one event.
    pub fn pipe(output: W, header: &Header, compression: Compression) -> io::Result<Self> {
        let writer = Writer::pipe(output, header, compression)?;
        Ok(Self::new(writer, header))
    }

    fn new(writer: Writer<W>, header: &Header) -> Self {
        let events = header.events.iter();
        let events = events.map(|event| (Layout::new(&event.attr), event.ids.first().copied()));
        Self {
            writer,
            events: events.collect(),
            described: Described::default(),
            build_ids: FxHashSet::default(),
            losses: None,
            encoded: Vec::new(),
        }
    }

    /// Adds the running kernel's build id, and where it and its modules lie, unless that is hidden.
    pub fn describe_kernel(&mut self) -> io::Result<()> {
        let mappings = Mapping::of_kernel();
        if let Some(Identity::BuildId(id)) = mappings.first().map(|image| image.identity) {
            self.build_ids.insert(id);
            self.writer.write_build_ids(&[BuildId {
                path: b"[kernel.kallsyms]".into(),
                id: id.bytes().into(),
                is_kernel: true,
            }])?;
        }
        for mapping in &mappings {
            self.write_record(0, &Record::Mmap(kernel_mmap(mapping)), SampleId::default())?;
        }
        Ok(())
    }

    /// Adds a record as it is. [`embed`](Self::embed) its stack, if it has one.
    #[inline]
    pub fn write_raw(&mut self, record: RawRecord<'_>) -> io::Result<()> {
        self.writer.write_records(record.bytes())
    }

    /// Adds a record that is no sample, as one of the header's event number `event`.
    pub fn write_record(
        &mut self,
        event: usize,
        record: &Record<'_>,
        id: SampleId,
    ) -> io::Result<()> {
        let (layout, own_id) = &self.events[event];
        let id = SampleId { id: *own_id, ..id };
        self.encoded.clear();
        let encoded = layout.encode(record, &id, &mut self.encoded);
        encoded.map_err(io::Error::other)?;
        self.writer.write_records(&self.encoded)
    }

    /// Adds a sample of the header's event number `event` with its names, after the records that
    /// describe its thread and its mappings. Its `stack` has just come from `resolver`.
    pub fn write_sample(
        &mut self,
        event: usize,
        fields: SampleFields<'_>,
        comm: &Arc<str>,
        stack: &Stack,
        resolver: &mut Resolver,
    ) -> io::Result<()> {
        self.embed(stack, resolver);
        self.write_named(NamedSample {
            event,
            fields,
            comm,
            stack,
            mappings: &resolver.symbolizer().mappings_of(stack),
        })
    }

    fn write_named(&mut self, mut sample: NamedSample<'_>) -> io::Result<()> {
        let (layout, own_id) = &self.events[sample.event];
        sample.fields.id.id = *own_id;
        let out = &mut self.encoded;
        out.clear();
        let describe = |record: Record<'_>| layout.encode(&record, &sample.fields.id, out);
        let described = self.described.update(&sample, describe);
        let encoded = described.and_then(|()| layout.encode_sample(&sample.fields, out));
        encoded.map_err(io::Error::other)?;
        self.writer.write_records(out)
    }

    /// Has the next checkpoint store the names of `stack`.
    #[inline]
    pub fn embed(&mut self, stack: &Stack, resolver: &mut Resolver) {
        resolver.symbolizer().export(stack);
    }

    /// Adds a [`Blob`].
    pub fn write_blob(&mut self, name: &str, version: u32, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_blob(name, version, bytes)
    }

    /// Stores the totals so far, if they have changed.
    pub fn write_losses(&mut self, losses: Losses) -> io::Result<()> {
        if self.losses.replace(losses) != Some(losses) {
            self.writer.write_losses(&losses)?;
        }
        Ok(())
    }

    /// Hands all so far to the output, with its names. From then on it survives SIGKILL.
    pub fn checkpoint(&mut self, resolver: &mut Resolver) -> io::Result<()> {
        let chunks: Vec<_> = std::iter::from_fn(|| resolver.symbolizer().take_exported()).collect();
        self.write_names(&chunks, resolver)?;
        self.writer.finish_round()?;
        self.writer.flush()
    }

    /// Completes the recording, and returns the output and the recording's size.
    pub fn finish(mut self, resolver: &mut Resolver) -> io::Result<(W, u64)> {
        self.checkpoint(resolver)?;
        self.writer.finish()
    }

    /// The recording's size, which is exact after a [`checkpoint`](Self::checkpoint).
    pub fn size(&self) -> u64 {
        self.writer.size()
    }

    fn write_names(&mut self, chunks: &[Vec<u8>], resolver: &mut Resolver) -> io::Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        for chunk in chunks {
            self.writer.write_blob(Blob::SYMBOLS, 1, chunk)?;
        }
        let files = resolver.symbolizer().build_ids();
        let new = files.filter(|(_, id)| self.build_ids.insert(*id));
        let new = new.map(|(path, id)| BuildId {
            path: path.as_os_str().as_bytes().into(),
            id: id.bytes().into(),
            is_kernel: false,
        });
        self.writer.write_build_ids(&new.collect::<Vec<_>>())
    }
}

/// A recording of samples that were kept, among which other records are put as they come.
pub struct Excerpt<'a, W: Write> {
    writer: StandaloneWriter<W>,
    /// Those that are not yet written, newest first.
    samples: Vec<&'a KeptSample>,
}

impl<'a, W: Write + Seek> Excerpt<'a, W> {
    /// Starts a file in `output`, which is empty. `samples` may be in any order.
    pub fn start(
        output: W,
        header: &Header,
        samples: &'a [KeptSample],
        resolver: &mut Resolver,
    ) -> io::Result<Self> {
        let mut writer = StandaloneWriter::file(output, header, Compression::None)?;
        writer.describe_kernel()?;
        let stacks = samples.iter().map(|sample| &sample.stack);
        let chunks = resolver.symbolizer().export_apart(stacks);
        writer.write_names(&chunks, resolver)?;
        let mut samples = Vec::from_iter(samples);
        samples.sort_by_key(|sample| sample.time_ns());
        samples.reverse();
        Ok(Self { writer, samples })
    }

    /// Adds a record, after the samples up to its time. Records must come in time order.
    pub fn write(&mut self, time_ns: u64, record: RawRecord<'_>) -> io::Result<()> {
        self.write_samples_until(time_ns)?;
        self.writer.write_raw(record)
    }

    /// Completes the recording, and returns the output and the recording's size.
    pub fn finish(mut self) -> io::Result<(W, u64)> {
        self.write_samples_until(u64::MAX)?;
        self.writer.writer.finish()
    }

    fn write_samples_until(&mut self, time_ns: u64) -> io::Result<()> {
        while let Some(sample) = self.samples.pop_if(|it| it.time_ns() <= time_ns) {
            self.writer.write_named(sample.borrowed())?;
        }
        Ok(())
    }
}

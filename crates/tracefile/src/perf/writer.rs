//! Writes a perf.data that perf reads, and that we can read even if it is never finished.

use std::collections::BTreeMap;
use std::io::{self, Seek, SeekFrom, Write};

use prost::Message;
use zstd::stream::write::Encoder;

use super::features::{self, attr_bytes, attr_size, numbers, padded, record_header, words};
use super::{BuildId, FILE_HEADER_SIZE, Header, Losses, MAGIC, PIPE_HEADER_SIZE, blob, user};

const LARGEST_BODY: usize = u16::MAX as usize - 15;
/// How many bytes of records are gathered for one write.
const BUFFER_SIZE: usize = 256 << 10;
/// Even bytes that do not compress fit in one record, up to this many.
const COMPRESSED_AT_ONCE: usize = 60 << 10;
/// The room that perf sets aside to unpack one record.
const UNPACKED_ROOM: u32 = 128 << 10;

/// Whether records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    /// They are stored as they are.
    #[default]
    None,
    /// With zstd, at a level from 1 to 22.
    Zstd(i32),
}

/// What only a file has: a header that is filled in at the end, and a trailer.
struct Trailer<W> {
    rewind: fn(&mut W) -> io::Result<()>,
    /// The header's first words, up to the offset of the data.
    start: [u64; 6],
    features: BTreeMap<u32, Vec<u8>>,
    /// Where the records that carry blobs lie. They are listed after the features, where perf never looks.
    blob_offsets: Vec<u64>,
}

/// Writes a recording. After an error, stop using it: what was written stays readable.
///
/// Every event needs `SampleType::IDENTIFIER` unless all have the same sample type, as in perf.
pub struct Writer<W: Write> {
    output: W,
    written: u64,
    /// Bytes for `output`.
    buffer: Vec<u8>,
    /// The compressor, and the records that it has not seen yet.
    compressor: Option<(Encoder<'static, Vec<u8>>, Vec<u8>)>,
    trailer: Option<Trailer<W>>,
    is_round_empty: bool,
}

impl<W: Write + Seek> Writer<W> {
    /// Starts a file in `output`, which is empty, and writes all that `header` says.
    pub fn file(output: W, header: &Header, compression: Compression) -> io::Result<Self> {
        let (mut writer, features) = Self::new(output, header, compression)?;
        let mut ids = Vec::new();
        let mut attrs = Vec::new();
        let attr_size = attr_size(header);
        for event in &header.events {
            let offset = FILE_HEADER_SIZE + ids.len() as u64;
            attrs.extend(attr_bytes(&event.attr, attr_size));
            attrs.extend(words(&[offset, 8 * event.ids.len() as u64]));
            ids.extend(words(&event.ids));
        }
        let attrs_offset = FILE_HEADER_SIZE + ids.len() as u64;
        let attrs_size = attrs.len() as u64;
        let entry_size = attr_size as u64 + 16;
        let data_offset = attrs_offset + attrs_size;
        let start = [
            MAGIC,
            FILE_HEADER_SIZE,
            entry_size,
            attrs_offset,
            attrs_size,
            data_offset,
        ];
        writer.buffer = [words(&start), words(&[0; 7]), ids, attrs].concat();
        writer.trailer = Some(Trailer {
            rewind: |output| output.seek(SeekFrom::Start(0)).map(drop),
            start,
            features: features.clone(),
            blob_offsets: Vec::new(),
        });
        for (&feature, section) in &features {
            writer.append_blob(blob::FEATURE, feature, section);
        }
        writer.start(header)
    }
}

impl<W: Write> Writer<W> {
    /// Starts a stream, as `perf record -o -` does, and writes all that `header` says.
    pub fn pipe(output: W, header: &Header, compression: Compression) -> io::Result<Self> {
        let (mut writer, mut features) = Self::new(output, header, compression)?;
        writer.buffer = words(&[MAGIC, PIPE_HEADER_SIZE]);
        for event in &header.events {
            let attr = attr_bytes(&event.attr, attr_size(header));
            let body = [attr, words(&event.ids)].concat();
            if body.len() > LARGEST_BODY {
                let name = &event.name;
                let count = event.ids.len();
                let problem = format!("a pipe cannot describe {name}'s {count} descriptors");
                return Err(io::Error::other(problem + "; write to a file"));
            }
            writer.append_record(user::ATTR, body);
        }
        let tracing = features.remove(&features::TRACING_DATA).map(padded);
        for (feature, section) in features {
            let body = [words(&[feature.into()]), section].concat();
            if body.len() <= LARGEST_BODY {
                writer.append_record(user::FEATURE, body);
            }
        }
        if let Some(tracing) = tracing {
            writer.append_record(user::TRACING_DATA, numbers(&[tracing.len() as u32]));
            writer.buffer.extend(tracing);
        }
        for event in header.events.iter().filter(|event| !event.ids.is_empty()) {
            let start = words(&[user::UPDATE_NAME, event.ids[0]]);
            let body = [&start, event.name.as_bytes(), b"\0"].concat();
            if body.len() <= LARGEST_BODY {
                writer.append_record(user::EVENT_UPDATE, body);
            }
        }
        writer.start(header)
    }

    fn new(
        output: W,
        header: &Header,
        compression: Compression,
    ) -> io::Result<(Self, BTreeMap<u32, Vec<u8>>)> {
        let mut features = features::write(header);
        let mut compressor = None;
        if let Compression::Zstd(level) = compression {
            let version = 0;
            let zstd = 1;
            let ratio = 1;
            let section = numbers(&[version, zstd, level as u32, ratio, UNPACKED_ROOM]);
            features.insert(features::COMPRESSED, section);
            compressor = Some((Encoder::new(Vec::new(), level)?, Vec::new()));
        }
        let writer = Self {
            output,
            written: 0,
            buffer: Vec::new(),
            compressor,
            trailer: None,
            is_round_empty: true,
        };
        Ok((writer, features))
    }

    fn start(mut self, header: &Header) -> io::Result<Self> {
        self.write_blob(blob::BOOT_ID, 1, header.host.boot_id.as_bytes())?;
        self.write_build_ids(&header.build_ids)?;
        for blob in &header.blobs {
            self.write_blob(&blob.name, blob.version, &blob.bytes)?;
        }
        self.flush()?;
        Ok(self)
    }

    /// Adds whole records: the kernel's, or ones that a [`Layout`](perfring::Layout) encoded.
    #[inline]
    pub fn write_records(&mut self, records: &[u8]) -> io::Result<()> {
        self.is_round_empty &= records.is_empty();
        match &mut self.compressor {
            Some((_, waiting)) => {
                waiting.extend_from_slice(records);
                if waiting.len() >= BUFFER_SIZE {
                    self.compress()?;
                }
            }
            None => self.buffer.extend_from_slice(records),
        }
        match self.buffer.len() >= BUFFER_SIZE {
            true => self.write_out(),
            false => Ok(()),
        }
    }

    /// Says that every ring was drained once more, which lets readers sort with little memory.
    ///
    /// No later record may be older than the newest one of the round before this one.
    pub fn finish_round(&mut self) -> io::Result<()> {
        if !std::mem::replace(&mut self.is_round_empty, true) {
            self.compress()?;
            self.append_record(user::FINISHED_ROUND, Vec::new());
        }
        Ok(())
    }

    /// Adds build ids that were not written before.
    pub fn write_build_ids(&mut self, build_ids: &[BuildId]) -> io::Result<()> {
        self.compress()?;
        let records: Vec<u8> = build_ids
            .iter()
            .flat_map(features::build_id_record)
            .collect();
        match &mut self.trailer {
            None => self.buffer.extend(records),
            Some(_) if records.is_empty() => {}
            Some(trailer) => {
                let section = trailer.features.entry(features::BUILD_ID).or_default();
                section.extend(&records);
                self.append_blob(blob::FEATURE, features::BUILD_ID, &records);
            }
        }
        Ok(())
    }

    /// Stores the totals so far. A reader keeps the last that it finds.
    pub fn write_losses(&mut self, losses: &Losses) -> io::Result<()> {
        self.write_blob(blob::LOSSES, 1, &losses.encode_to_vec())
    }

    /// Adds a [`Blob`](super::Blob) of any size, under a short name.
    ///
    /// A file's reader has all blobs from the start. A pipe's reader has this one for the records
    /// of the present round and those after it.
    pub fn write_blob(&mut self, name: &str, version: u32, bytes: &[u8]) -> io::Result<()> {
        self.compress()?;
        let offsets = self.append_blob(name, version, bytes);
        if let Some(trailer) = &mut self.trailer {
            trailer.blob_offsets.extend(offsets);
        }
        Ok(())
    }

    /// Hands everything so far to the output. From then on it survives SIGKILL.
    pub fn flush(&mut self) -> io::Result<()> {
        self.compress()?;
        self.write_out()?;
        self.output.flush()
    }

    /// The size of the recording so far, without the records that wait to be compressed.
    pub fn size(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Marks the recording as complete, and returns the output and the recording's size.
    pub fn finish(mut self) -> io::Result<(W, u64)> {
        self.finish_round()?;
        self.append_blob(blob::END, 1, &[]);
        let data_end = self.size();
        if let Some(Trailer {
            rewind,
            start,
            features,
            blob_offsets,
        }) = self.trailer.take()
        {
            let mut present = [0; 4];
            let mut offset = data_end + 16 * features.len() as u64;
            for (&feature, section) in &features {
                present[feature as usize / 64] |= 1 << (feature % 64);
                self.buffer.extend(words(&[offset, section.len() as u64]));
                offset += section.len() as u64;
            }
            self.buffer.extend(features.into_values().flatten());
            self.buffer.extend(words(&blob_offsets));
            self.buffer.extend(words(&[blob_offsets.len() as u64]));
            self.buffer.extend(blob::MAGIC);
            self.write_out()?;
            rewind(&mut self.output)?;
            let [.., data_offset] = start;
            let header = [&start[..], &[data_end - data_offset, 0, 0], &present].concat();
            self.output.write_all(&words(&header))?;
        }
        self.flush()?;
        Ok((self.output, self.written))
    }

    /// Returns where each part lies.
    fn append_blob(&mut self, name: &str, version: u32, bytes: &[u8]) -> Vec<u64> {
        let append = |part| {
            let offset = self.size();
            self.append_record(user::EVENT_TYPE, part);
            offset
        };
        blob::parts(name, version, bytes).map(append).collect()
    }

    fn append_record(&mut self, kind: u32, body: Vec<u8>) {
        let body = padded(body);
        self.buffer.extend(record_header(kind, 0, body.len()));
        self.buffer.extend(body);
    }

    fn compress(&mut self) -> io::Result<()> {
        let Some((encoder, waiting)) = &mut self.compressor else {
            return Ok(());
        };
        for records in waiting.chunks(COMPRESSED_AT_ONCE) {
            encoder.write_all(records)?;
            encoder.flush()?;
            let packed = encoder.get_mut();
            self.buffer
                .extend(record_header(user::COMPRESSED, 0, packed.len()));
            self.buffer.append(packed);
        }
        waiting.clear();
        Ok(())
    }

    fn write_out(&mut self) -> io::Result<()> {
        self.output.write_all(&self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}

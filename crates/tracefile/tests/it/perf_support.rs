use std::io::{Cursor, Seek, Write};

use perfring::{Attr, AttrFlags, CpuMode, Layout, SampleFields, SampleId, SampleType, kind};
use tracefile::perf::{
    Blob, BuildId, Compression, Ending, EventDesc, Header, Losses, Reader, Writer,
};
use tracefile::{Error, Source};

/// What a reader gave: (event, time) for each sample, and how it ended.
pub struct Contents {
    pub header: Header,
    pub samples: Vec<(usize, u64)>,
    pub ending: Result<Ending, Error>,
}

pub fn read(source: Source) -> Result<Contents, Error> {
    let mut reader = Reader::new(source)?;
    let mut samples = Vec::new();
    let ending = loop {
        match reader.next_batch() {
            Ok(Some(batch)) => {
                let entries = batch
                    .entries()
                    .filter(|it| it.record.kind() == kind::SAMPLE);
                samples.extend(entries.map(|it| (it.event, it.time_ns)));
            }
            Ok(None) => break Ok(reader.ending()),
            Err(error) => break Err(error),
        }
    };
    Ok(Contents {
        header: reader.header().clone(),
        samples,
        ending,
    })
}

pub fn read_file(bytes: &[u8]) -> Result<Contents, Error> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    read(Source::new(file)?)
}

/// Feeds a pipe in pieces that split records.
pub fn read_pipe(bytes: &[u8]) -> Result<Contents, Error> {
    let (output, mut input) = std::io::pipe().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            bytes
                .chunks(1021)
                .try_for_each(|piece| input.write_all(piece))
        });
        read(Source::new(std::os::fd::OwnedFd::from(output).into())?)
    })
}

pub fn header() -> Header {
    let event = |name: &str, id, more| {
        let mut attr = Attr::cpu_clock(1000);
        attr.sample_type =
            SampleType::IDENTIFIER | SampleType::IP | SampleType::TID | SampleType::TIME | more;
        attr.flags = AttrFlags::SAMPLE_ID_ALL;
        attr.set_clock(1);
        EventDesc {
            name: name.into(),
            attr,
            ids: vec![id, id + 1],
        }
    };
    Header::new(vec![
        event("first", 10, SampleType::CPU),
        event("second", 20, SampleType::CALLCHAIN),
    ])
}

pub const LOSSES: Losses = Losses {
    kernel_samples: 1,
    kernel_other: 2,
    buffer_samples: 3,
    buffer_other: 4,
    cut_stacks: 5,
};

pub fn build_id() -> BuildId {
    BuildId {
        path: b"/bin/x".into(),
        id: vec![7; 16],
        is_kernel: false,
    }
}

pub fn blob(size: usize) -> Blob {
    Blob {
        name: Blob::SYMBOLS.into(),
        version: 3,
        bytes: (0..size).map(|it| (it * it / 7) as u8).collect(),
    }
}

/// A recording in which two CPUs' samples interleave, within rounds and across them.
pub struct Recording {
    pub is_pipe: bool,
    pub compression: Compression,
    pub rounds: u64,
    /// For each CPU.
    pub samples_per_round: u64,
    pub blob_size: usize,
    pub is_finished: bool,
}

impl Recording {
    pub fn each_form(
        rounds: u64,
        samples_per_round: u64,
        blob_size: usize,
    ) -> impl Iterator<Item = Self> {
        let forms = [Compression::None, Compression::Zstd(1)].into_iter();
        forms.flat_map(move |compression| {
            [false, true].map(|is_pipe| Self {
                is_pipe,
                compression,
                rounds,
                samples_per_round,
                blob_size,
                is_finished: true,
            })
        })
    }

    fn time_ns(&self, cpu: u64, number: u64) -> u64 {
        1000 + 2 * number + cpu * (self.samples_per_round | 1)
    }

    pub fn samples(&self) -> Vec<(usize, u64)> {
        let numbers = 0..self.rounds * self.samples_per_round;
        let mut samples: Vec<_> = numbers
            .flat_map(|it| [0, 1].map(|cpu| (cpu as usize, self.time_ns(cpu, it))))
            .collect();
        samples.sort_by_key(|sample| sample.1);
        samples
    }

    pub fn bytes(&self) -> Vec<u8> {
        let header = header();
        let mut output = Cursor::new(Vec::new());
        let start = if self.is_pipe {
            Writer::pipe
        } else {
            Writer::file
        };
        let mut writer = start(&mut output, &header, self.compression).unwrap();
        for round in 0..self.rounds {
            for (cpu, event) in (0..).zip(&header.events) {
                let layout = Layout::new(&event.attr);
                let mut records = Vec::new();
                for number in round * self.samples_per_round..(round + 1) * self.samples_per_round {
                    let time_ns = Some(self.time_ns(cpu, number));
                    let id = SampleId {
                        id: Some(event.ids[1]),
                        pid: Some(5),
                        tid: Some(5),
                        time_ns,
                        ..SampleId::default()
                    };
                    let fields = SampleFields {
                        id,
                        mode: CpuMode::User,
                        ip: number,
                        callchain: &[1, 2, 3],
                        ..SampleFields::default()
                    };
                    layout.encode_sample(&fields, &mut records).unwrap();
                }
                writer.write_records(&records).unwrap();
            }
            writer.finish_round().unwrap();
        }
        let blob = blob(self.blob_size);
        writer
            .write_blob(&blob.name, blob.version, &blob.bytes)
            .unwrap();
        writer.write_build_ids(&[build_id()]).unwrap();
        writer.write_losses(&Losses::default()).unwrap();
        writer.write_losses(&LOSSES).unwrap();
        match self.is_finished {
            true => drop(writer.finish().unwrap()),
            false => writer.flush().unwrap(),
        }
        output.into_inner()
    }
}

//! Builds a trace.dat byte by byte, for the kernels and recorders that are not at hand.

use std::io::{Seek, Write};

use tracefile::dat::{Ending, Reader};
use tracefile::{Error, Source};

pub const PAGE: usize = 256;
const BEAT: &str =
    "name: beat\nID: 7\nformat:\n\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n";

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub big_endian: bool,
    pub long_size: usize,
    /// `None` is version 6.
    pub compression: Option<&'static str>,
    /// A system, and the texts of its formats.
    pub formats: (&'static str, &'static [&'static str]),
}

/// An entry of a page.
#[derive(Clone, Copy)]
pub enum Entry {
    /// A delta, a thread, and the size of the payload.
    Event(u64, u32, usize),
    Extend(u64),
    Absolute(u64),
    Discarded,
}

/// A buffer's name, and the pages of each CPU.
pub type Buffer = (&'static str, Vec<Vec<Vec<u8>>>);

impl Style {
    pub fn all() -> impl Iterator<Item = Self> {
        let compressions = [None, Some("none"), Some("zstd"), Some("zlib")].into_iter();
        compressions.flat_map(|compression| {
            [(false, 8), (false, 4), (true, 8), (true, 4)].map(|(big_endian, long_size)| Self {
                big_endian,
                long_size,
                compression,
                formats: ("test", &[BEAT]),
            })
        })
    }

    fn number(self, value: usize, size: usize) -> Vec<u8> {
        let mut bytes = value.to_le_bytes()[..size].to_vec();
        if self.big_endian {
            bytes.reverse();
        }
        bytes
    }

    fn sized(self, size: usize, bytes: &[u8]) -> Vec<u8> {
        [&self.number(bytes.len(), size), bytes].concat()
    }

    pub fn page(self, timestamp: u64, missed: usize, entries: &[Entry]) -> Vec<u8> {
        let word = |value: u64| self.number(value as usize, 4);
        let head = |kind: u64, time: u64| match (time % (1 << 27), self.big_endian) {
            (delta, true) => word(kind << 27 | delta),
            (delta, false) => word(delta << 5 | kind),
        };
        let encode = |entry: &Entry| match *entry {
            Entry::Extend(time) => [head(30, time), word(time >> 27)].concat(),
            Entry::Absolute(time) => [head(31, time), word(time >> 27)].concat(),
            Entry::Discarded => [head(29, 1), word(8), word(0)].concat(),
            Entry::Event(delta, tid, size) => {
                let payload = [
                    self.number(7, 2),
                    vec![0; 2],
                    word(tid.into()),
                    vec![0xaa; size - 8],
                ];
                match size as u64 {
                    size @ ..=112 => [head(size / 4, delta), payload.concat()].concat(),
                    size => [head(0, delta), word(size + 4), payload.concat()].concat(),
                }
            }
        };
        let data: Vec<u8> = entries.iter().flat_map(encode).collect();
        let commit = self.number(
            data.len() | if missed > 0 { 3 << 30 } else { 0 },
            self.long_size,
        );
        let mut page = [
            self.number(timestamp as usize, 8),
            commit,
            data,
            self.number(missed, self.long_size),
        ]
        .concat();
        page.resize(PAGE, 0);
        page
    }

    /// The headers, ftrace's formats, other formats, kallsyms, strings and task names.
    fn descriptions(self) -> [Vec<u8>; 6] {
        let long = self.long_size;
        let data = 8 + self.long_size;
        let page = format!(
            "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
             \tfield: local_t commit;\toffset:8;\tsize:{long};\tsigned:1;\n\
             \tfield: char data;\toffset:{data};\tsize:200;\tsigned:1;\n"
        );
        let (system, formats) = self.formats;
        let texts = formats.iter().flat_map(|it| self.sized(8, it.as_bytes()));
        let none = self.number(0, 4);
        let one = self.number(1, 4);
        [
            [
                b"header_page\0",
                &self.sized(8, page.as_bytes())[..],
                b"header_event\0",
                &self.sized(8, b""),
            ]
            .concat(),
            none.clone(),
            [
                one,
                format!("{system}\0").into(),
                self.number(formats.len(), 4),
                texts.collect(),
            ]
            .concat(),
            none.clone(),
            none,
            self.sized(8, b"10 worker\n"),
        ]
    }

    fn option(self, id: usize, data: &[u8]) -> Vec<u8> {
        [self.number(id, 2), self.sized(4, data)].concat()
    }

    fn pack(self, bytes: &[u8]) -> Vec<u8> {
        let packed = match self.compression {
            Some("zstd") => zstd::encode_all(bytes, 1).unwrap(),
            _ => {
                let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
                packer.write_all(bytes).unwrap();
                packer.finish().unwrap()
            }
        };
        [
            self.number(packed.len(), 4),
            self.number(bytes.len(), 4),
            packed,
        ]
        .concat()
    }

    fn patch(self, file: &mut [u8], position: usize, value: usize) {
        file[position..position + 8].copy_from_slice(&self.number(value, 8));
    }

    pub fn file(self, buffers: &[Buffer], options: &[(usize, &[u8])]) -> Vec<u8> {
        let version = if self.compression.is_some() {
            b"7\0"
        } else {
            b"6\0"
        };
        let mut file = [
            b"\x17\x08\x44tracing",
            &version[..],
            &[self.big_endian.into(), 8],
            &self.number(PAGE, 4),
        ]
        .concat();
        let options = options
            .iter()
            .flat_map(|(id, data)| self.option(*id, data))
            .collect();
        match self.compression {
            None => self.finish_v6(&mut file, buffers, options),
            Some(name) => self.finish_v7(&mut file, buffers, options, name),
        }
        file
    }

    fn finish_v6(self, file: &mut Vec<u8>, buffers: &[Buffer], options: Vec<u8>) {
        file.extend(
            [
                self.descriptions().concat(),
                self.number(buffers[0].1.len(), 4),
                b"options  \0".into(),
                options,
            ]
            .concat(),
        );
        let mut pointers = Vec::new();
        for (name, _) in &buffers[1..] {
            pointers.push(file.len() + 6);
            file.extend(self.option(3, &[&[0; 8], name.as_bytes(), b"\0"].concat()));
        }
        file.extend([0, 0]);
        for (index, (_, cpus)) in buffers.iter().enumerate() {
            let table = file.len();
            if index > 0 {
                self.patch(file, pointers[index - 1], table);
            }
            file.extend(b"flyrecord\0");
            file.resize((table + 10 + 16 * cpus.len()).next_multiple_of(PAGE), 0);
            for (cpu, pages) in cpus.iter().enumerate() {
                let offset = file.len();
                self.patch(file, table + 10 + 16 * cpu, offset);
                self.patch(file, table + 18 + 16 * cpu, PAGE * pages.len());
                file.extend(pages.concat());
            }
        }
    }

    fn finish_v7(
        self,
        file: &mut Vec<u8>,
        buffers: &[Buffer],
        mut options: Vec<u8>,
        compression: &str,
    ) {
        let is_packed = compression != "none";
        let head = |id, is_packed: bool, size| {
            [
                self.number(id, 2),
                self.number(is_packed.into(), 2),
                vec![0; 4],
                self.number(size, 8),
            ]
            .concat()
        };
        file.extend([compression.as_bytes(), b"\0\0", &[0; 8]].concat());
        let mut link = file.len() - 8;
        let mut add_options = |file: &mut Vec<u8>, options: Vec<u8>| {
            let offset = file.len();
            let options = [options, self.option(0, &[0; 8])].concat();
            self.patch(file, link, offset);
            file.extend([head(0, false, options.len()), options].concat());
            link = file.len() - 8;
        };
        for (id, content) in (16..).zip(self.descriptions()) {
            options.extend(self.option(id, &self.number(file.len(), 8)));
            let content = if is_packed {
                self.pack(&content)
            } else {
                content
            };
            file.extend([head(id, is_packed, content.len()), content].concat());
        }
        for (_, cpus) in buffers {
            for (cpu, pages) in cpus.iter().enumerate() {
                options.extend(self.option(
                    2,
                    format!("CPU: {cpu}\nread events: {}\n\0", pages.len()).as_bytes(),
                ));
            }
        }
        add_options(
            file,
            [options, self.option(8, &self.number(buffers[0].1.len(), 4))].concat(),
        );
        for (name, cpus) in buffers {
            let section = file.len();
            let mut extents = Vec::new();
            file.extend(head(3, is_packed, 0));
            for (cpu, pages) in cpus.iter().enumerate().filter(|it| !it.1.is_empty()) {
                file.resize(file.len().next_multiple_of(PAGE), 0);
                let data = match is_packed {
                    true => [
                        self.number(pages.len(), 4),
                        pages.iter().flat_map(|it| self.pack(it)).collect(),
                    ]
                    .concat(),
                    false => pages.concat(),
                };
                extents.push(
                    [
                        self.number(cpu, 4),
                        self.number(file.len(), 8),
                        self.number(data.len(), 8),
                    ]
                    .concat(),
                );
                file.extend(data);
            }
            let size = file.len() - section - 16;
            self.patch(file, section + 8, size);
            let table = [
                self.number(section, 8),
                format!("{name}\0local\0").into(),
                self.number(PAGE, 4),
                self.number(extents.len(), 4),
                extents.concat(),
            ];
            add_options(file, self.option(3, &table.concat()));
        }
    }
}

/// Time, buffer, CPU, thread, the payload's size, and whether a gap comes first.
pub type Seen = (u64, usize, u32, u32, usize, bool);

pub fn read(bytes: &[u8]) -> Result<(Vec<Seen>, Ending), Error> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind()?;
    let reader = Reader::new(Source::new(file)?)?;
    let mut events = reader.events();
    let mut seen = Vec::new();
    while let Some(it) = events.next_event()? {
        seen.push((
            it.time_ns,
            it.buffer,
            it.cpu,
            it.tid,
            it.payload.len(),
            it.gap.is_some(),
        ));
    }
    Ok((seen, events.ending()))
}

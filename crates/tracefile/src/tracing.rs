//! The description of a kernel's tracepoints that perf.data and trace.dat both embed.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tracefs::{Abi, Format, Tracefs};

use crate::cursor::Cursor;
use crate::error::Result;

pub(crate) const MAGIC: &[u8] = b"\x17\x08\x44tracing";
const FTRACE: &str = "ftrace";

/// What it takes to read a kernel's tracepoint payloads elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TracingData {
    /// The kernel's byte order and size of `long`.
    pub abi: Abi,
    /// The size of a page of the kernel's trace buffer.
    pub page_size: u32,
    /// The text of `events/header_page`; [`tracefs::Field::parse_all`] reads it.
    pub header_page: String,
    /// The text of `events/header_event`.
    pub header_event: String,
    /// The formats, by id.
    pub formats: BTreeMap<u64, Format>,
    /// The text of `/proc/kallsyms`. perf.data leaves it empty.
    pub kallsyms: Vec<u8>,
    /// The kernel's constant strings, by address.
    pub strings: FxHashMap<u64, Vec<u8>>,
    /// The names that the tracer remembered, by thread id.
    pub task_names: FxHashMap<u32, Vec<u8>>,
}

impl TracingData {
    fn new(abi: Abi, page_size: u32) -> Self {
        Self {
            abi,
            page_size,
            header_page: String::new(),
            header_event: String::new(),
            formats: BTreeMap::new(),
            kallsyms: Vec::new(),
            strings: FxHashMap::default(),
            task_names: FxHashMap::default(),
        }
    }

    /// Describes the running kernel's tracepoints `formats`, for a new recording.
    pub fn capture(
        tracefs: &Tracefs,
        formats: impl IntoIterator<Item = Format>,
    ) -> std::result::Result<Self, tracefs::Error> {
        let text = |file| Ok::<_, tracefs::Error>(lossy(&tracefs.read(file)?));
        let mut data = Self::new(Abi::NATIVE, perfring::page_size() as u32);
        data.header_page = text("events/header_page")?;
        data.header_event = text("events/header_event")?;
        data.formats = formats.into_iter().map(|it| (it.id, it)).collect();
        // The list gives away kernel addresses, so it is kept only if a format can use it.
        let mut fields = data.formats.values().flat_map(Format::own_fields);
        if fields.any(|field| field.element_type.ends_with("char *")) {
            data.add_strings(&tracefs.read("printk_formats").unwrap_or_default());
        }
        Ok(data)
    }

    /// Reads perf's tracing data, or the start of a trace.dat of version 6.
    pub(crate) fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        let (mut data, version) = Self::read_start(cursor)?;
        data.read_headers(cursor)?;
        data.read_ftrace_formats(cursor)?;
        data.read_systems(cursor)?;
        data.read_kallsyms(cursor)?;
        data.read_strings(cursor)?;
        if version != "0.5" && !cursor.is_empty() {
            data.read_task_names(cursor)?;
        }
        Ok(data)
    }

    /// Reads up to the page size, sets the cursor's byte order, and also returns the version.
    ///
    /// Each `read_…` method after this one reads one section of a trace.dat of version 7.
    pub(crate) fn read_start(cursor: &mut Cursor<'_>) -> Result<(Self, String)> {
        expect(cursor, MAGIC)?;
        let version = cursor.c_string();
        cursor.big_endian = cursor.u8()? != 0;
        let abi = Abi {
            big_endian: cursor.big_endian,
            long_size: match cursor.u8()? {
                size @ (4 | 8) => size.into(),
                size => return Err(cursor.error(format!("a long cannot have {size} bytes"))),
            },
        };
        Ok((Self::new(abi, cursor.u32()?), version))
    }

    pub(crate) fn read_headers(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        expect(cursor, b"header_page\0")?;
        self.header_page = lossy(cursor.sized64()?.rest);
        expect(cursor, b"header_event\0")?;
        self.header_event = lossy(cursor.sized64()?.rest);
        // The size given before is the recorder's, which may be a 32-bit program.
        let fields = tracefs::Field::parse_all(&self.header_page).unwrap_or_default();
        let commit = fields.iter().find(|field| field.name == "commit");
        if let Some(size @ (4 | 8)) = commit.map(|field| field.size) {
            self.abi.long_size = size;
        }
        Ok(())
    }

    pub(crate) fn read_ftrace_formats(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        self.read_formats(FTRACE, cursor)
    }

    pub(crate) fn read_systems(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        let system = |cursor: &mut Cursor<'_>| self.read_formats(&cursor.c_string(), cursor);
        cursor.list(system).map(drop)
    }

    fn read_formats(&mut self, system: &str, cursor: &mut Cursor<'_>) -> Result<()> {
        let texts = cursor.list(Cursor::sized64)?;
        // Recorders copy whatever the kernel gave, even nothing. Such an event keeps its number.
        let parse = |text: Cursor<'_>| Format::parse(system, &lossy(text.rest)).ok();
        let formats = texts.into_iter().filter_map(parse);
        self.formats.extend(formats.map(|it| (it.id, it)));
        Ok(())
    }

    pub(crate) fn read_kallsyms(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        self.kallsyms = cursor.sized32()?.rest.into();
        Ok(())
    }

    pub(crate) fn read_strings(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        self.add_strings(cursor.sized32()?.rest);
        Ok(())
    }

    pub(crate) fn read_task_names(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        let lines = cursor.sized64()?.rest.split(|&byte| byte == b'\n');
        self.task_names.extend(lines.filter_map(|line| {
            let (tid, name) = line.split_at(memchr::memchr(b' ', line)?);
            Some((str::from_utf8(tid).ok()?.parse().ok()?, name[1..].into()))
        }));
        Ok(())
    }

    /// Each line is `0xADDRESS : "text"`.
    fn add_strings(&mut self, text: &[u8]) {
        self.strings.extend(lossy(text).lines().filter_map(|line| {
            let (address, quoted) = line.strip_prefix("0x")?.split_once(" : \"")?;
            let text = quoted.strip_suffix('"')?.to_owned();
            let unescape = |text: String, (plain, escaped)| text.replace(escaped, plain);
            let text = ESCAPES.into_iter().fold(text, unescape);
            Some((u64::from_str_radix(address, 16).ok()?, text.into_bytes()))
        }));
    }

    /// The form that perf.data embeds, in this machine's byte order.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let count = |count: usize| (count as u32).to_ne_bytes();
        let sized = |text: &str| [&(text.len() as u64).to_ne_bytes(), text.as_bytes()].concat();
        let mut systems = BTreeMap::<&str, Vec<Vec<u8>>>::new();
        for format in self.formats.values() {
            let texts = systems.entry(&format.system).or_default();
            texts.push(sized(&format.text));
        }
        let list = |texts: &[Vec<u8>]| [&count(texts.len())[..], &texts.concat()].concat();
        let ftrace = list(&systems.remove(FTRACE).unwrap_or_default());
        let named =
            |(name, texts): (&&str, &Vec<_>)| [name.as_bytes(), b"\0", &list(texts)].concat();
        let strings = self.strings.iter().map(|(address, text)| {
            let escape = |text: String, (plain, escaped)| text.replace(plain, escaped);
            let text = ESCAPES.into_iter().fold(lossy(text), escape);
            format!("{address:#x} : \"{text}\"\n")
        });
        let strings: String = strings.collect();
        let abi = [Abi::NATIVE.big_endian.into(), self.abi.long_size as u8];
        [
            MAGIC,
            b"0.6\0",
            &abi,
            &self.page_size.to_ne_bytes(),
            b"header_page\0",
            &sized(&self.header_page),
            b"header_event\0",
            &sized(&self.header_event),
            &ftrace,
            &list(&systems.iter().map(named).collect::<Vec<_>>()),
            &count(0),
            &count(strings.len()),
            strings.as_bytes(),
            &sized(""),
        ]
        .concat()
    }
}

/// How `printk_formats` writes the characters that would break its lines.
const ESCAPES: [(&str, &str); 3] = [("\n", "\\n"), ("\t", "\\t"), ("\"", "\\\"")];

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn expect(cursor: &mut Cursor<'_>, marker: &[u8]) -> Result<()> {
    let missing = cursor.error(format!("\"{}\" is missing", marker.escape_ascii()));
    match cursor.bytes(marker.len() as u64)? == marker {
        true => Ok(()),
        false => Err(missing),
    }
}

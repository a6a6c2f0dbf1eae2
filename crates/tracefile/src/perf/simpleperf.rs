//! What Android's simpleperf adds to perf.data.

use prost::Message;

use super::{Header, ModuleSymbols, Placement, Recorder, Symbol};
use crate::cursor::Cursor;
use crate::error::Result;

/// From this type on, a record's `misc` holds the high half of its size.
pub(super) const FIRST_RECORD: u32 = 32768;
pub(super) const KERNEL_SYMBOLS: u32 = 32769;
/// A piece of a record that is too large for perf's header.
pub(super) const SPLIT: u32 = 32772;
pub(super) const SPLIT_END: u32 = 32773;
pub(super) const EVENT_IDS: u32 = 32774;
pub(super) const TRACING_DATA: u32 = 32777;
pub(super) const LAST_RECORD: u32 = 32778;

const FILES: u32 = 128;
const META_INFO: u32 = 129;
const FILES_2: u32 = 132;
/// Records that describe the processes at the start, kept outside the data section.
pub(super) const INITIAL_MAPS: u32 = 134;

const KERNEL: u32 = 0;
const KERNEL_MODULE: u32 = 1;
const ELF_FILE: u32 = 2;
const DEX_FILE: u32 = 3;
const SYMBOL_MAP: u32 = 4;

#[derive(Message)]
struct File {
    #[prost(bytes = "vec", tag = "1")]
    path: Vec<u8>,
    #[prost(uint32, tag = "2")]
    kind: u32,
    #[prost(uint64, tag = "3")]
    lowest_address: u64,
    #[prost(message, repeated, tag = "4")]
    symbols: Vec<Symbol>,
    #[prost(message, optional, tag = "6")]
    in_file: Option<Offset>,
    #[prost(message, optional, tag = "7")]
    in_module: Option<Offset>,
}

/// Where the lowest address lies.
#[derive(Clone, Copy, Message)]
struct Offset {
    #[prost(uint64, tag = "1")]
    bytes: u64,
}

pub(super) fn read_feature(
    header: &mut Header,
    feature: u32,
    mut cursor: Cursor<'_>,
) -> Result<()> {
    header.recorder = Recorder::Simpleperf;
    while !cursor.is_empty() {
        match feature {
            FILES => header.symbols.extend(place(read_file(cursor.sized32()?)?)),
            FILES_2 => {
                let message = cursor.sized32()?;
                let file = File::decode(message.rest).map_err(|error| message.error(error))?;
                header.symbols.extend(place(file));
            }
            META_INFO => read_fact(header, &cursor.c_string(), cursor.c_string()),
            _ => break,
        }
    }
    Ok(())
}

fn read_file(mut cursor: Cursor<'_>) -> Result<File> {
    let path = cursor.c_bytes().into();
    let kind = cursor.u32()?;
    let lowest_address = cursor.u64()?;
    let symbols = cursor.list(|cursor| {
        Ok(Symbol {
            address: cursor.u64()?,
            size: cursor.u32()?,
            name: cursor.c_bytes().into(),
        })
    })?;
    let offset = cursor.u64().ok().map(|bytes| Offset { bytes });
    Ok(File {
        path,
        kind,
        lowest_address,
        symbols,
        in_file: offset,
        in_module: offset,
    })
}

fn place(file: File) -> Option<ModuleSymbols> {
    let address = file.lowest_address;
    let known = |offset: Option<Offset>| offset.map(|it| it.bytes).filter(|it| *it != u64::MAX);
    let is_in_path = |word: &&str| memchr::memmem::find(&file.path, word.as_bytes()).is_some();
    let is_generated = ["_jit_", "TemporaryFile-"].iter().any(is_in_path);
    let placement = match (file.kind, known(file.in_file), known(file.in_module)) {
        (KERNEL, ..) | (KERNEL_MODULE, _, None) => Placement::Kernel,
        (KERNEL_MODULE, _, Some(offset)) => Placement::MappingStart(address.wrapping_sub(offset)),
        (SYMBOL_MAP, ..) => Placement::Memory,
        (ELF_FILE, ..) if is_generated => Placement::Memory,
        (ELF_FILE, Some(offset), _) => Placement::File { address, offset },
        (ELF_FILE, None, _) => Placement::MappingStart(address),
        // A caller is looked up one byte back, but an interpreted one stands at its own bytecode.
        (DEX_FILE, ..) => Placement::File {
            address: 1,
            offset: 0,
        },
        _ => return None,
    };
    Some(ModuleSymbols {
        path: file.path,
        placement,
        symbols: file.symbols,
    })
}

fn read_fact(header: &mut Header, key: &str, value: String) {
    match key {
        "simpleperf_version" => header.host.recorder_version = value,
        "product_props" => header.host.name = value,
        "timestamp" => {
            let seconds = value.parse().unwrap_or(0_u64);
            header.host.started_unix_ns = seconds.saturating_mul(1_000_000_000);
        }
        // One `name,type,config` a line.
        "event_type_info" => {
            for line in value.lines() {
                let mut parts = line.rsplitn(3, ',');
                let mut number = || parts.next()?.parse::<u64>().ok();
                let config = number();
                let kind = number();
                let name = parts.next().unwrap_or("");
                for event in &mut header.events {
                    if (Some(event.attr.kind.into()), Some(event.attr.config)) == (kind, config) {
                        event.name = name.into();
                    }
                }
            }
        }
        _ => {}
    }
}

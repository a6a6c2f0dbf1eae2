//! Feature sections: perf's numbered facts about a recording, read and written.

use std::collections::BTreeMap;

use perfring::{Attr, CpuMode, SampleType};

use super::{BuildId, Clock, Group, Header, hiperf, simpleperf, swap, user};
use crate::TracingData;
use crate::cursor::Cursor;
use crate::error::Result;

pub(super) const TRACING_DATA: u32 = 1;
pub(super) const BUILD_ID: u32 = 2;
pub(super) const HOSTNAME: u32 = 3;
const OS_RELEASE: u32 = 4;
const VERSION: u32 = 5;
const ARCH: u32 = 6;
const CPU_COUNTS: u32 = 7;
const CPU_MODEL: u32 = 8;
const TOTAL_MEMORY: u32 = 10;
const COMMAND_LINE: u32 = 11;
const EVENT_DESCRIPTIONS: u32 = 12;
const BRANCH_STACK: u32 = 15;
const GROUPS: u32 = 17;
/// The recording is a folder, with its samples in further files.
pub(super) const FOLDER: u32 = 24;
pub(super) const COMPRESSED: u32 = 27;
const CPU_CAPABILITIES: u32 = 28;
const CLOCK_DATA: u32 = 29;
/// The offsets of the records that carry blobs, in our first release's files. It crashes `perf inject`.
pub(super) const BLOB_INDEX: u32 = 240;

/// In a build id record's `misc`: the byte after the id holds its size.
const HAS_BUILD_ID_SIZE: u16 = 1 << 15;
const LONGEST_BUILD_ID: usize = 20;

pub(super) fn read(header: &mut Header, feature: u32, mut section: Cursor<'_>) -> Result<()> {
    // perf leaves a section empty when it could not find out.
    if section.is_empty() {
        return Ok(());
    }
    let host = &mut header.host;
    let cursor = &mut section;
    match feature {
        TRACING_DATA => header.tracing = Some(TracingData::read(cursor)?),
        BUILD_ID => {
            while !cursor.is_empty() {
                let _kind = cursor.u32()?;
                let misc = cursor.u16()?;
                let size = cursor.u16()?;
                let body = cursor.section(size.saturating_sub(8).into())?;
                header.build_ids.extend(read_build_id(misc, body)?);
            }
        }
        HOSTNAME => host.name = string(cursor)?,
        OS_RELEASE => host.kernel = string(cursor)?,
        VERSION => host.recorder_version = string(cursor)?,
        ARCH => host.arch = string(cursor)?,
        CPU_COUNTS => (host.cpus_available, host.cpus_online) = (cursor.u32()?, cursor.u32()?),
        CPU_MODEL => host.cpu_model = string(cursor)?,
        TOTAL_MEMORY => host.memory_bytes = cursor.u64()?.saturating_mul(1024),
        COMMAND_LINE => {
            // hiperf writes one string in place of a list.
            let words = { *cursor }.list(string);
            host.command = words.or_else(|_| string(cursor).map(|line| vec![line]))?;
        }
        EVENT_DESCRIPTIONS => read_event_names(header, cursor)?,
        GROUPS => {
            header.groups = cursor.list(|cursor| {
                let _name = string(cursor)?;
                let leader = cursor.u32()?;
                let size = cursor.u32()?;
                Ok(Group { leader, size })
            })?;
        }
        COMPRESSED => header.is_compressed = true,
        CPU_CAPABILITIES => {
            let pairs = cursor.list(|cursor| Ok((string(cursor)?, string(cursor)?)))?;
            let branches = pairs.iter().find(|(name, _)| name == "branches");
            header.most_branches = branches.and_then(|(_, count)| count.trim().parse().ok());
        }
        CLOCK_DATA if cursor.u32()? == 1 => {
            let id = cursor.u32()? as i32;
            host.started_unix_ns = cursor.u64()?;
            let started_ns = cursor.u64()?;
            host.clock = Some(Clock { id, started_ns });
        }
        128..192 => simpleperf::read_feature(header, feature, section)?,
        192..224 => hiperf::read_feature(header, feature, section)?,
        _ => {}
    }
    Ok(())
}

pub(super) fn string(cursor: &mut Cursor<'_>) -> Result<String> {
    Ok(cursor.sized32()?.c_string())
}

pub(super) fn read_attr(cursor: &mut Cursor<'_>, size: u64) -> Result<Attr> {
    let mut bytes = cursor.bytes(size)?.to_vec();
    if swap::is_foreign(cursor.big_endian) {
        swap::attr(&mut bytes);
    }
    Ok(Attr::from_bytes(&bytes))
}

fn read_event_names(header: &mut Header, cursor: &mut Cursor<'_>) -> Result<()> {
    let count = cursor.u32()?;
    let attr_size = cursor.u32()?;
    let in_step = count as usize == header.events.len();
    for index in 0..count as usize {
        cursor.bytes(attr_size.into())?;
        let id_count = cursor.u32()?;
        let name = string(cursor)?;
        let first_id = cursor.section(u64::from(id_count) * 8)?.u64();
        match first_id {
            _ if in_step => header.events[index].name = name,
            Ok(id) => header.name_event(|event| event.ids.contains(&id), name),
            Err(_) => {}
        }
    }
    Ok(())
}

/// `None` for a guest's file, which could be taken for the host's of the same path.
pub(super) fn read_build_id(misc: u16, mut body: Cursor<'_>) -> Result<Option<BuildId>> {
    let _pid = body.u32()?;
    let id = body.bytes(24)?;
    let size = match misc & HAS_BUILD_ID_SIZE {
        0 => LONGEST_BUILD_ID,
        _ => LONGEST_BUILD_ID.min(id[LONGEST_BUILD_ID].into()),
    };
    Ok((misc & 7 < CpuMode::GuestKernel as u16).then(|| BuildId {
        id: id[..size].into(),
        path: body.c_bytes().into(),
        is_kernel: misc & 7 == CpuMode::Kernel as u16,
    }))
}

/// A record's header, before a body of `size` bytes.
pub(super) fn record_header(kind: u32, misc: u16, size: usize) -> Vec<u8> {
    let size = (8 + size) as u16;
    [
        &kind.to_ne_bytes()[..],
        &misc.to_ne_bytes(),
        &size.to_ne_bytes(),
    ]
    .concat()
}

/// A whole record, as both a pipe and the feature section hold it.
pub(super) fn build_id_record(build_id: &BuildId) -> Vec<u8> {
    let mut id = [0; 24];
    let size = build_id.id.len().min(LONGEST_BUILD_ID);
    id[..size].copy_from_slice(&build_id.id[..size]);
    id[LONGEST_BUILD_ID] = size as u8;
    let path = &build_id.path[..build_id.path.len().min(4095)];
    let body = padded([&(-1_i32).to_ne_bytes(), &id[..], path, b"\0"].concat());
    let mode = match build_id.is_kernel {
        true => CpuMode::Kernel,
        false => CpuMode::User,
    };
    let misc = mode as u16 | HAS_BUILD_ID_SIZE;
    [record_header(user::BUILD_ID, misc, body.len()), body].concat()
}

pub(super) fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}

/// The smallest size that holds every attr: older perf refuses a size that it does not know.
pub(super) fn attr_size(header: &Header) -> usize {
    match header.events.iter().any(|event| event.attr.config3 != 0) {
        true => Attr::SIZE,
        false => 128,
    }
}

pub(super) fn attr_bytes(attr: &Attr, size: usize) -> Vec<u8> {
    attr.to_bytes(size as u32)[..size].into()
}

pub(super) fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub(super) fn numbers(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|it| it.to_ne_bytes()).collect()
}

fn string_bytes(text: &str) -> Vec<u8> {
    let text = padded([text.as_bytes(), b"\0"].concat());
    [numbers(&[text.len() as u32]), text].concat()
}

fn list_bytes<T>(items: &[T], write: impl Fn(&T) -> Vec<u8>) -> Vec<u8> {
    let count = numbers(&[items.len() as u32]).into_iter();
    count.chain(items.iter().flat_map(write)).collect()
}

/// The sections that are known when recording starts.
pub(super) fn write(header: &Header) -> BTreeMap<u32, Vec<u8>> {
    let host = &header.host;
    let attr_size = attr_size(header);
    let mut events = numbers(&[header.events.len() as u32, attr_size as u32]);
    for event in &header.events {
        events.extend(attr_bytes(&event.attr, attr_size));
        events.extend(numbers(&[event.ids.len() as u32]));
        events.extend(string_bytes(&event.name));
        events.extend(words(&event.ids));
    }
    let mut sections = BTreeMap::from([
        (HOSTNAME, string_bytes(&host.name)),
        (OS_RELEASE, string_bytes(&host.kernel)),
        (VERSION, string_bytes(&host.recorder_version)),
        (ARCH, string_bytes(&host.arch)),
        (
            CPU_COUNTS,
            numbers(&[host.cpus_available, host.cpus_online]),
        ),
        (CPU_MODEL, string_bytes(&host.cpu_model)),
        (TOTAL_MEMORY, words(&[host.memory_bytes / 1024])),
        (
            COMMAND_LINE,
            list_bytes(&host.command, |it| string_bytes(it)),
        ),
        (EVENT_DESCRIPTIONS, events),
    ]);
    if let Some(tracing) = &header.tracing {
        sections.insert(TRACING_DATA, tracing.to_bytes());
    }
    let mut sample_types = header.events.iter().map(|event| event.attr.sample_type);
    if sample_types.any(|fields| fields.contains(SampleType::BRANCH_STACK)) {
        sections.insert(BRANCH_STACK, Vec::new());
    }
    if !header.groups.is_empty() {
        let name = string_bytes("{anon_group}");
        let group = |group: &Group| [&name[..], &numbers(&[group.leader, group.size])].concat();
        sections.insert(GROUPS, list_bytes(&header.groups, group));
    }
    if let Some(clock) = host.clock {
        let times = words(&[host.started_unix_ns, clock.started_ns]);
        sections.insert(CLOCK_DATA, [numbers(&[1, clock.id as u32]), times].concat());
    }
    sections
}

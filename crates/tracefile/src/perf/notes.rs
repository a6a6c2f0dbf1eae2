//! Records that add to the header, as a pipe and an unfinished file have to.

use prost::Message;

use super::{Blame, Blob, EventDesc, Header, Losses, Recorder, blob, features, simpleperf, user};
use crate::cursor::Cursor;
use crate::error::{Error, Result};

/// An attr's size when its size field is zero.
const FIRST_ATTR_SIZE: u32 = 64;

/// A record that describes the recording, still in the recording's byte order.
#[derive(Debug)]
pub(super) struct Note {
    pub kind: u32,
    pub misc: u16,
    /// Where `body` starts in the file.
    pub offset: u64,
    pub body: Vec<u8>,
}

impl Note {
    pub fn is_wanted(kind: u32) -> bool {
        use simpleperf::{KERNEL_SYMBOLS, SPLIT, SPLIT_END, TRACING_DATA};
        matches!(
            kind,
            user::ATTR..=user::BUILD_ID | user::EVENT_UPDATE | user::FEATURE
        ) || matches!(kind, KERNEL_SYMBOLS | SPLIT | SPLIT_END | TRACING_DATA)
    }

    pub fn cursor(&self, big_endian: bool) -> Cursor<'_> {
        Cursor::new(&self.body, self.offset, big_endian)
    }

    pub fn is_blob(&self) -> bool {
        self.kind == user::EVENT_TYPE && blob::is_part(&self.body)
    }
}

/// Reads an `ATTR` record.
pub(super) fn read_event(mut body: Cursor<'_>) -> Result<EventDesc> {
    let mut start = body;
    let _kind = start.u32()?;
    let size = start.u32()?.max(FIRST_ATTR_SIZE);
    Ok(EventDesc {
        name: String::new(),
        attr: features::read_attr(&mut body, size.into())?,
        ids: read_ids(body),
    })
}

pub(super) fn read_ids(mut cursor: Cursor<'_>) -> Vec<u64> {
    std::iter::from_fn(|| cursor.u64().ok()).collect()
}

/// Applies notes to a header, joining those that span several records.
#[derive(Debug, Default)]
pub(super) struct Notes {
    unfinished: Vec<u8>,
    /// Whether the blobs were all read ahead, so that meeting them again adds nothing.
    pub has_all_blobs: bool,
}

impl Notes {
    pub fn apply(&mut self, note: &Note, header: &mut Header) -> Result<()> {
        let mut body = note.cursor(header.big_endian);
        match note.kind {
            _ if note.is_blob() && self.has_all_blobs => {}
            _ if note.is_blob() => {
                if let Some(blob) = blob::join(body, &mut self.unfinished)? {
                    apply_blob(blob, note.offset, header)?;
                }
            }
            user::ATTR => header.events.push(read_event(body)?),
            user::EVENT_TYPE => {
                let config = body.u64()?;
                header.name_event(|event| event.attr.config == config, body.c_string());
            }
            user::TRACING_DATA | simpleperf::TRACING_DATA => {
                features::read(header, features::TRACING_DATA, body.sized32()?)?;
            }
            user::BUILD_ID => {
                let build_id = features::read_build_id(note.misc, body)?;
                header.build_ids.extend(build_id);
            }
            user::EVENT_UPDATE if body.u64()? == user::UPDATE_NAME => {
                let id = body.u64()?;
                header.name_event(|event| event.ids.contains(&id), body.c_string());
            }
            user::FEATURE => features::read(header, body.u64()? as u32, body)?,
            simpleperf::KERNEL_SYMBOLS => header.kallsyms = body.sized32()?.rest.into(),
            simpleperf::SPLIT => self.unfinished.extend_from_slice(&note.body),
            simpleperf::SPLIT_END => {
                let record = std::mem::take(&mut self.unfinished);
                let mut record = Cursor::new(&record, note.offset, header.big_endian);
                let kind = record.u32()?;
                let _size = record.u32()?;
                let body = record.rest.into();
                let misc = 0;
                let offset = note.offset;
                self.apply(
                    &Note {
                        kind,
                        misc,
                        offset,
                        body,
                    },
                    header,
                )?;
            }
            _ => {}
        }
        Ok(())
    }
}

fn apply_blob(blob: Blob, offset: u64, header: &mut Header) -> Result<()> {
    header.recorder = Recorder::Perfwhen;
    match (blob.name.as_str(), blob.version) {
        (blob::FEATURE, feature) => {
            let section = Cursor::new(&blob.bytes, offset, header.big_endian);
            features::read(header, feature, section)?;
        }
        (blob::BOOT_ID, 1) => header.host.boot_id = String::from_utf8_lossy(&blob.bytes).into(),
        (blob::LOSSES, 1) => {
            let losses = Losses::decode(&blob.bytes[..]);
            header.losses = Some(losses.map_err(|error| Error::damaged(offset, error))?);
        }
        (Blob::BLAME, 1) => {
            let blame = Blame::decode(&blob.bytes[..]);
            header
                .blames
                .push(blame.map_err(|error| Error::damaged(offset, error))?);
        }
        (blob::END, _) => {}
        _ => header.blobs.push(blob),
    }
    Ok(())
}

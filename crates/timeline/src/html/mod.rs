//! A timeline to explore, as one page that needs no network. Its code is in `viewer/`.

mod columns;
mod description;
mod pending;

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;

use self::columns::{Columns, EventColumns};
use crate::Timeline;

/// The most events that a page may hold. A browser needs about 40 bytes for each.
pub const MOST_EVENTS: usize = 50_000_000;

const PARTS_IN_FLIGHT: usize = 4;

const SCRIPTS: [&str; 15] = [
    include_str!("../../viewer/track.js"),
    include_str!("../../viewer/model.js"),
    include_str!("../../viewer/clock.js"),
    include_str!("../../viewer/waits.js"),
    include_str!("../../viewer/view.js"),
    include_str!("../../viewer/rows.js"),
    include_str!("../../viewer/plot.js"),
    include_str!("../../viewer/details.js"),
    include_str!("../../viewer/pointer.js"),
    include_str!("../../viewer/lists.js"),
    include_str!("../../viewer/pickers.js"),
    include_str!("../../viewer/link.js"),
    include_str!("../../viewer/keys.js"),
    include_str!("../../viewer/header.js"),
    include_str!("../../viewer/page.js"),
];

/// Writes the page, with every event. All that comes from the recording is packed, so none of
/// it can be taken for markup.
pub fn write(timeline: &Timeline, out: impl Write) -> io::Result<()> {
    // The events' columns are packed while they are made, so that they are never whole in memory.
    let blocks = thread::scope(|scope| {
        let (sender, parts) = sync_channel(PARTS_IN_FLIGHT);
        let packer = thread::Builder::new().spawn_scoped(scope, || pack_parts(parts))?;
        // Sending fails only if the packer has, which `join` tells.
        let columns = Columns::new(timeline, move |part| drop(sender.send(part)));
        let description = serde_json::to_vec(&description::describe(timeline, &columns))?;
        let mut blocks = vec![
            ("description", pack(&description)?),
            ("steps", pack(&columns.steps)?),
            ("loose", pack(&columns.loose)?),
            ("queues", pack(&columns.queues)?),
        ];
        blocks.extend(packer.join().expect("packing does not panic")?);
        io::Result::Ok(blocks)
    })?;
    let page = webpage::Page {
        title: "Timeline",
        body: include_str!("../../viewer/page.html"),
        style: include_str!("../../viewer/page.css"),
        scripts: &SCRIPTS,
    };
    page.write_with(out, |elements| {
        blocks.iter().try_for_each(|(name, packed)| {
            elements.write(&format!("block-{name}"), |out| {
                let mut text = EncoderWriter::new(out, &STANDARD);
                text.write_all(packed)?;
                text.finish().map(drop)
            })
        })
    })
}

fn packer() -> ZlibEncoder<Vec<u8>> {
    ZlibEncoder::new(Vec::new(), Compression::fast())
}

fn pack(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut packer = packer();
    packer.write_all(bytes)?;
    packer.finish()
}

fn pack_parts(parts: Receiver<EventColumns>) -> io::Result<[(&'static str, Vec<u8>); 4]> {
    let [mut events, mut times, mut fields, mut numbers] = std::array::from_fn(|_| packer());
    for part in parts {
        events.write_all(&part.events)?;
        times.write_all(&part.times)?;
        fields.write_all(&part.fields)?;
        numbers.write_all(&part.numbers)?;
    }
    Ok([
        ("events", events.finish()?),
        ("times", times.finish()?),
        ("fields", fields.finish()?),
        ("numbers", numbers.finish()?),
    ])
}

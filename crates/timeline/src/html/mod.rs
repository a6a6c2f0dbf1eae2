//! A timeline to explore, as one page that needs no network. Its code is in `viewer/`.

mod columns;
mod description;

use std::io::{self, Write};
use std::thread;

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderStringWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;

use self::columns::Columns;
use crate::Timeline;

/// The most events that a page may hold. A browser needs about 40 bytes for each.
pub const MOST_EVENTS: usize = 50_000_000;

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
    let columns = Columns::new(timeline);
    let description = serde_json::to_vec(&description::describe(timeline, &columns))?;
    let blocks = [
        ("description", &description),
        ("steps", &columns.steps),
        ("loose", &columns.loose),
        ("queues", &columns.queues),
        ("events", &columns.events),
        ("times", &columns.times),
        ("fields", &columns.fields),
        ("numbers", &columns.numbers),
    ];
    let texts = thread::scope(|scope| {
        let packers =
            blocks.map(|(_, bytes)| thread::Builder::new().spawn_scoped(scope, || pack(bytes)));
        packers.map(|packer| packer?.join().expect("packing does not panic"))
    });
    let texts = texts.into_iter().collect::<io::Result<Vec<_>>>()?;
    let ids = blocks.map(|(name, _)| format!("block-{name}"));
    let blocks = ids.iter().zip(&texts).map(|(id, text)| (&**id, &**text));
    let page = webpage::Page {
        title: "Timeline",
        body: include_str!("../../viewer/page.html"),
        style: include_str!("../../viewer/page.css"),
        scripts: &SCRIPTS,
    };
    page.write(&blocks.collect::<Vec<_>>(), out)
}

fn pack(bytes: &[u8]) -> io::Result<String> {
    let mut packer = ZlibEncoder::new(EncoderStringWriter::new(&STANDARD), Compression::fast());
    packer.write_all(bytes)?;
    Ok(packer.finish()?.into_inner())
}

//! A timeline to explore, as one page that needs no network. Its code is in `viewer/`.

mod columns;
mod description;

use std::io::{self, Write};
use std::thread;

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;

use self::columns::Columns;
use crate::Timeline;

/// The most events that a page may hold. A browser needs about 40 bytes for each.
pub const MOST_EVENTS: usize = 50_000_000;

const PAGE: &str = include_str!("../../viewer/page.html");
const STYLE: &str = include_str!("../../viewer/page.css");
const SCRIPTS: [&str; 9] = [
    include_str!("../../viewer/text.js"),
    include_str!("../../viewer/track.js"),
    include_str!("../../viewer/model.js"),
    include_str!("../../viewer/view.js"),
    include_str!("../../viewer/rows.js"),
    include_str!("../../viewer/plot.js"),
    include_str!("../../viewer/pointer.js"),
    include_str!("../../viewer/panels.js"),
    include_str!("../../viewer/page.js"),
];

/// Writes the page, with every event. All that comes from the recording is packed, so none of
/// it can be taken for markup.
pub fn write(timeline: &Timeline, mut out: impl Write) -> io::Result<()> {
    let columns = Columns::new(timeline);
    let description = serde_json::to_vec(&description::describe(timeline, &columns))?;
    let blocks = [
        ("description", &description),
        ("steps", &columns.steps),
        ("loose", &columns.loose),
        ("events", &columns.events),
        ("times", &columns.times),
        ("fields", &columns.fields),
        ("numbers", &columns.numbers),
    ];
    let elements = thread::scope(|scope| {
        let packers = blocks.map(|(name, bytes)| {
            thread::Builder::new().spawn_scoped(scope, move || element(name, bytes))
        });
        packers.map(|packer| packer?.join().expect("packing does not panic"))
    });
    let mut elements = elements.into_iter();
    for part in PAGE.split("@@") {
        match part {
            "style" => out.write_all(STYLE.as_bytes())?,
            "data" => elements.try_for_each(|element| out.write_all(&element?))?,
            "script" => out.write_all(SCRIPTS.concat().as_bytes())?,
            text => out.write_all(text.as_bytes())?,
        }
    }
    Ok(())
}

fn element(name: &str, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let start = format!(r#"<script type="application/octet-stream" id="block-{name}">"#);
    let text = EncoderWriter::new(start.into_bytes(), &STANDARD);
    let mut packer = ZlibEncoder::new(text, Compression::fast());
    packer.write_all(bytes)?;
    let mut element = packer.finish()?.finish()?;
    element.extend_from_slice(b"</script>\n");
    Ok(element)
}

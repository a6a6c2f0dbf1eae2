//! A flame graph as a picture. It has no script, so it shows wherever images do.

use std::hash::BuildHasher;
use std::io::{self, Write};

use rustc_hash::FxBuildHasher;

use crate::frame::file_name;
use crate::outline::{Label, Outline, TaskNames};
use crate::text::{escape, markup};
use crate::trie::{Node, ROOT};
use crate::{EventId, FrameKind, Profile, Weight};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: usize = 17;
/// Of a character in the 11-pixel monospaced font.
const CHARACTER_WIDTH: f64 = 6.65;
/// Narrower frames are left out.
const LEAST_WIDTH: f64 = 0.1;

/// Draws `event`'s stacks with their roots at the bottom, and siblings in order of name.
pub fn write(profile: &Profile, event: EventId, mut out: impl Write) -> io::Result<()> {
    let outline = Outline::new(profile, Some(event), TaskNames::IfSeveral);
    let totals = outline.own_weights().into_totals(&outline.nodes);
    let whole = totals[ROOT];
    let width = |node: Node| totals[node].percent(whole) / 100.0 * (WIDTH - 2.0 * MARGIN);
    let order = Vec::from_iter(outline.walk(|node| width(node) >= LEAST_WIDTH, |_| ()));
    let most_change = order
        .iter()
        .map(|&(node, ..)| totals[node].change(whole).abs())
        .fold(1.0, f64::max);

    let summary = profile.summary(event);
    let mut notes = [vec![summary.headline()], summary.notes()].concat();
    notes.push(match profile.is_comparison() {
        true => "widths are the new profile's; red has grown its share, and blue has shrunk".into(),
        false => "orange is user code, blue is the kernel, and pale italics are inlined".into(),
    });
    let rows = order
        .iter()
        .map(|&(.., depth)| depth + 2)
        .max()
        .unwrap_or(1);
    let bottom = (notes.len() + rows + 2) * ROW;
    begin(&profile.title, &notes, bottom + ROW, &mut out)?;

    let mut draw = |label: &Label<'_>, node: Node, x: f64, row: usize| {
        let weight = totals[node];
        let width = width(node);
        let y = bottom - row * ROW - ROW / 2;
        let mut tip = format!(
            "{} ({}, {:.2}%",
            label.name,
            summary.event.unit.describe(weight.value),
            weight.percent(whole)
        );
        let fill = if profile.is_comparison() {
            tip += &format!(", {:+.2} points", weight.change(whole));
            change_colour(weight, whole, most_change)
        } else {
            colour(label)
        };
        tip += &format!(
            ") {}{}",
            file_name(label.module),
            if label.inline { ", inlined" } else { "" }
        );
        let tip = markup(tip.trim_end());
        let height = ROW - 1;
        let gap = (width / 4.0).min(0.7);
        write!(
            out,
            r#"<g><title>{tip}</title><rect x="{x:.2}" y="{y}" width="{:.2}" height="{height}" fill="{fill}"/>"#,
            width - gap
        )?;
        if let Some(text) = fitted(&label.name, width) {
            let style = if label.inline {
                r#" font-style="italic""#
            } else {
                ""
            };
            write!(
                out,
                r#"<text x="{:.1}" y="{}"{style}>{}</text>"#,
                x + 3.0,
                y + 12,
                markup(&text)
            )?;
        }
        writeln!(out, "</g>")
    };
    draw(
        &Label {
            name: "all".into(),
            module: "",
            kind: FrameKind::Marker,
            inline: false,
        },
        ROOT,
        MARGIN,
        0,
    )?;
    // Where the next frame at each depth starts.
    let mut starts = vec![MARGIN];
    for &(node, label, depth) in &order {
        let x = starts[depth];
        starts.truncate(depth);
        starts.extend([x + width(node), x]);
        draw(&outline.labels[label as usize], node, x, depth + 1)?;
    }
    writeln!(out, "</svg>")
}

/// Draws a picture that says that `profile` has no samples.
pub fn write_empty(profile: &Profile, mut out: impl Write) -> io::Result<()> {
    begin(
        &profile.title,
        &["There are no samples.".into()],
        4 * ROW,
        &mut out,
    )?;
    writeln!(out, "</svg>")
}

fn begin(title: &str, notes: &[String], height: usize, out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="11">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="22" font-size="15" font-weight="bold">{}</text>"##,
        markup(title)
    )?;
    for (row, note) in (2..).zip(notes) {
        let y = row * ROW + 6;
        let note = markup(note);
        writeln!(
            out,
            r##"<text x="{MARGIN}" y="{y}" fill="#555">{note}</text>"##
        )?;
    }
    Ok(())
}

fn fitted(name: &str, width: f64) -> Option<String> {
    let room = ((width - 5.0) / CHARACTER_WIDTH) as usize;
    let name = (room >= 3).then(|| escape(name))?;
    Some(match name.chars().nth(room) {
        Some(_) => name.chars().take(room - 1).chain(['…']).collect(),
        None => name.into_owned(),
    })
}

/// A function's shade follows from its name, so it is the same in every picture.
fn colour(label: &Label<'_>) -> String {
    let shade = (FxBuildHasher.hash_one(&*label.name) >> 8 & 0xff) as f64 / 255.0;
    let (from, to) = match label.kind {
        FrameKind::User => ([247, 144, 100], [250, 204, 100]),
        FrameKind::Kernel => ([120, 200, 226], [142, 170, 240]),
        FrameKind::Marker => ([208, 211, 216], [208, 211, 216]),
    };
    hex(mix(
        mix(from, to, shade),
        [255; 3],
        if label.inline { 0.5 } else { 0.0 },
    ))
}

fn change_colour(weight: Weight, whole: Weight, most: f64) -> String {
    let change = weight.change(whole);
    let strongest = if change > 0.0 {
        [244, 108, 98]
    } else {
        [98, 160, 240]
    };
    hex(mix([228; 3], strongest, (change.abs() / most).sqrt()))
}

fn mix(from: [u8; 3], to: [u8; 3], part: f64) -> [u8; 3] {
    std::array::from_fn(|channel| {
        (f64::from(from[channel]) * (1.0 - part) + f64::from(to[channel]) * part) as u8
    })
}

fn hex([red, green, blue]: [u8; 3]) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

//! Folded stacks: one `outer;inner;leaf weight` a line, as flame graph tools exchange them.

use std::io::{self, BufRead, Read, Write};

use rustc_hash::FxHashMap;

use crate::outline::{Outline, TaskNames};
use crate::profile::Context;
use crate::text::escape;
use crate::trie::{Node, ROOT};
use crate::{EventId, Frame, FrameKind, Profile, ProfileEvent, Task, Unit, Weight};

/// The longest line that is read.
pub const MAX_LINE_BYTES: usize = 64 << 20;

/// Why text could not be read as folded stacks.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is binary data.
    #[error("it is not text")]
    NotText,
    /// A line is not a stack and a weight.
    #[error("line {line} {fault}")]
    Line {
        /// Its number, from 1.
        line: usize,
        /// What is wrong with it.
        fault: &'static str,
    },
}

/// Writes `event`'s stacks in order of name, each under its task's name.
///
/// A comparison has no task names, and two weights a line: the base's, scaled to the same total,
/// then the new one.
pub fn write(profile: &Profile, event: EventId, mut out: impl Write) -> io::Result<()> {
    let outline = Outline::new(profile, Some(event), TaskNames::Always);
    let own = outline.own_weights();
    let whole = outline.totals(&own)[ROOT as usize];
    let names: Vec<String> = outline
        .labels
        .iter()
        .map(|label| field(&label.name))
        .collect();
    let (mut line, mut ends) = (String::new(), vec![0]);
    for (node, label, depth) in outline.walk(|_| true, |_| ()) {
        ends.truncate(depth + 1);
        line.truncate(ends[depth]);
        line.extend([if depth == 0 { "" } else { ";" }, &names[label as usize]]);
        ends.push(line.len());
        let weight = own[node as usize];
        if weight == Weight::default() {
            continue;
        }
        out.write_all(line.as_bytes())?;
        if profile.is_comparison() {
            write!(
                out,
                " {:.0}",
                weight.base_percent(whole) / 100.0 * whole.value as f64
            )?;
        }
        writeln!(out, " {}", weight.value)?;
    }
    Ok(())
}

/// The format has no quoting, so what a reader would take for syntax is replaced.
fn field(name: &str) -> String {
    let name = escape(name).replace(';', ":");
    let is_number = |word: &str| {
        word.bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    let name = match name.trim().rsplit_once(' ') {
        Some((start, last)) if is_number(last) => format!("{start}_{last}"),
        _ => name,
    };
    match name.strip_prefix("# ") {
        Some(rest) => format!("#_{rest}"),
        None if name.trim().is_empty() => "[unknown]".into(),
        None => name,
    }
}

/// Reads folded stacks. Blank lines and `# comments` are skipped, and a name's `_[k]` or `_[i]`
/// marks a kernel or an inlined frame. The text names no task, so all stacks get one on `host`.
pub fn read(mut input: impl BufRead, host: &str) -> Result<Profile, Error> {
    let mut profile = Profile::default();
    let event = profile.intern_event(ProfileEvent {
        name: "stacks".into(),
        unit: Unit::Unstated,
    });
    let task = profile.intern_task(&Task {
        host: host.into(),
        ..Task::default()
    });
    let mut frames = FxHashMap::<Box<str>, u32>::default();
    // The last line's stacks, each with the end of its last name. Sorted lines mostly begin alike, which saves look-ups.
    let (mut last_text, mut last_nodes) = (String::new(), Vec::<(usize, Node)>::new());
    let mut bytes = Vec::new();
    for line in 1.. {
        let fault = |fault| Error::Line { line, fault };
        bytes.clear();
        match input
            .by_ref()
            .take(MAX_LINE_BYTES as u64 + 1)
            .read_until(b'\n', &mut bytes)?
        {
            0 => break,
            _ if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") => {
                return Err(fault("is UTF-16; save the file as UTF-8"));
            }
            _ if bytes.contains(&0) => return Err(Error::NotText),
            length if length > MAX_LINE_BYTES => return Err(fault("is longer than 64 MiB")),
            _ => {}
        }
        let text =
            str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || text == "#" || text.starts_with("# ") {
            continue;
        }
        let (names, value) = split_weight(text).map_err(fault)?;
        let shared = shared_bytes(names.as_bytes(), last_text.as_bytes());
        let ends_a_name = names.as_bytes().get(shared).is_none_or(|&it| it == b';');
        let kept = last_nodes.partition_point(|&(end, _)| end < shared + usize::from(ends_a_name));
        last_nodes.truncate(kept);
        let (mut start, mut stack) = last_nodes.last().map_or((0, ROOT), |it| (it.0 + 1, it.1));
        for name in names.get(start..).into_iter().flat_map(|it| it.split(';')) {
            let frame = frames.get(name).copied().unwrap_or_else(|| {
                *frames
                    .entry(name.into())
                    .or_insert(profile.intern_frame(annotated(name)))
            });
            stack = profile.stacks.child(stack, frame);
            last_nodes.push((start + name.len(), stack));
            start += name.len() + 1;
        }
        names.clone_into(&mut last_text);
        profile.add(
            Context {
                event,
                task,
                cpu: None,
                stack,
            },
            Weight {
                value,
                ..Weight::default()
            },
        );
    }
    Ok(profile)
}

/// The length of the beginning that the two have in common.
fn shared_bytes(ours: &[u8], theirs: &[u8]) -> usize {
    let blocks = std::iter::zip(ours.as_chunks::<16>().0, theirs.as_chunks::<16>().0);
    let start = 16 * blocks.take_while(|(a, b)| a == b).count();
    let rest = std::iter::zip(&ours[start..], &theirs[start..]);
    start + rest.take_while(|(a, b)| a == b).count()
}

fn split_weight(line: &str) -> Result<(&str, u64), &'static str> {
    const NO_WEIGHT: &str = "does not end in a count, as in `main;parse 12`";
    if line.contains('\r') {
        return Err("holds a lone carriage return; end lines with LF or CRLF");
    }
    // Some tools write the samples that have no stack as a count alone.
    let (names, weight) = line.rsplit_once([' ', '\t']).unwrap_or(("", line));
    let (whole, fraction) = weight.split_once('.').unwrap_or((weight, ""));
    if whole.is_empty()
        || !whole
            .bytes()
            .chain(fraction.bytes())
            .all(|byte| byte.is_ascii_digit())
    {
        return Err(NO_WEIGHT);
    }
    if fraction.bytes().any(|digit| digit != b'0') {
        return Err("has a count with a fraction; scale the counts to whole numbers");
    }
    Ok((
        names.trim_end(),
        whole.parse().map_err(|_| "has a count beyond 64 bits")?,
    ))
}

fn annotated(name: &str) -> Frame {
    match name.rsplit_once("_[") {
        Some((name, "k]")) => Frame {
            kind: FrameKind::Kernel,
            ..Frame::named(name)
        },
        Some((name, "i]")) => Frame {
            inline: true,
            ..Frame::named(name)
        },
        _ if name.is_empty() || name == "[unknown]" => Frame {
            symbol: Err("unknown to the source"),
            ..Frame::named("")
        },
        _ if name == "[truncated]" => Frame::truncated(),
        _ => Frame::named(name),
    }
}

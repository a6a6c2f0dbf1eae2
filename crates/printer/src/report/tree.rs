//! A tree of callers or callees, as drawn text or as JSON lines.

use std::io::{self, Write};

use calltree::FrameKind;
use calltree::tree::{self, Line};

use super::{Listing, write_json};
use calltree::escape;

const DEFAULT_THRESHOLD: f64 = 0.5;

pub(super) fn write(listing: &Listing<'_>, out: &mut impl Write) -> io::Result<()> {
    let Listing {
        profile,
        event,
        settings,
        ..
    } = listing;
    let threshold = settings.threshold.unwrap_or(DEFAULT_THRESHOLD);
    let build = if settings.callers {
        tree::callers
    } else {
        tree::callees
    };
    let lines = build(profile, *event, threshold);
    if settings.json {
        return lines.iter().try_for_each(|line| json(listing, line, out));
    }
    let second = if profile.is_comparison() {
        "change"
    } else {
        "self"
    };
    let below = if settings.callers {
        "callers"
    } else {
        "callees"
    };
    writeln!(
        out,
        "#   total  {second:>7}  functions above their {below}, down to {threshold}%"
    )?;

    // An only child is not indented, or a deep stack would run off the screen.
    let mut margin = String::new();
    let mut margin_ends = vec![0];
    let mut has_sibling = vec![false];
    for (line, has_next) in lines.iter().zip(later_siblings(&lines)) {
        let has_previous = has_sibling[line.depth];
        has_sibling.truncate(line.depth);
        has_sibling.extend([true, false]);
        let (branch, continuation) = match (has_previous, has_next) {
            _ if line.depth == 0 => ("", "  "),
            (_, true) => ("├─ ", "│  "),
            (true, false) => ("└─ ", "   "),
            (false, false) => ("", ""),
        };
        margin_ends.truncate(line.depth + 1);
        margin.truncate(margin_ends[line.depth]);
        let second = match line.own.value {
            _ if profile.is_comparison() => listing.change(line.total),
            0 => String::new(),
            _ => listing.percent(line.own),
        };
        let kernel = if line.label.kind == FrameKind::Kernel {
            " [k]"
        } else {
            ""
        };
        let inline = if line.label.inline { " (inlined)" } else { "" };
        let total = listing.percent(line.total);
        let name = escape(&line.label.name);
        writeln!(
            out,
            "  {total:>7}  {second:>7}  {margin}{branch}{name}{kernel}{inline}"
        )?;
        margin += continuation;
        margin_ends.push(margin.len());
    }
    Ok(())
}

/// For each line, whether a sibling follows it.
fn later_siblings(lines: &[Line<'_>]) -> Vec<bool> {
    let mut seen = Vec::new();
    let mut answers = vec![false; lines.len()];
    for (line, answer) in lines.iter().zip(&mut answers).rev() {
        seen.resize(line.depth + 1, false);
        *answer = std::mem::replace(&mut seen[line.depth], true);
    }
    answers
}

fn json(listing: &Listing<'_>, line: &Line<'_>, out: &mut impl Write) -> io::Result<()> {
    let label = &line.label;
    let mut object = listing.object("node", line.own, line.total);
    let names = [
        ("depth", line.depth.into()),
        ("symbol", (*label.name).into()),
        (
            "module",
            Some(label.module)
                .filter(|module| !module.is_empty())
                .into(),
        ),
        ("kernel", (label.kind == FrameKind::Kernel).into()),
        ("inline", label.inline.into()),
    ];
    object.extend(names.map(|(name, value)| (name.into(), value)));
    write_json(&object, out)
}

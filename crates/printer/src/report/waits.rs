//! A table of the functions that waited, the one with the longest wait first.

use std::io::{self, Write};

use calltree::waits::{Waiter, waiters};
use calltree::{Frame, Unit, Weight, escape};

use super::table::{Column, align};
use super::{Listing, file_name, write_json};
use crate::info::seconds;

pub(super) fn write(listing: &Listing<'_>, out: &mut impl Write) -> io::Result<()> {
    let least = listing.settings.threshold.unwrap_or(0.0);
    let mut rows = waiters(listing.profile);
    rows.retain(|row| weight(row).percent(listing.summary.whole) >= least);
    if listing.settings.json {
        return rows.iter().try_for_each(|row| json(listing, row, out));
    }
    let column = |title, is_number, cell: &dyn Fn(&Waiter<'_>) -> Option<String>| {
        let cells = rows.iter().map(|row| cell(row).filter(|it| !it.is_empty()));
        Column {
            title,
            is_number,
            cells: cells
                .map(|it| it.map_or("-".into(), |it| escape(&it).into()))
                .collect(),
        }
    };
    let time = |ns| Unit::Nanoseconds.show(ns);
    let marked = |is_estimated, text: String| {
        Some(if is_estimated {
            format!("~{text}")
        } else {
            text
        })
    };
    let sum = |row: &Waiter<'_>, ns| marked(row.totals.is_estimated, time(ns));
    let name = |frame: &Frame| calltree::short_name(&frame.name());
    let mut columns = vec![
        column("longest", true, &|row| {
            marked(row.totals.is_max_estimated, time(row.totals.max_ns))
        }),
        column("from", true, &|row| max_start_ns(row).map(seconds)),
        column("waits", true, &|row| {
            marked(row.totals.is_estimated, row.totals.count.to_string())
        }),
        column("total", true, &|row| sum(row, row.totals.total_ns)),
    ];
    if rows.iter().any(|row| row.totals.run_queue_ns.is_some()) {
        columns.push(column("blocked", true, &|row| sum(row, blocked_ns(row)?)));
        columns.push(column("run queue", true, &|row| {
            sum(row, row.totals.run_queue_ns?)
        }));
    }
    columns.extend([
        column("comm", false, &|row| Some(row.comm.into())),
        column("module", false, &|row| {
            Some(file_name(&row.function?.module).into())
        }),
        column("symbol", false, &|row| row.function.map(name)),
        column("in", false, &|row| row.callee.map(name)),
    ]);
    align(&columns, rows.len(), out)
}

fn weight(row: &Waiter<'_>) -> Weight {
    Weight {
        value: row.totals.total_ns,
        samples: row.totals.count,
        base: 0,
    }
}

fn max_start_ns(row: &Waiter<'_>) -> Option<u64> {
    (!row.totals.is_max_estimated).then_some(row.totals.max_start_ns)
}

fn blocked_ns(row: &Waiter<'_>) -> Option<u64> {
    Some(row.totals.total_ns.saturating_sub(row.totals.run_queue_ns?))
}

fn json(listing: &Listing<'_>, row: &Waiter<'_>, out: &mut impl Write) -> io::Result<()> {
    let mut object = listing.object("row", weight(row), weight(row));
    let fields = [
        ("comm", Some(row.comm).filter(|it| !it.is_empty()).into()),
        ("module", row.function.map(|it| &*it.module).into()),
        ("symbol", row.function.map(Frame::name).into()),
        ("callee", row.callee.map(Frame::name).into()),
        ("waits", row.totals.count.into()),
        ("estimated", row.totals.is_estimated.into()),
        ("max_ns", row.totals.max_ns.into()),
        ("max_start_ns", max_start_ns(row).into()),
        ("blocked_ns", blocked_ns(row).into()),
        ("run_queue_ns", row.totals.run_queue_ns.into()),
    ];
    object.extend(fields.map(|(name, value)| (name.into(), value)));
    write_json(&object, out)
}

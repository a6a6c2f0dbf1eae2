//! A table of self and total weights, as aligned text or as JSON lines.

use std::cmp::Reverse;
use std::io::{self, Write};

use calltree::Unit;
use calltree::table::{Cell, Key, Row, Table};
use serde_json::Value;

use super::{Listing, file_name, write_json};
use calltree::escape;

/// A longer cell pushes its own line out, rather than widening the whole column.
const MOST_PADDING: usize = 60;

pub(super) struct Column {
    pub title: &'static str,
    pub is_number: bool,
    pub cells: Vec<String>,
}

pub(super) fn write(listing: &Listing<'_>, out: &mut impl Write) -> io::Result<()> {
    let Listing {
        profile,
        event,
        settings,
        ..
    } = listing;
    let keys = match &settings.keys[..] {
        [] if profile.is_comparison() => &[Key::Symbol],
        [] => &[Key::Comm, Key::Module, Key::Symbol][..],
        keys => keys,
    };
    let mut rows = Table::new(profile, *event, keys, settings.threshold.unwrap_or(0.0)).rows;
    if settings.by_total {
        rows.sort_by_key(|row| Reverse(row.total.value));
    }
    rows.truncate(settings.most_rows.unwrap_or(usize::MAX));
    if settings.json {
        return rows
            .iter()
            .try_for_each(|row| json(listing, keys, row, out));
    }
    let mut columns = weight_columns(listing, &rows);
    for (index, &key) in keys.iter().enumerate() {
        if !settings.keys.is_empty() || rows.iter().any(|row| row.cells[index].is_some()) {
            let cells = rows.iter().map(|row| cell_text(key, row, index)).collect();
            columns.push(Column {
                title: key.as_str(),
                is_number: matches!(key, Key::Pid | Key::Tid | Key::Cpu),
                cells,
            });
        }
    }
    align(&columns, rows.len(), out)
}

fn weight_columns(listing: &Listing<'_>, rows: &[Row<'_>]) -> Vec<Column> {
    let column = |title, cell: &dyn Fn(&Row<'_>) -> String| Column {
        title,
        is_number: true,
        cells: rows.iter().map(cell).collect(),
    };
    let whole = listing.summary.whole;
    let unit = listing.summary.event.unit;
    let own = column("self", &|row| listing.percent(row.own));
    let total = column("total", &|row| listing.percent(row.total));
    if listing.profile.is_comparison() {
        return vec![
            column("change", &|row| listing.change(row.own)),
            column("base", &|row| {
                format!("{:.2}%", row.own.base_percent(whole))
            }),
            own,
            column("change", &|row| listing.change(row.total)),
            column("base", &|row| {
                format!("{:.2}%", row.total.base_percent(whole))
            }),
            total,
        ];
    }
    let title = if unit == Unit::Nanoseconds {
        "time"
    } else {
        unit.as_str()
    };
    let mut columns = vec![own, total, column(title, &|row| unit.show(row.own.value))];
    if matches!(unit, Unit::Nanoseconds | Unit::Events) {
        columns.push(column("samples", &|row| row.own.samples.to_string()));
    }
    columns
}

/// The text of `row`'s cell at `index`, which is that of `key`. It is safe to print.
pub fn cell_text(key: Key, row: &Row<'_>, index: usize) -> String {
    match (key, &row.cells[index]) {
        (_, None) => "-".into(),
        (_, Some(Cell::Number(number))) => number.to_string(),
        (Key::Module, Some(Cell::Text(path))) => escape(file_name(path)).into(),
        (Key::Symbol, Some(Cell::Text(name))) if row.inline => {
            format!("{} (inlined)", escape(name))
        }
        (_, Some(Cell::Text(text))) => escape(text).into(),
    }
}

pub(super) fn align(columns: &[Column], rows: usize, out: &mut impl Write) -> io::Result<()> {
    let width = |column: &Column| {
        let widths = column
            .cells
            .iter()
            .map(|cell| cell.chars().count().min(MOST_PADDING));
        widths.fold(column.title.len(), usize::max)
    };
    let widths: Vec<usize> = columns.iter().map(width).collect();
    for row in [None].into_iter().chain((0..rows).map(Some)) {
        out.write_all(if row.is_none() { b"#" } else { b" " })?;
        for (index, (column, &width)) in columns.iter().zip(&widths).enumerate() {
            let cell = row.map_or(column.title, |row| &column.cells[row]);
            let gap = if index == 0 { " " } else { "  " };
            match column.is_number {
                true => write!(out, "{gap}{cell:>width$}")?,
                false if index + 1 == columns.len() => write!(out, "{gap}{cell}")?,
                false => write!(out, "{gap}{cell:width$}")?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

fn json(
    listing: &Listing<'_>,
    keys: &[Key],
    row: &Row<'_>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut object = listing.object("row", row.own, row.total);
    for (key, cell) in keys.iter().zip(&row.cells) {
        let value = match cell {
            None => Value::Null,
            Some(Cell::Number(number)) => (*number).into(),
            Some(Cell::Text(text)) => (**text).into(),
        };
        object.insert(key.as_str().into(), value);
    }
    if row.inline {
        object.insert("inline".into(), true.into());
    }
    write_json(&object, out)
}

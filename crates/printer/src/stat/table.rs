//! Counts in aligned columns.

use std::io::{self, Write};

use counters::{Row, Spread, Table};

use super::{comment, cpu_cell, task_cells, value};
use calltree::escape;

#[derive(Clone, Copy, PartialEq)]
enum Align {
    Left,
    Right,
}

pub(super) fn write(out: &mut impl Write, table: &Table, is_verbose: bool) -> io::Result<()> {
    use Align::{Left, Right};
    let mut columns = Vec::new();
    if table.per_thread {
        columns.extend([("thread", Left), ("pid", Right), ("tid", Right)]);
    }
    columns.extend(table.per_cpu.then_some(("cpu", Right)));
    columns.extend([("count", Right), ("", Left), ("event", Left)]);
    if is_verbose {
        columns.extend([("raw", Right), ("enabled_ns", Right), ("running_ns", Right)]);
    }
    columns.extend([("", Left), ("", Right), ("", Left), ("", Left)]);

    let mut lines = vec![Vec::from_iter(
        columns.iter().map(|&(title, _)| title.to_owned()),
    )];
    lines.extend(table.rows.iter().map(|row| cells(row, table, is_verbose)));
    let width = |column: usize| {
        lines
            .iter()
            .map(|cells| cells[column].chars().count())
            .max()
    };
    let widths: Vec<usize> = (0..columns.len()).filter_map(width).collect();

    match table.runs {
        1 => writeln!(out, "Performance counter statistics:\n")?,
        runs => writeln!(
            out,
            "Performance counter statistics, mean of {runs} runs:\n"
        )?,
    }
    for cells in &lines {
        let mut line = String::new();
        for ((cell, &(title, align)), &width) in cells.iter().zip(&columns).zip(&widths) {
            let gap = if title.is_empty() { " " } else { "  " };
            match align {
                _ if width == 0 => {}
                Left => line += &format!("{gap}{cell:<width$}"),
                Right => line += &format!("{gap}{cell:>width$}"),
            }
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    let seconds = table.until.unwrap_or(table.elapsed).as_secs_f64();
    let spread = table
        .elapsed_spread
        .map(|it| format!(" {}", spread(it)))
        .unwrap_or_default();
    writeln!(out, "\nTotal test time: {seconds:.6} seconds{spread}.")?;
    table.until.map_or(Ok(()), |_| writeln!(out))
}

fn cells(row: &Row, table: &Table, is_verbose: bool) -> Vec<String> {
    let mut cells = Vec::new();
    if table.per_thread {
        cells.extend(task_cells(row));
    }
    cells.extend(table.per_cpu.then(|| cpu_cell(row)));
    let filter = row
        .filter
        .as_ref()
        .map(|it| format!("/{it}/"))
        .unwrap_or_default();
    let unit = row.unit.clone().unwrap_or_default();
    cells.extend([
        with_commas(&value(row, 3)),
        unit,
        format!("{}{filter}", row.name),
    ]);
    let tally = row.tally;
    if is_verbose {
        let shown = |number: u64| row.count().map(|_| with_commas(&number.to_string()));
        let numbers = [tally.raw, tally.enabled_ns, tally.running_ns];
        cells.extend(numbers.map(|number| shown(number).unwrap_or_default()));
    }
    let comment = comment(row).map(|(figure, words)| [" #".into(), figure, words]);
    cells.extend(comment.unwrap_or_default());
    let notes = [
        row.spread.map(spread),
        (!tally.is_unscaled()).then(|| format!("(counted {:.2}%)", tally.share() * 100.0)),
        row.bound_to
            .as_ref()
            .filter(|_| !table.per_cpu)
            .map(|cpus| format!("(cpu {cpus})")),
        row.is_generated.then(|| "(generated)".into()),
    ];
    cells.push(
        notes
            .into_iter()
            .flatten()
            .map(|note| format!(" {note}"))
            .collect(),
    );
    cells.iter().map(|cell| escape(cell).into_owned()).collect()
}

fn spread(spread: Spread) -> String {
    format!("(+- {:.2}%)", spread.relative_error * 100.0)
}

/// Groups the leading digits of `number` by three.
fn with_commas(number: &str) -> String {
    let digits = number.bytes().take_while(u8::is_ascii_digit).count();
    let mut grouped = number.to_owned();
    for place in (1..digits).rev().skip(2).step_by(3) {
        grouped.insert(place, ',');
    }
    grouped
}

#[cfg(test)]
mod tests {
    use super::with_commas;

    #[test]
    fn digits_are_grouped_by_three() {
        let numbers = ["999", "1000", "123456", "1234567.8901", "<not counted>"];
        let grouped = ["999", "1,000", "123,456", "1,234,567.8901", "<not counted>"];
        assert_eq!(numbers.map(with_commas), grouped);
    }
}

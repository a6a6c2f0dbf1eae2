//! Counts as separated values, in the field orders of simpleperf and of perf.

use std::io::{self, Write};

use counters::Table;

use super::{comment, cpu_cell, task_cells, value};
use calltree::escape;

pub(super) fn simpleperf(out: &mut impl Write, table: &Table, is_verbose: bool) -> io::Result<()> {
    writeln!(out, "Performance counter statistics,")?;
    for row in &table.rows {
        let mut fields = Vec::new();
        if table.per_thread {
            fields.extend(task_cells(row));
        }
        fields.extend(table.per_cpu.then(|| cpu_cell(row)));
        let unit = row.unit.as_ref().filter(|_| row.count().is_ok());
        let unit = unit.map(|unit| format!("({})", unit.replace("msec", "ms")));
        let (figure, words) = comment(row).unwrap_or_default();
        fields.extend([
            value(row, 6) + &unit.unwrap_or_default(),
            row.name.clone(),
            figure,
            words,
        ]);
        fields.push(if row.is_generated { "(generated)" } else { "" }.into());
        fields.push(
            row.count()
                .map(|_| percent(row.tally.share()) + "%")
                .unwrap_or_default(),
        );
        fields.extend(
            row.spread
                .map(|spread| percent(spread.relative_error) + "%"),
        );
        if is_verbose {
            let numbers = [row.tally.raw, row.tally.enabled_ns, row.tally.running_ns];
            fields
                .extend(numbers.map(|it| row.count().map(|_| it.to_string()).unwrap_or_default()));
        }
        record(out, &fields, ",")?;
    }
    let seconds = table.until.unwrap_or(table.elapsed).as_secs_f64();
    writeln!(out, "Total test time,{seconds:.6},seconds,")
}

pub(super) fn perf(out: &mut impl Write, table: &Table, separator: &str) -> io::Result<()> {
    for row in &table.rows {
        let mut fields = Vec::from_iter(table.until.map(|it| format!("{:.9}", it.as_secs_f64())));
        if table.per_thread {
            let [comm, _, tid] = task_cells(row);
            fields.push(if tid.is_empty() {
                comm
            } else {
                format!("{comm}-{tid}")
            });
        }
        if table.per_cpu {
            fields.push(row.cpu.map(|cpu| format!("CPU{cpu}")).unwrap_or_default());
        }
        fields.extend([
            value(row, 2),
            row.unit.clone().unwrap_or_default(),
            row.name.clone(),
        ]);
        if table.runs > 1 {
            fields.push(
                row.spread
                    .map(|it| percent(it.relative_error) + "%")
                    .unwrap_or_default(),
            );
        }
        let (figure, words) = comment(row).unwrap_or_default();
        let share = row.count().map_or(0.0, |_| row.tally.share());
        fields.extend([row.tally.running_ns.to_string(), percent(share)]);
        fields.extend(match figure.strip_suffix('%') {
            Some(number) => [number.into(), format!("% {words}")],
            None => [figure, words],
        });
        record(out, &fields, separator)?;
    }
    Ok(())
}

fn percent(share: f64) -> String {
    format!("{:.2}", share * 100.0)
}

/// Writes one line, quoted as in RFC 4180. Unlike the csv crate's, a separator may be any string.
fn record(out: &mut impl Write, fields: &[String], separator: &str) -> io::Result<()> {
    let fields = fields.iter().map(|field| {
        let mut field = escape(field).into_owned();
        // A spreadsheet would run it as a formula.
        if field.trim_start().starts_with(['=', '+', '-', '@']) {
            field.insert(0, '\'');
        }
        match field.contains(separator) || field.contains(['"', ',', ';']) {
            true => format!("\"{}\"", field.replace('"', "\"\"")),
            false => field,
        }
    });
    writeln!(out, "{}", fields.collect::<Vec<_>>().join(separator))
}

//! A sample as text, laid out as `perf script` does, since other tools parse that.

use perfring::Branch;

use super::{Columns, EventText, Payloads, Row, ScriptStyle, Times, append};
use calltree::escape;

/// Everything up to the stack, without a line end.
pub(super) fn write_line(
    out: &mut Vec<u8>,
    row: &Row<'_>,
    event: &EventText,
    settings: &ScriptStyle,
    times: &mut Times,
    kernel: &mut dyn tracefs::Kernel,
    payloads: &mut Payloads,
) {
    let start = out.len();
    let shows = |column| settings.columns.contains(column);
    if shows(Columns::COMM) {
        write_comm(out, row);
    }
    write_task(out, row, settings.columns);
    if let Some(cpu) = row.cpu.filter(|_| shows(Columns::CPU)) {
        out.push(b'[');
        write_padded(out, cpu, 3, b'0');
        out.extend_from_slice(b"] ");
    }
    // Collapsers read the line's start and its end, and skip what lies here.
    if let Some(waits) = row
        .waits
        .filter(|it| it.is_estimated && shows(Columns::PERIOD))
    {
        append(out, format_args!("waits=~{} ", waits.count));
    }
    if let Some(time_ns) = row.time_ns.filter(|_| shows(Columns::CLOCK)) {
        times.write_clock(out, time_ns, settings.nanoseconds);
        out.extend_from_slice(if shows(Columns::TIME) { b" " } else { b": " });
    }
    if let Some(time_ns) = row.time_ns.filter(|_| shows(Columns::TIME)) {
        let time_ns = times.since(settings.origin, time_ns);
        write_padded(out, time_ns / 1_000_000_000, 5, b' ');
        out.push(b'.');
        match (time_ns % 1_000_000_000) as u32 {
            fraction if settings.nanoseconds => write_padded(out, fraction, 9, b'0'),
            fraction => write_padded(out, fraction / 1000, 6, b'0'),
        }
        out.extend_from_slice(b": ");
    }
    if let Some(period) = row
        .period
        .filter(|_| shows(Columns::PERIOD) && !event.is_tracepoint)
    {
        write_padded(out, period, 10, b' ');
        out.push(b' ');
    }
    if shows(Columns::EVENT) {
        out.extend_from_slice(event.text_name.as_bytes());
        out.extend_from_slice(b": ");
    }
    if let Some(renderer) = &event.renderer
        && shows(Columns::TRACE)
        && !row.payload.is_empty()
    {
        let mut render = |out: &mut Vec<u8>| {
            let start = out.len();
            renderer.render(row.payload, kernel, out);
            make_safe(out, start);
        };
        match event.has_fixed_text {
            true => out.extend_from_slice(payloads.get(row.payload, |text| {
                text.clear();
                render(text);
            })),
            false => render(out),
        }
        out.push(b' ');
    }
    if let Some(address) = row
        .address
        .filter(|_| shows(Columns::ADDRESS) && !event.is_tracepoint)
    {
        append(out, format_args!("{address:16x} "));
    }
    for branch in row.branches.iter().flat_map(|branches| branches.iter()) {
        write_branch(out, branch);
    }
    // Collapsers take the space after the event's colon as part of the line.
    if out.len() > start && !out.ends_with(b": ") {
        out.pop();
    }
}

fn write_comm(out: &mut Vec<u8>, row: &Row<'_>) {
    let start = out.len();
    match (row.comm.filter(|comm| !comm.trim().is_empty()), row.tid) {
        (Some(comm), _) => out.extend_from_slice(comm.as_bytes()),
        (None, tid) => append(out, format_args!(":{}", tid.map_or(-1, u32::cast_signed))),
    }
    make_safe(out, start);
    if row.has_callers && row.stack.is_some() {
        // Collapsers would take this line for a comment or a frame.
        match out[start] {
            b'#' => drop(out.splice(start..=start, *br"\u{23}")),
            b' ' => drop(out.splice(start..=start, *br"\u{20}")),
            _ => {}
        }
    } else if let Some(missing) = 16_usize.checked_sub(out.len() - start) {
        out.resize(start + 16, b' ');
        out[start..].rotate_right(missing);
    }
    out.push(b' ');
}

fn write_task(out: &mut Vec<u8>, row: &Row<'_>, columns: Columns) {
    let shown = |id: Option<u32>, column| {
        id.filter(|_| columns.contains(column))
            .map(u32::cast_signed)
    };
    match (shown(row.pid, Columns::PID), shown(row.tid, Columns::TID)) {
        (Some(pid), Some(tid)) => append(out, format_args!("{pid:5}/{tid:<5}")),
        (Some(id), None) | (None, Some(id)) => write_padded(out, id, 5, b' '),
        (None, None) => return,
    }
    out.push(b' ');
}

fn write_branch(out: &mut Vec<u8>, branch: Branch) {
    let mark = |is_set, letter| if is_set { letter } else { '-' };
    let outcome = if branch.mispredicted {
        'M'
    } else {
        mark(branch.predicted, 'P')
    };
    let transaction = mark(branch.in_transaction, 'X');
    let abort = mark(branch.aborted, 'A');
    let Branch {
        from, to, cycles, ..
    } = branch;
    append(
        out,
        format_args!("{from:#x}/{to:#x}/{outcome}/{transaction}/{abort}/{cycles} "),
    );
}

#[inline]
fn write_padded(out: &mut Vec<u8>, value: impl itoa::Integer, width: usize, fill: u8) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), fill);
    out.extend_from_slice(digits);
}

/// Escapes what was written from `start` on, unless it is plain ASCII.
#[inline]
fn make_safe(out: &mut Vec<u8>, start: usize) {
    // Without an early exit, the compiler tests many bytes at once.
    let is_plain = |plain, byte: &u8| plain & (b' '..=b'~').contains(byte);
    if !out[start..].iter().fold(true, is_plain) {
        let raw = out.split_off(start);
        out.extend_from_slice(escape(&String::from_utf8_lossy(&raw)).as_bytes());
    }
}

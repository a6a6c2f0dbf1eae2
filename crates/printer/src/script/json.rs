//! A sample as one JSON object.

use std::io::Write;

use ksym::Symbolizer;
use tracefs::Value;

use super::{Columns, Printer, Row, append, write_integer};

pub(super) fn string(text: &str) -> String {
    crate::json::string(&text)
}

impl<W: Write> Printer<W> {
    pub(super) fn write_json(&mut self, row: &Row<'_>, symbolizer: &mut Symbolizer) {
        let abi = self.abi();
        let event = &self.events[row.event];
        let out = &mut self.buffer;
        let pid = row.pid.map(u32::cast_signed);
        let tid = row.tid.map(u32::cast_signed);
        write_number(out, br#"{"type":"sample","time_ns":"#, row.time_ns);
        if self.settings.columns.contains(Columns::CLOCK) {
            let unix_ns = row.time_ns.map(|time_ns| self.times.unix_ns(time_ns));
            write_number(out, br#","unix_ns":"#, unix_ns);
        }
        write_number(out, br#","cpu":"#, row.cpu);
        write_number(out, br#","pid":"#, pid);
        write_number(out, br#","tid":"#, tid);
        out.extend_from_slice(br#","comm":"#);
        write_text(out, row.comm);
        out.extend_from_slice(br#","event":"#);
        out.extend_from_slice(event.json_name.as_bytes());
        write_number(out, br#","period":"#, row.period);
        if let Some(waits) = row.waits {
            write_number(out, br#","waits":"#, Some(waits.count));
            append(out, format_args!(r#","estimated":{}"#, waits.is_estimated));
        }
        if let Some(address) = row.address.filter(|_| !event.is_tracepoint) {
            append(out, format_args!(r#","address":"{address:#x}""#));
        }
        out.extend_from_slice(br#","fields":{"#);
        for (key, field) in event.fields.iter().filter(|_| !row.payload.is_empty()) {
            out.extend_from_slice(key.as_bytes());
            out.push(b':');
            match field.value(row.payload, abi) {
                Some(value) => write_value(out, value),
                None => out.extend_from_slice(b"null"),
            }
            out.push(b',');
        }
        close(out, b'}');
        if let Some(branches) = row.branches {
            out.extend_from_slice(br#","branches":["#);
            for branch in branches.iter() {
                let perfring::Branch {
                    from,
                    to,
                    mispredicted,
                    cycles,
                    ..
                } = branch;
                append(out, format_args!(r#"{{"from":"{from:#x}","to":"{to:#x}","#));
                append(
                    out,
                    format_args!(r#""mispredicted":{mispredicted},"cycles":{cycles}}},"#),
                );
            }
            close(out, b']');
        }
        out.extend_from_slice(br#","stack":"#);
        match row.stack {
            Some(stack) => self.stacks.write(out, stack, true, symbolizer),
            None => out.extend_from_slice(b"[]"),
        }
        out.extend_from_slice(match row.stack.is_some_and(|stack| stack.is_truncated()) {
            true => b",\"truncated\":true}\n",
            false => b",\"truncated\":false}\n",
        });
    }
}

/// Ends a list whose items each end with a comma.
fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

#[inline]
fn write_number(out: &mut Vec<u8>, key: &[u8], value: Option<impl itoa::Integer>) {
    out.extend_from_slice(key);
    match value {
        Some(value) => write_integer(out, value),
        None => out.extend_from_slice(b"null"),
    }
}

fn write_text(out: &mut Vec<u8>, text: Option<&str>) {
    // A vector takes every write.
    let _ = crate::json::write(out, &text);
}

fn write_value(out: &mut Vec<u8>, value: Value<'_>) {
    match value {
        Value::Signed(value) => write_integer(out, value),
        Value::Unsigned(value) => write_integer(out, value),
        Value::Pointer(address) => append(out, format_args!(r#""{address:#x}""#)),
        Value::Text(text) => write_text(out, Some(&String::from_utf8_lossy(text))),
        Value::Array(elements) => {
            out.push(b'[');
            for element in elements {
                write_value(out, element);
                out.push(b',');
            }
            close(out, b']');
        }
    }
}

//! A stack as text or as JSON.

use std::fmt::Write;
use std::ops::Range;

use ksym::{Frame, Location, Stack, Symbolizer};
use rustc_hash::FxHashMap;

use crate::json;

use calltree::escape;

/// A watch runs for weeks in little memory, and a script has millions of frames to print.
const MAX_LIVE_BYTES: usize = 1 << 20;
const MAX_RECORDED_BYTES: usize = 128 << 20;

/// How a stack is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// A line for each frame, with its source, its reason for being unknown, and a last line if truncated.
    Hit,
    /// A line for each frame, exactly as `perf script` has it, for flame graph collapsers.
    Script,
    /// The same, with each frame's file and line on a line below it.
    ScriptWithSource,
    /// An array of objects. Whether the stack is truncated is left to the enclosing object.
    Json,
}

/// Writes stacks, rendering each location only once.
pub struct StackWriter {
    /// How many of a stack's innermost addresses are written.
    pub max_addresses: usize,
    style: Style,
    max_bytes: usize,
    /// For each location, its part of `tails`.
    locations: FxHashMap<Location, Range<u32>>,
    /// For each frame, the text that follows its address, behind its length.
    tails: Vec<u8>,
    text: String,
}

impl StackWriter {
    /// For a live capture: it keeps little.
    pub fn live(style: Style) -> Self {
        let (locations, tails, text) = Default::default();
        Self {
            style,
            max_addresses: usize::MAX,
            max_bytes: MAX_LIVE_BYTES,
            locations,
            tails,
            text,
        }
    }

    /// For a recording.
    pub fn recorded(style: Style) -> Self {
        Self {
            max_bytes: MAX_RECORDED_BYTES,
            ..Self::live(style)
        }
    }

    /// Appends `stack` to `out`. Every stack must come from the same `symbolizer`.
    pub fn write(&mut self, out: &mut Vec<u8>, stack: &Stack, symbolizer: &mut Symbolizer) {
        if self.style == Style::Json {
            out.push(b'[');
        }
        for (address, location) in stack.iter().take(self.max_addresses) {
            let frames = match self.locations.get(&location) {
                Some(frames) => frames.clone(),
                None => self.render(location, symbolizer.frames(location)),
            };
            let (digits, padding) = hex(address);
            let mut tails = &self.tails[frames.start as usize..frames.end as usize];
            while let Some((len, rest)) = tails.split_first_chunk() {
                let tail;
                (tail, tails) = rest.split_at(u32::from_ne_bytes(*len) as usize);
                match self.style {
                    Style::Hit => out.extend_from_slice(b"    "),
                    Style::Script | Style::ScriptWithSource => out.push(b'\t'),
                    Style::Json => out.extend_from_slice(br#"{"address":"0x"#),
                }
                match self.style {
                    Style::Json => out.extend_from_slice(&digits[padding..]),
                    _ => out.extend_from_slice(&digits),
                }
                out.extend_from_slice(tail);
            }
        }
        match self.style {
            Style::Json => {
                out.pop_if(|last| *last == b',');
                out.push(b']');
            }
            Style::Hit if stack.is_truncated() => {
                out.extend_from_slice(b"                     [truncated]\n")
            }
            _ => {}
        }
    }

    #[cold]
    fn render(&mut self, location: Location, frames: &[Frame]) -> Range<u32> {
        if self.tails.len() > self.max_bytes {
            self.locations.clear();
            self.tails.clear();
        }
        let start = self.tails.len() as u32;
        for frame in frames {
            self.text.clear();
            // Writing to a string cannot fail.
            let _ = match self.style {
                Style::Json => json_tail(&mut self.text, frame),
                style => text_tail(&mut self.text, frame, style),
            };
            self.tails.extend((self.text.len() as u32).to_ne_bytes());
            self.tails.extend_from_slice(self.text.as_bytes());
        }
        let range = start..self.tails.len() as u32;
        self.locations.insert(location, range.clone());
        range
    }
}

/// Sixteen hex digits, the leading zeros as spaces, and how many of those there are.
#[inline]
fn hex(address: u64) -> ([u8; 16], usize) {
    // Spreads eight nibbles over eight bytes, and makes a digit of each, without branches.
    let digits = |half: u64| {
        let spread = (half | half << 16) & 0x0000_ffff_0000_ffff;
        let spread = (spread | spread << 8) & 0x00ff_00ff_00ff_00ff;
        let nibbles = (spread | spread << 4) & 0x0f0f_0f0f_0f0f_0f0f;
        let letters = (nibbles + 0x0606_0606_0606_0606) >> 4 & 0x0101_0101_0101_0101;
        u128::from(nibbles + 0x3030_3030_3030_3030 + letters * u64::from(b'a' - b'0' - 10))
    };
    let padding = (address | 1).leading_zeros() / 4;
    let zero_to_space = u128::from_be_bytes([b'0' ^ b' '; 16]) & !(u128::MAX >> (8 * padding));
    let text = (digits(address >> 32) << 64 | digits(address & 0xffff_ffff)) ^ zero_to_space;
    (text.to_be_bytes(), padding as usize)
}

fn text_tail(out: &mut String, frame: &Frame, style: Style) -> std::fmt::Result {
    let module = escape(&frame.module);
    match &frame.symbol {
        Ok(name) if &**name == Frame::HIDDEN_KERNEL => write!(out, " {name} ({module})")?,
        // Its module is its file, which follows.
        Ok(name) if style == Style::Hit && frame.runtime.is_some() => {
            write!(out, " {}", escape(name))?
        }
        Ok(name) if frame.inline => write!(out, " {} (inlined)", escape(name))?,
        Ok(name) => write!(out, " {}+{:#x} ({module})", escape(name), frame.offset)?,
        Err(_) if style != Style::Hit => write!(out, " [unknown] ({module})")?,
        Err(reason) if module == "[unknown]" => write!(out, " [unknown] ({module}): {reason}")?,
        Err(reason) => write!(
            out,
            " [unknown] ({module}) at {:#x}: {reason}",
            frame.offset
        )?,
    }
    if let Some(file) = frame.file.as_ref().filter(|_| style != Style::Script) {
        let gap = if style == Style::Hit { " " } else { "\n  " };
        write!(out, "{gap}{}", escape(file))?;
        frame.line.map_or(Ok(()), |line| write!(out, ":{line}"))?;
    }
    out.write_char('\n')
}

fn json_tail(out: &mut String, frame: &Frame) -> std::fmt::Result {
    match &frame.symbol {
        Ok(name) => write!(out, r#"","symbol":{}"#, json::string(&&**name))?,
        Err(reason) => write!(out, r#"","symbol":null,"reason":"{reason}""#)?,
    }
    let module = json::string(&&*frame.module);
    let Frame { offset, kernel, .. } = frame;
    write!(
        out,
        r#","module":{module},"offset":"{offset:#x}","kernel":{kernel}"#
    )?;
    if let Some(file) = &frame.file {
        write!(out, r#","file":{}"#, json::string(&&**file))?;
    }
    if let Some(line) = frame.line {
        write!(out, r#","line":{line}"#)?;
    }
    if let Some(runtime) = frame.runtime {
        write!(out, r#","runtime":"{}""#, runtime.as_str())?;
    }
    out.write_str(if frame.inline {
        r#","inline":true},"#
    } else {
        "},"
    })
}

#[cfg(test)]
mod tests {
    use ksym::{Address, Identity, Mapping, Symbol, Task};

    use super::*;

    fn written(style: Style) -> String {
        let mut symbolizer = Symbolizer::recorded(Default::default(), Default::default());
        let task = Task { pid: 1, tid: 1 };
        let path = std::path::PathBuf::from("/no/such\nfile");
        symbolizer
            .import_kallsyms(b"ffffffff816eaf00 T do_mmap\nffffffff816ec000 T _etext\n".into());
        symbolizer.import_symbols(
            &path,
            0,
            0,
            [Symbol {
                start: 0x10,
                size: 8,
                name: b"\"\x1b[2J",
            }],
        );
        let mapping = Mapping {
            start: 0x1000,
            len: 0x100,
            file_offset: 0,
            path,
            identity: Identity::Unknown,
        };
        symbolizer.map(task, mapping, 0);
        let mut stack = Stack::default();
        let mut writer = StackWriter::live(style);
        let mut out = Vec::new();
        (symbolizer.stack(task, 0, &mut stack))
            .push_kernel(Address::Instruction(0xffff_ffff_816e_b0d9))
            .push_user(Address::Instruction(0x1011))
            .push_user(Address::Return(0x1020))
            .mark_truncated();
        writer.write(&mut Vec::new(), &stack, &mut symbolizer);
        writer.write(&mut out, &stack, &mut symbolizer);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_has_one_safe_line_for_each_frame() {
        let expected = [
            "    ffffffff816eb0d9 do_mmap+0x1d9 ([kernel.kallsyms])",
            r#"                1011 "\u{1b}[2J+0x1 (/no/such\nfile)"#,
            r"                1020 [unknown] (/no/such\nfile) at 0x20: file not found",
            "                     [truncated]",
        ];
        assert_eq!(written(Style::Hit).lines().collect::<Vec<_>>(), expected);
        assert!(
            written(Style::Script).ends_with("\t            1020 [unknown] (/no/such\\nfile)\n")
        );
    }

    #[test]
    fn json_says_why_a_frame_is_unknown() {
        let module = "/no/such\nfile";
        let expected = serde_json::json!([
            {"address": "0xffffffff816eb0d9", "symbol": "do_mmap", "module": "[kernel.kallsyms]", "offset": "0x1d9", "kernel": true},
            {"address": "0x1011", "symbol": "\"\x1b[2J", "module": module, "offset": "0x1", "kernel": false},
            {"address": "0x1020", "symbol": null, "reason": "file not found", "module": module, "offset": "0x20", "kernel": false},
        ]);
        assert_eq!(
            written(Style::Json).parse::<serde_json::Value>().unwrap(),
            expected
        );
    }

    #[test]
    fn addresses_are_written_as_the_standard_library_would() {
        for address in [
            0,
            9,
            0xa,
            0x10,
            0x7f12_3456_789a,
            0xffff_ffff_816e_b0d9,
            u64::MAX,
        ] {
            let (digits, padding) = super::hex(address);
            assert_eq!(digits, format!("{address:16x}").as_bytes());
            assert_eq!(&digits[padding..], format!("{address:x}").as_bytes());
        }
    }
}

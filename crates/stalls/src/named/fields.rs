//! Reads an event's fields inside its program, and decodes them outside.

use std::sync::Arc;

use ebpf::{Builder, Helper, Int, Place, Span, Value, Var};
use tracefs::{Format, ProbeKind, Storage};

use super::details::{FieldValue, bytes_of, text_of};
use super::fetch::Fetch;
use super::maps::FIELD_WORDS;

/// How a field reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    Signed,
    Unsigned,
    Bits,
    Device,
    /// A thread's id.
    Task,
    Text,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Source {
    /// At this offset in a tracepoint's payload.
    Payload(usize),
    /// A string that the word at `offset` of the payload locates, counting from `base`.
    Located {
        offset: usize,
        base: usize,
    },
    /// A string that the word at `offset` of the payload points to.
    Pointed {
        offset: usize,
        is_user: bool,
    },
    Probe {
        fetch: Fetch,
        is_user: bool,
    },
    Cpu,
    HostTid,
    Comm,
}

/// A field that a program can read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventField {
    pub name: Arc<str>,
    pub kind: FieldKind,
    /// The size of a number, or the most that a text can take.
    bytes: usize,
    source: Source,
}

impl EventField {
    fn new(name: &str, kind: FieldKind, bytes: usize, source: Source) -> Self {
        Self {
            name: name.into(),
            kind,
            bytes,
            source,
        }
    }

    /// The numbers and strings of a tracepoint.
    pub fn of_tracepoint(format: &Format) -> Vec<Self> {
        let readable = |field: &tracefs::Field| {
            let offset = field.offset;
            let is_user = format.system == "syscalls";
            let c_type = field.element_type.as_str();
            // A system call's buffer may hold anything, but a name is a string.
            let is_name = ["name", "path"].iter().any(|it| field.name.contains(it));
            let text = |bytes, source| Some(Self::new(&field.name, FieldKind::Text, bytes, source));
            let located = |base| text(usize::MAX, Source::Located { offset, base });
            let kind = match field.storage {
                Storage::Array if field.is_text() => {
                    return text(field.size, Source::Payload(offset));
                }
                Storage::DataLoc if field.is_text() => return located(0),
                Storage::RelLoc if field.is_text() => return located(offset + field.size),
                Storage::Scalar if c_type == "const char *" && (is_name || !is_user) => {
                    return text(usize::MAX, Source::Pointed { offset, is_user });
                }
                Storage::Scalar if c_type.ends_with('*') => FieldKind::Bits,
                Storage::Scalar if c_type == "dev_t" => FieldKind::Device,
                Storage::Scalar if c_type == "pid_t" && !is_user => FieldKind::Task,
                Storage::Scalar if field.signed => FieldKind::Signed,
                Storage::Scalar => FieldKind::Unsigned,
                _ => return None,
            };
            Some(Self::new(
                &field.name,
                kind,
                field.size,
                Source::Payload(offset),
            ))
        };
        format.own_fields().iter().filter_map(readable).collect()
    }

    /// The arguments of a probe at one site.
    pub fn of_probe(probe: &tracefs::Probe) -> Result<Vec<Self>, String> {
        let offset = || {
            let digits = probe.place.rsplit_once(":0x")?.1.split('(').next()?;
            u64::from_str_radix(digits, 16).ok()
        };
        let is_user = probe.kind == ProbeKind::User;
        let site_offset = is_user.then(|| offset().unwrap_or(0));
        let parse = |index: usize, argument: &str| {
            let numbered = format!("arg{}", index + 1);
            let (name, rest) = argument.split_once('=').unwrap_or((&numbered, argument));
            let (fetch, kernel_type) = rest.split_once(':').unwrap_or((rest, "x64"));
            if fetch.eq_ignore_ascii_case("$comm") {
                return Some(Self::new(name, FieldKind::Text, 16, Source::Comm));
            }
            let fetch = Fetch::parse(fetch, site_offset)?;
            let (kind, bytes) = match kernel_type.split_at_checked(1)? {
                _ if matches!(kernel_type, "string" | "ustring") => (FieldKind::Text, usize::MAX),
                ("s", bits) => (FieldKind::Signed, bits.parse::<usize>().ok()? / 8),
                ("u", bits) => (FieldKind::Unsigned, bits.parse::<usize>().ok()? / 8),
                ("x", bits) => (FieldKind::Bits, bits.parse::<usize>().ok()? / 8),
                _ => return None,
            };
            let is_user = is_user
                || kernel_type == "ustring"
                || matches!(fetch, Fetch::Memory { is_user: true, .. });
            Some(Self::new(
                name,
                kind,
                bytes,
                Source::Probe { fetch, is_user },
            ))
        };
        let field = |(index, argument)| {
            parse(index, argument).ok_or(format!(
                "a span cannot fetch `{argument}`; use registers, offsets, integer types and strings"
            ))
        };
        probe
            .arguments
            .split_whitespace()
            .enumerate()
            .map(field)
            .collect()
    }

    /// The field `name` among `fields`, or one that the kernel offers on every event.
    pub fn find(fields: &[Self], name: &str) -> Option<Self> {
        let own = fields.iter().find(|field| &*field.name == name).cloned();
        own.or(match name {
            "cpu" | "CPU" | "common_cpu" => {
                Some(Self::new(name, FieldKind::Unsigned, 4, Source::Cpu))
            }
            "common_pid" => Some(Self::new(name, FieldKind::Task, 4, Source::HostTid)),
            "comm" | "COMM" => Some(Self::new(name, FieldKind::Text, 16, Source::Comm)),
            _ => None,
        })
    }

    /// The string that it points to, if it is a pointer in a tracepoint.
    pub fn into_text(self, is_user: bool) -> Self {
        let source = match self.source {
            Source::Payload(offset) if self.kind != FieldKind::Text => {
                Source::Pointed { offset, is_user }
            }
            Source::Pointed { offset, .. } if is_user => Source::Pointed { offset, is_user },
            _ => return self,
        };
        Self::new(&self.name, FieldKind::Text, usize::MAX, source)
    }

    /// Whether it is a block request's sector. A flush has none, which the events write as 0 or as -1.
    pub fn is_sector(&self) -> bool {
        &*self.name == "sector" && matches!(self.source, Source::Payload(_))
    }

    pub fn is_signed(&self) -> bool {
        matches!(self.kind, FieldKind::Signed | FieldKind::Task)
    }

    /// `bits` as a value of this number's type.
    pub fn narrow(&self, bits: impl Into<Int>) -> Int {
        let unused = 64 - 8 * self.bytes.min(8);
        match self.is_signed() {
            true => (bits.into() << unused).signed_shr(unused),
            false => bits.into() << unused >> unused,
        }
    }

    /// The value of a number.
    pub fn number(&self, code: &mut Builder<'_>) -> Var {
        let bytes = self.bytes.min(8) as u32;
        let bits = match &self.source {
            // The verifier lets a program load only what is aligned.
            Source::Payload(offset) if offset % self.bytes != 0 => {
                code.read_kernel(code.context() + *offset, bytes)
            }
            Source::Payload(offset)
            | Source::Pointed { offset, .. }
            | Source::Located { offset, .. } => code.keep(payload(code, *offset, bytes)),
            Source::Probe { fetch, .. } => fetch.value(code, bytes),
            Source::Cpu => code.cpu(),
            Source::HostTid | Source::Comm => code.call(Helper::GetCurrentPidTgid, []),
        };
        code.keep(self.narrow(bits))
    }

    /// Puts a text and a NUL at the start of `to`, and leaves the rest of that as it is.
    pub fn copy_text(&self, code: &mut Builder<'_>, to: Span) {
        let (address, is_user) = match &self.source {
            Source::Payload(offset) => (code.context() + *offset, false),
            Source::Located { offset, base } => {
                let location = code.keep(payload(code, *offset, 4) & 0xffff);
                (code.context() + location + *base, false)
            }
            Source::Pointed { offset, is_user } => (payload(code, *offset, 8).into(), *is_user),
            Source::Probe { fetch, is_user } => (fetch.address(code), *is_user),
            Source::Comm | Source::Cpu | Source::HostTid => {
                let task = code.current_task();
                (code.member_address(task, "comm").into(), false)
            }
        };
        let helper = match is_user {
            true => Helper::ProbeReadUserStr,
            false => Helper::ProbeReadKernelStr,
        };
        let bytes = to.bytes().min(self.bytes.saturating_add(1));
        code.call(helper, [to.first.address(), bytes.into(), address]);
    }

    /// Fills `to` with its value.
    pub fn copy(&self, code: &mut Builder<'_>, to: Span) {
        code.block(|code, _| match self.kind {
            FieldKind::Text => self.copy_text(code, to),
            _ => {
                let number = self.number(code);
                code.set(to.first, number);
            }
        });
    }

    /// The value that [`copy`](Self::copy) left in `words`.
    pub fn decode(&self, words: &[u64]) -> FieldValue {
        match self.kind {
            FieldKind::Signed | FieldKind::Task => FieldValue::Signed(words[0].cast_signed()),
            FieldKind::Unsigned => FieldValue::Unsigned(words[0]),
            FieldKind::Bits => FieldValue::Bits(words[0]),
            FieldKind::Device => FieldValue::Device(words[0]),
            FieldKind::Text => FieldValue::Text(text_of(&bytes_of(words))),
        }
    }
}

fn payload(code: &Builder<'_>, offset: usize, bytes: u32) -> Place {
    code.context().at(0).part(offset, bytes)
}

/// Each field that fits into [`FIELD_WORDS`], with its words. Long texts share what is left over.
pub fn layout(fields: &[EventField]) -> Vec<(&EventField, std::ops::Range<usize>)> {
    const LONGEST_FIXED_BYTES: usize = 32;
    let is_long = |field: &EventField| field.bytes > LONGEST_FIXED_BYTES;
    let own_words = |field: &EventField| field.bytes.div_ceil(8) * usize::from(!is_long(field));
    let left = FIELD_WORDS.saturating_sub(fields.iter().map(own_words).sum());
    let share = left / fields.iter().filter(|it| is_long(it)).count().max(1);
    let mut end = 0;
    let place = |field| {
        let start = end;
        end += if is_long(field) {
            share.max(2)
        } else {
            own_words(field)
        };
        (end <= FIELD_WORDS).then_some((field, start..end))
    };
    fields.iter().map_while(place).collect()
}

/// Copies the values of `fields` to the words from `first` on.
pub fn capture(code: &mut Builder<'_>, fields: &[EventField], first: Place) {
    for (field, words) in layout(fields) {
        let to = Span {
            first: first.after(words.start),
            words: words.len(),
        };
        field.copy(code, to);
    }
}

/// What [`capture`] left in `words`.
pub fn decode(fields: &[EventField], words: &[u64]) -> Vec<(Arc<str>, FieldValue)> {
    let values = layout(fields).into_iter();
    values
        .map(|(field, range)| (field.name.clone(), field.decode(&words[range])))
        .collect()
}

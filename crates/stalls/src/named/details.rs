//! What a stalled span was, besides its times.

use std::fmt;
use std::sync::Arc;

/// The call, or the two events, of a span that stalled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SpanDetails {
    /// A call of the function with this name.
    Function(Arc<str>),
    /// A system call.
    Syscall(SyscallDetails),
    /// The time between two events.
    Events {
        /// The one that began it.
        start: EventFields,
        /// The one that ended it, unless none has.
        end: Option<EventFields>,
    },
}

/// One system call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyscallDetails {
    /// Its name and its arguments.
    pub call: EventFields,
    /// What it returned, unless it has not.
    pub result: Option<i64>,
    /// The name of the error that `result` stands for, such as `EINTR`.
    pub error: Option<&'static str>,
    /// The file behind its descriptor, or else the path that it was given.
    pub path: Option<String>,
}

/// An event, and the values of its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventFields {
    /// The event's name.
    pub name: Arc<str>,
    /// In the event's order.
    pub fields: Vec<(Arc<str>, FieldValue)>,
}

/// The value of a field or an argument.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum FieldValue {
    Signed(i64),
    Unsigned(u64),
    /// An address, or other bits that read best in hexadecimal.
    Bits(u64),
    /// The kernel's `dev_t`.
    Device(u64),
    Text(String),
}

impl SpanDetails {
    /// The name of the function, the system call or the first event.
    pub fn name(&self) -> &str {
        match self {
            Self::Function(name) => name,
            Self::Syscall(syscall) => &syscall.call.name,
            Self::Events { start, .. } => &start.name,
        }
    }
}

impl fmt::Display for FieldValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MINOR_BITS: u32 = 20;
        match self {
            Self::Signed(number) => number.fmt(formatter),
            Self::Unsigned(number) => number.fmt(formatter),
            Self::Bits(bits) => write!(formatter, "{bits:#x}"),
            Self::Device(device) => {
                let minor = device % (1 << MINOR_BITS);
                write!(formatter, "{}:{minor}", device >> MINOR_BITS)
            }
            Self::Text(text) => text.fmt(formatter),
        }
    }
}

/// The bytes of `words`.
pub(super) fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

/// The text in `bytes`, up to its NUL.
pub(super) fn text_of(bytes: &[u8]) -> String {
    let text = bytes.split(|byte| *byte == 0).next();
    String::from_utf8_lossy(text.unwrap_or_default()).into()
}

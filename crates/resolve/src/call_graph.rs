//! Which stacks to take.

use std::str::FromStr;

use ksym::Arch;
use perfring::{Attr, AttrFlags, SampleType};

/// A record's size has 16 bits, and this leaves room for a sample's other fields.
pub(crate) const DEFAULT_STACK_BYTES: u32 = 63 << 10;
/// The kernel's limit.
const MAX_STACK_BYTES: u32 = 65_528;

/// How user stacks are walked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unwinding {
    /// No stacks, in the kernel or outside it.
    #[default]
    None,
    /// The kernel follows frame pointers.
    FramePointer,
    /// The kernel copies the top of the stack, and we unwind that.
    Dwarf {
        /// How much is copied at most: a multiple of 8.
        stack_bytes: u32,
    },
}

/// Which stacks samples carry. It parses from `fp` or `dwarf[,BYTES]`; the default is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallGraph {
    /// How user stacks are walked.
    pub unwinding: Unwinding,
    /// Whether to take user frames.
    pub user: bool,
    /// Whether to take kernel frames. Without privileges, an event opens only if this is false.
    pub kernel: bool,
    /// Whether user frames include an interpreter's. That takes BPF's privileges.
    pub interpreter: bool,
}

impl Default for CallGraph {
    fn default() -> Self {
        Self::NONE
    }
}

impl CallGraph {
    /// No stacks.
    pub const NONE: Self = Self::new(Unwinding::None);
    /// Kernel and user frames, by frame pointers.
    pub const FRAME_POINTER: Self = Self::new(Unwinding::FramePointer);

    /// These stacks with their user frames unwound from a copy, where this machine allows that.
    pub fn unwound(self) -> Option<Self> {
        let unwinding = Unwinding::Dwarf {
            stack_bytes: DEFAULT_STACK_BYTES,
        };
        (self.is_enabled() && self.user && Arch::native().is_some())
            .then_some(Self { unwinding, ..self })
    }

    const fn new(unwinding: Unwinding) -> Self {
        Self {
            unwinding,
            user: true,
            kernel: true,
            interpreter: true,
        }
    }

    /// Whether samples carry any frames.
    pub fn is_enabled(self) -> bool {
        self.unwinding != Unwinding::None && (self.user || self.kernel)
    }

    /// Whether samples should carry an interpreter's frames.
    pub fn has_interpreter(self) -> bool {
        self.is_enabled() && self.user && self.interpreter
    }

    /// How many bytes of stack each sample takes in a ring, used or not. Size rings by it.
    pub fn stack_bytes(self) -> u32 {
        match self.unwinding {
            Unwinding::Dwarf { stack_bytes } if self.user => stack_bytes,
            _ => 0,
        }
    }

    /// Asks for these stacks in the samples of `attr`.
    pub fn configure(self, attr: &mut Attr) {
        if !self.is_enabled() {
            return;
        }
        let copies = Arch::native().filter(|_| self.stack_bytes() > 0);
        attr.sample_type |= SampleType::IP | SampleType::TID | SampleType::CALLCHAIN;
        attr.flags
            .set(AttrFlags::EXCLUDE_CALLCHAIN_KERNEL, !self.kernel);
        // Beside a copy, the kernel's walk continues a stack that leaves it.
        attr.flags
            .set(AttrFlags::EXCLUDE_CALLCHAIN_USER, !self.user);
        if let Some(arch) = copies {
            attr.sample_type |= SampleType::REGS_USER | SampleType::STACK_USER;
            attr.sample_regs_user = arch.register_mask();
            attr.sample_stack_user = self.stack_bytes();
        }
    }
}

/// Why text is not a [`CallGraph`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallGraphError {
    /// Neither `fp` nor `dwarf`.
    #[error("{0:?} is not a way to take stacks: use fp, dwarf or dwarf,BYTES")]
    Method(String),
    /// The size is no number, or out of range.
    #[error(
        "{0:?} is not a size for the stack copy: give 8 to {MAX_STACK_BYTES} bytes, as in dwarf,16384 or dwarf,16k"
    )]
    Size(String),
    /// There is no unwinder for this machine.
    #[error("dwarf works on x86-64 and arm64 only: use fp")]
    Unsupported,
}

impl FromStr for CallGraph {
    type Err = CallGraphError;

    fn from_str(text: &str) -> Result<Self, CallGraphError> {
        let lower = text.to_ascii_lowercase();
        let (method, size) = lower
            .split_once(',')
            .map_or((&*lower, None), |(method, size)| {
                (method, Some(size.trim()))
            });
        Ok(Self::new(match (method.trim(), size) {
            ("fp", None) => Unwinding::FramePointer,
            ("none" | "no", None) => Unwinding::None,
            ("dwarf", _) if Arch::native().is_none() => return Err(CallGraphError::Unsupported),
            ("dwarf", None) => Unwinding::Dwarf {
                stack_bytes: DEFAULT_STACK_BYTES,
            },
            ("dwarf", Some(size)) => Unwinding::Dwarf {
                stack_bytes: stack_bytes(size).ok_or_else(|| CallGraphError::Size(size.into()))?,
            },
            _ => return Err(CallGraphError::Method(text.into())),
        }))
    }
}

/// Rounds up to what the kernel takes. `64k` means as much as it allows.
fn stack_bytes(size: &str) -> Option<u32> {
    let (digits, unit) = size.split_at(
        size.find(|it: char| !it.is_ascii_digit())
            .unwrap_or(size.len()),
    );
    let bytes = digits
        .parse::<u32>()
        .ok()?
        .checked_mul(match unit.trim_start() {
            "" | "b" => 1,
            "k" | "kb" | "kib" => 1024,
            _ => return None,
        })?;
    (1..=1 << 16)
        .contains(&bytes)
        .then(|| bytes.next_multiple_of(8).min(MAX_STACK_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_rounded_and_checked() {
        let bytes = |text: &str| text.parse::<CallGraph>().map(CallGraph::stack_bytes);
        assert_eq!(" FP".parse(), Ok(CallGraph::FRAME_POINTER));
        assert_eq!(bytes("dwarf"), Ok(DEFAULT_STACK_BYTES));
        assert_eq!(bytes("dwarf, 1001"), Ok(1008));
        assert_eq!(bytes("DWARF,64K"), Ok(MAX_STACK_BYTES));
        for size in ["", "0", "65537", "-8", "1.5k", "99999999k"] {
            assert_eq!(
                bytes(&format!("dwarf,{size}")),
                Err(CallGraphError::Size(size.into()))
            );
        }
        assert_eq!(bytes("lbr"), Err(CallGraphError::Method("lbr".into())));
    }
}

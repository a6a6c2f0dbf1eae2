//! The kernel's fetch syntax for a probe's arguments. A BPF program gets only the registers.

use ebpf::{Builder, Int, Place, Var};

/// Where a probe's argument is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fetch {
    /// At this offset in `struct pt_regs`.
    Register(usize),
    Constant(u64),
    /// In memory, at an offset from another fetch's value.
    Memory {
        base: Box<Fetch>,
        offset: i64,
        is_user: bool,
    },
}

/// Offsets in `struct pt_regs`, which are part of the ABI.
#[cfg(not(target_arch = "aarch64"))]
pub mod register {
    pub const IP: usize = 128;
    pub const SP: usize = 152;
    pub const RESULT: usize = 80;
    pub const ARGUMENTS: [usize; 6] = [112, 104, 96, 88, 72, 64];
    pub const SYSCALL_ARGUMENTS: [usize; 6] = [112, 104, 96, 56, 72, 64];
    pub const GOROUTINE: usize = 8;
    /// The return address is on the stack.
    pub const LINK: Option<usize> = None;

    pub fn named(name: &str) -> Option<usize> {
        let names = "r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax ip cs flags sp ss";
        names
            .split(' ')
            .position(|it| it == name)
            .map(|index| 8 * index)
    }
}

#[cfg(target_arch = "aarch64")]
pub mod register {
    pub const IP: usize = 256;
    pub const SP: usize = 248;
    pub const RESULT: usize = 0;
    pub const ARGUMENTS: [usize; 8] = [0, 8, 16, 24, 32, 40, 48, 56];
    pub const SYSCALL_ARGUMENTS: [usize; 6] = [272, 8, 16, 24, 32, 40];
    pub const GOROUTINE: usize = 224;
    pub const LINK: Option<usize> = Some(240);

    pub fn named(name: &str) -> Option<usize> {
        match name {
            "lr" => LINK,
            "sp" => Some(SP),
            "pc" => Some(IP),
            _ => name
                .strip_prefix('x')?
                .parse()
                .ok()
                .filter(|it| *it <= 30)
                .map(|it: usize| 8 * it),
        }
    }
}

/// A register of the code that a probe has interrupted.
pub fn probed_register(code: &Builder<'_>, offset: usize) -> Place {
    code.context().at(offset as i32)
}

impl Fetch {
    /// Parses `text`. A uprobe has the `site_offset` of its instruction in its file.
    pub fn parse(text: &str, site_offset: Option<u64>) -> Option<Self> {
        let memory = |base, offset, is_user| Self::Memory {
            base: Box::new(base),
            offset,
            is_user: is_user || site_offset.is_some(),
        };
        Some(if let Some(name) = text.strip_prefix('%') {
            Self::Register(register::named(name)?)
        } else if let Some(number) = text.strip_prefix("$arg") {
            let index = number.parse::<usize>().ok()?.checked_sub(1)?;
            Self::Register(*register::ARGUMENTS.get(index)?)
        } else if text == "$retval" {
            Self::Register(register::RESULT)
        } else if text == "$stack" {
            Self::Register(register::SP)
        } else if let Some(index) = text.strip_prefix("$stack") {
            memory(
                Self::Register(register::SP),
                integer(index)?.checked_mul(8)?,
                false,
            )
        } else if let Some(constant) = text.strip_prefix('\\') {
            Self::Constant(integer(constant)?.cast_unsigned())
        } else if let Some(file_offset) = text.strip_prefix("@+") {
            let distance = integer(file_offset)?.wrapping_sub_unsigned(site_offset?);
            memory(Self::Register(register::IP), distance, false)
        } else if let Some(address) = text.strip_prefix('@') {
            memory(Self::Constant(integer(address)?.cast_unsigned()), 0, false)
        } else {
            let (offset, base) = text.strip_suffix(')')?.split_once('(')?;
            let is_user = offset.contains('u');
            let offset = integer(&offset.replace('u', ""))?;
            memory(Self::parse(base, site_offset)?, offset, is_user)
        })
    }

    /// Its value, of which only the low `bytes` are sure to mean anything.
    pub fn value(&self, code: &mut Builder<'_>, bytes: u32) -> Var {
        match self {
            Self::Register(offset) => code.keep(probed_register(code, *offset)),
            Self::Constant(value) => code.keep(*value),
            Self::Memory { is_user, .. } => {
                let address = self.address(code);
                match is_user {
                    true => code.read_user(address, bytes),
                    false => code.read_kernel(address, bytes),
                }
            }
        }
    }

    /// Where it starts, if it is a string. A register holds a pointer to one.
    pub fn address(&self, code: &mut Builder<'_>) -> Int {
        match self {
            Self::Memory { base, offset, .. } => base.value(code, 8) + *offset,
            _ => self.value(code, 8).into(),
        }
    }
}

fn integer(text: &str) -> Option<i64> {
    let digits = text.trim_start_matches(['+', '-']);
    let magnitude = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None if digits.starts_with('0') => u64::from_str_radix(digits, 8),
        None => digits.parse(),
    };
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Some(magnitude.ok()?.cast_signed().wrapping_mul(sign))
}

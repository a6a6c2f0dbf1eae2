//! Machine code, reduced to where each instruction sends control.

#[cfg(any(target_arch = "aarch64", test))]
mod arm64;
#[cfg(not(target_arch = "aarch64"))]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use arm64 as native;
pub(crate) use native::possible_returns;
#[cfg(not(target_arch = "aarch64"))]
use x86_64 as native;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    /// To the next instruction.
    Next,
    /// Nowhere: a trap, or padding.
    Nowhere,
    Return,
    /// To a function, whose address is given if the call is direct.
    Call(Option<u64>),
    Jump(u64),
    /// To the address, or to the next instruction.
    Branch(u64),
    /// To the address that is stored at this one.
    #[cfg_attr(target_arch = "aarch64", allow(dead_code))]
    JumpThrough(u64),
    /// To a case of a `switch`: an address that has just been added up.
    JumpToCase,
    /// To any other address from a register or from memory.
    JumpToPointer,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    /// Whether the kernel carries it out itself at a probe, and need not step through it.
    pub is_emulated: bool,
    /// Whether it only computes or moves a value.
    pub is_brief: bool,
}

impl Instruction {
    /// Where a direct jump leads.
    pub fn target(&self) -> Option<u64> {
        match self.flow {
            Flow::Jump(target) | Flow::Branch(target) => Some(target),
            _ => None,
        }
    }
}

/// Decodes all of `bytes`, which are loaded at `start`.
///
/// A probe in the middle of an instruction would corrupt it. So the code must decode to its very
/// end, and each of its jumps must land on one of the instructions found.
pub(crate) fn function(bytes: &[u8], start: u64) -> Result<Vec<Instruction>, &'static str> {
    const MIXED: &str = "it holds data, or instructions that are unknown here";
    let instructions = native::decode(bytes, start).ok_or(MIXED)?;
    let is_inside = |target: &u64| target.wrapping_sub(start) < bytes.len() as u64;
    let starts_one = |target: u64| {
        let found = instructions.binary_search_by_key(&target, |it| it.address);
        // Old glibc jumps over a `lock` prefix while a process has one thread.
        found.is_ok() || bytes[(target - start) as usize - 1] == 0xf0
    };
    let targets = instructions.iter().filter_map(Instruction::target);
    match targets.filter(is_inside).all(starts_one) {
        true => Ok(instructions),
        false => Err(MIXED),
    }
}

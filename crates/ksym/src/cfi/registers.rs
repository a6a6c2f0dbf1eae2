//! Each architecture's registers, as perf samples them and as DWARF numbers them.

use object::elf;

/// The DWARF number of each perf register, by its bit in the sample's mask.
const X86_64: [u8; 24] = [
    0, 3, 2, 1, 4, 5, 6, 7, 16, NONE, NONE, NONE, NONE, NONE, NONE, NONE, 8, 9, 10, 11, 12, 13, 14,
    15,
];
const NONE: u8 = u8::MAX;
const COUNT: usize = 33;

/// An architecture whose stacks can be unwound, on any host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    Arm64,
}

impl Arch {
    /// This machine's, if it is one of them.
    pub fn native() -> Option<Self> {
        Self::from_name(std::env::consts::ARCH)
    }

    /// From the name that `uname -m` or a recording gives.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "x86_64" | "amd64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::Arm64),
            _ => None,
        }
    }

    /// The `sample_regs_user` mask of the registers that unwinding can need.
    pub fn register_mask(self) -> u64 {
        (0..u64::BITS)
            .filter(|&bit| self.dwarf_number(bit).is_some())
            .map(|bit| 1 << bit)
            .sum()
    }

    #[inline]
    fn dwarf_number(self, bit: u32) -> Option<u16> {
        match self {
            Self::X86_64 => X86_64
                .get(bit as usize)
                .filter(|&&number| number != NONE)
                .map(|&it| it.into()),
            Self::Arm64 => (bit < COUNT as u32).then_some(bit as u16),
        }
    }

    pub(crate) fn of_machine(machine: elf::Machine) -> Option<Self> {
        [Self::X86_64, Self::Arm64]
            .into_iter()
            .find(|arch| arch.machine() == machine)
    }

    pub(crate) fn machine(self) -> elf::Machine {
        match self {
            Self::X86_64 => elf::EM_X86_64,
            Self::Arm64 => elf::EM_AARCH64,
        }
    }

    /// The DWARF numbers of the frame pointer, the stack pointer and the program counter.
    #[inline]
    pub(crate) fn fp_sp_pc(self) -> (u16, u16, u16) {
        match self {
            Self::X86_64 => (6, 7, 16),
            Self::Arm64 => (29, 31, 32),
        }
    }

    /// Each register's offset from the stack pointer in the kernel's signal frame.
    pub(crate) fn signal_context(self) -> Vec<(u16, i64)> {
        let (first, order) = match self {
            // `uc_mcontext` of the `ucontext_t`.
            Self::X86_64 => (
                40,
                vec![8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16],
            ),
            // A `siginfo_t`, then `uc_mcontext.regs` of the `ucontext_t`.
            Self::Arm64 => (128 + 176 + 8, (0..COUNT as u16).collect()),
        };
        order.into_iter().zip((first..).step_by(8)).collect()
    }
}

/// A 64-bit task's user registers.
#[derive(Clone, Debug)]
pub struct Registers {
    pub(crate) arch: Arch,
    values: [u64; COUNT],
    /// One bit for each of `values`.
    known: u64,
}

impl Registers {
    /// Only the program counter, the stack pointer and perhaps the frame pointer. Unwinding stops
    /// at a function whose frame is found through any other register.
    pub fn minimal(arch: Arch, pc: u64, sp: u64, fp: Option<u64>) -> Self {
        let mut registers = Self::from_perf(arch, 0, []);
        let (fp_number, sp_number, pc_number) = arch.fp_sp_pc();
        registers.set(pc_number, Some(pc));
        registers.set(sp_number, Some(sp));
        registers.set(fp_number, fp);
        registers
    }

    /// From a perf sample, which holds one value for each bit of `mask`, lowest first.
    #[inline]
    pub fn from_perf(arch: Arch, mask: u64, values: impl IntoIterator<Item = u64>) -> Self {
        let mut registers = Self {
            arch,
            values: [0; COUNT],
            known: 0,
        };
        let bits = (0..COUNT as u32).filter(|bit| mask >> bit & 1 != 0);
        for (bit, value) in bits.zip(values) {
            if let Some(number) = arch.dwarf_number(bit) {
                registers.set(number, Some(value));
            }
        }
        registers
    }

    /// The address of the interrupted instruction.
    pub fn pc(&self) -> Option<u64> {
        self.get(self.arch.fp_sp_pc().2)
    }

    #[inline]
    pub(crate) fn get(&self, number: u16) -> Option<u64> {
        self.values
            .get(usize::from(number))
            .copied()
            .filter(|_| self.known >> number & 1 != 0)
    }

    #[inline]
    pub(crate) fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
        }
    }
}

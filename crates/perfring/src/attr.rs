//! What to measure: `struct perf_event_attr` as plain data.

use bitflags::bitflags;

/// Declares a `u64` flag set from bit positions. Bits without a name are kept.
macro_rules! flag_set {
    ($(#[$doc:meta])* $name:ident { $($flag:ident = $bit:literal,)* }) => {
        bitflags! {
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct $name: u64 {
                $(#[doc = concat!("Bit ", $bit, "; see perf_event_open(2).")] const $flag = 1 << $bit;)*
                const _ = !0;
            }
        }
    };
}

flag_set! {
    /// The fields that each sample holds (`PERF_SAMPLE_*`).
    SampleType {
        IP = 0, TID = 1, TIME = 2, ADDR = 3, READ = 4, CALLCHAIN = 5, ID = 6, CPU = 7, PERIOD = 8,
        STREAM_ID = 9, RAW = 10, BRANCH_STACK = 11, REGS_USER = 12, STACK_USER = 13, WEIGHT = 14,
        DATA_SRC = 15, IDENTIFIER = 16, TRANSACTION = 17, REGS_INTR = 18, PHYS_ADDR = 19, AUX = 20,
        CGROUP = 21, DATA_PAGE_SIZE = 22, CODE_PAGE_SIZE = 23, WEIGHT_STRUCT = 24,
    }
}

flag_set! {
    /// What a counter read holds beside the value (`PERF_FORMAT_*`).
    ReadFormat { TOTAL_TIME_ENABLED = 0, TOTAL_TIME_RUNNING = 1, ID = 2, GROUP = 3, LOST = 4, }
}

flag_set! {
    /// Which branches a branch stack holds, and in what form (`PERF_SAMPLE_BRANCH_*`).
    BranchSampleType {
        USER = 0, KERNEL = 1, HV = 2, ANY = 3, ANY_CALL = 4, ANY_RETURN = 5, IND_CALL = 6,
        ABORT_TX = 7, IN_TX = 8, NO_TX = 9, COND = 10, CALL_STACK = 11, IND_JUMP = 12, CALL = 13,
        NO_FLAGS = 14, NO_CYCLES = 15, TYPE_SAVE = 16, HW_INDEX = 17, PRIV_SAVE = 18, COUNTERS = 19,
    }
}

flag_set! {
    /// The attr's bit fields. [`Attr::precise_ip`] reads bits 15 and 16 as one number.
    AttrFlags {
        DISABLED = 0, INHERIT = 1, PINNED = 2, EXCLUSIVE = 3, EXCLUDE_USER = 4, EXCLUDE_KERNEL = 5,
        EXCLUDE_HV = 6, EXCLUDE_IDLE = 7, MMAP = 8, COMM = 9, FREQ = 10, INHERIT_STAT = 11,
        ENABLE_ON_EXEC = 12, TASK = 13, WATERMARK = 14, MMAP_DATA = 17, SAMPLE_ID_ALL = 18,
        EXCLUDE_HOST = 19, EXCLUDE_GUEST = 20, EXCLUDE_CALLCHAIN_KERNEL = 21,
        EXCLUDE_CALLCHAIN_USER = 22, MMAP2 = 23, COMM_EXEC = 24, USE_CLOCKID = 25,
        CONTEXT_SWITCH = 26, WRITE_BACKWARD = 27, NAMESPACES = 28, KSYMBOL = 29, BPF_EVENT = 30,
        AUX_OUTPUT = 31, CGROUP = 32, TEXT_POKE = 33, BUILD_ID = 34, INHERIT_THREAD = 35,
        REMOVE_ON_EXEC = 36, SIGTRAP = 37,
    }
}

const PRECISE_IP_SHIFT: u32 = 15;

/// Declares [`Attr`] and its byte form from one table of fields and their offsets.
macro_rules! attr_fields {
    ($($(#[$doc:meta])* $offset:literal $field:ident: $type:ty,)*) => {
        /// An event's description. The fields are those of perf_event_open(2); all start as zero.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[allow(missing_docs)]
        pub struct Attr {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Attr {
            /// Reads an attr of any size: missing fields are zero and unknown ones are ignored.
            pub fn from_bytes(bytes: &[u8]) -> Self {
                let mut padded = [0; Self::SIZE];
                let known = bytes.len().min(Self::SIZE);
                padded[..known].copy_from_slice(&bytes[..known]);
                Self { $($field: Field::get(&padded[$offset..]),)* }
            }

            /// The attr's bytes, with `size` in its size field. Keep the first `size` of them.
            pub fn to_bytes(&self, size: u32) -> [u8; Self::SIZE] {
                let mut bytes = [0; Self::SIZE];
                size.put(&mut bytes[4..]);
                $(self.$field.put(&mut bytes[$offset..]);)*
                bytes
            }
        }
    };
}

attr_fields! {
    /// The PMU: one of the `Attr::HARDWARE`… constants, or a number from sysfs.
    0 kind: u32,
    8 config: u64,
    /// Events between samples, or samples a second under [`AttrFlags::FREQ`].
    16 sample_period: u64,
    24 sample_type: SampleType,
    32 read_format: ReadFormat,
    40 flags: AttrFlags,
    /// Samples between wake-ups, or bytes under [`AttrFlags::WATERMARK`].
    48 wakeup: u32,
    52 bp_type: u32,
    /// Also a breakpoint's address, or the address of a probe's NUL-terminated name or path.
    56 config1: u64,
    /// Also a breakpoint's length, or a probe's address or offset.
    64 config2: u64,
    72 branch_sample_type: BranchSampleType,
    80 sample_regs_user: u64,
    88 sample_stack_user: u32,
    92 clockid: i32,
    96 sample_regs_intr: u64,
    104 aux_watermark: u32,
    108 sample_max_stack: u16,
    112 aux_sample_size: u32,
    120 sig_data: u64,
    128 config3: u64,
}

impl Attr {
    /// The size of the newest attr that this crate knows.
    pub const SIZE: usize = 136;

    /// `PERF_TYPE_HARDWARE`.
    pub const HARDWARE: u32 = 0;
    /// `PERF_TYPE_SOFTWARE`.
    pub const SOFTWARE: u32 = 1;
    /// `PERF_TYPE_TRACEPOINT`.
    pub const TRACEPOINT: u32 = 2;
    /// `PERF_TYPE_HW_CACHE`.
    pub const HW_CACHE: u32 = 3;
    /// `PERF_TYPE_RAW`.
    pub const RAW: u32 = 4;
    /// `PERF_TYPE_BREAKPOINT`.
    pub const BREAKPOINT: u32 = 5;

    /// An enabled event that counts in every mode and takes no samples.
    pub fn new(kind: u32, config: u64) -> Self {
        Self {
            kind,
            config,
            ..Self::default()
        }
    }

    /// A timer that takes a sample every `period_ns`.
    pub fn cpu_clock(period_ns: u64) -> Self {
        Self {
            sample_period: period_ns,
            ..Self::new(Self::SOFTWARE, 0)
        }
    }

    /// An event that counts nothing, to own a ring or to ask for side-band records.
    pub fn dummy() -> Self {
        Self::new(Self::SOFTWARE, 9)
    }

    /// The event that `bpf_perf_event_output` writes through.
    pub fn bpf_output() -> Self {
        Self {
            sample_period: 1,
            sample_type: SampleType::RAW,
            ..Self::new(Self::SOFTWARE, 10)
        }
    }

    /// How little skid is asked for, from 0 to 3.
    pub fn precise_ip(&self) -> u8 {
        (self.flags.bits() >> PRECISE_IP_SHIFT & 3) as u8
    }

    /// Asks for a level of skid from 0 to 3.
    pub fn set_precise_ip(&mut self, level: u8) {
        let others = self.flags.bits() & !(3 << PRECISE_IP_SHIFT);
        let level = u64::from(level.min(3)) << PRECISE_IP_SHIFT;
        self.flags = AttrFlags::from_bits_retain(others | level);
    }

    /// Stamps records with a POSIX clock, such as `libc::CLOCK_MONOTONIC`.
    pub fn set_clock(&mut self, clockid: i32) {
        self.flags |= AttrFlags::USE_CLOCKID;
        self.clockid = clockid;
    }

    /// Stamps records with `CLOCK_MONOTONIC`, which user space can read too.
    pub fn set_monotonic_clock(&mut self) {
        self.set_clock(libc::CLOCK_MONOTONIC);
    }
}

/// A field's bytes, at the start of a slice that is long enough.
trait Field {
    fn get(bytes: &[u8]) -> Self;
    fn put(self, bytes: &mut [u8]);
}

macro_rules! impl_field {
    (integers: $($integer:ty),*; flags: $($flags:ty),*) => {
        $(impl Field for $integer {
            fn get(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(std::array::from_fn(|index| bytes[index]))
            }
            fn put(self, bytes: &mut [u8]) {
                bytes[..size_of::<Self>()].copy_from_slice(&self.to_ne_bytes());
            }
        })*
        $(impl Field for $flags {
            fn get(bytes: &[u8]) -> Self {
                Self::from_bits_retain(u64::get(bytes))
            }
            fn put(self, bytes: &mut [u8]) {
                self.bits().put(bytes);
            }
        })*
    };
}

impl_field!(integers: u16, u32, i32, u64; flags: SampleType, ReadFormat, BranchSampleType, AttrFlags);

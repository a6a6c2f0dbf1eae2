//! The names of the kernel's generic events, as perf, simpleperf and hiperf spell them.

use super::Kind;

/// By `config`. The first spelling is the one that `list` shows.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles", "ref-cpu-cycles"],
];

const SOFTWARE: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults", "page-faults-min"],
    &["major-faults", "page-faults-maj"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

pub(super) const CLOCKS: [u64; 2] = [0, 1];
/// Context switches, migrations and cgroup switches.
pub(super) const SCHEDULER_EVENTS: [u64; 3] = [3, 4, 11];

const CACHES: [&[&str]; 7] = [
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC", "ll"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];

/// The plural names all accesses, and the singular goes before `-misses`.
const OPERATIONS: [&[&str]; 3] = [
    &["loads", "load", "read"],
    &["stores", "store", "write"],
    &[
        "prefetches",
        "prefetch",
        "speculative-read",
        "speculative-load",
    ],
];

const RESULTS: [&[&str]; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];

/// ARMv8's common events: the number, hiperf's name, and Arm's own, which simpleperf uses.
const ARMV8: [(u64, &str, &str); 48] = [
    (0x00, "sw-incr", "sw-incr"),
    (0x01, "l1-icache-refill", "l1i-cache-refill"),
    (0x02, "l1-itlb-refill", "l1i-tlb-refill"),
    (0x03, "l1-dcache-refill", "l1d-cache-refill"),
    (0x04, "l1-dcache", "l1d-cache"),
    (0x05, "l1-dtlb-refill", "l1d-tlb-refill"),
    (0x06, "load-retired", "ld-retired"),
    (0x07, "store-retired", "st-retired"),
    (0x08, "instruction-retired", "inst-retired"),
    (0x09, "exception-taken", "exc-taken"),
    (0x0a, "exception-return", "exc-return"),
    (0x0b, "cid-write-retired", "cid-write-retired"),
    (0x0c, "pc-write-retired", "pc-write-retired"),
    (0x0d, "br-immed-retired", "br-immed-retired"),
    (0x0e, "br-return-retired", "br-return-retired"),
    (0x0f, "unaligned-ldst-retired", "unaligned-ldst-retired"),
    (0x10, "br-mis-pred", "br-mis-pred"),
    (0x11, "cpu-cycles", "cpu-cycles"),
    (0x12, "br-pred", "br-pred"),
    (0x13, "mem-access", "mem-access"),
    (0x14, "l1-icache", "l1i-cache"),
    (0x15, "l1-dcache-wb", "l1d-cache-wb"),
    (0x16, "l2-dcache", "l2d-cache"),
    (0x17, "l2-dcache-refill", "l2d-cache-refill"),
    (0x18, "l2-dcache-wb", "l2d-cache-wb"),
    (0x19, "bus-access", "bus-access"),
    (0x1a, "memory-error", "memory-error"),
    (0x1b, "inst-spec", "inst-spec"),
    (0x1c, "ttbr-write-retired", "ttbr-write-retired"),
    (0x1d, "bus-cycles", "bus-cycles"),
    (0x1f, "l1-dcache-allocate", "l1d-cache-allocate"),
    (0x20, "l2-dcache-allocate", "l2d-cache-allocate"),
    (0x21, "br-retired", "br-retired"),
    (0x22, "br-mis-pred-retired", "br-mis-pred-retired"),
    (0x23, "stall-frontend", "stall-frontend"),
    (0x24, "stall-backend", "stall-backend"),
    (0x25, "l1-dtlb", "l1d-tlb"),
    (0x26, "l1-itlb", "l1i-tlb"),
    (0x27, "l2-icache", "l2i-cache"),
    (0x28, "l2-icache-refill", "l2i-cache-refill"),
    (0x29, "l3-dcache-allocate", "l3d-cache-allocate"),
    (0x2a, "l3-dcache-refill", "l3d-cache-refill"),
    (0x2b, "l3-dcache", "l3d-cache"),
    (0x2c, "l3-dcache-wb", "l3d-cache-wb"),
    (0x2d, "l2-dtlb-refill", "l2d-tlb-refill"),
    (0x2e, "l2-itlb-refill", "l2i-tlb-refill"),
    (0x2f, "l2-dtlb", "l2d-tlb"),
    (0x30, "l2-itlb", "l2i-tlb"),
];

/// An event that the kernel knows by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generic {
    /// Hardware, software, cache or raw.
    pub kind: Kind,
    /// Its number within that kind.
    pub config: u64,
}

impl Generic {
    /// Looks up any spelling of a name, in any case, with `_` standing for `-`.
    ///
    /// The ARMv8 names are not included, since their numbers mean other events on other CPUs.
    pub fn named(name: &str) -> Option<Self> {
        let name = normalize(name);
        let in_table = |kind, table: &[&[&str]], prefix| {
            let config = position(table, name.strip_prefix(prefix).unwrap_or(&name))?;
            Some((kind, config))
        };
        let (kind, config) = in_table(Kind::Hardware, &HARDWARE, "hw-")
            .or_else(|| in_table(Kind::Software, &SOFTWARE, "sw-"))
            .or_else(|| Some((Kind::Cache, cache(&name)?)))
            .or_else(|| Some((Kind::Raw, raw(&name)?)))?;
        Some(Self { kind, config })
    }

    /// Its main spelling; none for a number that the kernel does not define.
    pub fn name(self) -> Option<String> {
        let row = |table: &[&'static [&'static str]], index: u64| {
            table.get(usize::try_from(index).ok()?).copied()
        };
        match self.kind {
            Kind::Hardware => Some(row(&HARDWARE, self.config)?[0].into()),
            Kind::Software => Some(row(&SOFTWARE, self.config)?[0].into()),
            Kind::Cache => {
                let cache = row(&CACHES, self.config & 0xff)?[0];
                let operation = row(&OPERATIONS, self.config >> 8 & 0xff)?;
                match self.config >> 16 {
                    0 => Some(format!("{cache}-{}", operation[0])),
                    1 => Some(format!("{cache}-{}-misses", operation[1])),
                    _ => None,
                }
            }
            Kind::Raw => Some(format!("r{:x}", self.config)),
            _ => None,
        }
    }

    /// One of ARMv8's common events, such as `raw-l1-dcache`.
    pub fn armv8(name: &str) -> Option<Self> {
        let name = normalize(name);
        let name = name.strip_prefix("raw-")?;
        let mut events = ARMV8.iter();
        let &(config, ..) = events.find(|(_, hiperf, arm)| name == *hiperf || name == *arm)?;
        let kind = Kind::Raw;
        Some(Self { kind, config })
    }
}

fn normalize(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

fn position(table: &[&[&str]], name: &str) -> Option<u64> {
    let matches = |spelling: &&str| spelling.eq_ignore_ascii_case(name);
    let index = table.iter().position(|row| row.iter().any(matches))?;
    Some(index as u64)
}

/// `CACHE[-OPERATION][-RESULT]`, which defaults to all reads.
fn cache(name: &str) -> Option<u64> {
    let name = name.strip_prefix("hw-cache-").unwrap_or(name);
    let (level, rest) = first_word(&CACHES, name)?;
    let (operation, rest) = first_word(&OPERATIONS, rest).unwrap_or((0, rest));
    let (result, rest) = first_word(&RESULTS, rest).unwrap_or((0, rest));
    rest.is_empty()
        .then_some(level | operation << 8 | result << 16)
}

/// The row of `table` that `name` starts with, and what follows it.
fn first_word<'a>(table: &[&[&str]], name: &'a str) -> Option<(u64, &'a str)> {
    let dashes = name.match_indices('-').map(|(end, _)| end);
    dashes.chain([name.len()]).find_map(|end| {
        let rest = name[end..].trim_start_matches('-');
        Some((position(table, &name[..end])?, rest))
    })
}

pub(super) fn raw(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}

/// Every generic event of this architecture: its main spelling, then the others.
pub(super) fn all() -> Vec<Vec<String>> {
    let spelled = |row: &&[&str]| row.iter().map(|&name| name.to_owned()).collect();
    let mut all: Vec<Vec<String>> = HARDWARE.iter().map(spelled).collect();
    for level in 0..CACHES.len() as u64 {
        for operation in 0..OPERATIONS.len() as u64 {
            let configs = [0, 1].map(|result| level | operation << 8 | result << 16);
            let kind = Kind::Cache;
            all.extend(configs.map(|config| Vec::from_iter(Generic { kind, config }.name())));
        }
    }
    if cfg!(target_arch = "aarch64") {
        for (_, hiperf, arm) in ARMV8 {
            let mut spellings = vec![format!("raw-{hiperf}"), format!("raw-{arm}")];
            spellings.dedup();
            all.push(spellings);
        }
    }
    all.extend(SOFTWARE.iter().map(spelled));
    all
}

//! What a symbolizer is given at its start.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// Where to look for names.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether to read debug info, for inlined calls, files and lines.
    pub lines: bool,
    /// Whether only functions matter, inlined or not, which is faster. Frames may then lack their
    /// files and lines, and the addresses that lie in no module share one location.
    pub functions_only: bool,
    /// A folder that is searched first, as if it were the root of the profiled machine.
    pub symfs: Option<PathBuf>,
    /// A copy of the profiled machine's `/proc/kallsyms`, or its `System.map`.
    pub kallsyms: Option<PathBuf>,
    /// debuginfod servers, separated by spaces. The default is `DEBUGINFOD_URLS`.
    pub debuginfod_urls: Option<String>,
    /// How long one download may take. The default is 5 s live and 120 s for a recording.
    pub debuginfod_time_limit: Option<Duration>,
    /// Whether to have a live JVM write its perf map when names are needed. That signals it once,
    /// through its attach mechanism, and waits for up to a second each time.
    pub ask_jvms: bool,
    /// About how much memory the symbols, unwind tables and debug info of all files may take. Beyond
    /// it, the least recently used are freed, and read again when needed. The default is 256 MB
    /// live, and no limit for a recording. With any other, less of what is decompressed is kept.
    pub max_file_bytes: Option<usize>,
    /// Lists the code of the loaded BPF programs, whose sizes kallsyms leaves out. The default lists none.
    pub bpf_functions: fn() -> Vec<Range<u64>>,
    /// Connects to the running kernel, which spares reading its list of symbols. The default does not.
    pub running_kernel: fn() -> Option<Box<dyn RunningKernel>>,
}

impl Default for Options {
    fn default() -> Self {
        let debuginfod_urls = std::env::var("DEBUGINFOD_URLS").ok();
        Self {
            lines: true,
            functions_only: false,
            symfs: None,
            kallsyms: None,
            debuginfod_urls,
            debuginfod_time_limit: None,
            ask_jvms: false,
            max_file_bytes: None,
            bpf_functions: Vec::new,
            running_kernel: || None,
        }
    }
}

/// What a recording says about where and when it was made.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    /// The machine's `/proc/sys/kernel/random/boot_id` at the time. Without it, a recording counts
    /// as from this boot if the kernel has the same build id and address.
    pub boot_id: Option<String>,
    /// When it ended. A file recorded by its inode alone is not used if it has changed since.
    pub ended: Option<SystemTime>,
}

/// Asks the running kernel about its symbols, as a BPF program can.
pub trait RunningKernel: Send + Sync {
    /// The address of the symbol `name`, as `kallsyms_lookup_name` gives it.
    fn address_of(&mut self, name: &str) -> Option<u64>;

    /// What printk's `%pS` makes of `address`, such as `ext4_map_blocks+0x10/0x5c0 [ext4]`.
    fn describe(&mut self, address: u64) -> Option<String>;
}

//! The entry point, and what it is told about tasks.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::debuginfod::Debuginfod;
use crate::embedded::{Embedded, Exporter};
use crate::files::Files;
use crate::interpreted::InterpretedFrames;
use crate::kernel::{self, Kernel};
use crate::listed::ListedBuilds;
use crate::modules::Modules;
use crate::naming::Names;
use crate::process::Processes;
use crate::procfs;
use crate::stack::Recent;
use crate::warning::Warnings;
use crate::{BuildId, Change, JitProcesses, Mapping, Options, Recording, Task, Warning};

/// A live symbolizer closes a file that no stack has touched for this long, or up to twice that.
const IDLE_NS: u64 = 300_000_000_000;
const MAX_LIVE_FILE_BYTES: usize = 256 << 20;

/// Follows processes, and turns their addresses into frames. See the [crate's example](crate).
///
/// Calls that take a `time_ns` must come in time order, [`expect`](Self::expect) and
/// [`distrust`](Self::distrust) apart. For a live symbolizer, that is the time of [`now_ns`](crate::now_ns).
pub struct Symbolizer {
    pub(crate) files: Files,
    pub(crate) processes: Processes,
    pub(crate) kernel: Kernel,
    pub(crate) modules: Modules,
    pub(crate) recent: Recent,
    pub(crate) names: Names,
    pub(crate) embedded: Embedded,
    pub(crate) interpreted: InterpretedFrames,
    pub(crate) exporter: Exporter,
    pub(crate) recording: Recording,
    pub(crate) listed: ListedBuilds,
    #[cfg(feature = "unwind")]
    pub(crate) walks: crate::walk::Walks,
    /// Whether a recording has this machine's name, and was written since it booted.
    pub(crate) is_from_this_host: bool,
    pub(crate) created: SystemTime,
    idle_checked_ns: u64,
}

impl Symbolizer {
    /// For this machine, now. It reads `/proc` for what it is not told, and its memory is bounded.
    pub fn live(options: Options) -> Self {
        Self::new(options, None)
    }

    /// For a recording. It uses a local file only if that is provably the recorded one.
    pub fn recorded(options: Options, recording: Recording) -> Self {
        Self::new(options, Some(recording))
    }

    fn new(options: Options, recording: Option<Recording>) -> Self {
        let live = recording.is_none();
        let recording = recording.unwrap_or_default();
        let same_boot = recording.boot_id.as_ref().map(|recorded| {
            let local = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
            local.is_ok_and(|local| local.trim() == recorded.trim())
        });
        let time_limit = options
            .debuginfod_time_limit
            .unwrap_or(Duration::from_secs(if live { 5 } else { 120 }));
        let kernel = Kernel::new(live, same_boot, &options);
        let warnings = Warnings::default();
        if let Some(symfs) = options.symfs.as_ref().filter(|symfs| !symfs.is_dir()) {
            warnings.ignored(symfs, "it is not a folder");
        }
        let home = std::env::var_os("HOME").filter(|_| !live);
        Self {
            files: Files {
                live,
                lines: options.lines,
                functions_only: options.functions_only,
                saves_memory: options.max_file_bytes.is_some(),
                asks_jvms: live && options.ask_jvms,
                symfs: options.symfs,
                build_id_cache: home.map(|home| Path::new(&home).join(".debug")),
                debuginfod: options
                    .debuginfod_urls
                    .map(|urls| Debuginfod::new(urls, time_limit)),
                warnings,
            },
            processes: Processes::new(live),
            kernel,
            recent: Default::default(),
            modules: Modules::new(
                options
                    .max_file_bytes
                    .or(live.then_some(MAX_LIVE_FILE_BYTES)),
            ),
            names: Names::default(),
            embedded: Embedded::default(),
            interpreted: InterpretedFrames::default(),
            exporter: Exporter::default(),
            recording,
            listed: ListedBuilds::default(),
            #[cfg(feature = "unwind")]
            walks: Default::default(),
            is_from_this_host: false,
            created: SystemTime::now(),
            idle_checked_ns: 0,
        }
    }

    /// `parent` started the thread or process `child`.
    pub fn fork(&mut self, parent: Task, child: Task, time_ns: u64) {
        self.recent.forget(child.pid);
        self.processes.fork(parent, child, time_ns);
    }

    /// The process began a new program. Its mappings and its name follow.
    pub fn exec(&mut self, task: Task, time_ns: u64) {
        self.recent.forget(task.pid);
        self.processes.exec(task, time_ns);
    }

    /// The thread has a new name.
    pub fn rename(&mut self, task: Task, name: &[u8], time_ns: u64) {
        self.processes.rename(task, name, time_ns);
    }

    /// The process mapped executable memory, which replaces whatever was there.
    pub fn map(&mut self, task: Task, mapping: Mapping, time_ns: u64) {
        self.recent.forget(task.pid);
        self.listed.note(&mapping);
        self.processes.map(task, mapping, time_ns);
    }

    /// The thread exited. It can still be resolved until several hundred others have.
    pub fn exit(&mut self, task: Task, time_ns: u64) {
        self.processes.exit(task, time_ns);
        if self.files.live && time_ns.saturating_sub(self.idle_checked_ns) > IDLE_NS {
            self.idle_checked_ns = time_ns;
            self.modules.close_idle();
        }
    }

    /// A recording says where the kernel's image (`[kernel.kallsyms]_text`) or a module was.
    pub fn map_kernel(&mut self, mapping: Mapping) {
        self.kernel.map(mapping);
    }

    /// The kernel loaded a BPF program or a trampoline.
    pub fn load_kernel_symbol(&mut self, range: Range<u64>, name: &[u8]) {
        self.kernel.load_program(range, Some(name));
    }

    /// The kernel unloaded the code in `range`.
    pub fn unload_kernel_symbol(&mut self, range: Range<u64>) {
        self.kernel.load_program(range, None);
    }

    /// A recording was made on the machine of this name. If that is ours, its perf maps are used.
    pub fn set_host_name(&mut self, name: &str) {
        let ours = std::fs::read_to_string("/proc/sys/kernel/hostname");
        let since_boot = self
            .recording
            .ended
            .is_none_or(|it| Some(it) > procfs::boot_time());
        self.is_from_this_host = since_boot && ours.is_ok_and(|ours| ours.trim() == name);
    }

    /// A recording's table of build ids has this entry. Give them all before the first stack.
    pub fn set_build_id(&mut self, path: &Path, id: BuildId) {
        if path
            .as_os_str()
            .as_encoded_bytes()
            .starts_with(kernel::IMAGE.as_bytes())
        {
            self.kernel.build_id = Some(id);
        } else {
            self.listed.add(path, id);
        }
    }

    /// The files that stacks have touched, for a recording's table of build ids.
    pub fn build_ids(&self) -> impl Iterator<Item = (&Path, BuildId)> {
        self.modules
            .files()
            .filter_map(|file| Some((&*file.wanted.path, file.build_id()?)))
    }

    /// Reads now what only `/proc` can tell about `task`: its name, and with `mappings` those.
    ///
    /// Call it as soon as a sample is seen, then [`expect`](Self::expect) every change up to this
    /// moment, and only then resolve the sample.
    pub fn prepare(&mut self, task: Task, mappings: bool) {
        self.processes.prepare(task, mappings);
    }

    /// For a thread that sees mappings before this symbolizer does, while it [exports](Self::export).
    pub fn jit_processes(&self) -> JitProcesses {
        self.processes.jit_processes.clone()
    }

    /// Announces a change ahead of its turn, so that what `/proc` shows after it is not used for a
    /// sample from before it.
    pub fn expect(&mut self, task: Task, change: Change, time_ns: u64) {
        self.recent.forget(task.pid);
        self.processes.expect(task, change, time_ns);
    }

    /// Records of changes before `until_ns` were lost. Earlier samples get no user frames' names, and
    /// for later ones every process is read from `/proc` again.
    pub fn distrust(&mut self, until_ns: u64) {
        self.recent = Recent::default();
        self.processes.distrust(until_ns);
        self.kernel.distrust();
    }

    /// Records before `time_ns` were lost, but perhaps only samples. A process loses the mappings that
    /// it had by then once it is seen to replace its code, or to run code that no record told of.
    pub fn suspect_loss(&mut self, time_ns: u64) {
        self.recent = Recent::default();
        self.processes.suspect_loss(time_ns);
    }

    /// The thread's name at `time_ns`. Bytes that are not UTF-8 become U+FFFD.
    pub fn thread_name(&mut self, task: Task, time_ns: u64) -> Option<&Arc<str>> {
        self.processes.name(task, time_ns)
    }

    /// The path of a live thread's cgroup, at most 0.2 s out of date.
    pub fn cgroup(&mut self, task: Task, time_ns: u64) -> Option<&Arc<str>> {
        self.processes.cgroup(task, time_ns)
    }

    /// The warnings that have arisen since the last call.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        self.files.warnings.take()
    }
}

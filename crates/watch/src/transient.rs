//! Finds the programs that came and went without a hit, so that their mappings need not be noted.
//!
//! While the condition is false, the side band is read in large batches. On a machine that builds
//! or runs scripts, most of a batch is the mappings of programs that are already over.

use perfring::Record;
use rustc_hash::FxHashMap;

/// Forgetting only costs the saving.
const MAX_PROCESSES: usize = 8192;

/// What has been previewed about one pid, in any order.
#[derive(Clone, Copy, Debug, Default)]
struct Life {
    exec_ns: Option<u64>,
    exit_ns: Option<u64>,
    /// Whether it was sampled, had threads or children that its mappings live on in, or was
    /// several programs in turn.
    matters: bool,
}

#[derive(Debug, Default)]
pub(super) struct Transients(FxHashMap<u32, Life>);

impl Transients {
    pub fn preview(&mut self, record: &Record<'_>, time_ns: u64) {
        match *record {
            Record::Comm(comm) if comm.is_exec => {
                let life = self.life(comm.pid);
                life.matters |= life.exec_ns.replace(time_ns).is_some();
            }
            Record::Exit(exit) => {
                let life = self.life(exit.pid);
                life.matters |= life.exit_ns.replace(time_ns).is_some();
            }
            Record::Fork(fork) => self.life(fork.parent_pid).matters = true,
            Record::Sample(sample) => self.life(sample.pid().unwrap_or(0)).matters = true,
            Record::Lost { .. } => self.0.values_mut().for_each(|life| life.matters = true),
            _ => {}
        }
    }

    fn life(&mut self, pid: u32) -> &mut Life {
        self.0.entry(pid).or_default()
    }

    /// Whether `record`, whose turn has come, can be passed over.
    pub fn is_needless(&mut self, record: &Record<'_>, time_ns: u64) -> bool {
        match *record {
            Record::Mmap(map) => self.0.get(&map.pid).is_some_and(|life| {
                let span = life.exec_ns.zip(life.exit_ns).filter(|_| !life.matters);
                span.is_some_and(|(exec_ns, exit_ns)| (exec_ns..=exit_ns).contains(&time_ns))
            }),
            Record::Exit(exit) => {
                // A later life of the pid may have been previewed, and must not be half forgotten.
                let is_last =
                    |life: &Life| life.exit_ns == Some(time_ns) && life.exec_ns <= Some(time_ns);
                if self.0.get(&exit.pid).is_some_and(is_last) {
                    self.0.remove(&exit.pid);
                }
                if self.0.len() > MAX_PROCESSES {
                    self.0.clear();
                }
                false
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use perfring::{Comm, CpuMode, FileId, Mmap, Task};

    use super::*;

    fn is_needless(others: &[(u64, Record<'_>)]) -> bool {
        let mapping = Record::Mmap(Mmap {
            mode: CpuMode::User,
            pid: 7,
            tid: 7,
            start: 0,
            len: 1,
            file_offset: 0,
            file: FileId::Unknown,
            executable: true,
            protection: 0,
            flags: 0,
            path: b"/bin/true",
        });
        let mut transients = Transients::default();
        others
            .iter()
            .for_each(|(time_ns, record)| transients.preview(record, *time_ns));
        transients.is_needless(&mapping, 20)
    }

    #[test]
    fn only_a_childless_program_that_has_ended_is_passed_over() {
        let exec = Record::Comm(Comm {
            pid: 7,
            tid: 7,
            name: b"true",
            is_exec: true,
        });
        let task = |pid, parent_pid| Task {
            pid,
            parent_pid,
            tid: pid,
            parent_tid: parent_pid,
            time_ns: 0,
            is_synthetic: false,
        };
        let (exit, child) = (Record::Exit(task(7, 1)), Record::Fork(task(8, 7)));
        assert!(is_needless(&[(30, exit), (10, exec)]));
        assert!(!is_needless(&[(10, exec)]));
        assert!(!is_needless(&[(30, exit)]));
        assert!(!is_needless(&[(10, exec), (25, child), (30, exit)]));
        assert!(!is_needless(&[(5, exit), (10, exec)]), "the pid was reused");
        assert!(!is_needless(&[(10, exec), (30, exit), (40, exec)]));
    }
}

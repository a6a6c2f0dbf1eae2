//! Finds the running descendants of processes and threads.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use evspec::explain::task_status;

use super::procfs::{Thread, other_processes, thread_count};

/// Up to this many threads are asked for their children, however few processes there are.
const FEW_THREADS: usize = 64;
/// `init` and `kthreadd`, whose children are most of a machine's processes.
const LARGE_FAMILIES: [u32; 2] = [1, 2];

/// Who started whom. A second search asks only the processes that are new, so keep it no longer
/// than a pid takes to be used again.
#[derive(Debug, Default)]
pub(super) struct FamilyTree {
    known: HashSet<u32>,
    children: HashMap<u32, Vec<u32>>,
}

impl FamilyTree {
    /// `roots`, and the descendants of those and of `threads`. This process and its own are left
    /// out, unless it is a root.
    pub fn with_descendants(&mut self, roots: &[u32], threads: &[Thread]) -> BTreeSet<u32> {
        let asks_processes = self.update_if_quicker(roots);
        let own_pid = std::process::id();
        let mut found = BTreeSet::new();
        let mut unvisited = roots.to_vec();
        unvisited.extend(threads.iter().flat_map(|thread| thread.children()));
        while let Some(pid) = unvisited.pop() {
            let is_left_out = pid == own_pid && !roots.contains(&pid);
            if is_left_out || !found.insert(pid) {
                continue;
            }
            match asks_processes {
                true => unvisited.extend(self.children.get(&pid).into_iter().flatten()),
                false => unvisited.extend(Thread::of_process(pid).flat_map(Thread::children)),
            }
        }
        found
    }

    /// Each thread lists its own children, given CONFIG_PROC_CHILDREN. Asking every process for its
    /// parent needs none, and is quicker where the roots have more threads than there are processes.
    /// Returns whether the processes were asked.
    fn update_if_quicker(&mut self, roots: &[u32]) -> bool {
        let threads = match Path::new("/proc/thread-self/children").exists() {
            true => roots.iter().copied().map(thread_count).sum(),
            false => usize::MAX,
        };
        if threads <= FEW_THREADS {
            return false;
        }
        if self.known.is_empty() {
            for pid in LARGE_FAMILIES {
                for child in (Thread { pid, tid: pid }).children() {
                    self.add(pid, child);
                }
            }
        }
        let unknown = Vec::from_iter(other_processes().filter(|pid| !self.known.contains(pid)));
        let is_quicker = unknown.len() < threads;
        if is_quicker {
            self.ask(unknown);
        }
        is_quicker
    }

    fn ask(&mut self, pids: impl IntoIterator<Item = u32>) {
        for pid in pids {
            if let Some(parent) = task_status(pid, "PPid:").and_then(|it| it.parse().ok()) {
                self.add(parent, pid);
            }
        }
    }

    fn add(&mut self, parent: u32, child: u32) {
        self.known.insert(child);
        self.children.entry(parent).or_default().push(child);
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Child, Command};
    use std::sync::RwLock;

    use super::*;

    struct Sleeper(Child);

    impl Sleeper {
        fn start() -> Self {
            Self(Command::new("sleep").arg("100").spawn().unwrap())
        }
    }

    impl Drop for Sleeper {
        fn drop(&mut self) {
            self.0.kill().unwrap();
            self.0.wait().unwrap();
        }
    }

    #[test]
    fn children_are_found_without_the_kernels_lists() {
        let child = Sleeper::start();
        let mut tree = FamilyTree::default();
        tree.ask(other_processes());
        assert!(tree.children[&std::process::id()].contains(&child.0.id()));
    }

    #[test]
    fn a_second_search_among_many_threads_finds_the_old_child_and_the_new_one() {
        let own_pid = std::process::id();
        let gate = RwLock::new(());
        std::thread::scope(|scope| {
            let _closed = gate.write().unwrap();
            for _ in 0..2 * FEW_THREADS {
                scope.spawn(|| drop(gate.read()));
            }
            assert!(thread_count(own_pid) > 2 * FEW_THREADS);
            let mut tree = FamilyTree::default();
            let old = Sleeper::start();
            assert!(tree.with_descendants(&[own_pid], &[]).contains(&old.0.id()));
            let new = Sleeper::start();
            let found = tree.with_descendants(&[own_pid], &[]);
            assert!(found.contains(&old.0.id()) && found.contains(&new.0.id()));
        });
    }
}

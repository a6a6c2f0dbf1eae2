//! What tests of waiting need from the machine.

use std::fs;
use std::path::{Path, PathBuf};

/// A cgroup with a CPU quota, under v1 or v2. Dropping it moves its processes out, and removes it.
pub struct CpuQuota(PathBuf);

impl CpuQuota {
    /// Gives the process this much of each 100 ms.
    pub fn of_process(pid: u32, microseconds: u32) -> Self {
        let v1 = Path::new("/sys/fs/cgroup/cpu");
        let (root, limit) = match v1.exists() {
            true => (v1, "cpu.cfs_quota_us"),
            false => (Path::new("/sys/fs/cgroup"), "cpu.max"),
        };
        let quota = Self(root.join(format!("perfwhen-quota-{pid}")));
        fs::create_dir(&quota.0).expect("a cgroup");
        fs::write(quota.0.join(limit), microseconds.to_string()).expect("a quota");
        fs::write(quota.0.join("cgroup.procs"), pid.to_string()).expect("the process joins");
        quota
    }
}

impl Drop for CpuQuota {
    fn drop(&mut self) {
        let members = fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
        for pid in members.lines() {
            let _ = fs::write(self.0.with_file_name("cgroup.procs"), pid);
        }
        let _ = fs::remove_dir(&self.0);
    }
}

/// Whether writing to `folder` waits for storage.
pub fn is_on_a_disk(folder: &Path) -> bool {
    const TMPFS_MAGIC: u32 = 0x0102_1994;
    rustix::fs::statfs(folder).is_ok_and(|status| status.f_type as u32 != TMPFS_MAGIC)
}

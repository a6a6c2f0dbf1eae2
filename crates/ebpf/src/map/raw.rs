//! A map of any kind, with its memory where this process shares that.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use memmap2::{MmapOptions, MmapRaw};

use crate::Error;
use crate::sys::{self, MapShape};

pub(crate) const HASH: u32 = 1;
pub(crate) const ARRAY: u32 = 2;
pub(crate) const PROG_ARRAY: u32 = 3;
pub(crate) const PERF_EVENT_ARRAY: u32 = 4;
pub(crate) const LRU_HASH: u32 = 9;
pub(crate) const RINGBUF: u32 = 27;
pub(crate) const TASK_STORAGE: u32 = 29;

pub(crate) const NO_PREALLOCATION: u32 = 1;
pub(crate) const READ_ONLY: u32 = 1 << 7;
pub(crate) const MAPPABLE: u32 = 1 << 10;

/// How many tasks a simulated task storage has room for.
const SIMULATED_TASKS: usize = 1024;

/// Where maps live and programs run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// The running kernel.
    Kernel,
    /// This process, for tests: see the feature `simulate`.
    Simulation,
}

#[derive(Debug)]
pub(crate) struct RawMap {
    pub shape: MapShape,
    pub kernel: Option<sys::Map>,
    memory: OnceLock<MmapRaw>,
    /// For a simulated map with keys, the key of each entry that is in use.
    pub keys: std::sync::Mutex<Vec<Option<u64>>>,
}

impl RawMap {
    pub fn create(host: Host, name: &str, shape: MapShape) -> Result<Arc<Self>, Error> {
        let map = Self::unshared(host, name, shape)?;
        if host == Host::Simulation || shape.flags & MAPPABLE != 0 {
            map.share()?;
        }
        Ok(map)
    }

    pub fn unshared(host: Host, name: &str, mut shape: MapShape) -> Result<Arc<Self>, Error> {
        let types = (shape.map_type == TASK_STORAGE).then(|| storage_types(shape.value_bytes));
        let kernel =
            (host == Host::Kernel).then(|| sys::Map::create(name, shape, types.as_deref()));
        let kernel = kernel
            .transpose()
            .map_err(Error::during("create a BPF map"))?;
        if types.is_some() {
            shape.entries = SIMULATED_TASKS;
        }
        Ok(Arc::new(Self {
            shape,
            kernel,
            memory: OnceLock::new(),
            keys: Default::default(),
        }))
    }

    /// Maps the values into this process, unless they are there already.
    pub fn share(&self) -> Result<(), Error> {
        if self.memory.get().is_none() {
            let mut options = MmapOptions::new();
            options.len(self.shape.value_bytes.saturating_mul(self.shape.entries));
            let memory = match &self.kernel {
                Some(map) => options.map_raw(&map.fd),
                None => options.map_anon().map(MmapRaw::from),
            };
            let memory = memory.map_err(Error::during("map a BPF map's memory"))?;
            self.memory.get_or_init(|| memory);
        }
        Ok(())
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.kernel.as_ref().map(|map| map.fd.as_raw_fd())
    }

    /// The words of one value, in a map whose memory is shared.
    pub fn entry(&self, index: usize) -> &[AtomicU64] {
        let memory = self.memory.get().expect("the map is shared");
        // SAFETY: the mapping is page-aligned and writable, cannot shrink, and lives as long as
        // `self`. Programs write to it at any time, which atomics allow.
        let all = unsafe { std::slice::from_raw_parts(memory.as_ptr().cast(), memory.len() / 8) };
        let words = self.shape.value_bytes / 8;
        &all[index * words..][..words]
    }

    pub fn entry_address(&self, index: usize) -> u64 {
        self.entry(index).as_ptr().expose_provenance() as u64
    }

    /// The entry that has `key`, in a simulated map.
    pub fn find(&self, key: Option<u64>) -> Option<usize> {
        self.keys.lock().ok()?.iter().position(|it| *it == key)
    }
}

/// Task storage insists on BTF: an `int` as its key, and here an array of them as its value.
fn storage_types(value_bytes: usize) -> Vec<u8> {
    sys::types_after_int(&[0, 3 << 24, 0, 1, 1, value_bytes as u32 / 4], b"")
}

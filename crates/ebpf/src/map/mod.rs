//! Maps, each with its operations for user space and for a program.

mod bell;
mod overwrite;
mod programs;
pub(crate) mod raw;

use std::io::ErrorKind;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use self::bell::Bell;
pub use self::overwrite::OverwriteRings;
pub use self::programs::ProgramSlot;
pub use self::raw::Host;
pub(crate) use self::raw::RawMap;
use crate::compile::Source;
use crate::sys::MapShape;
use crate::{Block, Builder, Error, Helper, Int, KernelStruct, Place, Record, Span, Value, Var};

fn shape(map_type: u32, flags: u32, value_bytes: usize, entries: usize) -> MapShape {
    let is_hash = matches!(map_type, raw::HASH | raw::LRU_HASH);
    MapShape {
        map_type,
        flags,
        key_bytes: if is_hash { 8 } else { 4 },
        value_bytes,
        entries,
    }
}

fn handle(code: &mut Builder<'_>, map: &Arc<RawMap>) -> Int {
    Source::Map(code.use_map(map)).into()
}

/// Calls a helper that takes a map, a pointer to a key, and `rest`.
fn keyed(
    code: &mut Builder<'_>,
    helper: Helper,
    map: &Arc<RawMap>,
    key: Int,
    rest: Option<[Int; 2]>,
) -> Var {
    code.with_word(|code, word| {
        code.set(word.part(0, map.shape.key_bytes as u32), key);
        let map = handle(code, map);
        match rest {
            Some([value, flags]) => code.call(helper, [map, word.address(), value, flags]),
            None => code.call(helper, [map, word.address()]),
        }
    })
}

fn unless_null<R: Record<Word = Place>>(code: &mut Builder<'_>, pointer: Var, missing: Block) -> R {
    code.leave_if(pointer.is_zero(), missing);
    pointer.at(0).record()
}

fn one_value(code: &mut Builder<'_>, map: &Arc<RawMap>) -> Place {
    let index = code.use_map(map);
    code.keep(Source::MapValue(index)).at(0)
}

/// Records by index, zeroed at first, in memory that this process shares.
///
/// It is only ever read through the mapping, because the kernel skips a perf event's program on a
/// CPU that is inside a map operation of bpf(2).
#[derive(Debug)]
pub struct Array<R>(Arc<RawMap>, PhantomData<R>);

impl<R: Record<Word = u64>> Array<R> {
    /// Creates `entries` records.
    pub fn new(host: Host, name: &str, entries: usize) -> Result<Self, Error> {
        Self::with_tail(host, name, entries, 0)
    }

    /// The same with `tail_words` more after each record. Entries share no cache line.
    pub fn with_tail(
        host: Host,
        name: &str,
        entries: usize,
        tail_words: usize,
    ) -> Result<Self, Error> {
        let shape = Self::shape(entries, tail_words);
        RawMap::create(host, name, shape).map(|map| Self(map, PhantomData))
    }

    /// Creates `entries` records that take none of this process's memory. It must not read them
    /// before [`share`](Self::share).
    pub fn unshared(name: &str, entries: usize) -> Result<Self, Error> {
        let shape = Self::shape(entries, 0);
        RawMap::unshared(Host::Kernel, name, shape).map(|map| Self(map, PhantomData))
    }

    /// Maps the records into this process, unless they are there already.
    pub fn share(&self) -> Result<(), Error> {
        self.0.share()
    }

    fn shape(entries: usize, tail_words: usize) -> MapShape {
        let bytes = (8 * (R::WORDS + tail_words)).next_multiple_of(128);
        shape(raw::ARRAY, raw::MAPPABLE, bytes, entries)
    }

    /// How many records there are.
    pub fn entries(&self) -> usize {
        self.0.shape.entries
    }

    /// A record's own memory.
    pub fn shared(&self, index: usize) -> R::With<&AtomicU64> {
        let mut words = self.0.entry(index).iter();
        Record::build(&mut || words.next().expect("an entry holds its record"))
    }

    /// The words after a record.
    pub fn tail(&self, index: usize) -> &[AtomicU64] {
        &self.0.entry(index)[R::WORDS..]
    }

    /// A copy of a record, each word of which is whole.
    pub fn read(&self, index: usize) -> R {
        copy_of(self.0.entry(index))
    }

    /// In a program: the record of an array that has only one.
    pub fn first(&self, code: &mut Builder<'_>) -> R::With<Place> {
        one_value(code, &self.0).record()
    }

    /// In a program: a record. If the index is too large, the program returns 0.
    pub fn get(&self, code: &mut Builder<'_>, index: impl Into<Int>) -> R::With<Place> {
        let pointer = keyed(code, Helper::MapLookupElem, &self.0, index.into(), None);
        code.exit_if(pointer.is_zero());
        pointer.at(0).record()
    }
}

fn copy_of<R: Record<Word = u64>>(words: &[AtomicU64]) -> R {
    let mut words = words.iter();
    R::build(&mut || words.next().map_or(0, |word| word.load(Relaxed)))
}

/// Records by a 64-bit key. Its memory is all allocated at the start, so any program may use it.
#[derive(Debug)]
pub struct HashMap<R>(Arc<RawMap>, PhantomData<R>);

impl<R: Record<Word = u64>> HashMap<R> {
    /// A map that takes no new key while it has `entries`.
    pub fn new(host: Host, name: &str, entries: usize) -> Result<Self, Error> {
        let shape = shape(raw::HASH, 0, 8 * R::WORDS, entries);
        RawMap::create(host, name, shape).map(|map| Self(map, PhantomData))
    }

    /// A map whose entries take memory only while they are in use. A tracing program may add to it
    /// from Linux 6.1.
    pub fn growing(host: Host, name: &str, entries: usize) -> Result<Self, Error> {
        let shape = shape(raw::HASH, raw::NO_PREALLOCATION, 8 * R::WORDS, entries);
        RawMap::create(host, name, shape).map(|map| Self(map, PhantomData))
    }

    /// Gives `key` a record in the running kernel.
    pub fn write(&self, key: u64, value: R) -> Result<(), Error> {
        let map = self.0.kernel.as_ref().expect("the map is the kernel's");
        let mut bytes: Vec<_> = value
            .words()
            .into_iter()
            .flat_map(u64::to_ne_bytes)
            .collect();
        let written = map.update(&key.to_ne_bytes(), Some(&mut bytes));
        written.map_err(Error::during("fill a BPF map"))
    }

    /// A map that makes room by forgetting the keys that were used least recently.
    pub fn evicting(host: Host, name: &str, entries: usize) -> Result<Self, Error> {
        let shape = shape(raw::LRU_HASH, 0, 8 * R::WORDS, entries);
        RawMap::create(host, name, shape).map(|map| Self(map, PhantomData))
    }

    /// A copy of a record. While it is made, this CPU runs no perf event's program.
    pub fn read(&self, key: u64) -> Option<R> {
        match &self.0.kernel {
            Some(map) => R::from_bytes(&map.lookup(&key.to_ne_bytes()).ok()?),
            None => Some(copy_of(self.0.entry(self.0.find(Some(key))?))),
        }
    }

    /// In a program: the record of `key`. If there is none, it leaves `missing`.
    pub fn get(
        &self,
        code: &mut Builder<'_>,
        key: impl Into<Int>,
        missing: Block,
    ) -> R::With<Place> {
        let pointer = keyed(code, Helper::MapLookupElem, &self.0, key.into(), None);
        unless_null(code, pointer, missing)
    }

    /// In a program: gives `key` a copy of `value`. The result is 0 unless the map is full.
    pub fn insert(
        &self,
        code: &mut Builder<'_>,
        key: impl Into<Int>,
        value: R::With<Place>,
    ) -> Var {
        let rest = [Span::from(value).first.address(), 0.into()];
        keyed(code, Helper::MapUpdateElem, &self.0, key.into(), Some(rest))
    }

    /// In a program: forgets `key`.
    pub fn remove(&self, code: &mut Builder<'_>, key: impl Into<Int>) {
        keyed(code, Helper::MapDeleteElem, &self.0, key.into(), None);
    }
}

/// A record for each task, which the kernel frees with the task. From Linux 5.11.
#[derive(Debug)]
pub struct TaskStorage<R>(Arc<RawMap>, PhantomData<R>);

impl<R: Record<Word = u64>> TaskStorage<R> {
    /// Creates it, with no task's record yet.
    pub fn new(host: Host, name: &str) -> Result<Self, Error> {
        let shape = shape(raw::TASK_STORAGE, raw::NO_PREALLOCATION, 8 * R::WORDS, 0);
        RawMap::create(host, name, shape).map(|map| Self(map, PhantomData))
    }

    /// In a program: the record of a typed task. If there is none, it leaves `missing`.
    pub fn get(
        &self,
        code: &mut Builder<'_>,
        task: KernelStruct,
        missing: Block,
    ) -> R::With<Place> {
        self.find(code, task, 0, missing)
    }

    /// The same, but a missing record is made, zeroed, if there is memory for it.
    ///
    /// Before Linux 6.4 that takes a sleeping lock on a real-time kernel, so it must not happen
    /// under the scheduler's locks there.
    pub fn get_or_create(
        &self,
        code: &mut Builder<'_>,
        task: KernelStruct,
        missing: Block,
    ) -> R::With<Place> {
        self.find(code, task, 1, missing)
    }

    fn find(
        &self,
        code: &mut Builder<'_>,
        task: KernelStruct,
        flags: u32,
        missing: Block,
    ) -> R::With<Place> {
        let arguments = [
            handle(code, &self.0),
            task.address.into(),
            0.into(),
            flags.into(),
        ];
        let pointer = code.call(Helper::TaskStorageGet, arguments);
        unless_null(code, pointer, missing)
    }
}

/// Bytes that nobody can change, as the verifier demands of a format string.
#[derive(Debug)]
pub struct Constant(Arc<RawMap>);

impl Constant {
    /// Gives `bytes` to the running kernel.
    pub fn new(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let shape = shape(raw::ARRAY, raw::READ_ONLY, bytes.len(), 1);
        let map = RawMap::create(Host::Kernel, name, shape)?;
        if let Some(kernel) = &map.kernel {
            let filled = kernel.update(&[0; 4], Some(&mut bytes.to_vec()));
            filled
                .and_then(|()| kernel.freeze())
                .map_err(Error::during("fill a BPF map"))?;
        }
        Ok(Self(map))
    }

    /// In a program: a pointer to the bytes.
    pub fn address(&self, code: &mut Builder<'_>) -> Int {
        one_value(code, &self.0).address()
    }
}

/// Perf events by index, for a program to read or to write to.
///
/// An entry keeps its event open. Dropping this and the [`Code`](crate::Code) that uses it empties
/// the array, even if a loaded program still uses it.
#[derive(Debug)]
pub struct PerfEventArray(Arc<RawMap>);

impl PerfEventArray {
    /// Creates `entries` empty entries.
    pub fn new(host: Host, name: &str, entries: usize) -> Result<Self, Error> {
        RawMap::create(host, name, shape(raw::PERF_EVENT_ARRAY, 0, 4, entries)).map(Self)
    }

    /// Puts `event` at `index`, in place of what was there.
    pub fn set(&self, index: usize, event: impl AsFd) -> Result<(), Error> {
        self.update(index, Some(&mut event.as_fd().as_raw_fd().to_ne_bytes()))
    }

    /// Empties the entry at `index`, unless it is empty already.
    pub fn remove(&self, index: usize) -> Result<(), Error> {
        self.update(index, None)
    }

    fn update(&self, index: usize, value: Option<&mut [u8]>) -> Result<(), Error> {
        let key = u32::try_from(index).unwrap_or(u32::MAX).to_ne_bytes();
        match self.0.kernel.as_ref().map(|map| map.update(&key, value)) {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
                Err(Error::during("change the events in a BPF map")(error))
            }
            _ => Ok(()),
        }
    }

    /// In a program: an event's count, which is negative if it cannot be read.
    pub fn count(&self, code: &mut Builder<'_>, index: impl Into<Int>) -> Var {
        let arguments = [handle(code, &self.0), index.into()];
        code.call(Helper::PerfEventRead, arguments)
    }

    /// In a program: writes a sample of a `bpf-output` event. The result is 0 if it fitted.
    pub fn output(
        &self,
        code: &mut Builder<'_>,
        index: impl Into<Int>,
        payload: impl Into<Span>,
    ) -> Var {
        let payload = payload.into();
        self.output_bytes(code, index, payload.first, payload.bytes())
    }

    /// The same for a number of `bytes` from `first` on, whose bounds the verifier can see.
    pub fn output_bytes(
        &self,
        code: &mut Builder<'_>,
        index: impl Into<Int>,
        first: Place,
        bytes: impl Into<Int>,
    ) -> Var {
        let arguments = [
            code.context().into(),
            handle(code, &self.0),
            index.into(),
            first.address(),
            bytes.into(),
        ];
        code.call(Helper::PerfEventOutput, arguments)
    }
}

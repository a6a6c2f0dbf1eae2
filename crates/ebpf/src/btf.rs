//! Finds layouts and variables in the kernel's type information (BTF).
//!
//! Where the kernel's own copy cannot be mapped, loading keeps only as much as its [`Detail`] asks for.
//! A question scans the types.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Mutex;
use std::{fs, io};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u16 = 0xeb9f;
const FILE_HEADER: u32 = 24;
const TYPE_HEADER: usize = 12;
/// More typedefs and qualifiers in a row than this must be a cycle.
const MAX_ALIASES: usize = 32;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

/// Why a question has no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel offers no BTF.
    #[error("cannot read {KERNEL_BTF} (it needs CONFIG_DEBUG_INFO_BTF): {0}")]
    Unavailable(io::Error),
    /// The bytes are not BTF that this reader knows.
    #[error("the kernel's BTF is damaged, or of an unknown version")]
    Malformed,
    /// Nothing has this name, or it is a bit field.
    #[error("the kernel's BTF has no `{0}`")]
    Missing(String),
    /// Several things have this name, and they differ.
    #[error("the kernel's BTF has more than one `{0}`")]
    Ambiguous(String),
}

/// Where a member is, from the start of a struct.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// The offset of each pointer on the way. Each counts from the target of the one before.
    pub pointers: Vec<u32>,
    /// The member's offset in bytes, from the last pointer's target if there is one.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
}

/// A per-CPU variable of the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerCpuVariable {
    /// Its type id, by which a BPF program can load its address.
    pub id: u32,
    /// Its offset within the per-CPU section.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
}

/// How much of the type information is kept in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Structs, typedefs and variables.
    Layouts,
    /// Functions and enumerators too, which takes a megabyte or two more.
    Everything,
}

/// Type information in this machine's byte order.
pub struct Btf {
    /// The ids of the structs that have been asked about, by name.
    structs: Mutex<HashMap<String, Vec<u32>>>,
    bytes: Bytes,
    /// Where the type with id `n + 1` starts and ends: `bounds[n]..bounds[n + 1]`, if it was kept.
    bounds: Vec<u32>,
    strings: usize,
}

enum Bytes {
    /// The types that are kept, and then the strings.
    Copied(Vec<u8>),
    /// The whole file.
    Mapped(memmap2::Mmap),
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Mapped(bytes) => bytes,
        }
    }
}

/// One type's record, whose length is known to suit its kind.
#[derive(Clone, Copy)]
struct Type<'a>(&'a [[u8; 4]]);

impl<'a> Type<'a> {
    fn word(self, index: usize) -> u32 {
        u32::from_ne_bytes(self.0[index])
    }

    fn name(self) -> u32 {
        self.word(0)
    }

    fn kind(self) -> u32 {
        self.word(1) >> 24 & 0x1f
    }

    /// For a struct, that offsets also hold bit fields' widths.
    fn flag(self) -> bool {
        self.word(1) >> 31 == 1
    }

    fn size_or_target(self) -> u32 {
        self.word(2)
    }

    fn entries<const WORDS: usize>(self) -> impl Iterator<Item = [u32; WORDS]> + 'a {
        let (entries, _) = self.0[TYPE_HEADER / 4..].as_chunks::<WORDS>();
        entries.iter().map(|entry| entry.map(u32::from_ne_bytes))
    }
}

impl Btf {
    /// Reads the running kernel's BTF.
    pub fn kernel(detail: Detail) -> Result<Self, Error> {
        let file = fs::File::open(KERNEL_BTF).map_err(Error::Unavailable)?;
        // SAFETY: the kernel never changes these pages. It lets them be mapped from Linux 6.16.
        #[allow(unsafe_code)]
        match unsafe { memmap2::MmapOptions::new().map_copy_read_only(&file) } {
            Ok(mapping) => Self::index_in_place(mapping).ok_or(Error::Malformed),
            Err(_) => Self::read(io::BufReader::new(file), detail),
        }
    }

    /// Reads BTF whose types come before its strings, as the kernel's do.
    pub fn read(source: impl io::BufRead, detail: Detail) -> Result<Self, Error> {
        Self::index(source, detail).ok_or(Error::Malformed)
    }

    fn index(mut source: impl io::BufRead, detail: Detail) -> Option<Self> {
        let Sections { types, strings } = Sections::read(&mut source)?;
        skip(&mut source, types.start.checked_sub(FILE_HEADER)?)?;
        let mut bytes = Vec::new();
        let mut bounds = vec![0];
        let mut left = types.end - types.start;
        let keeps_all = detail == Detail::Everything;
        while left > 0 {
            let header @ [_, info, _] = words(&mut source)?;
            let (kind, payload) = kind_and_payload(info)?;
            left = left.checked_sub(TYPE_HEADER as u32 + payload)?;
            if !matches!(kind, PROTOTYPE | DECL_TAG) && (keeps_all || kind != FUNCTION) {
                bytes.extend(header.into_iter().flat_map(u32::to_ne_bytes));
            }
            match kind {
                ARRAY | STRUCT | UNION | SECTION => append(&mut source, payload, &mut bytes)?,
                ENUM if keeps_all => append(&mut source, payload, &mut bytes)?,
                _ => skip(&mut source, payload)?,
            }
            bounds.push(bytes.len() as u32);
        }
        skip(&mut source, strings.start.checked_sub(types.end)?)?;
        let strings_at = bytes.len();
        append(&mut source, strings.end - strings.start, &mut bytes)?;
        Some(Self {
            structs: Mutex::default(),
            bytes: Bytes::Copied(bytes),
            bounds,
            strings: strings_at,
        })
    }

    fn index_in_place(mapping: memmap2::Mmap) -> Option<Self> {
        let Sections { types, strings } = Sections::read(&mut &mapping[..])?;
        let bytes = mapping.get(..types.end as usize)?;
        let mut bounds = vec![types.start];
        let mut at = types.start;
        while at < types.end {
            let [_, info, _] = words(&mut bytes.get(at as usize..)?)?;
            at = at.checked_add(TYPE_HEADER as u32 + kind_and_payload(info)?.1)?;
            bounds.push(at);
        }
        (at == types.end).then(|| Self {
            structs: Mutex::default(),
            bytes: Bytes::Mapped(mapping),
            bounds,
            strings: strings.start as usize,
        })
    }

    /// Locates `path`, such as `se.cfs_rq.nr_queued`, in the struct named `structure`.
    ///
    /// The path sees through typedefs and anonymous structs and unions, and follows pointers.
    pub fn member(&self, structure: &str, path: &str) -> Result<Member, Error> {
        let found = self
            .structs(structure)
            .filter_map(|root| self.follow(root, path));
        unanimous(found, &format!("{structure}.{path}"))
    }

    /// The size in bytes of the struct named `structure`.
    pub fn size_of(&self, structure: &str) -> Result<u32, Error> {
        unanimous(self.structs(structure).map(Type::size_or_target), structure)
    }

    /// The id of a typedef.
    pub fn typedef(&self, name: &str) -> Result<u32, Error> {
        unanimous(self.named(TYPEDEF, name.as_bytes()).map(|(id, _)| id), name)
    }

    /// The id of a function, under [`Detail::Everything`].
    pub fn function(&self, name: &str) -> Result<u32, Error> {
        unanimous(
            self.named(FUNCTION, name.as_bytes()).map(|(id, _)| id),
            name,
        )
    }

    /// The value of `name` in `enum enumeration`, under [`Detail::Everything`].
    pub fn enumerator(&self, enumeration: &str, name: &str) -> Result<u32, Error> {
        let entries = self
            .named(ENUM, enumeration.as_bytes())
            .flat_map(|(_, ty)| ty.entries());
        let found = entries.filter(|&[offset, _]| self.is_named(offset, name.as_bytes()));
        unanimous(found.map(|[_, value]| value), name)
    }

    fn structs(&self, name: &str) -> impl Iterator<Item = Type<'_>> {
        let mut known = self.structs.lock().unwrap_or_else(|it| it.into_inner());
        let scan = || {
            self.named(STRUCT, name.as_bytes())
                .map(|(id, _)| id)
                .collect()
        };
        let ids = known.entry(name.into()).or_insert_with(scan).clone();
        ids.into_iter().filter_map(|id| self.get(id))
    }

    /// Finds the per-CPU variable `name`, such as `runqueues`.
    pub fn per_cpu_variable(&self, name: &str) -> Result<PerCpuVariable, Error> {
        let is_wanted =
            |ty: Type<'_>| ty.kind() == VARIABLE && self.is_named(ty.name(), name.as_bytes());
        let entries = self
            .named(SECTION, b".data..percpu")
            .flat_map(|(_, section)| section.entries());
        let found = entries.filter(|&[id, _, _]| self.get(id).is_some_and(is_wanted));
        unanimous(
            found.map(|[id, offset, size]| PerCpuVariable { id, offset, size }),
            name,
        )
    }

    fn get(&self, id: u32) -> Option<Type<'_>> {
        let &[start, end] = self
            .bounds
            .get((id as usize).checked_sub(1)?..)?
            .first_chunk()?;
        (start < end).then(|| Type(self.bytes[start as usize..end as usize].as_chunks().0))
    }

    fn types(&self) -> impl Iterator<Item = (u32, Type<'_>)> {
        (1..self.bounds.len() as u32).filter_map(|id| Some((id, self.get(id)?)))
    }

    fn named(&self, kind: u32, name: &[u8]) -> impl Iterator<Item = (u32, Type<'_>)> {
        self.types()
            .filter(move |(_, ty)| ty.kind() == kind && self.is_named(ty.name(), name))
    }

    fn is_named(&self, offset: u32, name: &[u8]) -> bool {
        let text = self
            .bytes
            .get(self.strings.saturating_add(offset as usize)..)
            .unwrap_or_default();
        text.get(name.len()) == Some(&0) && text.starts_with(name)
    }

    /// The type behind typedefs and qualifiers.
    fn plain(&self, id: u32) -> Option<Type<'_>> {
        let chain = std::iter::successors(self.get(id), |ty| self.get(ty.size_or_target()));
        chain
            .take(MAX_ALIASES)
            .find(|ty| !matches!(ty.kind(), TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG))
    }

    fn follow<'a>(&'a self, mut ty: Type<'a>, path: &str) -> Option<Member> {
        let mut member = Member::default();
        for name in path.split('.') {
            if ty.kind() == POINTER {
                member.pointers.push(std::mem::take(&mut member.offset));
                ty = self.plain(ty.size_or_target())?;
            }
            let (offset, id) = self.field(ty, name)?;
            member.offset = member.offset.checked_add(offset)?;
            ty = self.plain(id)?;
        }
        member.size = self.size(ty)?;
        Some(member)
    }

    /// The byte offset and type id of `name` in `outer` or in its anonymous members.
    fn field(&self, outer: Type<'_>, name: &str) -> Option<(u32, u32)> {
        let mut pending = vec![(0_u32, outer)];
        let mut seen = HashSet::new();
        while let Some((base, ty)) = pending.pop() {
            if !matches!(ty.kind(), STRUCT | UNION) {
                continue;
            }
            for [field_name, id, bits] in ty.entries() {
                let is_bit_field = bits % 8 != 0 || ty.flag() && bits >> 24 != 0;
                let offset = base.checked_add(bits / 8)?;
                if field_name == 0 {
                    pending.extend(
                        self.plain(id)
                            .filter(|_| seen.insert(id))
                            .map(|inner| (offset, inner)),
                    );
                } else if self.is_named(field_name, name.as_bytes()) {
                    return (!is_bit_field).then_some((offset, id));
                }
            }
        }
        None
    }

    fn size<'a>(&'a self, mut ty: Type<'a>) -> Option<u32> {
        let mut count = 1_u32;
        for _ in 0..MAX_ALIASES {
            match ty.kind() {
                POINTER => return count.checked_mul(size_of::<usize>() as u32),
                INT | STRUCT | UNION | ENUM | ENUM64 | FLOAT => {
                    return count.checked_mul(ty.size_or_target());
                }
                ARRAY => {
                    let [element, _, length] = ty.entries().next()?;
                    count = count.checked_mul(length)?;
                    ty = self.plain(element)?;
                }
                _ => break,
            }
        }
        None
    }
}

/// Where the two parts lie in a file.
struct Sections {
    types: Range<u32>,
    strings: Range<u32>,
}

impl Sections {
    /// Reads the first [`FILE_HEADER`] bytes.
    fn read(source: &mut impl io::Read) -> Option<Self> {
        let [
            magic,
            header_size,
            types_at,
            types_size,
            strings_at,
            strings_size,
        ] = words(source)?;
        let [low, high] = MAGIC.to_ne_bytes();
        if !magic.to_ne_bytes().starts_with(&[low, high, 1]) || header_size < FILE_HEADER {
            return None;
        }
        let range = |at: u32, size| {
            let start = header_size.checked_add(at)?;
            Some(start..start.checked_add(size)?)
        };
        Some(Self {
            types: range(types_at, types_size)?,
            strings: range(strings_at, strings_size)?,
        })
    }
}

/// A type's kind, and how many bytes follow its header.
#[inline]
fn kind_and_payload(info: u32) -> Option<(u32, u32)> {
    let kind = info >> 24 & 0x7f;
    let entries = info & 0xff_ffff;
    let payload = match kind {
        POINTER | FORWARD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNCTION | FLOAT | TYPE_TAG => {
            0
        }
        INT | VARIABLE | DECL_TAG => 4,
        ARRAY => 12,
        ENUM | PROTOTYPE => 8 * entries,
        STRUCT | UNION | SECTION | ENUM64 => 12 * entries,
        _ => return None,
    };
    Some((kind, payload))
}

fn words<const N: usize>(source: &mut impl io::Read) -> Option<[u32; N]> {
    let mut words = [[0; 4]; N];
    source.read_exact(words.as_flattened_mut()).ok()?;
    Some(words.map(u32::from_ne_bytes))
}

/// Passes the next `size` bytes to `take`, in pieces.
fn pass(source: &mut impl io::BufRead, size: u32, mut take: impl FnMut(&[u8])) -> Option<()> {
    let mut left = size as usize;
    while left > 0 {
        let buffered = source
            .fill_buf()
            .ok()
            .filter(|buffered| !buffered.is_empty())?;
        let piece = left.min(buffered.len());
        take(&buffered[..piece]);
        source.consume(piece);
        left -= piece;
    }
    Some(())
}

fn skip(source: &mut impl io::BufRead, size: u32) -> Option<()> {
    pass(source, size, |_| {})
}

fn append(source: &mut impl io::BufRead, size: u32, bytes: &mut Vec<u8>) -> Option<()> {
    pass(source, size, |piece| bytes.extend_from_slice(piece))
}

/// C lets two files use one name for different things, and a guess could read the wrong memory.
fn unanimous<T: PartialEq>(mut answers: impl Iterator<Item = T>, name: &str) -> Result<T, Error> {
    let first = answers
        .next()
        .ok_or_else(|| Error::Missing(name.to_owned()))?;
    if answers.all(|other| other == first) {
        Ok(first)
    } else {
        Err(Error::Ambiguous(name.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: &str =
        "\0int\0task\0se\0queue\0length\0comm\0bits\0LOW\0BIG\0runqueues\0.data..percpu\0";

    #[rustfmt::skip]
    fn sample() -> Vec<u8> {
        let name = |name: &str| NAMES.find(&format!("\0{name}\0")).unwrap() as u32 + 1;
        let info = |kind: u32, entries: u32| kind << 24 | entries;
        let flag = 1 << 31;
        let types = [
            /* 1 */ vec![name("int"), info(INT, 0), 4, 32],
            /* 2 */ vec![0, info(ARRAY, 0), 0, 1, 1, 4],
            /* 3 */ vec![name("queue"), info(STRUCT, 1), 8, name("length"), 1, 32],
            /* 4 */ vec![0, info(CONST, 0), 3],
            /* 5 */ vec![0, info(POINTER, 0), 4],
            /* 6 */ vec![name("se"), info(TYPEDEF, 0), 5],
            /* 7 */ vec![0, info(UNION, 2), 16, name("queue"), 6, 0, name("comm"), 2, 0],
            /* 8 */ vec![name("task"), info(STRUCT, 2) | flag, 24, name("bits"), 1, 3 << 24, 0, 7, 64],
            /* 9 */ vec![0, info(ENUM, 1) | flag, 4, name("LOW"), -2_i32 as u32],
            /* 10 */ vec![0, info(ENUM64, 1), 8, name("BIG"), 1, 2],
            /* 11 */ vec![name("runqueues"), info(VARIABLE, 0), 3, 1],
            /* 12 */ vec![name(".data..percpu"), info(SECTION, 1), 4096, 11, 640, 8],
            /* 13 */ vec![name("queue"), info(STRUCT, 1), 4, name("length"), 1, 0],
        ].concat();
        let size = 4 * types.len() as u32;
        let words = [24, 0, size, size, NAMES.len() as u32].into_iter().chain(types);
        let start = MAGIC.to_ne_bytes().into_iter().chain([1, 0]);
        start.chain(words.flat_map(u32::to_ne_bytes)).chain(NAMES.bytes()).collect()
    }

    #[test]
    fn paths_cross_unions_typedefs_and_pointers() {
        let btf = Btf::index(&sample()[..], Detail::Everything).unwrap();
        let member = |pointers: &[u32], offset, size| Member {
            pointers: pointers.to_vec(),
            offset,
            size,
        };
        assert_eq!(btf.member("task", "comm").unwrap(), member(&[], 8, 16));
        assert_eq!(
            btf.member("task", "queue.length").unwrap(),
            member(&[8], 4, 4)
        );
        for path in ["bits", "com", "comm.length", ""] {
            assert!(
                matches!(btf.member("task", path), Err(Error::Missing(_))),
                "{path}"
            );
        }
        assert!(matches!(
            btf.member("queue", "length"),
            Err(Error::Ambiguous(_))
        ));
        assert_eq!(
            btf.per_cpu_variable("runqueues").unwrap(),
            PerCpuVariable {
                id: 11,
                offset: 640,
                size: 8
            }
        );
    }

    #[test]
    fn damage_causes_no_panic_and_no_endless_loop() {
        let whole = sample();
        let mut answered = 0;
        for at in 0..whole.len() {
            let changed =
                (0..=u8::MAX).map(|byte| [&whole[..at], &[byte], &whole[at + 1..]].concat());
            for btf in changed
                .chain([whole[..at].to_vec()])
                .filter_map(|bytes| Btf::index(&bytes[..], Detail::Everything))
            {
                let _ = (
                    btf.member("task", "comm"),
                    btf.per_cpu_variable("runqueues"),
                );
                answered += usize::from(btf.member("task", "queue.length").is_ok());
            }
        }
        assert!(answered > 0);
    }

    #[test]
    fn the_running_kernel_agrees_with_its_own_interface() {
        testkit::require!(fs::exists(KERNEL_BTF).unwrap(), "a kernel with BTF");
        let btf = Btf::kernel(Detail::Layouts).unwrap();
        let config = btf.member("perf_event_attr", "config1").unwrap();
        assert_eq!((config.offset, config.size), (56, 8));
        let comm = btf.member("task_struct", "group_leader.comm").unwrap();
        assert_eq!((comm.pointers.len(), comm.size), (1, 16));
        let copied = Btf::read(&fs::read(KERNEL_BTF).unwrap()[..], Detail::Layouts).unwrap();
        let answers = |btf: &Btf| {
            let typedef = btf.typedef("btf_trace_sched_switch").unwrap();
            (typedef, btf.per_cpu_variable("runqueues").unwrap())
        };
        assert_eq!(answers(&btf), answers(&copied));
    }
}

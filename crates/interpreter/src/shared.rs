//! What the kernel's side and ours agree on: the maps, their records and the hash.

use std::hash::{BuildHasher, RandomState};

use ebpf::{Array, Builder, Host, Int, Place, Var};

use crate::layout::{Layout, OBJECT_BYTES};

/// With the trailer they fill a power of two, so a mask shows the verifier their bounds.
pub const MAX_FRAMES: usize = 511;
/// The largest payload that frames can be appended to.
pub const MAX_PAYLOAD_WORDS: usize = 256;
pub const BUCKETS: usize = 512;
pub const WAYS: usize = 4;
pub const LAYOUTS: usize = 32;
pub const CHUNK_WORDS: usize = 16;
pub const CHUNK_BYTES: usize = 8 * CHUNK_WORDS;
/// The log is a ring of 2 MiB, which holds some two thousand functions.
pub const LOG_CHUNKS: usize = 1 << 14;
pub const INDEX_ROWS: usize = 1 << 10;
/// The limits of a function's name, file and line table. A longer table is cut.
pub const MAX_TEXT_BYTES: [u64; 3] = [4 << 10, 4 << 10, 32 << 10];

pub type Chunk = [u64; CHUNK_WORDS];

/// Bits of [`CopiedFrame::details`], above the instruction's 32 and the position's 24.
pub mod frame_flag {
    /// C called the interpreter here.
    pub const ENTRY: u64 = 1 << 56;
    /// The interpreter's own frame, which has no function.
    pub const HIDDEN: u64 = 1 << 57;
    /// The instruction or a part of the line table could not be read.
    pub const NO_LINE: u64 = 1 << 58;
}

/// Bits of [`Trailer::flags`].
pub mod stack_flag {
    /// Outer frames are missing.
    pub const CUT: u64 = 1;
    pub const COLLECTING: u64 = 2;
    pub const WAITS_FOR_GIL: u64 = 4;
    pub const HOLDS_GIL: u64 = 8;
}

ebpf::record! {
    /// Where some processes have an interpreter. No pid is involved, so it holds in every pid
    /// namespace and after a fork, and ends with an exec.
    pub struct Entry {
        /// For a program, the hash of its segments' sizes, which all its processes share. For a
        /// library, that of where one process's code and stack begin. It is 0 while free.
        key: u64,
        /// The distance of `_PyRuntime` from the start of the program's code.
        runtime: u64,
        runtime_bytes: u64,
        layout: u64,
    }

    pub struct Totals {
        /// 1 once there is an entry.
        has_entries: u64,
        /// How many chunks the log has ever taken.
        log_end: u64,
    }

    /// Begins a function in the log. Its name, file and line table follow, each from a new chunk.
    pub struct FunctionHeader {
        minor_version: u64,
        first_line: u64,
        /// Of the name, the file and the line table.
        bytes: [u64; 3],
        /// The bytes in a character of the name and of the file.
        widths: [u64; 2],
    }

    pub struct CopiedFrame {
        /// Of the function's header and chunks, or 0 if it could not be read.
        hash: u64,
        /// The instruction, the function's position in the log, and [`frame_flag`]s.
        details: u64,
    }

    /// Follows the frames in a payload.
    pub struct Trailer {
        frames: u64,
        flags: u64,
        /// The address of the thread's GIL, or 0.
        gil: u64,
        /// [`Maps::magic`].
        magic: u64,
    }

    /// The thread state that a thread had at its last sample on this CPU.
    pub struct Hint {
        key: u64,
        thread: u64,
    }

    /// A function that a walk has copied.
    pub struct SeenFunction {
        /// The walk's number.
        walk: u64,
        code: u64,
        /// What a frame of it holds, but for its instruction.
        function: CopiedFrame,
        instructions: u64,
    }

    /// The variables of the search for a thread's state.
    pub struct Search {
        /// The two keys that the process may be known by.
        keys: [u64; 2],
        start_code: u64,
        thread_pointer: u64,
        is_main_thread: u64,
        /// Stands for the thread in a [`Hint`].
        thread_key: u64,
        entries_tried: u64,
        runtime: u64,
        interpreter: u64,
        thread: u64,
        threads_passed: u64,
    }

    /// The variables of the copying of one function.
    pub struct Copying {
        header: FunctionHeader,
        /// Of the name, the file and the line table.
        types: [u64; 3],
        addresses: [u64; 3],
        text: u64,
        offset: u64,
        hash: u64,
        /// A bit for each text of which a part could not be read.
        unreadable: u64,
        position: u64,
    }

    /// All that one walk works with. Loops keep their variables here.
    pub struct Scratch {
        users: u64,
        layout: Layout,
        search: Search,
        copying: Copying,
        frame: u64,
        cframe: u64,
        /// An earlier frame, at which the walk arrives again if the frames form a circle.
        landmark: u64,
        /// That of the current frame.
        current: SeenFunction,
        ends_at_entry: u64,
        chunks_read: u64,
        trailer: Trailer,
        word: u64,
        chunk: Chunk,
        /// With a word to spare, for a field that begins at the last byte.
        object: [u64; OBJECT_BYTES / 8 + 1],
        hints: [Hint; 64],
        /// By a hash of the code object's address.
        seen: [SeenFunction; 32],
        /// The caller's payload lies at the end of this, and the trailer after the last frame.
        payload: [u64; MAX_PAYLOAD_WORDS],
        frames: [CopiedFrame; MAX_FRAMES + 2],
    }
}

#[derive(Debug)]
pub struct Maps {
    pub totals: Array<Totals>,
    pub buckets: Array<[Entry; WAYS]>,
    pub layouts: Array<Layout>,
    /// One for each CPU, and a last one for walks of sleeping threads.
    pub scratch: Array<Scratch>,
    pub log: Array<Chunk>,
    /// In pairs by hash, the functions in the log: the hash's high half, and the position below it.
    pub index: Array<[[u64; 2]; 8]>,
    /// Random, so that no payload can pass for one with frames.
    pub magic: u64,
}

impl Maps {
    pub fn new(cpus: usize) -> Result<Self, ebpf::Error> {
        Ok(Self {
            totals: Array::new(Host::Kernel, "pw_py_totals", 1)?,
            buckets: Array::unshared("pw_py_runtimes", BUCKETS)?,
            layouts: Array::unshared("pw_py_layouts", LAYOUTS)?,
            scratch: Array::unshared("pw_py_scratch", cpus + 1)?,
            log: Array::unshared("pw_py_log", LOG_CHUNKS)?,
            index: Array::unshared("pw_py_index", INDEX_ROWS)?,
            magic: RandomState::new().hash_one(0),
        })
    }

    /// In a program: the entries among which that of `key` would be.
    pub fn bucket(&self, code: &mut Builder<'_>, key: Var) -> [Entry<Place>; WAYS] {
        self.buckets.get(code, key & (BUCKETS - 1))
    }
}

const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

pub fn hash(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0, |hash, word| {
        let product = (hash ^ word).wrapping_mul(MULTIPLIER);
        product ^ product >> 32
    })
}

/// In a program: goes on with a [`hash`], which begins at 0.
pub fn extend_hash(
    code: &mut Builder<'_>,
    start: impl Into<Int>,
    words: impl IntoIterator<Item = impl Into<Int>>,
) -> Var {
    let hash = code.keep(start);
    let multiplier = code.keep(MULTIPLIER);
    for word in words {
        code.set(hash, (hash ^ word) * multiplier);
        code.set(hash, hash ^ hash >> 32);
    }
    hash
}

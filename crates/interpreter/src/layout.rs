//! Where each version of CPython keeps what a walk needs.

use ebpf::Record;

/// A walk copies this much of a frame, a code object or a string at most.
pub(crate) const OBJECT_BYTES: usize = 256;

ebpf::record! {
    /// Offsets in CPython's structs, each named after its struct and what it leads to. One that a
    /// version lacks is zero. A test compares them with each version's own headers.
    #[allow(missing_docs)]
    pub struct Layout {
        minor_version: u64,
        runtime_interpreters: u64,
        /// Until 3.11 there is one GIL.
        runtime_gil: u64,
        interpreter_next: u64,
        interpreter_threads: u64,
        /// Of a pointer.
        interpreter_gil: u64,
        interpreter_collecting: u64,
        interpreter_young_count: u64,
        gil_holder: u64,
        gil_locked: u64,
        thread_next: u64,
        thread_interpreter: u64,
        thread_id: u64,
        /// Of a pointer to the innermost frame; in 3.11 and 3.12, to a `_PyCFrame`.
        thread_frame: u64,
        cframe_frame: u64,
        cframe_previous: u64,
        frame_previous: u64,
        frame_code: u64,
        /// Of an `int` until 3.10, and of a pointer from then on.
        frame_instruction: u64,
        /// Of the byte that tells whether C called the interpreter here.
        frame_entry: u64,
        /// That byte's value if so. One above 1 marks a frame of the interpreter's own.
        entry_value: u64,
        /// Of the index of the thread's own copy of the bytecode, in a build without the GIL.
        frame_copy: u64,
        code_copies: u64,
        code_name: u64,
        code_file: u64,
        code_lines: u64,
        code_first_line: u64,
        code_instructions: u64,
        object_type: u64,
        type_flags: u64,
        bytes_size: u64,
        bytes_data: u64,
        string_length: u64,
        string_state: u64,
        /// Where in the state the bits `kind`, `compact` and `ascii` begin.
        string_kind_shift: u64,
        string_ascii_data: u64,
        string_wide_data: u64,
        /// How much of a frame and of a code object holds the fields above.
        frame_bytes: u64,
        code_bytes: u64,
    }
}

impl Layout {
    /// The layout of CPython 3.`minor`. From 3.13 on, `runtime` must be the start of `_PyRuntime`.
    pub(crate) fn new(minor: u8, runtime: &[u8]) -> Option<Self> {
        let mut layout = match minor {
            9..=12 => Self::fixed(minor),
            13 | 14 => Self::published(minor, runtime)?,
            _ => return None,
        };
        layout.minor_version = minor.into();
        let end = |offsets: &[u64]| offsets.iter().max().map_or(0, |last| last + 8);
        layout.frame_bytes = end(&[
            layout.frame_previous,
            layout.frame_code,
            layout.frame_instruction,
            layout.frame_entry,
            layout.frame_copy,
        ]);
        layout.code_bytes = end(&[
            layout.code_name,
            layout.code_file,
            layout.code_lines,
            layout.code_first_line,
            layout.code_copies,
        ]);
        let sizes = [
            layout.frame_bytes,
            layout.code_bytes,
            layout.string_ascii_data,
            layout.bytes_data,
        ];
        sizes
            .iter()
            .all(|bytes| (1..=OBJECT_BYTES as u64).contains(bytes))
            .then_some(layout)
    }

    fn fixed(minor: u8) -> Self {
        let by_version = |values: [u64; 4]| values[usize::from(minor - 9)];
        Self {
            runtime_interpreters: by_version([32, 32, 40, 40]),
            runtime_gil: by_version([352, 352, 360, 0]),
            interpreter_threads: by_version([8, 8, 16, 72]),
            interpreter_gil: by_version([0, 0, 0, 384]),
            interpreter_collecting: by_version([816, 816, 848, 312]),
            interpreter_young_count: by_version([660, 660, 692, 156]),
            gil_holder: 8,
            gil_locked: 16,
            thread_next: 8,
            thread_interpreter: 16,
            thread_id: by_version([176, 176, 152, 136]),
            thread_frame: by_version([24, 24, 56, 56]),
            cframe_frame: by_version([0, 0, 8, 0]),
            cframe_previous: by_version([0, 0, 16, 8]),
            frame_previous: by_version([24, 24, 48, 8]),
            frame_code: by_version([32, 32, 32, 0]),
            frame_instruction: by_version([104, 96, 56, 56]),
            frame_entry: by_version([0, 0, 68, 70]),
            entry_value: by_version([0, 0, 1, 3]),
            code_name: by_version([112, 112, 128, 128]),
            code_file: by_version([104, 104, 112, 112]),
            code_lines: by_version([120, 120, 136, 136]),
            code_first_line: by_version([40, 40, 72, 68]),
            code_instructions: by_version([0, 0, 184, 192]),
            object_type: 8,
            type_flags: 168,
            bytes_size: 16,
            bytes_data: 32,
            string_length: 16,
            string_state: 32,
            string_kind_shift: 2,
            string_ascii_data: by_version([48, 48, 48, 40]),
            string_wide_data: by_version([72, 72, 72, 56]),
            ..Self::zeroed()
        }
    }

    /// Reads `_Py_DebugOffsets`, whose own layout is fixed within a minor version.
    fn published(minor: u8, runtime: &[u8]) -> Option<Self> {
        /// Past a generation's list and its threshold, after four smaller fields.
        const YOUNG_COUNT: u64 = 44;
        let words: [u64; DEBUG_WORDS] = Record::from_bytes(runtime)?;
        // The index of a field in 3.13, and in 3.14.
        let at = |old: usize, new: usize| words[if minor == 13 { old } else { new }];
        let is_free_threaded = words[2] != 0;
        let has_copies = is_free_threaded && minor >= 14;
        let with_gil = |offset: u64| if is_free_threaded { 0 } else { offset };
        let gil = at(15, 16);
        let collector = at(10, 11);
        let layout = Self {
            runtime_interpreters: words[5],
            interpreter_next: words[8],
            interpreter_threads: words[9],
            interpreter_gil: with_gil(at(14, 15)),
            interpreter_collecting: with_gil(collector.wrapping_add(at(72, 82))),
            interpreter_young_count: with_gil(collector.wrapping_add(YOUNG_COUNT)),
            gil_locked: with_gil(at(17, 18).wrapping_sub(gil)),
            gil_holder: with_gil(at(18, 19).wrapping_sub(gil)),
            thread_next: at(21, 24),
            thread_interpreter: at(22, 25),
            thread_frame: at(23, 26),
            thread_id: at(24, 27),
            frame_previous: at(29, 32),
            frame_code: at(30, 33),
            frame_instruction: at(31, 34),
            frame_entry: at(33, 36),
            entry_value: 3,
            frame_copy: if has_copies { words[38] } else { 0 },
            code_file: at(35, 40),
            code_name: at(37, 42),
            code_lines: at(38, 43),
            code_first_line: at(39, 44),
            code_instructions: at(43, 48),
            code_copies: if has_copies { words[49] } else { 0 },
            object_type: at(45, 51),
            type_flags: at(49, 55),
            bytes_size: at(65, 75),
            bytes_data: at(66, 76),
            string_state: at(68, 78),
            string_length: at(69, 79),
            string_kind_shift: if has_copies { 8 } else { 2 },
            string_ascii_data: at(70, 80),
            string_wide_data: at(70, 80).wrapping_add(16),
            ..Self::zeroed()
        };
        layout
            .words()
            .iter()
            .all(|offset| *offset < 1 << 24)
            .then_some(layout)
    }
}

/// How many words of `_Py_DebugOffsets` are read.
pub(crate) const DEBUG_WORDS: usize = 83;

/// `PY_VERSION_HEX`, if `runtime` begins with `_Py_DebugOffsets`.
pub(crate) fn published_version(runtime: &[u8]) -> Option<u64> {
    u64::from_bytes(runtime.strip_prefix(b"xdebugpy")?)
}

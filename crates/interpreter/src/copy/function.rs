//! Hashes a function's name, file and line table, and puts them in the log unless they are there.

use ebpf::{Block, Builder, Int, Record, Value, Var};

use super::{Walk, low_half};
use crate::shared::{self, CHUNK_BYTES, INDEX_ROWS, LOG_CHUNKS, MAX_TEXT_BYTES, frame_flag};

const NAME: usize = 0;
const FILE: usize = 1;
const LINES: usize = 2;
/// `Py_TPFLAGS_UNICODE_SUBCLASS` twice, and `Py_TPFLAGS_BYTES_SUBCLASS`.
const TYPE_FLAGS: [u32; 3] = [1 << 28, 1 << 28, 1 << 27];

impl Walk<'_> {
    /// Sets the scratch memory's function from its code object. The hash is 0 if that fails.
    pub(super) fn copy_function(&self, code: &mut Builder<'_>) {
        let scratch = &self.scratch;
        let copying = scratch.copying;
        code.clear(scratch.current.function);
        code.block(|code, unreadable| {
            self.find_texts(code, unreadable);
            let hash = shared::extend_hash(code, 0, copying.header.words());
            code.set(copying.hash, hash);
            self.each_chunk(code, |code, walk| {
                let copying = walk.scratch.copying;
                let hash = shared::extend_hash(code, copying.hash, walk.scratch.chunk);
                code.set(copying.hash, hash);
            });
            code.leave_if(
                copying.unreadable.has_any(1 << NAME | 1 << FILE),
                unreadable,
            );
            code.set(
                scratch.current.function.details,
                (copying.unreadable >> LINES) * frame_flag::NO_LINE,
            );
            let position = self.find_or_log(code, unreadable);
            code.set(scratch.current.function.hash, copying.hash);
            code.add(
                scratch.current.function.details,
                (position & (LOG_CHUNKS - 1)) << 32,
            );
        });
    }

    /// Fills in the header, and where the three texts are.
    fn find_texts(&self, code: &mut Builder<'_>, unreadable: Block) {
        let layout = self.scratch.layout;
        let copying = self.scratch.copying;
        let header = copying.header;
        self.fetch_object(
            code,
            self.scratch.current.code,
            layout.code_bytes,
            unreadable,
        );
        code.set(copying.unreadable, 0);
        code.set(header.minor_version, layout.minor_version);
        let first_line = self.field(code, layout.code_first_line, 4);
        code.set(header.first_line, first_line);
        let offsets = [layout.code_name, layout.code_file, layout.code_lines];
        for (address, offset) in copying.addresses.into_iter().zip(offsets) {
            let object = self.field(code, offset, 8);
            code.set(address, object);
        }
        self.find_characters(code, NAME, unreadable);
        self.find_characters(code, FILE, unreadable);

        // The table of a frozen module may be in a page that the process has never touched.
        code.clear([header.bytes[LINES], copying.types[LINES]]);
        code.set(copying.unreadable, 1 << LINES);
        code.block(|code, no_lines| {
            self.fetch_object(code, copying.addresses[LINES], layout.bytes_data, no_lines);
            let kind = self.field(code, layout.object_type, 8);
            code.set(copying.types[LINES], kind);
            let size = self.field(code, layout.bytes_size, 8);
            let limit = MAX_TEXT_BYTES[LINES];
            code.set(header.bytes[LINES], size.below(limit).select(size, limit));
            code.add(copying.addresses[LINES], layout.bytes_data);
            code.set(copying.unreadable, 0);
        });
    }

    fn find_characters(&self, code: &mut Builder<'_>, text: usize, unreadable: Block) {
        const WIDTH: u32 = 7;
        const IS_COMPACT: u32 = 8;
        const IS_ASCII: u32 = 16;
        let layout = self.scratch.layout;
        let copying = self.scratch.copying;
        self.fetch_object(
            code,
            copying.addresses[text],
            layout.string_ascii_data,
            unreadable,
        );
        let kind = self.field(code, layout.object_type, 8);
        code.set(copying.types[text], kind);
        let state = self.field(code, layout.string_state, 4);
        code.set(state, state >> layout.string_kind_shift);
        code.leave_if(!state.has_any(IS_COMPACT), unreadable);
        let length = self.field(code, layout.string_length, 8);
        code.set(copying.header.widths[text], state & WIDTH);
        code.set(copying.header.bytes[text], length * (state & WIDTH));
        code.leave_if(
            (length | copying.header.bytes[text]).above(MAX_TEXT_BYTES[text]),
            unreadable,
        );
        let start = state
            .has_any(IS_ASCII)
            .select(layout.string_ascii_data, layout.string_wide_data);
        code.add(copying.addresses[text], start);
    }

    /// Runs `body` with each chunk of the three texts in turn, padded with zeros.
    fn each_chunk(&self, code: &mut Builder<'_>, body: impl FnOnce(&mut Builder<'_>, &Self)) {
        let rounds = MAX_TEXT_BYTES
            .iter()
            .map(|bytes| *bytes as usize / CHUNK_BYTES + 1);
        code.clear([self.scratch.copying.text, self.scratch.copying.offset]);
        self.repeat(code, rounds.sum(), |code, walk, end| {
            let scratch = &walk.scratch;
            let copying = scratch.copying;
            let bytes = code.element(&copying.header.bytes, copying.text);
            let left = code.keep(bytes - copying.offset);
            code.when(!left.signed_above(0), |code| {
                code.leave_if(copying.text.equals(LINES), end);
                code.add(copying.text, 1);
                code.set(copying.offset, 0);
                code.exit(0);
            });
            code.when(left.below(CHUNK_BYTES), |code| code.clear(scratch.chunk));
            let size = ((left.signed_min(CHUNK_BYTES) - 1) & (CHUNK_BYTES - 1)) + 1;
            let start = code.element(&copying.addresses, copying.text);
            let address = code.keep(start + copying.offset);
            let has_failed = walk.fetch(code, scratch.chunk[0], size, address);
            code.when(has_failed, |code| {
                code.set(
                    copying.unreadable,
                    copying.unreadable | (Int::from(1) << copying.text),
                );
            });
            code.add(copying.offset, CHUNK_BYTES);
            code.add(scratch.chunks_read, 1);
            body(code, walk);
        });
    }

    /// The function's position in the log. One that will soon be overwritten is logged again.
    fn find_or_log(&self, code: &mut Builder<'_>, unreadable: Block) -> Var {
        let maps = self.maps;
        let copying = self.scratch.copying;
        let row = maps.index.get(code, copying.hash & (INDEX_ROWS - 1));
        let pair = code.element(&row, (copying.hash / INDEX_ROWS) & (row.len() - 1));
        let totals = maps.totals.first(code);
        let age = |known: Int| low_half(totals.log_end - known);
        let position = code.keep(0);
        code.block(|code, found| {
            for known in pair {
                code.set(position, known);
                let is_same = ((position ^ copying.hash) >> 32).is_zero();
                code.leave_if(is_same & age(position.into()).below(LOG_CHUNKS / 2), found);
            }
            self.check_types(code, unreadable);
            let chunks = copying
                .header
                .bytes
                .map(|bytes| (bytes + (CHUNK_BYTES - 1)) / CHUNK_BYTES);
            let chunks = chunks
                .into_iter()
                .fold(Int::from(1), |sum, chunks| sum + chunks);
            let start = code.fetch_add(totals.log_end, chunks);
            code.set(position, (copying.hash >> 32 << 32) | low_half(start));
            code.set(copying.position, start);
            let first = maps.log.get(code, start & (LOG_CHUNKS - 1));
            code.copy(first[0].record(), copying.header);
            self.each_chunk(code, |code, walk| {
                let position = walk.scratch.copying.position;
                code.add(position, 1);
                let chunk = maps.log.get(code, position & (LOG_CHUNKS - 1));
                code.copy(chunk, walk.scratch.chunk);
            });
            code.branch(
                age(pair[0].into()).at_least(age(pair[1].into())),
                |code| code.set(pair[0], position),
                |code| code.set(pair[1], position),
            );
        });
        position
    }

    /// Only a code object leads to two strings and to bytes.
    fn check_types(&self, code: &mut Builder<'_>, unreadable: Block) {
        let copying = self.scratch.copying;
        for text in [NAME, FILE, LINES] {
            let flags = self.read(code, copying.types[text] + self.scratch.layout.type_flags);
            let is_unused = copying.unreadable.has_any(1 << text);
            code.leave_if(!(flags.has_any(TYPE_FLAGS[text]) | is_unused), unreadable);
        }
    }
}

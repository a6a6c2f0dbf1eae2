//! The section `.note.stapsdt`.

use object::NativeEndian;
use object::elf::FileHeader32;
use object::read::elf::NoteIterator;

use super::Argument;

const NOTE_TYPE: u32 = 3;
/// `<sys/sdt.h>` allows no more.
const MAX_ARGUMENTS: usize = 12;

/// The description of one site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note<'a> {
    /// The address of its `nop`.
    pub address: u64,
    /// Where the linker put the section `.stapsdt.base`.
    pub base: u64,
    /// The address of its semaphore, or 0.
    pub semaphore: u64,
    /// Whose it is.
    pub provider: &'a str,
    /// Its name.
    pub name: &'a str,
    /// Operands in the assembler's syntax, such as `-4@%eax 8@-16(%rbp)`.
    pub arguments: &'a str,
}

/// The notes in `section`, which has this machine's byte order. Damaged ones are left out.
pub fn parse_notes(section: &[u8], is_64: bool) -> Vec<Note<'_>> {
    // A note's header is the same in both sizes of file.
    let notes = NoteIterator::<FileHeader32<NativeEndian>>::new(NativeEndian, 4, section);
    let notes = notes.into_iter().flatten().map_while(Result::ok);
    let ours = notes.filter(|it| it.name() == b"stapsdt" && it.n_type(NativeEndian).0 == NOTE_TYPE);
    ours.filter_map(|it| parse(it.desc(), is_64)).collect()
}

fn parse(mut bytes: &[u8], is_64: bool) -> Option<Note<'_>> {
    let mut address = || match is_64 {
        true => Some(u64::from_ne_bytes(bytes.split_off(..8)?.try_into().ok()?)),
        false => Some(u32::from_ne_bytes(bytes.split_off(..4)?.try_into().ok()?).into()),
    };
    let [address, base, semaphore] = [address()?, address()?, address()?];
    let mut texts = bytes.split(|&byte| byte == 0).map(str::from_utf8);
    Some(Note {
        address,
        base,
        semaphore,
        provider: texts.next()?.ok()?,
        name: texts.next()?.ok()?,
        arguments: texts.next()?.ok()?,
    })
}

impl Note<'_> {
    /// Its arguments. `variable_offset` gives a global variable's place for a fetch by `@+OFFSET`.
    pub fn parse_arguments(
        &self,
        variable_offset: impl Fn(&str) -> Option<u64>,
    ) -> Vec<Option<Argument>> {
        // On arm64 an operand can hold a space: `8@[sp, 16]`.
        let arguments = self.arguments.replace(", ", ",");
        let operands = arguments.split_whitespace().take(MAX_ARGUMENTS);
        let parse = |operand| Argument::parse(operand, &variable_offset);
        operands.map(parse).collect()
    }
}

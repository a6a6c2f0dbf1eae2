//! Turns an assembler's instructions into machine code and its listing.

use std::fmt;

use super::Assembler;
use super::instruction::Instruction;

/// Machine code. It displays as a listing, numbered as in the verifier's log.
#[derive(Clone, Debug)]
pub struct Program {
    code: Vec<[u8; 8]>,
    listing: Vec<Line>,
}

#[derive(Clone, Debug)]
enum Line {
    Comment(String),
    Code {
        at: usize,
        instruction: Instruction,
        target: Option<usize>,
    },
}

/// Why instructions do not make a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AssembleError {
    /// A jump's label was never bound.
    #[error("the eBPF program jumps to a label that is not bound")]
    UnboundLabel,
    /// A path runs past the last instruction.
    #[error("the eBPF program can end without an exit")]
    MissingExit,
    /// A jump or a slot lies beyond the reach of a 16-bit offset.
    #[error("the eBPF program is too large")]
    TooLarge,
}

impl Program {
    /// The instructions, as bpf(2) takes them.
    pub fn instructions(&self) -> &[[u8; 8]] {
        &self.code
    }

    pub(super) fn link(asm: Assembler) -> Result<Self, AssembleError> {
        if asm.slot_out_of_reach {
            return Err(AssembleError::TooLarge);
        }
        let reached = reached(&asm)?;
        let mut positions = vec![0];
        for (index, instruction) in asm.instructions.iter().enumerate() {
            positions.push(
                positions[index]
                    + if reached[index] {
                        instruction.words()
                    } else {
                        0
                    },
            );
        }
        let (mut code, mut listing) = (Vec::new(), Vec::new());
        let mut comments = asm.comments.into_iter().peekable();
        for (index, &instruction) in asm.instructions.iter().enumerate() {
            while let Some((_, text)) = comments.next_if(|(before, _)| *before == index) {
                listing.extend(reached[index].then_some(Line::Comment(text)));
            }
            if !reached[index] {
                continue;
            }
            let at = positions[index];
            let target = instruction.target().and_then(|label| asm.labels[label.0]);
            let target = target.map(|index| positions[index]);
            let distance = target.map_or(0, |target| target as isize - at as isize - 1);
            let distance = i16::try_from(distance).map_err(|_| AssembleError::TooLarge)?;
            instruction.encode(distance, &mut code);
            listing.push(Line::Code {
                at,
                instruction,
                target,
            });
        }
        Ok(Self { code, listing })
    }
}

/// For each instruction, whether some path from the first leads to it.
fn reached(asm: &Assembler) -> Result<Vec<bool>, AssembleError> {
    let mut reached = vec![false; asm.instructions.len()];
    let mut pending = vec![0];
    while let Some(index) = pending.pop() {
        let instruction = asm
            .instructions
            .get(index)
            .ok_or(AssembleError::MissingExit)?;
        if std::mem::replace(&mut reached[index], true) {
            continue;
        }
        if let Some(label) = instruction.target() {
            pending.push(asm.labels[label.0].ok_or(AssembleError::UnboundLabel)?);
        }
        if !matches!(instruction, Instruction::Goto(_) | Instruction::Exit) {
            pending.push(index + 1);
        }
    }
    Ok(reached)
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listing.iter().try_for_each(|line| match line {
            Line::Comment(text) => writeln!(f, "      ; {}", text.replace(char::is_control, " ")),
            Line::Code {
                at,
                instruction,
                target: None,
            } => writeln!(f, "{at:4}: {instruction}"),
            Line::Code {
                at,
                instruction,
                target: Some(target),
            } => writeln!(f, "{at:4}: {instruction} {target}"),
        })
    }
}

//! Machine code and its listing.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::instruction::{Instruction, Label, Wide};
use crate::Error;
use crate::map::RawMap;

#[derive(Clone, Debug)]
pub(super) enum Line {
    Comment(String),
    Label(Label),
    Instruction(Instruction),
}

/// Machine code, with the maps that it uses. It displays as a listing, numbered as in the
/// verifier's log.
#[derive(Clone, Debug)]
pub struct Code {
    words: Vec<[u8; 8]>,
    lines: Vec<Line>,
    /// The word that each label marks.
    positions: HashMap<Label, usize>,
    #[cfg_attr(
        not(feature = "simulate"),
        expect(dead_code, reason = "keeps them open")
    )]
    pub(crate) maps: Vec<Arc<RawMap>>,
}

impl Code {
    /// The instructions, as bpf(2) takes them.
    pub fn instructions(&self) -> &[[u8; 8]] {
        &self.words
    }

    /// The word at which each callback starts, in order.
    pub(crate) fn callbacks(&self) -> Vec<u32> {
        let starts = self.lines.iter().filter_map(|line| match line {
            Line::Instruction(Instruction::LoadWide(_, Wide::Function(label))) => {
                Some(self.positions[label] as u32)
            }
            _ => None,
        });
        let mut starts = Vec::from_iter(starts);
        starts.sort_unstable();
        starts
    }

    pub(super) fn link(mut lines: Vec<Line>, maps: Vec<Arc<RawMap>>) -> Result<Self, Error> {
        drop_unreachable(&mut lines);
        let mut positions = HashMap::new();
        let mut position = 0;
        for line in &lines {
            match line {
                Line::Label(label) => _ = positions.insert(*label, position),
                Line::Instruction(instruction) => position += instruction.words(),
                Line::Comment(_) => {}
            }
        }
        let mut words = Vec::with_capacity(position);
        for line in &lines {
            if let Line::Instruction(instruction) = line {
                let next = words.len() as isize + 1;
                let target = instruction.target().map(|label| positions[&label] as isize);
                let distance = i16::try_from(target.unwrap_or(next) - next);
                instruction.encode(distance.map_err(|_| Error::TooLarge)?, &mut words);
            }
        }
        Ok(Self {
            words,
            lines,
            positions,
            maps,
        })
    }
}

/// The verifier refuses code that no path reaches. A loop is entered only at its top, so one pass
/// from the start finds every path.
fn drop_unreachable(lines: &mut Vec<Line>) {
    let mut targets = std::collections::HashSet::new();
    let mut is_reached = true;
    lines.retain(|line| {
        if let Line::Label(label) = line {
            is_reached |= targets.contains(label);
        }
        let keeps = is_reached;
        if let (true, Line::Instruction(instruction)) = (is_reached, line) {
            targets.extend(instruction.target());
            is_reached = !matches!(instruction, Instruction::Goto(_) | Instruction::Exit);
        }
        keeps
    });
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut position = 0;
        for line in &self.lines {
            match line {
                Line::Comment(text) => {
                    writeln!(f, "      ; {}", text.replace(char::is_control, " "))?
                }
                Line::Label(_) => {}
                Line::Instruction(instruction) => {
                    write!(f, "{position:4}: {instruction}")?;
                    match instruction.target() {
                        Some(label) => writeln!(f, " {}", self.positions[&label])?,
                        None => writeln!(f)?,
                    }
                    position += instruction.words();
                }
            }
        }
        Ok(())
    }
}

//! Gives each variable one home for its whole life: a register, or else a stack slot.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::instruction::Register::{self, *};
use super::{Operation, Virtual};

/// In the order of preference. `R1` and `R2` stay free for the values that live on the stack.
const REGISTERS: [Register; 8] = [R0, R3, R4, R5, R6, R7, R8, R9];

/// Each operation has three moments: it reads, a call destroys registers, and it writes.
const READ: usize = 0;
const CALL: usize = 1;
const WRITE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Home {
    Register(Register),
    /// This far from the frame pointer.
    Stack(i16),
}

pub(super) struct Allocation {
    /// By variable.
    pub homes: Vec<Home>,
    pub stack_bytes: usize,
}

/// The moments from a variable's first mention to its last.
#[derive(Clone, Copy, Default)]
struct Life {
    start: usize,
    end: usize,
    mentions: usize,
}

/// When a home is taken: the end of each stretch, by its start.
#[derive(Default)]
struct Bookings(BTreeMap<usize, usize>);

impl Bookings {
    fn book(&mut self, start: usize, end: usize) -> bool {
        let before = self.0.range(..=end).next_back();
        let is_free = before.is_none_or(|(_, until)| *until < start);
        if is_free {
            self.0.insert(start, end);
        }
        is_free
    }
}

fn moment(operation: usize, phase: usize) -> usize {
    3 * operation + phase
}

pub(super) fn allocate(operations: &[Operation], local_bytes: usize) -> Allocation {
    let mut registers = REGISTERS.map(|register| (register, Bookings::default()));
    for (index, operation) in operations.iter().enumerate() {
        for (register, bookings) in &mut registers {
            match (operation, register) {
                (Operation::Call(..), R0) => {
                    bookings.book(moment(index, CALL), moment(index, CALL))
                }
                // These are being filled with arguments while the others are still to be read.
                (Operation::Call(..), R3 | R4 | R5) => {
                    bookings.book(moment(index, READ), moment(index, CALL))
                }
                _ => continue,
            };
        }
    }

    let lives = lives(operations);
    let mut order: Vec<_> = (0..lives.len()).collect();
    order.retain(|&variable| lives[variable].mentions > 0);
    order.sort_by_key(|&variable| Reverse(lives[variable].mentions));
    let mut homes = vec![Home::Register(R0); lives.len()];
    let mut slots: Vec<Bookings> = Vec::new();
    for variable in order {
        let Life { start, end, .. } = lives[variable];
        let register = registers
            .iter_mut()
            .find_map(|(register, bookings)| bookings.book(start, end).then_some(*register));
        homes[variable] = register.map(Home::Register).unwrap_or_else(|| {
            let free = slots.iter_mut().position(|slot| slot.book(start, end));
            let slot = free.unwrap_or_else(|| {
                slots.push(Bookings([(start, end)].into()));
                slots.len() - 1
            });
            Home::Stack(((local_bytes + 8 * slot + 8) as i16).wrapping_neg())
        });
    }
    Allocation {
        homes,
        stack_bytes: local_bytes + 8 * slots.len(),
    }
}

fn lives(operations: &[Operation]) -> Vec<Life> {
    let mut lives = Vec::new();
    mention(&mut lives, Virtual::CONTEXT, 0);
    let mut labels = HashMap::new();
    for (index, operation) in operations.iter().enumerate() {
        for variable in operation.reads() {
            mention(&mut lives, variable, moment(index, READ));
        }
        if let Some(variable) = operation.writes() {
            mention(&mut lives, variable, moment(index, WRITE));
        }
        match operation {
            Operation::Label(label) => _ = labels.insert(label.0, moment(index, READ)),
            Operation::Goto(label) | Operation::JumpIf(.., label) => {
                // A jump back: whatever came into the loop is needed by its next round too.
                let Some(&top) = labels.get(&label.0) else {
                    continue;
                };
                for life in lives
                    .iter_mut()
                    .filter(|it| it.start <= top && top <= it.end)
                {
                    life.end = moment(index, WRITE);
                }
            }
            _ => {}
        }
    }
    lives
}

fn mention(lives: &mut Vec<Life>, Virtual(variable): Virtual, moment: usize) {
    lives.resize(lives.len().max(variable + 1), Life::default());
    let life = &mut lives[variable];
    if life.mentions == 0 {
        life.start = moment;
    }
    life.end = moment;
    life.mentions += 1;
}

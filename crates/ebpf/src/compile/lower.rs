//! Turns operations into instructions. Whatever lives on the stack passes through `R1` or `R2`.

use std::sync::Arc;

use super::allocate::Home;
use super::code::Line;
use super::instruction::Register::{self, *};
use super::instruction::{Alu, Instruction, Jump, Memory, Operand, Size, Wide};
use super::{Address, Base, Operation, Source, Virtual};
use crate::Error;
use crate::map::RawMap;

struct Lowering<'a> {
    homes: &'a [Home],
    maps: &'a [Arc<RawMap>],
    lines: Vec<Line>,
}

pub(super) fn lower(
    operations: Vec<Operation>,
    context: Register,
    homes: &[Home],
    maps: &[Arc<RawMap>],
) -> Result<Vec<Line>, Error> {
    let lines = Vec::new();
    let mut lowering = Lowering { homes, maps, lines };
    lowering.save(Virtual::CONTEXT, context);
    for operation in operations {
        lowering.operation(operation)?;
    }
    Ok(lowering.lines)
}

impl Lowering<'_> {
    fn operation(&mut self, operation: Operation) -> Result<(), Error> {
        match operation {
            Operation::Move(result, source) => {
                let register = self.register(source, self.work_register(result));
                self.save(result, register);
            }
            Operation::Alu(operation, result, left, right) => {
                self.arithmetic(operation, result, left, right);
            }
            Operation::Load(result, address) => {
                let memory = self.memory(address)?;
                let register = self.work_register(result);
                self.push(Instruction::Load(register, memory));
                self.save(result, register);
            }
            Operation::Store(address, source) => {
                let memory = self.memory(address)?;
                let operand = self.operand(source, |_| true);
                self.push(Instruction::Store(memory, operand));
            }
            Operation::AtomicAdd(address, source, old) => {
                let memory = self.memory(address)?;
                self.load(R2, source);
                self.push(Instruction::AtomicAdd(memory, R2, old.is_some()));
                old.into_iter().for_each(|old| self.save(old, R2));
            }
            Operation::Element {
                pointer,
                first,
                index,
                last,
                stride,
            } => {
                self.load(R2, index);
                self.push(Instruction::SkipIf(R2, Jump::Le, last));
                self.alu(Alu::Mov, R2, last);
                self.alu(Alu::Mul, R2, stride);
                self.load(R1, Source::Address(first));
                self.alu(Alu::Add, R1, R2);
                self.save(pointer, R1);
            }
            Operation::Label(label) => self.lines.push(Line::Label(label)),
            Operation::Goto(label) => self.push(Instruction::Goto(label)),
            Operation::JumpIf(left, jump, right, label) => {
                let left = self.register(left, R1);
                // The rbpf interpreter, unlike the kernel, zero-extends the constant of a jump.
                let right = self.operand(right, |constant| constant >= 0);
                self.push(Instruction::JumpIf(left, jump, right, label));
            }
            Operation::Call(helper, arguments, result) => {
                for (register, argument) in [R1, R2, R3, R4, R5].into_iter().zip(arguments) {
                    self.load(register, argument);
                }
                self.push(Instruction::Call(helper));
                self.save(result, R0);
            }
            Operation::Exit(source) => {
                self.load(R0, source);
                self.push(Instruction::Exit);
            }
            Operation::Comment(text) => self.lines.push(Line::Comment(text)),
        }
        Ok(())
    }

    fn arithmetic(&mut self, operation: Alu, result: Virtual, left: Source, right: Source) {
        // The verifier refuses these constants, though it takes them from a register.
        let right = self.operand(right, |constant| match operation {
            Alu::Div | Alu::Rem => constant > 0,
            Alu::Lsh | Alu::Rsh | Alu::Arsh => (0..64).contains(&constant),
            _ => true,
        });
        let register = match self.work_register(result) {
            register if right == Operand::Register(register) => R1,
            register => register,
        };
        self.load(register, left);
        self.alu(operation, register, right);
        self.save(result, register);
    }

    /// Where to work `result` out.
    fn work_register(&self, result: Virtual) -> Register {
        match self.homes[result.0] {
            Home::Register(register) => register,
            Home::Stack(_) => R1,
        }
    }

    fn memory(&mut self, address: Address) -> Result<Memory, Error> {
        Ok(Memory {
            size: address.size,
            offset: address.offset.try_into().map_err(|_| Error::TooLarge)?,
            base: match address.base {
                Base::Frame => R10,
                Base::Virtual(pointer) => self.register(pointer.into(), R1),
            },
        })
    }

    fn operand(&mut self, source: Source, is_allowed: impl Fn(i32) -> bool) -> Operand {
        if let Source::Constant(constant) = source
            && let Ok(constant) = i32::try_from(constant)
            && is_allowed(constant)
        {
            return constant.into();
        }
        self.register(source, R2).into()
    }

    /// The register that holds `source`, which is `spare` unless it has its own.
    fn register(&mut self, source: Source, spare: Register) -> Register {
        if let Source::Virtual(variable) = source
            && let Home::Register(register) = self.homes[variable.0]
        {
            return register;
        }
        self.load(spare, source);
        spare
    }

    fn load(&mut self, register: Register, source: Source) {
        let wide = match source {
            Source::Virtual(variable) => {
                return match self.homes[variable.0] {
                    Home::Register(home) => self.alu(Alu::Mov, register, home),
                    Home::Stack(offset) => self.push(Instruction::Load(register, slot(offset))),
                };
            }
            Source::Address(Address { base, offset, .. }) => {
                match base {
                    Base::Frame => self.alu(Alu::Mov, register, R10),
                    Base::Virtual(pointer) => self.load(register, pointer.into()),
                }
                return self.alu(Alu::Add, register, offset);
            }
            Source::Constant(constant) => match i32::try_from(constant) {
                Ok(constant) => return self.alu(Alu::Mov, register, constant),
                Err(_) => Wide::Constant(constant),
            },
            Source::Function(label) => Wide::Function(label),
            Source::Map(index) => match self.maps[index].descriptor() {
                Some(fd) => Wide::Map { fd },
                None => Wide::Constant(index as i64),
            },
            Source::MapValue(index) => match self.maps[index].descriptor() {
                Some(fd) => Wide::MapValue { fd },
                None => Wide::Constant(self.maps[index].entry_address(0).cast_signed()),
            },
        };
        self.push(Instruction::LoadWide(register, wide));
    }

    fn save(&mut self, variable: Virtual, register: Register) {
        match self.homes[variable.0] {
            Home::Register(home) => self.alu(Alu::Mov, home, register),
            Home::Stack(offset) => self.push(Instruction::Store(slot(offset), register.into())),
        }
    }

    fn alu(&mut self, operation: Alu, register: Register, operand: impl Into<Operand>) {
        match (operation, operand.into()) {
            (Alu::Mov, Operand::Register(same)) if same == register => {}
            (Alu::Add, Operand::Immediate(0)) => {}
            (_, operand) => self.push(Instruction::Alu(operation, register, operand)),
        }
    }

    fn push(&mut self, instruction: Instruction) {
        self.lines.push(Line::Instruction(instruction));
    }
}

fn slot(offset: i16) -> Memory {
    Memory {
        size: Size::U64,
        base: R10,
        offset,
    }
}

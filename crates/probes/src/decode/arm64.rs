//! arm64.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, Operand};

use super::{Flow, Instruction};

pub(super) fn decode(bytes: &[u8], start: u64) -> Option<Vec<Instruction>> {
    let (words, []) = bytes.as_chunks::<4>() else {
        return None;
    };
    let mut previous = None;
    let decode = |(word, address): (&[u8; 4], u64)| {
        // All instructions have one size, and the unknown ones are no jumps.
        let decoded = InstDecoder::default().decode(&mut U8Reader::new(word)).ok();
        let flow = decoded.map_or(Flow::Next, |it| flow(&it, previous.as_ref(), address));
        previous = decoded;
        let end = address.wrapping_add(4);
        let goes_on = matches!(flow, Flow::Next | Flow::Nowhere);
        Instruction {
            address,
            end,
            flow,
            is_emulated: !goes_on,
            is_brief: goes_on && decoded.is_some_and(|it| it.opcode != Opcode::SVC),
        }
    };
    Some(words.iter().zip((start..).step_by(4)).map(decode).collect())
}

fn flow(decoded: &a64::Instruction, previous: Option<&a64::Instruction>, address: u64) -> Flow {
    use Opcode::*;
    let target = decoded.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(distance) => Some(address.wrapping_add_signed(*distance)),
        _ => None,
    });
    let follows_sum = previous.is_some_and(|previous| {
        let sum = match previous.operands[0] {
            Operand::RegisterOrSP(size, number) => Operand::Register(size, number),
            other => other,
        };
        previous.opcode == ADD && sum == decoded.operands[0]
    });
    match (decoded.opcode, target) {
        (RET | RETAA | RETAB, _) => Flow::Return,
        (BL | BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ, _) => Flow::Call(target),
        (B, Some(target)) => Flow::Jump(target),
        (Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ, Some(target)) => Flow::Branch(target),
        (BR, _) if follows_sum => Flow::JumpToCase,
        (BR | BRAA | BRAAZ | BRAB | BRABZ, _) => Flow::JumpToPointer,
        (BRK | UDF | HINT, _) => Flow::Nowhere,
        _ => Flow::Next,
    }
}

/// The addresses in `text` that follow the word of a call of `callee`. That may be data.
pub(crate) fn possible_returns(text: &[u8], start: u64, callee: u64) -> Vec<u64> {
    const BL: u32 = 0x9400_0000;
    let is_call = |(word, address): &(&[u8; 4], u64)| {
        let distance = (callee.wrapping_sub(*address) >> 2) as u32;
        u32::from_le_bytes(**word) == BL | distance & 0x03ff_ffff
    };
    let words = text.as_chunks().0.iter().zip((start..).step_by(4));
    words
        .filter(is_call)
        .map(|(_, address)| address + 4)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_jump_is_told_apart() {
        let program = [
            (0x9400_0004_u32, Flow::Call(Some(0x110))),
            (0xb4ff_ffe0, Flow::Branch(0x100)),
            (0x5400_0041, Flow::Branch(0x110)),
            (0x1400_0040, Flow::Jump(0x20c)),
            (0x8b20_8820, Flow::Next),
            (0xd61f_0000, Flow::JumpToCase),
            (0xd61f_0200, Flow::JumpToPointer),
            (0xd63f_0020, Flow::Call(None)),
            (0xd65f_03c0, Flow::Return),
            (0xd503_201f, Flow::Nowhere),
        ];
        let bytes = program.map(|(word, _)| word.to_le_bytes()).concat();
        let decoded = decode(&bytes, 0x100).unwrap();
        let flows: Vec<_> = decoded.iter().map(|it| it.flow).collect();
        assert_eq!(flows, program.map(|(_, flow)| flow));
        assert_eq!(possible_returns(&bytes, 0x100, 0x110), [0x104]);
    }
}

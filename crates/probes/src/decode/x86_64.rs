//! x86-64.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind};

use super::{Flow, Instruction};

pub(super) fn decode(bytes: &[u8], start: u64) -> Option<Vec<Instruction>> {
    let mut instructions = Vec::new();
    let mut previous = iced_x86::Instruction::default();
    for decoded in Decoder::with_ip(64, bytes, start, DecoderOptions::NONE) {
        if decoded.is_invalid() {
            return None;
        }
        let is_push = decoded.code() == Code::Push_r64;
        instructions.push(Instruction {
            is_emulated: is_push
                || decoded.is_jcc_short_or_near()
                || decoded.is_jmp_short_or_near()
                || decoded.is_call_near(),
            is_brief: decoded.flow_control() == FlowControl::Next
                && !decoded.is_string_instruction(),
            address: decoded.ip(),
            end: decoded.next_ip(),
            flow: flow(&decoded, &previous),
        });
        previous = decoded;
    }
    Some(instructions)
}

fn flow(decoded: &iced_x86::Instruction, previous: &iced_x86::Instruction) -> Flow {
    let follows_sum = previous.mnemonic() == Mnemonic::Add
        && [decoded, previous].map(|it| it.op0_kind()) == [OpKind::Register; 2]
        && previous.op0_register() == decoded.op0_register();
    match decoded.flow_control() {
        FlowControl::Return => Flow::Return,
        FlowControl::Call if decoded.is_call_near() => {
            Flow::Call(Some(decoded.near_branch_target()))
        }
        FlowControl::IndirectCall => Flow::Call(None),
        FlowControl::UnconditionalBranch => Flow::Jump(decoded.near_branch_target()),
        FlowControl::ConditionalBranch => Flow::Branch(decoded.near_branch_target()),
        FlowControl::IndirectBranch if decoded.is_ip_rel_memory_operand() => {
            Flow::JumpThrough(decoded.ip_rel_memory_address())
        }
        FlowControl::IndirectBranch if follows_sum => Flow::JumpToCase,
        FlowControl::IndirectBranch => Flow::JumpToPointer,
        FlowControl::Exception | FlowControl::Interrupt => Flow::Nowhere,
        _ if matches!(decoded.mnemonic(), Mnemonic::Nop | Mnemonic::Hlt) => Flow::Nowhere,
        _ => Flow::Next,
    }
}

/// The addresses in `text` that follow the bytes of a call of `callee`. Those may be no instruction.
pub(crate) fn possible_returns(text: &[u8], start: u64, callee: u64) -> Vec<u64> {
    let is_call = |(bytes, address): &(&[u8], u64)| {
        let distance = callee.wrapping_sub(*address).wrapping_sub(5) as u32;
        bytes[0] == 0xe8 && bytes[1..] == distance.to_le_bytes()
    };
    let calls = text.windows(5).zip(start..).filter(is_call);
    calls.map(|(_, address)| address + 5).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_inside_a_constant_is_none_and_data_is_refused() {
        // mov $0xc3, %eax; add %rdx, %rax; jmp *%rax; jmp *%rcx; repz ret
        let code = b"\xb8\xc3\0\0\0\x48\x01\xd0\xff\xe0\xff\xe1\xf3\xc3";
        let flows: Vec<_> = decode(code, 0).unwrap().iter().map(|it| it.flow).collect();
        use Flow::{JumpToCase, JumpToPointer, Next, Return};
        assert_eq!(flows, [Next, Next, JumpToCase, JumpToPointer, Return]);
        // A jump over a byte of data, which swallows the instructions after it.
        assert!(crate::decode::function(b"\xeb\x01\xb8\x90\x90\x90\xc3\xc3", 0).is_err());
        assert!(crate::decode::function(b"\xc3\xb8\x01", 0).is_err());
    }
}

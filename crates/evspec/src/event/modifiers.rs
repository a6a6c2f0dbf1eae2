//! The letters after an event's name, as in `cycles:upp`.

use perfring::{Attr, AttrFlags};

const LETTERS: &str = "ukhGHIpPDe";
const MOST_PRECISE: usize = 3;

/// An event's modifiers, together with those of its group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Modifiers(String);

impl Modifiers {
    pub(super) fn spelled_by(text: &str) -> bool {
        !text.is_empty() && text.chars().all(|letter| LETTERS.contains(letter))
    }

    pub(super) fn add(&mut self, letters: &str) -> Result<(), String> {
        for letter in letters.chars().filter(|it| *it != ':' && *it != ' ') {
            if !LETTERS.contains(letter) {
                return Err(format!(
                    "`{letter}` is no modifier; there are u (user), k (kernel), h (hypervisor), \
                     G (guest), H (host), I (not idle), p and P (precise), D (pinned), e (exclusive)"
                ));
            }
            if letter == 'p' || !self.has(letter) {
                self.0.push(letter);
            }
        }
        match self.precision() > MOST_PRECISE {
            true => Err("`ppp` is the highest precision".into()),
            false => Ok(()),
        }
    }

    /// The letters, in the order given.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `u`, `k` or `h` says where to count.
    pub fn chooses_privilege(&self) -> bool {
        self.0.contains(['u', 'k', 'h'])
    }

    /// Whether `P` asks for the highest `precise_ip` that opens.
    pub fn wants_highest_precision(&self) -> bool {
        self.has('P')
    }

    pub(super) fn apply(&self, attr: &mut Attr) {
        let leaves_out = |letter| self.chooses_privilege() && !self.has(letter);
        for (flag, is_set) in [
            (AttrFlags::EXCLUDE_USER, leaves_out('u')),
            (AttrFlags::EXCLUDE_KERNEL, leaves_out('k')),
            (AttrFlags::EXCLUDE_HV, leaves_out('h')),
            (AttrFlags::EXCLUDE_GUEST, self.has('H') && !self.has('G')),
            (AttrFlags::EXCLUDE_HOST, self.has('G') && !self.has('H')),
            (AttrFlags::EXCLUDE_IDLE, self.has('I')),
            (AttrFlags::PINNED, self.has('D')),
            (AttrFlags::EXCLUSIVE, self.has('e')),
        ] {
            attr.flags.set(flag, is_set);
        }
        attr.set_precise_ip(self.precision() as u8);
    }

    fn precision(&self) -> usize {
        self.0.matches('p').count()
    }

    fn has(&self, letter: char) -> bool {
        self.0.contains(letter)
    }
}

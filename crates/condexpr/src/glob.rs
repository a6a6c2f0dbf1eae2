//! Globs as bit-parallel automata. They never backtrack, which suits the kernel's verifier.

use ebpf::{Builder, Span, Test, Value};

use crate::variables::MAX_TEXT;

/// A glob for a longer text than a task's name, such as a path.
#[derive(Clone, Debug)]
pub struct TextPattern(Glob);

impl TextPattern {
    /// Parses `pattern`, in which `*`, `?` and `[…]` are as in a shell.
    pub fn new(pattern: &str) -> Result<Self, &'static str> {
        let too_long = "a pattern has at most 60 characters besides its stars";
        Glob::within(pattern.as_bytes(), 60, too_long).map(Self)
    }

    /// Appends code that tests the text in `text`, which ends at a NUL.
    pub fn emit(&self, code: &mut Builder<'_>, text: Span) -> Test {
        crate::emit::glob(code, text, &self.0).is_set()
    }
}

/// Bit `n` of a state says that the pattern's first `n` elements can match the text so far.
/// An element is a byte, `?` or `[…]`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Glob {
    pub steps: Vec<Step>,
    /// The states that a `*` keeps alive on any byte.
    pub stars: i64,
    /// The state in which every element has matched.
    pub accept: i64,
}

/// A byte in `first..=last` moves each of `states` on by one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub first: u8,
    pub last: u8,
    pub states: i64,
}

impl Glob {
    /// A pattern for a task's name.
    pub fn new(pattern: &[u8]) -> Result<Self, &'static str> {
        let too_long = "this pattern needs more than the 15 bytes that a name has";
        Self::within(pattern, MAX_TEXT, too_long)
    }

    fn within(
        mut pattern: &[u8],
        max_elements: usize,
        too_long: &'static str,
    ) -> Result<Self, &'static str> {
        let mut glob = Self {
            accept: 1,
            ..Self::default()
        };
        while let Some(&byte) = pattern.split_off_first() {
            match byte {
                b'*' => glob.stars |= glob.accept,
                b'?' => glob.push([true; 256]),
                b'[' => glob.push(class(&mut pattern)?),
                _ => glob.push(std::array::from_fn(|other| other == usize::from(byte))),
            }
            if glob.accept > 1 << max_elements {
                return Err(too_long);
            }
        }
        Ok(glob)
    }

    /// Whether the pattern matches all of `text` up to its first NUL.
    pub fn matches(&self, text: &[u8]) -> bool {
        let bytes = text.iter().take(MAX_TEXT).take_while(|&&byte| byte != 0);
        let mut state = 1;
        for byte in bytes {
            let steps = self
                .steps
                .iter()
                .filter(|step| (step.first..=step.last).contains(byte));
            let moving = steps.fold(0, |states, step| states | step.states);
            state = (state & moving) << 1 | state & self.stars;
        }
        state & self.accept != 0
    }

    /// Adds an element that matches the bytes in `set`.
    fn push(&mut self, set: [bool; 256]) {
        let mut start = 0;
        for run in set.chunk_by(|a, b| a == b) {
            let first = start as u8;
            let last = (start + run.len() - 1) as u8;
            start += run.len();
            if !run[0] {
                continue;
            }
            let states = self.accept;
            match self
                .steps
                .iter_mut()
                .find(|step| (step.first, step.last) == (first, last))
            {
                Some(step) => step.states |= states,
                None => self.steps.push(Step {
                    first,
                    last,
                    states,
                }),
            }
        }
        self.accept <<= 1;
    }
}

/// Takes what follows a `[` from `pattern`. As in a shell, a leading `]` is a member.
fn class(pattern: &mut &[u8]) -> Result<[bool; 256], &'static str> {
    let negated = matches!(pattern, [b'!' | b'^', ..]);
    let body = &pattern[usize::from(negated)..];
    let end = (1..body.len()).find(|&at| body[at] == b']');
    let end = end.ok_or("this pattern has a `[` without a `]`; write `[[]` for the character")?;
    let mut members = &body[..end];
    *pattern = &body[end + 1..];
    if !members.is_ascii() {
        return Err("only ASCII characters can stand between `[` and `]`");
    }
    if members.starts_with(b"[:") {
        return Err("named classes are not supported; write a range such as `[0-9]`");
    }
    let mut set = [negated; 256];
    loop {
        let (first, last, rest) = match members {
            [first, b'-', last, rest @ ..] => (*first, *last, rest),
            [only, rest @ ..] => (*only, *only, rest),
            [] => return Ok(set),
        };
        if first > last {
            return Err("a range in this pattern runs backwards");
        }
        set[first.into()..=last.into()].fill(!negated);
        members = rest;
    }
}

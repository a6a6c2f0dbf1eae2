//! The names that a condition may use, and where their values live.

/// The longest value of a text variable: a task's name, without its closing NUL.
pub(crate) const MAX_TEXT: usize = 15;

/// Declared variables. Each takes the next free slots of a flat `[i64]`.
#[derive(Clone, Debug, Default)]
pub struct Variables {
    declared: Vec<(String, Variable)>,
    slot_count: usize,
}

/// A variable's type, with its first slot.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Variable {
    Integer(usize),
    Text(usize),
}

/// This name was declared twice.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("two variables are named `{0}`")]
pub struct DuplicateVariable(pub String);

impl Variables {
    /// No variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a signed 64-bit variable and returns its slot.
    pub fn integer(&mut self, name: &str) -> Result<usize, DuplicateVariable> {
        self.declare(name, Variable::Integer, 1)
    }

    /// Declares a text variable and returns the first of its two slots.
    ///
    /// Their 16 bytes hold the text and a NUL; what follows the NUL is ignored. See [`text_slots`].
    pub fn text(&mut self, name: &str) -> Result<usize, DuplicateVariable> {
        self.declare(name, Variable::Text, 2)
    }

    /// How many slots the variables take.
    pub fn slot_count(&self) -> usize {
        self.slot_count
    }

    /// The variables' names, in the order of their slots.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.declared.iter().map(|(name, _)| name.as_str())
    }

    pub(crate) fn find(&self, name: &str) -> Option<Variable> {
        let found = self.declared.iter().find(|(known, _)| known == name);
        found.map(|&(_, variable)| variable)
    }

    fn declare(
        &mut self,
        name: &str,
        variable: fn(usize) -> Variable,
        slots: usize,
    ) -> Result<usize, DuplicateVariable> {
        if self.find(name).is_some() {
            return Err(DuplicateVariable(name.to_owned()));
        }
        let slot = self.slot_count;
        self.declared.push((name.to_owned(), variable(slot)));
        self.slot_count += slots;
        Ok(slot)
    }
}

/// The two slots that hold `text`, which is cut to 15 bytes as the kernel cuts a task's name.
pub fn text_slots(text: &[u8]) -> [i64; 2] {
    let mut words = [[0; 8]; 2];
    let kept = text.len().min(MAX_TEXT);
    words.as_flattened_mut()[..kept].copy_from_slice(&text[..kept]);
    words.map(i64::from_ne_bytes)
}

//! Tests of conditions through the public API.

mod differential;
mod language;
mod mistakes;

use condexpr::{Condition, Variables, text_slots};

/// The values of `a`, `b`, `c` and the two slots of `comm`.
type Slots = [i64; 5];

fn variables() -> Variables {
    let mut variables = Variables::new();
    for name in ["a", "b", "c"] {
        variables.integer(name).unwrap();
    }
    variables.text("comm").unwrap();
    variables
}

fn parse(text: &str) -> Condition {
    Condition::parse(text, &variables()).unwrap_or_else(|error| panic!("{error}"))
}

fn slots([a, b, c]: [i64; 3], comm: &[u8]) -> Slots {
    let [low, high] = text_slots(comm);
    [a, b, c, low, high]
}

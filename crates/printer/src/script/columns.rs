//! The parts of a line of text, under the names that `perf script -F` gives them.

use bitflags::bitflags;

bitflags! {
    /// The parts of a sample that text shows, where the sample has them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Columns: u16 {
        /// The task's name.
        const COMM = 1;
        /// The process.
        const PID = 1 << 1;
        /// The thread.
        const TID = 1 << 2;
        /// The CPU.
        const CPU = 1 << 3;
        /// The time.
        const TIME = 1 << 4;
        /// The period of an event that is not a tracepoint.
        const PERIOD = 1 << 5;
        /// The event's name.
        const EVENT = 1 << 6;
        /// A tracepoint's fields.
        const TRACE = 1 << 7;
        /// The data address.
        const ADDRESS = 1 << 8;
        /// The last branches.
        const BRANCHES = 1 << 9;
        /// The stack, or else the sampled instruction.
        const STACK = 1 << 10;
        /// The date and the time on the local clock.
        const CLOCK = 1 << 11;
        /// Each frame's file and line.
        const SOURCE = 1 << 12;
    }
}

const NAMES: [(&str, Columns); 17] = [
    ("comm", Columns::COMM),
    ("pid", Columns::PID),
    ("tid", Columns::TID),
    ("cpu", Columns::CPU),
    ("time", Columns::TIME),
    ("tod", Columns::CLOCK),
    ("period", Columns::PERIOD),
    ("event", Columns::EVENT),
    ("trace", Columns::TRACE),
    ("addr", Columns::ADDRESS),
    ("brstack", Columns::BRANCHES),
    ("stack", Columns::STACK),
    ("ip", Columns::STACK),
    ("sym", Columns::STACK),
    ("symoff", Columns::STACK),
    ("dso", Columns::STACK),
    ("srcline", Columns::SOURCE),
];

/// A name that is not a column's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; choose from {names}", problem = problem(.0), names = NAMES.map(|it| it.0).join(", "))]
pub struct UnknownColumn(String);

fn problem(name: &str) -> String {
    match name.contains(':') {
        true => "perfwhen has one list of fields for all kinds of event".into(),
        false => format!("unknown field `{name}`"),
    }
}

impl Default for Columns {
    fn default() -> Self {
        Self::all() - Self::PID - Self::BRANCHES - Self::CLOCK - Self::SOURCE
    }
}

impl std::str::FromStr for Columns {
    type Err = UnknownColumn;

    /// A list of names; with `+` or `-` before each, changes to the default.
    fn from_str(list: &str) -> Result<Self, UnknownColumn> {
        let is_change = list.trim_start().starts_with(['+', '-']);
        let mut columns = if is_change {
            Self::default()
        } else {
            Self::empty()
        };
        for item in list.split(',').map(str::trim) {
            let name = item.trim_start_matches(['+', '-']);
            let known = NAMES
                .iter()
                .find(|known| known.0.eq_ignore_ascii_case(name));
            let (_, column) = known.ok_or_else(|| UnknownColumn(name.into()))?;
            // A frame is printed whole, so only `-ip` and `-stack` take it away.
            if !matches!(item, "-sym" | "-symoff" | "-dso") {
                columns.set(*column, !item.starts_with('-'));
            }
        }
        if columns.contains(Self::SOURCE) {
            columns |= Self::STACK;
        }
        Ok(columns)
    }
}

//! Ticks as files keep them. A file names its variables, so new ones cannot shift an old file's.

use ebpf::Record;

use crate::tick::Head;
use crate::{Context, Error, Tick};

/// The variables of version 1, which stored each of them whether or not it was measured.
const VERSION_1_CONTEXT: &str =
    "period cpu pid tid idle in_kernel in_guest nr_running need_resched policy prio comm";

/// The stored form of one file's ticks: 64-bit words, in the byte order of the file.
///
/// | words | value |
/// |---|---|
/// | 1 | 1 if the tick [follows a gap](Tick::follows_gap), else 0 |
/// | 3 | The time, the interval and its periods |
/// | 1 | The stolen time plus one, or 0 if that is unknown |
/// | 2 | The kernel's code before the interrupted instruction |
/// | 1 each | The variables that the file names, in its order. `comm` takes 2 |
/// | 1 each | The counts |
///
/// Verdicts and streaks are not kept: a [`Judge`](crate::Judge) gives them anew.
#[derive(Clone, Debug)]
pub struct TickFormat {
    words: Vec<StoredWord>,
    counts: usize,
}

#[derive(Clone, Copy, Debug)]
enum StoredWord {
    Head(fn(&mut Head) -> &mut u64),
    Slot(usize),
    Ignored,
}

/// What every version stores before the variables, in this order.
const MEASUREMENTS: [StoredWord; 7] = [
    StoredWord::Head(|head| &mut head.follows_gap),
    StoredWord::Head(|head| &mut head.time_ns),
    StoredWord::Head(|head| &mut head.interval_ns),
    StoredWord::Head(|head| &mut head.periods),
    StoredWord::Head(|head| &mut head.steal),
    StoredWord::Head(|head| &mut head.code[0]),
    StoredWord::Head(|head| &mut head.code[1]),
];

impl TickFormat {
    /// The version that [`new`](Self::new) gives.
    pub const VERSION: u32 = 2;

    /// The form to write. The file must keep the version, `context`'s names and `counts`.
    pub fn new(context: &[Context], counts: usize) -> Self {
        let names = context.iter().map(|it| it.name());
        Self::from_parts(MEASUREMENTS.into(), names, counts)
    }

    /// The form of a file that has this version, these variables and so many counts.
    pub fn of_file(version: u32, context: &[String], counts: usize) -> Result<Self, Error> {
        match version {
            1 => {
                let verdict = [StoredWord::Ignored];
                let streak = [StoredWord::Ignored; 2];
                let head = [&verdict[..], &MEASUREMENTS, &streak].concat();
                Ok(Self::from_parts(head, VERSION_1_CONTEXT.split(' '), counts))
            }
            Self::VERSION => {
                let names = context.iter().map(String::as_str);
                Ok(Self::from_parts(MEASUREMENTS.into(), names, counts))
            }
            _ => Err(Error::UnknownTickVersion(version)),
        }
    }

    fn from_parts<'a>(
        mut words: Vec<StoredWord>,
        context: impl Iterator<Item = &'a str>,
        counts: usize,
    ) -> Self {
        for name in context {
            let known = Context::ALL.into_iter().find(|it| it.name() == name);
            words.push(known.map_or(StoredWord::Ignored, |it| StoredWord::Slot(it.slot())));
            if known == Some(Context::Comm) {
                words.push(StoredWord::Slot(Context::Comm.slot() + 1));
            }
        }
        words.extend((Context::SLOTS..).take(counts).map(StoredWord::Slot));
        Self { words, counts }
    }

    /// The bytes that one tick takes.
    pub fn size(&self) -> usize {
        8 * self.words.len()
    }

    /// Appends `tick` to `out`.
    pub fn encode(&self, tick: &Tick, out: &mut Vec<u8>) {
        let mut head = tick.head;
        out.extend(self.words.iter().flat_map(|word| match *word {
            StoredWord::Head(field) => field(&mut head).to_ne_bytes(),
            StoredWord::Slot(slot) => tick.slots[slot].to_ne_bytes(),
            StoredWord::Ignored => [0; 8],
        }));
    }

    /// Replaces `tick` with the one that starts `bytes`. Returns the rest, unless they are too few.
    pub fn decode<'a>(&self, bytes: &'a [u8], tick: &mut Tick) -> Option<&'a [u8]> {
        let (stored, rest) = bytes.split_at_checked(self.size())?;
        tick.head = Head::zeroed();
        tick.slots.clear();
        tick.slots.resize(Context::SLOTS + self.counts, 0);
        for (word, &bytes) in self.words.iter().zip(stored.as_chunks().0) {
            match *word {
                StoredWord::Head(field) => *field(&mut tick.head) = u64::from_ne_bytes(bytes),
                StoredWord::Slot(slot) => tick.slots[slot] = i64::from_ne_bytes(bytes),
                StoredWord::Ignored => {}
            }
        }
        Some(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(words: impl IntoIterator<Item = i64>) -> Vec<u8> {
        words.into_iter().flat_map(i64::to_ne_bytes).collect()
    }

    fn decode(version: u32, context: &[&str], stored: &[u8]) -> Tick {
        let context: Vec<_> = context.iter().map(|name| name.to_string()).collect();
        let format = TickFormat::of_file(version, &context, 2).unwrap();
        let mut tick = Tick::new(0);
        assert_eq!(format.decode(&stored[1..], &mut tick), None);
        assert_eq!(format.decode(stored, &mut tick), Some(&[][..]));
        tick
    }

    #[test]
    fn version_1_has_its_words_where_the_first_release_put_them() {
        let tick = decode(1, &["cpu"], &bytes(0..25));
        let times = [tick.time_ns(), tick.interval_ns(), tick.periods()];
        assert_eq!(times, [2, 3, 4]);
        assert_eq!([tick.cpu(), tick.pid(), tick.tid()], [11, 12, 13]);
        assert_eq!(tick.get(Context::Prio), 20);
        assert_eq!(tick.counts(), [23, 24]);
        assert!(tick.follows_gap());
    }

    #[test]
    fn a_variable_that_this_release_does_not_know_shifts_nothing() {
        let tick = decode(2, &["tid", "novel", "comm", "cpu"], &bytes(0..14));
        assert_eq!([tick.tid(), tick.cpu(), tick.pid()], [7, 11, 0]);
        assert_eq!(tick.counts(), [12, 13]);

        let mut stored = Vec::new();
        TickFormat::new(&[Context::Cpu, Context::Comm], 2).encode(&tick, &mut stored);
        assert_eq!(stored, bytes((0..7).chain([11, 9, 10, 12, 13])));
        assert!(TickFormat::of_file(3, &[], 2).is_err());
    }
}

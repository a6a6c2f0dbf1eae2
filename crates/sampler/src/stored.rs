//! Ticks as files keep them. A file names its variables, so new ones cannot shift an old file's.

use crate::tick::word;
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
    /// For each stored word, its place in a [`Tick`], if it has one.
    places: Vec<Option<usize>>,
    counts: usize,
}

impl TickFormat {
    /// The version that [`new`](Self::new) gives.
    pub const VERSION: u32 = 2;

    /// The form to write. The file must keep the version, `context`'s names and `counts`.
    pub fn new(context: &[Context], counts: usize) -> Self {
        let names = context.iter().map(|it| it.name());
        Self::from_parts(MEASUREMENTS.map(Some).into(), names, counts)
    }

    /// The form of a file that has this version, these variables and so many counts.
    pub fn of_file(version: u32, context: &[String], counts: usize) -> Result<Self, Error> {
        let measurements = MEASUREMENTS.map(Some);
        match version {
            1 => {
                // It also held the verdict, and the streak's start and hits.
                let head = [&[None], &measurements[..], &[None, None]].concat();
                Ok(Self::from_parts(head, VERSION_1_CONTEXT.split(' '), counts))
            }
            Self::VERSION => {
                let names = context.iter().map(String::as_str);
                Ok(Self::from_parts(measurements.into(), names, counts))
            }
            _ => Err(Error::UnknownTickVersion(version)),
        }
    }

    fn from_parts<'a>(
        mut places: Vec<Option<usize>>,
        context: impl Iterator<Item = &'a str>,
        counts: usize,
    ) -> Self {
        for name in context {
            let known = Context::ALL.into_iter().find(|it| it.name() == name);
            let place = known.map(|it| word::SLOTS + it.slot());
            places.push(place);
            if known == Some(Context::Comm) {
                places.push(place.map(|first| first + 1));
            }
        }
        places.extend((0..counts).map(|index| Some(word::COUNTS + index)));
        Self { places, counts }
    }

    /// The bytes that one tick takes.
    pub fn size(&self) -> usize {
        8 * self.places.len()
    }

    /// Appends `tick` to `out`.
    pub fn encode(&self, tick: &Tick, out: &mut Vec<u8>) {
        let value = |place: &Option<usize>| place.map_or(0, |place| tick.words[place]);
        out.extend(self.places.iter().map(value).flat_map(i64::to_ne_bytes));
    }

    /// Replaces `tick` with the one that starts `bytes`. Returns the rest, unless they are too few.
    pub fn decode<'a>(&self, bytes: &'a [u8], tick: &mut Tick) -> Option<&'a [u8]> {
        let (stored, rest) = bytes.split_at_checked(self.size())?;
        tick.words.clear();
        tick.words.resize(word::COUNTS + self.counts, 0);
        for (place, bytes) in self.places.iter().zip(stored.as_chunks().0) {
            if let Some(place) = *place {
                tick.words[place] = i64::from_ne_bytes(*bytes);
            }
        }
        Some(rest)
    }
}

/// What every version stores before the variables, in this order.
const MEASUREMENTS: [usize; 7] = [
    word::FOLLOWS_GAP,
    word::TIME,
    word::INTERVAL,
    word::PERIODS,
    word::STEAL,
    word::CODE,
    word::CODE + 1,
];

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

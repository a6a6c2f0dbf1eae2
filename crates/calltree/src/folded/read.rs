//! Reads folded text as other tools and people save it.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use rustc_hash::FxHashMap;

use crate::decimal::Decimal;
use crate::profile::Context;
use crate::trie::{Node, ROOT};
use crate::{EventId, Frame, FrameKind, Map, Profile, ProfileEvent, Task, Unit, Weight};

/// The longest line that is read.
pub const MAX_LINE_BYTES: usize = 64 << 20;

/// Why text could not be read as folded stacks.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is binary data.
    #[error("it is not text")]
    NotText,
    /// A line is not a stack and a weight.
    #[error("line {line} {fault}")]
    Line {
        /// Its number, from 1.
        line: usize,
        /// What is wrong with it.
        fault: &'static str,
    },
}

/// Reads folded stacks, in UTF-8 or, after a byte order mark, UTF-16.
///
/// Blank lines and `# comments` are skipped, and a name's `_[k]` or `_[i]` marks a kernel or an
/// inlined frame. Two counts on every line make a comparison, whose base comes first. The text
/// names no task, so all stacks get one on `host`.
pub fn read(input: impl Read, host: &str) -> Result<Profile, Error> {
    let text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .build(input);
    let mut text = BufReader::with_capacity(1 << 16, text);
    let mut stacks = FoldedStacks::default();
    let mut bytes = Vec::new();
    for line in 1.. {
        let fault = |fault| Error::Line { line, fault };
        bytes.clear();
        match text
            .by_ref()
            .take(MAX_LINE_BYTES as u64 + 1)
            .read_until(b'\n', &mut bytes)?
        {
            0 => break,
            _ if bytes.contains(&0) => return Err(Error::NotText),
            length if length > MAX_LINE_BYTES => return Err(fault("is longer than 64 MiB")),
            _ => {}
        }
        let text =
            str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
        let text = text.trim_start_matches('\u{feff}').trim();
        if !(text.is_empty() || text == "#" || text.starts_with("# ")) {
            stacks.add_line(text).map_err(fault)?;
        }
    }
    Ok(stacks.finish(host))
}

#[derive(Default)]
struct FoldedStacks {
    profile: Profile,
    frames: FxHashMap<Box<str>, u32>,
    /// The last line's names. Sorted lines mostly begin alike, which saves look-ups.
    last_names: String,
    /// The last line's stacks, each with the end of its last name.
    last_nodes: Vec<(usize, Node)>,
    /// The profile holds the whole parts of the counts. These are the sums of the base's and the
    /// new fractions, for the stacks that have any.
    fractions: FxHashMap<Node, [Decimal; 2]>,
    /// While every line has had two counts: by callers and the leaf's name with the first count
    /// still on it, the sum of each count. Only the last line can prove that it is one.
    pairs: Map<(Node, Box<str>), [Decimal; 2]>,
}

impl FoldedStacks {
    fn add_line(&mut self, line: &str) -> Result<(), &'static str> {
        if line.contains('\r') {
            return Err("holds a lone carriage return; end lines with LF or CRLF");
        }
        let (names, word) = split_last_word(line);
        let count = Decimal::parse(word).ok_or_else(|| fault_of_count(word))?;
        if self.profile.is_empty()
            && let Some(base) = Decimal::parse(split_last_word(names).1)
        {
            let (callers, leaf) = match names.rsplit_once(';') {
                Some((callers, leaf)) => (self.stack(callers), leaf),
                None => (ROOT, names),
            };
            let sums = self.pairs.entry((callers, leaf.into())).or_default();
            sums[0].0 += base.0;
            sums[1].0 += count.0;
            return Ok(());
        }
        if self.profile.is_empty() {
            for ((callers, leaf), [_, count]) in std::mem::take(&mut self.pairs) {
                let stack = self.callee(callers, &leaf);
                self.add(stack, [Decimal(0), count]);
            }
        }
        let stack = self.stack(names);
        self.add(stack, [Decimal(0), count]);
        Ok(())
    }

    fn add(&mut self, stack: Node, counts: [Decimal; 2]) {
        let [(base, base_fraction), (value, fraction)] = counts.map(Decimal::split);
        // `finish` declares the only event and task.
        let context = Context {
            event: EventId(0),
            task: 0,
            cpu: None,
            stack,
        };
        let weight = Weight {
            value,
            samples: 0,
            base,
        };
        self.profile.add(context, weight);
        if [base_fraction, fraction] != [Decimal(0); 2] {
            let sums = self.fractions.entry(stack).or_default();
            sums[0].0 += base_fraction.0;
            sums[1].0 += fraction.0;
        }
    }

    fn stack(&mut self, names: &str) -> Node {
        let shared = shared_bytes(names.as_bytes(), self.last_names.as_bytes());
        let ends_a_name = names.as_bytes().get(shared).is_none_or(|&it| it == b';');
        let limit = shared + usize::from(ends_a_name);
        let kept = self.last_nodes.partition_point(|&(end, _)| end < limit);
        self.last_nodes.truncate(kept);
        let (mut start, mut stack) = self
            .last_nodes
            .last()
            .map_or((0, ROOT), |it| (it.0 + 1, it.1));
        for name in names.get(start..).into_iter().flat_map(|it| it.split(';')) {
            stack = self.callee(stack, name);
            self.last_nodes.push((start + name.len(), stack));
            start += name.len() + 1;
        }
        names.clone_into(&mut self.last_names);
        stack
    }

    #[inline]
    fn callee(&mut self, callers: Node, name: &str) -> Node {
        let frame = self.frames.get(name).copied().unwrap_or_else(|| {
            let frame = self.profile.intern_frame(annotated(name));
            self.frames.insert(name.into(), frame);
            frame
        });
        self.profile.stacks.child(callers, frame)
    }

    fn finish(mut self, host: &str) -> Profile {
        if !self.pairs.is_empty() {
            self.profile.base_title = Some("the first column".into());
        }
        for ((callers, leaf), counts) in std::mem::take(&mut self.pairs) {
            let stack = self.callee(callers, split_last_word(&leaf).0);
            self.add(stack, counts);
        }
        let decimals = self.add_fractions();
        self.profile.intern_event(ProfileEvent {
            name: "stacks".into(),
            unit: Unit::Unstated { decimals },
        });
        self.profile.intern_task(&Task {
            host: host.into(),
            ..Task::default()
        });
        self.profile
    }

    /// Returns how many of the weights' last digits have become their fractions.
    fn add_fractions(&mut self) -> u8 {
        if self.fractions.is_empty() {
            return 0;
        }
        let exact = |context: &Context, weight: &Weight| {
            let fractions = self.fractions.get(&context.stack);
            let [base, value] = fractions.copied().unwrap_or_default();
            [(weight.base, base), (weight.value, value)]
                .map(|(whole, fraction)| Decimal(Decimal::new(whole, 0).0 + fraction.0))
        };
        let weights = &mut self.profile.weights;
        let counts = || weights.iter().flat_map(|(context, it)| exact(context, it));
        let wanted = counts().map(Decimal::decimals).max().unwrap_or(0);
        let decimals = Decimal(counts().map(|count| count.0).sum()).fitting_decimals(wanted);
        for (context, weight) in weights.iter_mut() {
            [weight.base, weight.value] = exact(context, weight).map(|it| it.scaled(decimals));
        }
        decimals
    }
}

/// The length of the beginning that the two have in common.
fn shared_bytes(ours: &[u8], theirs: &[u8]) -> usize {
    let blocks = std::iter::zip(ours.as_chunks::<16>().0, theirs.as_chunks::<16>().0);
    let start = 16 * blocks.take_while(|(a, b)| a == b).count();
    let rest = std::iter::zip(&ours[start..], &theirs[start..]);
    start + rest.take_while(|(a, b)| a == b).count()
}

/// Some tools write the samples that have no stack as a count alone.
fn split_last_word(line: &str) -> (&str, &str) {
    let (start, word) = line.rsplit_once([' ', '\t']).unwrap_or(("", line));
    (start.trim_end(), word)
}

fn fault_of_count(word: &str) -> &'static str {
    match word.parse::<f64>() {
        Ok(count) if count.is_finite() && count >= u64::MAX as f64 => "has a count beyond 64 bits",
        _ if Decimal::parse(&word.replace(',', "")).is_some() => {
            "has a comma in its count, which could mean thousands or a fraction; write 1234.5"
        }
        _ => "does not end in a count, as in `main;parse 12`",
    }
}

fn annotated(name: &str) -> Frame {
    match name.rsplit_once("_[") {
        Some((name, "k]")) => Frame {
            kind: FrameKind::Kernel,
            ..Frame::named(name)
        },
        Some((name, "i]")) => Frame {
            inline: true,
            ..Frame::named(name)
        },
        _ if name.is_empty() || name == "[unknown]" => Frame {
            symbol: Err("unknown to the source"),
            ..Frame::named("")
        },
        _ if name == "[truncated]" => Frame::truncated(),
        _ => Frame::named(name),
    }
}

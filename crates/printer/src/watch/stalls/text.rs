//! Stalls as text that is short enough to read during an outage.

use calltree::escape;
use ksym::{Frame, Stack, Symbolizer};
use stalls::{Doing, Obstacle, Party, SpanDetails, Stall};
use watch::stalls::{Explained, StallTally, place};
use watch::{Incident, Totals};

use super::spans;
use crate::stack::{StackWriter, Style};
use crate::watch::Append;
use crate::watch::text::{Clock, SECOND_NS, counted, unprinted};

/// After this many of one group, a stall takes one line.
const WHOLE_STORIES: u64 = 3;
/// More stalls than this in one second are counted instead.
const MOST_EACH_SECOND: u64 = 10;
/// How many of a stack's functions are shown, in the kernel and outside it.
const KERNEL_FUNCTIONS: usize = 3;
const USER_FUNCTIONS: usize = 12;
const LONGEST_NAME: usize = 60;
const LINE_WIDTH: usize = 100;
const NAMED_FELLOWS: usize = 4;
const TOP_GROUPS: usize = 10;

/// Writes each stall as a short story.
pub struct StallText {
    /// For whole stacks with their source lines, of every stall.
    whole_stacks: Option<StackWriter>,
    clock: Clock,
    date: String,
    second: u64,
    shown_this_second: u64,
    not_shown: u64,
}

impl StallText {
    /// `is_verbose` asks for every stall, with whole stacks.
    pub fn new(is_verbose: bool) -> Self {
        Self {
            whole_stacks: is_verbose.then(|| StackWriter::live(Style::Hit)),
            clock: Clock::default(),
            date: String::new(),
            second: 0,
            shown_this_second: 0,
            not_shown: 0,
        }
    }

    pub(super) fn stall(
        &mut self,
        out: &mut Vec<u8>,
        incident: &Incident<Explained>,
        symbolizer: &mut Symbolizer,
    ) {
        let Explained {
            stall,
            repeats,
            fellow_victims,
            is_fellow_victim,
            ..
        } = &incident.detail;
        let is_verbose = self.whole_stacks.is_some();
        if !is_verbose && (*is_fellow_victim || !self.has_room(out, incident)) {
            return;
        }
        self.time_of_day(out, incident.start_unix_ns);
        let verb = match (incident.is_open || stall.is_cut_short, stall.began_earlier) {
            (true, true) => "is still stalled, after more than",
            (true, false) => "is still stalled, after",
            (false, true) => "stalled more than",
            (false, false) => "stalled",
        };
        let length = time(incident.length_ns());
        out.format(format_args!(
            " {} {verb} {length}: {}",
            name(&stall.victim),
            stall.cause.name()
        ));
        if *repeats >= WHOLE_STORIES && !is_verbose {
            out.text(&in_place(&stall.victim, symbolizer));
            if let Some(culprit) = stall
                .last_culprit()
                .map(|index| &stall.culprits[index].party)
            {
                out.format(format_args!(
                    ", by {}{}",
                    name(culprit),
                    in_place(culprit, symbolizer)
                ));
            }
            out.text("\n");
            let is_function = |it: &&_| matches!(**it, SpanDetails::Function(_));
            if let Some(details) = stall.span.as_deref().filter(|it| !is_function(it)) {
                spans::details_text(out, details);
            }
        } else {
            out.text("\n");
            if let Some(details) = &stall.span {
                spans::details_text(out, details);
            }
            story(out, stall, symbolizer);
            let culprits = stall.culprits.iter().map(|culprit| &culprit.party);
            for party in [&stall.victim].into_iter().chain(culprits) {
                self.stack(out, party, symbolizer);
            }
        }
        if !fellow_victims.is_empty() && !is_verbose {
            let names: Vec<_> = fellow_victims
                .iter()
                .take(NAMED_FELLOWS)
                .map(name)
                .collect();
            let more = if fellow_victims.len() > NAMED_FELLOWS {
                ", ..."
            } else {
                ""
            };
            let count = counted(fellow_victims.len() as u64, "more thread");
            out.format(format_args!(
                "    {count} stalled with it: {}{more}\n",
                names.join(", ")
            ));
        }
        if let Some(path) = &incident.snapshot {
            out.format(format_args!(
                "    snapshot {}\n",
                escape(&path.to_string_lossy())
            ));
        }
    }

    /// A stall that does not end is always shown.
    fn has_room(&mut self, out: &mut Vec<u8>, incident: &Incident<Explained>) -> bool {
        let second = incident.end_ns / SECOND_NS;
        if second > self.second {
            self.second = second;
            self.shown_this_second = 0;
            self.mention_not_shown(out);
        }
        self.shown_this_second += 1;
        let has_room =
            self.shown_this_second <= MOST_EACH_SECOND || incident.length_ns() >= SECOND_NS;
        self.not_shown += u64::from(!has_room) * (1 + incident.detail.fellow_victims.len() as u64);
        has_room
    }

    fn mention_not_shown(&mut self, out: &mut Vec<u8>) {
        if self.not_shown > 0 {
            let count = counted(std::mem::take(&mut self.not_shown), "more stall");
            out.format(format_args!(
                "({count} in that second, counted in the summary)\n"
            ));
        }
    }

    /// The date has a line of its own, whenever it changes.
    fn time_of_day(&mut self, out: &mut Vec<u8>, unix_ns: u64) {
        let mut whole = Vec::new();
        self.clock.write(&mut whole, unix_ns);
        let whole = String::from_utf8_lossy(&whole);
        let (date, time) = whole.split_once(' ').unwrap_or_default();
        if date != self.date {
            self.date = date.into();
            out.text(date).text("\n");
        }
        out.text(&time[..time.len().min("00:00:00.000".len())]);
    }

    fn stack(&mut self, out: &mut Vec<u8>, party: &Party, symbolizer: &mut Symbolizer) {
        if party.stack.locations().is_empty() {
            return;
        }
        let mut line = format!("    {}:", name(party));
        if let Some(writer) = &mut self.whole_stacks {
            return writer.write(out.text(&line).text("\n"), &party.stack, symbolizer);
        }
        for (index, function) in outline(&party.stack, symbolizer).iter().enumerate() {
            if line.len() + function.len() > LINE_WIDTH {
                out.text(&line).text("\n");
                line = " ".repeat(7);
            }
            line += if index == 0 { " " } else { " < " };
            line += function;
        }
        out.text(&line).text("\n");
    }

    pub(super) fn summary(&mut self, out: &mut Vec<u8>, totals: &Totals<StallTally>) {
        self.mention_not_shown(out);
        let StallTally { summary, groups } = &totals.tally;
        let lengths = &summary.lengths;
        let unit = if summary.is_of_named_spans {
            "span"
        } else {
            "turn"
        };
        let stalls = counted(summary.stalls(), "stall");
        out.format(format_args!(
            "summary: {stalls} in {}",
            counted(lengths.count(), unit)
        ));
        if let [Some(p50), Some(p99)] = [0.5, 0.99].map(|share| lengths.percentile_ns(share)) {
            let [p50, p99, longest] = [p50, p99, lengths.longest_ns()].map(time);
            out.format(format_args!("; p50 {p50}, p99 {p99}, longest {longest}"));
        }
        out.text("\n");
        for group in groups.iter().take(TOP_GROUPS) {
            let worst = &group.worst;
            let at = |place: &Option<std::sync::Arc<str>>| {
                place
                    .as_ref()
                    .map_or(String::new(), |it| format!(" in {}", short(it)))
            };
            let [total, longest] = [group.total_ns, worst.length_ns()].map(time);
            out.format(format_args!(
                "    {total:>7} in {}, up to {longest}: ",
                counted(group.count, "stall")
            ));
            out.format(format_args!(
                "{}, {}{}",
                worst.cause.name(),
                escape(&worst.victim.comm),
                at(&group.place)
            ));
            if let Some(last) = worst.last_culprit() {
                let name = |index: usize| escape(&worst.culprits[index].party.comm);
                out.format(format_args!(", by {}", name(0)));
                if name(last) != name(0) {
                    out.format(format_args!(", which waited for {}", name(last)));
                }
                out.text(&at(&group.culprit_place));
            }
            out.text("\n");
        }
        if groups.len() > TOP_GROUPS {
            let rest_ns = groups[TOP_GROUPS..]
                .iter()
                .map(|group| group.total_ns)
                .sum();
            let count = counted((groups.len() - TOP_GROUPS) as u64, "more group");
            out.format(format_args!("    {:>7} in {count}\n", time(rest_ns)));
        }
        for (count, noun, what) in [
            (
                summary.capped,
                "stall",
                "beyond the rate limit, and not explained",
            ),
            (summary.lost, "stall", "lost to a full ring"),
            (summary.unobserved, unit, "not observed"),
            (summary.unfinished, "start", "with no end"),
        ] {
            if count > 0 {
                out.format(format_args!("    {} {what}\n", counted(count, noun)));
            }
        }
        if summary.is_of_named_spans {
            spans::summary_text(out, summary);
        }
        unprinted(out, totals.unprinted);
    }
}

/// What the victim did, who held it up and what they did, and then the rest of its time.
fn story(out: &mut Vec<u8>, stall: &Stall, symbolizer: &mut Symbolizer) {
    let victim = &stall.victim;
    out.format(format_args!(
        "    {:>6} {}{}",
        time(victim.doing_ns),
        victim.doing.phrase(),
        in_place(victim, symbolizer)
    ));
    for (index, culprit) in stall.culprits.iter().enumerate() {
        let party = &culprit.party;
        let held_up = culprit
            .held_up
            .map_or(victim, |index| &stall.culprits[index].party);
        if index > 0 && stall.culprits[index - 1].held_up == culprit.held_up {
            out.format(format_args!("\n        and {}", name(party)));
        } else {
            out.format(format_args!(
                ", {} {}\n        which",
                relation(held_up.doing),
                name(party)
            ));
        }
        if matches!(held_up.doing, Doing::WaitingForCpu | Doing::Throttled) {
            out.format(format_args!(" ran {}", time(party.doing_ns)));
        } else {
            out.format(format_args!(" was {}", party.doing.phrase()));
        }
        out.text(&in_place(party, symbolizer));
        if culprit.closes_a_cycle {
            out.text(", for a lock held by one of the above: a deadlock");
        }
    }
    out.text("\n");

    let parts = stall.parts;
    let own_part = |doing: Doing| match doing {
        Doing::Running
        | Doing::Faulting
        | Doing::Interrupted
        | Doing::Stolen
        | Doing::Spinning(_) => "running",
        Doing::WaitingForCpu | Doing::WaitingForIdleCpu => "waiting for a CPU",
        Doing::Throttled => "throttled",
        Doing::Blocked(_) | Doing::Sleeping | Doing::Stopped => "blocked",
        Doing::LettingGo | Doing::Unobserved => "not observed",
    };
    let mut rest = [
        (parts.running, "running"),
        (parts.run_queue, "waiting for a CPU"),
        (parts.throttled, "throttled"),
        (parts.blocked, "blocked"),
        (parts.unobserved, "not observed"),
    ]
    .map(|(part_ns, what)| match what == own_part(victim.doing) {
        true => (
            part_ns.saturating_sub(victim.doing_ns),
            format!("{what} otherwise"),
        ),
        false => (part_ns, what.into()),
    });
    rest.sort_by_key(|(part_ns, _)| std::cmp::Reverse(*part_ns));
    let noticeable = rest
        .iter()
        .filter(|(part_ns, _)| *part_ns > stall.length_ns() / 100);
    let rest: Vec<_> = noticeable
        .map(|(part_ns, what)| format!("{} {what}", time(*part_ns)))
        .collect();
    if !rest.is_empty() {
        out.format(format_args!("    {}\n", rest.join(", ")));
    }
}

/// How a culprit stands to a thread that was `doing` this.
fn relation(doing: Doing) -> &'static str {
    match doing {
        Doing::Blocked(Obstacle::FullPipe) => "read by",
        Doing::Blocked(Obstacle::EmptyPipe) => "written by",
        Doing::Blocked(Obstacle::Child) => "namely",
        Doing::WaitingForCpu => "behind",
        Doing::Throttled => "used up by",
        Doing::Stopped => "let go by",
        _ if doing.cause() == stalls::Cause::Lock => "held by",
        _ => "woken by",
    }
}

fn name(party: &Party) -> String {
    format!("{}/{}", escape(&party.comm), party.tid)
}

fn frames(stack: &Stack, symbolizer: &mut Symbolizer) -> Vec<Frame> {
    let locations = stack.locations().iter();
    locations
        .flat_map(|location| symbolizer.frames(*location).to_vec())
        .collect()
}

fn in_place(party: &Party, symbolizer: &mut Symbolizer) -> String {
    let frames = frames(&party.stack, symbolizer);
    let symbol = place(&frames).and_then(|frame| frame.symbol.as_ref().ok());
    symbol.map_or(String::new(), |symbol| format!(" in {}", short(symbol)))
}

/// The functions that say most: the innermost few in the kernel, the call that led there, and the program's own.
fn outline(stack: &Stack, symbolizer: &mut Symbolizer) -> Vec<String> {
    let frames = frames(stack, symbolizer);
    let label = |frame: &Frame| match &frame.symbol {
        Ok(symbol) => short(symbol),
        Err(_) => format!(
            "[{}]",
            escape(
                frame
                    .module
                    .rsplit('/')
                    .next()
                    .unwrap_or_default()
                    .trim_matches(['[', ']'])
            )
        ),
    };
    let (kernel, user): (Vec<_>, Vec<_>) = frames.iter().partition(|frame| frame.kernel);
    let is_plumbing = |name: &String| {
        [
            "schedule",
            "syscall",
            "SYSCALL",
            "irqentry",
            "exit_to_user",
            "asm_sysvec",
            "el0",
        ]
        .iter()
        .any(|it| name.contains(it))
    };
    let mut functions: Vec<_> = kernel
        .into_iter()
        .map(label)
        .filter(|name| !is_plumbing(name))
        .take(KERNEL_FUNCTIONS)
        .collect();

    let is_own = watch::stalls::own_code(&frames);
    let first_own = user.iter().position(|frame| is_own(frame)).unwrap_or(1);
    let telling = user
        .iter()
        .enumerate()
        .filter(|&(index, frame)| index + 1 == first_own || is_own(frame));
    let mut user: Vec<_> = telling.map(|(_, frame)| label(frame)).collect();
    user.dedup();
    let is_cut = user.len() > USER_FUNCTIONS;
    functions.extend(user.into_iter().take(USER_FUNCTIONS));
    functions.extend(
        is_cut
            .then(|| "...".into())
            .or(stack.is_truncated().then(|| "[truncated]".into())),
    );
    functions
}

/// A function's name without its arguments, cut at the start if it is still long.
fn short(symbol: &str) -> String {
    let name = calltree::short_name(symbol);
    let excess = name.chars().count().saturating_sub(LONGEST_NAME);
    let rest: String = name.chars().skip(excess).collect();
    format!("{}{}", if excess > 0 { "..." } else { "" }, escape(&rest))
}

/// Two or three digits, and a unit.
pub(super) fn time(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let unit = units
        .into_iter()
        .find(|(size, _)| nanoseconds as f64 >= *size * 0.9995);
    let (size, unit) = unit.unwrap_or((1.0, "ns"));
    let value = nanoseconds as f64 / size;
    format!("{value:.*} {unit}", usize::from(value < 9.95 && size > 1.0))
}

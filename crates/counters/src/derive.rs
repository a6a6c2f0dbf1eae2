//! Sums and ratios of counts, made only where both sides cover the same time.

use std::collections::HashMap;
use std::time::Duration;

use evspec::{EventSpec, Generic, Kind};
use session::Thread;

use crate::plan::Plan;
use crate::{Row, Tally};

/// Each event that counts misses, and the one that counts the attempts.
const MISS_RATES: [(&str, &str); 13] = [
    ("cache-misses", "cache-references"),
    ("branch-misses", "branches"),
    ("raw-l1-icache-refill", "raw-l1-icache"),
    ("raw-l1-dcache-refill", "raw-l1-dcache"),
    ("raw-l2-icache-refill", "raw-l2-icache"),
    ("raw-l2-dcache-refill", "raw-l2-dcache"),
    ("raw-l3-dcache-refill", "raw-l3-dcache"),
    ("raw-l1-itlb-refill", "raw-l1-itlb"),
    ("raw-l1-dtlb-refill", "raw-l1-dtlb"),
    ("raw-l2-itlb-refill", "raw-l2-itlb"),
    ("raw-l2-dtlb-refill", "raw-l2-dtlb"),
    ("raw-br-mis-pred", "raw-br-pred"),
    ("raw-br-mis-pred-retired", "raw-br-retired"),
];
const CYCLES: [&str; 2] = ["cycles", "raw-cpu-cycles"];
const INSTRUCTIONS: [&str; 2] = ["instructions", "raw-instruction-retired"];
const STALLS: [&str; 4] = [
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "raw-stall-frontend",
    "raw-stall-backend",
];
/// In a cache event's `config`, the bit that selects the misses.
const CACHE_MISS: u64 = 1 << 16;

/// A rate or a ratio.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    /// CPU time over elapsed time.
    CpusUsed(f64),
    /// The same on whole CPUs, whose idle time counts too.
    CpusWatched(f64),
    /// Cycles for each nanosecond counted.
    Gigahertz(f64),
    /// Cycles over instructions.
    CyclesPerInstruction(f64),
    /// Misses over attempts, from 0 to 1.
    MissRate(f64),
    /// Stalled cycles over cycles, from 0 to 1.
    StallRate(f64),
    /// Events, in their unit, for each second counted.
    PerSecond(f64),
}

/// What a row is to be compared with.
enum Rule {
    Clock,
    Cycles,
    Ratio(Vec<Generic>, fn(own: f64, other: f64) -> Metric),
    Rate,
}

fn named(name: &str) -> Option<Generic> {
    let armv8 = || Generic::armv8(name).filter(|_| cfg!(target_arch = "aarch64"));
    Generic::named(name).or_else(armv8)
}

fn rule(event: &EventSpec) -> Rule {
    let Some(generic) = event.generic else {
        return Rule::Rate;
    };
    let is = |name: &str| named(name) == Some(generic);
    let all = |names: &[&str]| names.iter().filter_map(|name| named(name)).collect();
    let miss_rate = |misses, attempts| Metric::MissRate(misses / attempts);
    if event.is_clock() {
        Rule::Clock
    } else if generic.kind == Kind::Software {
        Rule::Rate
    } else if CYCLES.into_iter().any(is) {
        Rule::Cycles
    } else if INSTRUCTIONS.into_iter().any(is) {
        Rule::Ratio(all(&CYCLES), |own, cycles| {
            Metric::CyclesPerInstruction(cycles / own)
        })
    } else if STALLS.into_iter().any(is) {
        Rule::Ratio(all(&CYCLES), |own, cycles| Metric::StallRate(own / cycles))
    } else if generic.kind == Kind::Cache && generic.config & CACHE_MISS != 0 {
        let config = generic.config & !CACHE_MISS;
        Rule::Ratio(vec![Generic { config, ..generic }], miss_rate)
    } else if let Some((_, attempts)) = MISS_RATES.iter().find(|(misses, _)| is(misses)) {
        Rule::Ratio(all(&[attempts]), miss_rate)
    } else {
        Rule::Rate
    }
}

/// The indexes of the counted rows of each thread and CPU.
fn by_place(rows: &[Row]) -> HashMap<(Option<Thread>, Option<u32>), Vec<usize>> {
    let mut places: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, row) in rows
        .iter()
        .enumerate()
        .filter(|(_, row)| row.count().is_ok())
    {
        places
            .entry((row.thread(), row.cpu))
            .or_default()
            .push(index);
    }
    places
}

fn cover_same_time(left: &Row, right: &Row, plan: &Plan) -> bool {
    let [left_event, right_event] = [left, right].map(|row| &plan.events[row.event]);
    let same_cpus = left.cpu.is_some() || left_event.opened_on == right_event.opened_on;
    let one_group = left_event.group == right_event.group;
    same_cpus && (one_group || left.tally.is_unscaled() && right.tally.is_unscaled())
}

/// The modifiers that narrow what `row` counts, in any order.
fn modes(row: &Row, plan: &Plan) -> [bool; 6] {
    let letters = plan.events[row.event].event.modifiers.as_str();
    ['u', 'k', 'h', 'G', 'H', 'I'].map(|letter| !row.is_generated && letters.contains(letter))
}

/// Adds `x` where there are `x:u` and `x:k`, but no `x`.
pub(crate) fn add_sums(rows: &mut Vec<Row>, plan: &Plan) {
    let event = |row: &Row| &plan.events[row.event].event;
    // The kernel lets these count both modes under `:k`, so a sum would count them twice.
    let ignores_modes =
        |it: &EventSpec| it.is_clock() || matches!(it.kind, Kind::Tracepoint | Kind::Probe);
    let mut sums = Vec::new();
    for neighbours in by_place(rows).values() {
        let neighbours = neighbours.iter().map(|&index| &rows[index]);
        let with = |letters| {
            neighbours
                .clone()
                .filter(move |row| event(row).modifiers.as_str() == letters)
        };
        for user in with("u").filter(|row| !ignores_modes(event(row))) {
            let is_twin = |row: &&Row| event(row).counts_same_as(event(user));
            let kernel = with("k")
                .filter(is_twin)
                .find(|row| cover_same_time(user, row, plan));
            let Some(kernel) = kernel.filter(|_| !with("").any(|row| is_twin(&row))) else {
                continue;
            };
            sums.push(Row {
                name: event(user).name_without_modifiers().into(),
                tally: Tally {
                    raw: user.tally.raw.saturating_add(kernel.tally.raw),
                    ..user.tally
                },
                is_generated: true,
                spread: None,
                ..user.clone()
            });
        }
    }
    sums.sort_by_key(|row| (row.thread(), row.cpu));
    rows.append(&mut sums);
}

pub(crate) fn add_metrics(
    rows: &mut [Row],
    plan: &Plan,
    elapsed: Duration,
    counts_idle_time: bool,
) {
    let rules: Vec<Rule> = plan.events.iter().map(|it| rule(&it.event)).collect();
    let elapsed_ns = elapsed.as_nanos() as f64;
    for neighbours in by_place(rows).values() {
        for &index in neighbours {
            let row = &rows[index];
            let event = &plan.events[row.event].event;
            let raw = row.tally.raw as f64;
            let count = row.count().unwrap_or(0) as f64;
            let running_ns = row.tally.running_ns as f64;
            let ratio = |partners: &[Generic], divide: fn(f64, f64) -> Metric| {
                let partner = neighbours.iter().map(|&other| &rows[other]).find(|other| {
                    let generic = plan.events[other.event].event.generic;
                    generic.is_some_and(|generic| partners.contains(&generic))
                        && modes(row, plan) == modes(other, plan)
                        && cover_same_time(row, other, plan)
                });
                Some(divide(raw, partner?.tally.raw as f64)).filter(Metric::is_finite)
            };
            // The counters of several packages each run for the whole time.
            let rate = Metric::PerSecond(match event.is_per_cpu() {
                true => raw * row.scale * 1e9 / running_ns,
                false => count * row.scale * 1e9 / elapsed_ns,
            });
            let metric = match &rules[row.event] {
                Rule::Clock if counts_idle_time => Metric::CpusWatched(count / elapsed_ns),
                Rule::Clock => Metric::CpusUsed(count / elapsed_ns),
                Rule::Cycles => Metric::Gigahertz(raw / running_ns),
                Rule::Ratio(partners, divide) => ratio(partners, *divide).unwrap_or(rate),
                Rule::Rate => rate,
            };
            rows[index].metric = Some(metric).filter(Metric::is_finite);
        }
    }
}

impl Metric {
    /// The figure, whatever it measures.
    pub fn value(&self) -> f64 {
        let (Self::CpusUsed(value)
        | Self::CpusWatched(value)
        | Self::Gigahertz(value)
        | Self::CyclesPerInstruction(value)
        | Self::MissRate(value)
        | Self::StallRate(value)
        | Self::PerSecond(value)) = *self;
        value
    }

    fn is_finite(&self) -> bool {
        self.value().is_finite()
    }
}

//! Turns ticks into hits and streaks.

use rustc_hash::FxHashMap;

use crate::{Analyzer, AnalyzerError, Rule, Streak, Tally, Tick, Verdict};

#[derive(Debug, Default)]
struct OpenStreak {
    streak: Streak,
    true_ticks: u64,
}

#[derive(Debug, Default)]
struct Cpu {
    tally: Tally,
    /// The time from which the next hit may be delivered.
    allowed_from_ns: u64,
}

/// Applies an analyzer and a [`Rule`] to ticks in time order, live or replayed, as the kernel does.
#[derive(Debug)]
pub struct Judge<A> {
    analyzer: A,
    rule: Rule,
    per_thread: bool,
    /// By CPU or thread, for those whose last tick was true.
    open: FxHashMap<u32, OpenStreak>,
    cpus: FxHashMap<u32, Cpu>,
    ticks: u64,
    hits: u64,
    error: Option<AnalyzerError>,
}

impl<A: Analyzer> Judge<A> {
    /// `per_thread` says that streaks belong to threads, as with a task target, and not to CPUs.
    pub fn new(analyzer: A, rule: Rule, per_thread: bool) -> Self {
        Self {
            analyzer,
            rule,
            per_thread,
            open: FxHashMap::default(),
            cpus: FxHashMap::default(),
            ticks: 0,
            hits: 0,
            error: None,
        }
    }

    /// Gives `tick` its verdict. Returns the streak that ended before it, if one did.
    pub fn judge(&mut self, tick: &mut Tick) -> Option<Streak> {
        let outcome = self.analyzer.holds(tick);
        let key = tick.streak(self.per_thread).cpu_or_tid;
        let goes_on = matches!(outcome, Ok(true)) && !tick.follows_gap();
        let ended = if goes_on { None } else { self.end(key) };

        let cpu = self.cpus.entry(tick.cpu()).or_default();
        let verdict = match outcome {
            Err(error) => {
                self.error = Some(error.into());
                Verdict::Error
            }
            Ok(false) => Verdict::Miss,
            Ok(true) => self
                .open
                .entry(key)
                .or_default()
                .extend(key, tick, self.rule, cpu),
        };
        tick.head.verdict = verdict as u64;

        let hits = u64::from(matches!(verdict, Verdict::Hit | Verdict::Capped));
        self.ticks += 1;
        self.hits += hits;
        let tally = &mut cpu.tally;
        tally.ticks += 1;
        tally.hits += hits;
        tally.capped += u64::from(verdict == Verdict::Capped);
        tally.errors += u64::from(verdict == Verdict::Error);
        tally.skipped += u64::from(tick.periods().saturating_sub(1) as u32);
        tally.observed_ns = tally.observed_ns.saturating_add(tick.interval_ns());
        ended
    }

    /// Takes the analyzer's error from the last tick that got [`Verdict::Error`].
    pub fn take_error(&mut self) -> Option<AnalyzerError> {
        self.error.take()
    }

    /// Ends the streak of a CPU or thread. Returns it if it had hits.
    pub fn end(&mut self, cpu_or_tid: u32) -> Option<Streak> {
        let open = self.open.remove(&cpu_or_tid)?;
        (open.streak.hits > 0).then_some(open.streak)
    }

    /// Whether the last tick of a CPU or thread was true.
    pub(crate) fn is_open(&self, cpu_or_tid: u32) -> bool {
        self.open.contains_key(&cpu_or_tid)
    }

    /// Ends every streak, and returns those with hits, oldest first.
    pub fn end_all(&mut self) -> Vec<Streak> {
        self.end_where(|_| true)
    }

    /// Likewise, for the CPUs or threads that `is_over` picks.
    pub(crate) fn end_where(&mut self, mut is_over: impl FnMut(u32) -> bool) -> Vec<Streak> {
        let ended = self.open.extract_if(|cpu_or_tid, _| is_over(*cpu_or_tid));
        let streaks = ended.map(|(_, open)| open.streak);
        let mut streaks: Vec<_> = streaks.filter(|streak| streak.hits > 0).collect();
        streaks.sort_by_key(|streak| streak.end_ns);
        streaks
    }

    /// Whether either limit has been reached.
    pub fn has_reached(&self, max_ticks: Option<u64>, max_hits: Option<u64>) -> bool {
        max_ticks.is_some_and(|max| self.ticks >= max)
            || max_hits.is_some_and(|max| self.hits >= max)
    }

    /// What has been judged on one CPU.
    pub fn tally(&self, cpu: u32) -> Tally {
        self.cpus.get(&cpu).map(|cpu| cpu.tally).unwrap_or_default()
    }
}

impl OpenStreak {
    /// Adds a true tick.
    fn extend(&mut self, cpu_or_tid: u32, tick: &mut Tick, rule: Rule, cpu: &mut Cpu) -> Verdict {
        let now_ns = tick.time_ns();
        if self.true_ticks == 0 {
            let start_ns = now_ns.saturating_sub(tick.interval_ns());
            self.streak = Streak {
                cpu_or_tid,
                start_ns,
                ..Streak::default()
            };
        }
        self.true_ticks += 1;
        if self.true_ticks < rule.ticks_in_a_row.into() {
            return Verdict::Miss;
        }
        self.streak.hits += 1;
        self.streak.cpu = tick.cpu();
        self.streak.end_ns = now_ns;
        tick.head.streak_start_ns = self.streak.start_ns;
        tick.head.streak_hits = self.streak.hits;
        if let Some(cost_ns) = rule.hit_cost_ns() {
            if cpu.allowed_from_ns > now_ns {
                return Verdict::Capped;
            }
            let saved_from_ns = now_ns.saturating_sub(Rule::BURST_NS);
            cpu.allowed_from_ns = cpu
                .allowed_from_ns
                .max(saved_from_ns)
                .saturating_add(cost_ns);
        }
        Verdict::Hit
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Context;

    const MS: u64 = 1_000_000;

    /// Judges one tick a millisecond: `1` is true, `0` false, `g` true after a gap, `e` an error.
    fn run(rule: Rule, pattern: &str) -> (String, Vec<Streak>, Tally) {
        let variables = Context::variables(["x"]).unwrap();
        let condition = condexpr::Condition::parse("2 / x == 2", &variables).unwrap();
        let mut judge = Judge::new(condition, rule, false);
        let mut verdicts = String::new();
        let mut streaks = Vec::new();
        for (index, letter) in pattern.chars().enumerate() {
            let mut tick = Tick::new(1);
            tick.head.time_ns = (1001 + index as u64) * MS;
            tick.head.interval_ns = MS;
            tick.head.periods = 1;
            tick.head.follows_gap = (letter == 'g').into();
            tick.counts_mut()[0] = match letter {
                'e' => 0,
                '0' => 2,
                _ => 1,
            };
            streaks.extend(judge.judge(&mut tick));
            verdicts.push(['.', 'H', 'c', 'e'][tick.verdict() as usize]);
        }
        streaks.extend(judge.end_all());
        (verdicts, streaks, judge.tally(0))
    }

    #[test]
    fn a_hit_needs_its_ticks_in_a_row_and_a_gap_or_error_starts_the_count_again() {
        let rule = Rule {
            ticks_in_a_row: 3,
            max_rate: None,
        };
        let (verdicts, streaks, tally) = run(rule, "1101111g11e111");
        assert_eq!(verdicts, ".....HH..He..H");
        let spans = streaks
            .iter()
            .map(|it| (it.start_ns / MS, it.end_ns / MS, it.hits));
        assert_eq!(
            spans.collect::<Vec<_>>(),
            [(1003, 1007, 2), (1007, 1010, 1), (1011, 1014, 1)]
        );
        assert_eq!((tally.ticks, tally.hits, tally.errors), (14, 4, 1));
    }

    #[test]
    fn hits_beyond_the_rate_are_counted_but_not_delivered() {
        let rule = Rule {
            ticks_in_a_row: 1,
            max_rate: Some(100),
        };
        let (verdicts, streaks, tally) = run(rule, &"1".repeat(2000));
        // Two seconds' worth, and the tenth of a second that was saved up.
        assert_eq!(verdicts.matches('H').count(), 210);
        assert_eq!(
            (tally.hits, tally.capped, streaks[0].hits),
            (2000, 1790, 2000)
        );
    }
}

//! Decides which waits get a stack.
//!
//! A long wait is reported by itself, and so is a short one while its thread has few. The others
//! are added to a batch: one for each thread and class of length. A batch becomes one sample with
//! its exact count and total.
//!
//! That sample has the stack of one of the batch's waits. Each new wait takes the place of the
//! chosen one with a probability of its length over the total so far. So wherever the batch ends,
//! each wait's chance is its share of the time, and every stack is credited its own time on
//! average. Since the lengths in a class differ by at most a quarter, its count is close too.

use ebpf::{Builder, Helper, Place, Value, Var};

use super::state::{Batch, Cpu, Thread, due, message};

/// A batch's total must fit its word, and the product below, at twice this.
pub const LARGEST_THRESHOLD_NS: u64 = 10_000_000_000;
/// A thread's short waits are reported by themselves at a rate of one in this many thresholds,
const THRESHOLDS_PER_SINGLE: u64 = 4;
/// after this many at once.
const SINGLES_AT_ONCE: u64 = 8;
/// Batches end at their thread's first wait after this time, so that samples lie near their waits.
const BATCH_AGE_NS: u64 = 100_000_000;
const RANDOM_BITS: u64 = 28;

/// Accounts for the wait whose length is in `cpu.report`, and sets what is due for it.
pub fn add_wait(
    code: &mut Builder<'_>,
    threshold_ns: u64,
    thread: Thread<Place>,
    cpu: Cpu<Place>,
    now: Var,
) {
    let report = cpu.report;
    let cost_ns = THRESHOLDS_PER_SINGLE * threshold_ns;
    code.set(report.header.message, message::WAIT);
    code.set(cpu.due, due::REPORT_WITH_STACK);
    let is_short = report.length_ns.below(threshold_ns) & report.header.late_ns.is_zero();
    code.when(is_short, |code| {
        let spent_until = thread.spent_until_ns;
        code.branch(
            spent_until.below(now + cost_ns * (SINGLES_AT_ONCE - 1)),
            |code| code.set(spent_until, spent_until.signed_max(now) + cost_ns),
            |code| add_to_batch(code, threshold_ns, thread, cpu, now),
        );
    });
    let since_ns = thread.batched_since_ns;
    let is_old = since_ns.is_set() & (now - since_ns).above(BATCH_AGE_NS.max(threshold_ns));
    code.when(is_old, |code| code.set(cpu.due, cpu.due | due::ALL_BATCHES));
}

fn add_to_batch(
    code: &mut Builder<'_>,
    threshold_ns: u64,
    thread: Thread<Place>,
    cpu: Cpu<Place>,
    now: Var,
) {
    let report = cpu.report;
    let since_ns = thread.batched_since_ns;
    code.when(since_ns.is_zero(), |code| code.set(since_ns, now));
    let random = code.call(Helper::GetPrandomU32, []);
    let class = class_of(code, report.length_ns);
    code.set(report.class, class);
    let batch = code.element(&thread.batches, class);
    code.add(batch, report.length_ns + Batch::ONE_WAIT);
    let total_ns = code.keep(batch & (Batch::ONE_WAIT - 1));

    code.set(cpu.due, 0);
    code.set(report.full_batch, 0);
    // The count fills the word's top bit before it can overflow.
    code.when(
        total_ns.at_least(threshold_ns) | batch.signed_below(0),
        |code| {
            code.set(report.full_batch, batch);
            code.set(batch, 0);
            code.set(report.header.message, message::FILLED);
            code.set(cpu.due, due::REPORT);
        },
    );
    let drawn_ns = ((random & ((1_u64 << RANDOM_BITS) - 1)) * total_ns) >> RANDOM_BITS;
    code.when(drawn_ns.below(report.length_ns), |code| {
        code.set(report.header.message, message::CHOSEN);
        code.set(cpu.due, due::REPORT_WITH_STACK);
    });
}

/// Like a floating-point number: how far the length must be shifted to leave three bits, and those.
fn class_of(code: &mut Builder<'_>, length_ns: Place) -> Var {
    let top_bits = code.keep(length_ns >> 8);
    let shift = code.keep(0);
    for step in [16, 8, 4, 2, 1] {
        code.when((top_bits >> step).at_least(4), |code| {
            code.set(top_bits, top_bits >> step);
            code.add(shift, step);
        });
    }
    code.keep(shift * 4 + top_bits)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use ebpf::simulate::{self, StandIn};
    use ebpf::{Array, Code, Host};

    use super::super::state::CLASSES;
    use super::*;

    const MS: u64 = 1_000_000;

    /// One thread, whose waits are each at a numbered place.
    struct Machine {
        code: Code,
        threads: Array<Thread>,
        cpus: Array<Cpu>,
        clock: Clock,
        chosen: [usize; CLASSES],
        /// By place, what the samples say: the count and the time.
        credited: [[u64; 2]; 3],
        stacks: u64,
    }

    struct Clock {
        now_ns: u64,
        seed: u64,
    }

    impl StandIn for Clock {
        fn call(&mut self, helper: Helper, _: [u64; 5]) -> u64 {
            if helper == Helper::KtimeGetNs {
                return self.now_ns;
            }
            self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005) | 1;
            self.seed >> 32
        }
    }

    impl Machine {
        fn new(threshold_ns: u64) -> Self {
            let threads = Array::<Thread>::new(Host::Simulation, "threads", 1).unwrap();
            let cpus = Array::<Cpu>::new(Host::Simulation, "cpus", 1).unwrap();
            let mut code = Builder::new(Host::Simulation);
            let thread = threads.first(&mut code);
            let cpu = cpus.first(&mut code);
            let now = code.now_ns();
            add_wait(&mut code, threshold_ns, thread, cpu, now);
            Self {
                code: code.finish().unwrap(),
                threads,
                cpus,
                clock: Clock { now_ns: 1, seed: 7 },
                chosen: [usize::MAX; CLASSES],
                credited: Default::default(),
                stacks: 0,
            }
        }

        fn wait(&mut self, place: usize, length_ns: u64) {
            self.clock.now_ns += length_ns;
            let report = self.cpus.shared(0).report;
            report.length_ns.store(length_ns, Relaxed);
            simulate::run(&self.code, &mut [0; 8], &mut self.clock);
            let Cpu { due, report, .. } = self.cpus.read(0);
            self.stacks += u64::from(due & due::REPORT_WITH_STACK != 0);
            let class = report.class as usize;
            match report.header.message {
                _ if due & !due::ALL_BATCHES == 0 => {}
                message::WAIT => self.credit(place, 1, length_ns),
                message::CHOSEN => {
                    self.chosen[class] = place;
                    self.end_batch(class, Batch(report.full_batch));
                }
                _ => self.end_batch(class, Batch(report.full_batch)),
            }
            if due & due::ALL_BATCHES != 0 {
                self.end_batches();
            }
        }

        fn end_batches(&mut self) {
            self.threads.shared(0).batched_since_ns.store(0, Relaxed);
            for class in 0..CLASSES {
                let batch = self.threads.shared(0).batches[class].swap(0, Relaxed);
                self.end_batch(class, Batch(batch));
            }
        }

        fn end_batch(&mut self, class: usize, batch: Batch) {
            if batch.count() > 0 {
                let place = std::mem::replace(&mut self.chosen[class], usize::MAX);
                self.credit(place, batch.count(), batch.total_ns());
            }
        }

        fn credit(&mut self, place: usize, count: u64, total_ns: u64) {
            self.credited[place][0] += count;
            self.credited[place][1] += total_ns;
        }
    }

    #[test]
    fn totals_are_exact_and_each_place_gets_its_share() {
        // The first two share a class, and always come in the same order.
        let lengths_ns = [33_000, 40_000, 900_000];
        let rounds = 12_000;
        // Whether the batches fill, or end early as those of a brief thread do.
        for rounds_per_thread in [rounds, 2] {
            let mut machine = Machine::new(MS);
            for round in 1..=rounds {
                for (place, length_ns) in lengths_ns.into_iter().enumerate() {
                    machine.wait(place, length_ns);
                }
                if round % rounds_per_thread == 0 {
                    machine.end_batches();
                }
            }
            let [first, second, third] = machine.credited;
            assert_eq!(third, [rounds, rounds * lengths_ns[2]]);
            assert_eq!(first[0] + second[0], 2 * rounds);
            assert_eq!(first[1] + second[1], rounds * 73_000);
            let share = first[1] as f64 / (rounds * lengths_ns[0]) as f64;
            assert!((0.94..1.06).contains(&share), "{share}");
            assert!(first[0].abs_diff(rounds) < rounds / 6, "{first:?}");
        }
    }

    #[test]
    fn a_storm_of_short_waits_takes_few_stacks_and_each_long_wait_has_its_own() {
        let mut machine = Machine::new(MS);
        for _ in 0..20 {
            (0..1000).for_each(|_| machine.wait(0, 4000));
            let [count, total_ns] = machine.credited[1];
            machine.wait(1, MS);
            assert_eq!(machine.credited[1], [count + 1, total_ns + MS]);
        }
        machine.end_batches();
        assert_eq!(machine.credited[0], [20_000, 80 * MS]);
        assert!(machine.stacks < 700, "{}", machine.stacks);
    }

    #[test]
    fn every_length_below_the_largest_threshold_has_a_narrow_class() {
        let mut machine = Machine::new(LARGEST_THRESHOLD_NS);
        let spent_until_ns = machine.threads.shared(0).spent_until_ns;
        spent_until_ns.store(u64::MAX, Relaxed);
        let mut shortest_ns = [u64::MAX; CLASSES];
        let lengths = std::iter::successors(Some(1024), |it| Some(it + it / 64));
        for length_ns in lengths.take_while(|&it| it < LARGEST_THRESHOLD_NS) {
            machine.wait(0, length_ns);
            let shortest_ns = &mut shortest_ns[machine.cpus.read(0).report.class as usize];
            *shortest_ns = length_ns.min(*shortest_ns);
            assert!(length_ns <= *shortest_ns / 4 * 5, "{length_ns}");
        }
    }
}

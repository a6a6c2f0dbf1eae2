use perfring::{Attr, Layout, RawRecord, ReadFormat, SampleFields, SampleId, SampleType};

use super::*;
use crate::Schema;

const MS: u64 = 1_000_000;
const THREAD: u32 = 77;

/// Deltas at a period of 10 ms, for CPU 0 or for one thread.
fn deltas(reach: Reach, kernel_hidden: bool) -> Deltas {
    let config = Config::new(Schema::new(Vec::new()).unwrap(), 10 * MS);
    let mut deltas = Deltas::new(&config, reach, kernel_hidden);
    deltas.start(if reach == Reach::Tasks { THREAD } else { 0 }, 0);
    deltas
}

/// Feeds in one read, and returns the interval in ms, its periods and its count, if it is judged.
fn read(
    deltas: &mut Deltas,
    cpu: u32,
    wall_ms: u64,
    clock_ms: u64,
    total: u64,
) -> Option<(u64, u64, i64)> {
    let layout = Layout::new(&Attr {
        sample_type: SampleType::TID | SampleType::TIME | SampleType::STREAM_ID | SampleType::READ,
        read_format: ReadFormat::GROUP,
        ..Attr::default()
    });
    let time_ns = Some((1000 + wall_ms) * MS);
    let stream_id = Some(cpu.into());
    let id = SampleId {
        tid: Some(THREAD),
        time_ns,
        stream_id,
        ..SampleId::default()
    };
    let fields = SampleFields {
        id,
        counts: &[2, clock_ms * MS, total],
        ..SampleFields::default()
    };
    let mut bytes = Vec::new();
    let mut tick = Tick::new(1);
    layout.encode_sample(&fields, &mut bytes).unwrap();
    let sample = layout.sample(RawRecord::first(&bytes).unwrap()).unwrap();
    let is_judged = deltas.measure(cpu, &sample, &mut tick);
    is_judged.then(|| (tick.interval_ns() / MS, tick.periods(), tick.counts()[0]))
}

#[test]
fn a_late_tick_is_one_long_period() {
    let deltas = &mut deltas(Reach::Cpus, false);
    assert_eq!(read(deltas, 0, 10, 10, 4), Some((10, 1, 4)));
    assert_eq!(read(deltas, 0, 65, 65, 9), Some((55, 1, 5)));
}

#[test]
fn lost_records_start_a_new_baseline() {
    let deltas = &mut deltas(Reach::Cpus, false);
    read(deltas, 0, 10, 10, 4);
    deltas.lose(0, 90, 1920 * MS);
    assert_eq!(read(deltas, 0, 920, 920, 400), None);
    assert_eq!(read(deltas, 0, 930, 930, 403), Some((10, 1, 3)));
    assert_eq!(deltas.lost(0), 90);
}

#[test]
fn a_thread_that_is_born_during_a_loss_has_lost_ticks_too() {
    let deltas = &mut deltas(Reach::Tasks, false);
    deltas.lose(0, 90, 1920 * MS);
    deltas.start(THREAD, 1500 * MS);
    assert_eq!(read(deltas, 0, 920, 420, 400), None);
    deltas.start(THREAD, 1930 * MS);
    assert_eq!(read(deltas, 0, 940, 10, 3), Some((10, 1, 3)));
}

#[test]
fn throttled_time_is_unobserved_however_short() {
    let deltas = &mut deltas(Reach::Cpus, false);
    let at = |time_ns| Throttle {
        time_ns,
        id: 0,
        stream_id: 0,
    };
    deltas.throttle(0, at(10 * MS));
    assert!(read(deltas, 0, 10, 10, 4).is_some());
    deltas.unthrottle(0, 0, at(10 * MS + 500));
    assert_eq!(read(deltas, 0, 20, 20, 50), None);
    assert_eq!(deltas.throttled_ns(0, 99 * MS), 500);
}

#[test]
fn an_interval_in_which_the_clock_stopped_is_not_judged() {
    let deltas = &mut deltas(Reach::Cpus, false);
    read(deltas, 0, 10, 10, 4);
    assert_eq!(read(deltas, 0, 30, 20, 8), None);
}

#[test]
fn hidden_ticks_give_the_mean_rounded_up() {
    let deltas = &mut deltas(Reach::Tasks, true);
    assert_eq!(read(deltas, 0, 41, 41, 1), Some((41, 4, 1)));
    assert_eq!(read(deltas, 0, 80, 80, 82), Some((39, 4, 21)));
    assert_eq!(read(deltas, 0, 110, 110, 82), Some((30, 3, 0)));
}

#[test]
fn a_thread_that_returns_to_a_cpu_is_not_judged_by_its_last_visit() {
    let deltas = &mut deltas(Reach::Tasks, false);
    assert!(read(deltas, 0, 10, 10, 0).is_some());
    assert_eq!(read(deltas, 1, 25, 10, 0), None);
    assert_eq!(read(deltas, 1, 35, 20, 0), Some((10, 1, 0)));
    assert_eq!(read(deltas, 0, 45, 20, 5000), None);
    assert_eq!(read(deltas, 0, 55, 30, 5001), Some((10, 1, 1)));
}

#[test]
fn an_idle_cpu_that_keeps_its_phase_has_had_its_ticks() {
    let deltas = deltas(Reach::Cpus, false);
    assert_eq!(deltas.periods(80 * MS + 6_000, true), 8);
    assert_eq!(deltas.periods(83 * MS, true), 1);
    assert_eq!(deltas.periods(80 * MS + 6_000, false), 1);
}

#[test]
fn time_stolen_between_the_wall_and_the_clock_costs_no_interval() {
    let deltas = &mut deltas(Reach::Cpus, false);
    read(deltas, 0, 10, 10, 0);
    assert_eq!(read(deltas, 0, 20, 23, 0), Some((13, 1, 0)));
    assert_eq!(read(deltas, 0, 30, 30, 0), Some((7, 1, 0)));
    assert_eq!(read(deltas, 0, 43, 40, 0), None);
}

#[test]
fn no_interval_that_began_while_events_were_hidden_is_judged() {
    let deltas = &mut deltas(Reach::Tasks, false);
    read(deltas, 0, 10, 10, 4);
    deltas.hidden_until_ns = 1025 * MS;
    assert_eq!(read(deltas, 0, 20, 20, 4), None);
    assert_eq!(read(deltas, 0, 30, 30, 6), None);
    assert_eq!(read(deltas, 0, 40, 40, 10), Some((10, 1, 4)));
}

/// Gives a real thread's baseline, with a last tick long before the thread's next one, and that
/// next tick's time. The thread sleeps `naps` times between the two, and is asleep during `check`.
fn after_a_gap(naps: u32, check: impl FnOnce(Baseline, u32, u64)) {
    use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
    use std::time::Duration;

    let own_tid = AtomicU32::new(0);
    let [observed_ns, tick_ns] = [0, 0].map(AtomicU64::new);
    std::thread::scope(|scope| {
        let (_wakes_it_when_dropped, receiver) = std::sync::mpsc::channel::<()>();
        let (own_tid, observed_ns, tick_ns) = (&own_tid, &observed_ns, &tick_ns);
        scope.spawn(move || {
            let link = std::fs::read_link("/proc/thread-self").unwrap();
            let tid = link.file_name().unwrap().to_str().unwrap().parse();
            own_tid.store(tid.unwrap(), SeqCst);
            while observed_ns.load(SeqCst) == 0 {}
            (0..naps).for_each(|_| std::thread::sleep(Duration::from_millis(20)));
            while crate::monotonic_ns() < observed_ns.load(SeqCst) + 10 * MS {}
            tick_ns.store(crate::monotonic_ns(), SeqCst);
            _ = receiver.recv();
        });
        while own_tid.load(SeqCst) == 0 {}
        let tid = own_tid.load(SeqCst);
        let baseline = Baseline {
            awake: Awake::observe(tid, None, None),
            time_ns: crate::monotonic_ns(),
            ..Baseline::default()
        };
        observed_ns.store(baseline.time_ns, SeqCst);
        let thread = session::Thread { pid: tid, tid };
        while tick_ns.load(SeqCst) == 0 || thread.runnable_on().is_some() {}
        std::thread::sleep(Duration::from_millis(20));
        check(baseline, tid, tick_ns.load(SeqCst));
    });
}

#[test]
fn a_sleep_that_begins_before_a_tick_is_read_does_not_count_as_before_that_tick() {
    after_a_gap(0, |mut baseline, tid, tick_ns| {
        assert!(!baseline.has_paused(tick_ns - MS, None, MS));
        assert!(!baseline.has_paused(tick_ns, Some(tid), MS));
        assert!(baseline.has_paused(crate::monotonic_ns(), None, MS));
    });
    after_a_gap(1, |mut baseline, tid, tick_ns| {
        assert!(baseline.has_paused(tick_ns, Some(tid), MS));
    });
    // In a cgroup, another thread's tick says nothing of when this one fell asleep.
    after_a_gap(0, |mut baseline, tid, tick_ns| {
        assert!(baseline.has_paused(tick_ns, Some(tid + 1), MS));
    });
}

//! Compares what the programs record with what perf events record at the same time.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rustix::thread::{CpuSet as Affinity, gettid, sched_setaffinity};
use tracefs::{Abi, Value};

use super::*;

const HARDIRQ_OR_SOFTIRQ: i64 = 0x18;

fn open(span: Duration, may_use_bpf: bool) -> FlightRecorder {
    let cpus = CpuSet::online().unwrap();
    FlightRecorder::open_with(&cpus, span, Closer::default(), may_use_bpf).unwrap()
}

fn can_use_programs() -> bool {
    testkit::is_root()
        && session::bpf::in_first_pid_namespace()
        && session::bpf::kernel_release() >= (5, 18)
}

fn move_to(cpu: u32) {
    let mut affinity = Affinity::new();
    affinity.set(cpu as usize);
    sched_setaffinity(None, &affinity).unwrap();
}

/// Runs `work` in a new thread of this name, and returns the thread's id.
fn in_thread(name: &str, work: impl FnOnce() + Send + 'static) -> u32 {
    let thread = std::thread::Builder::new().name(name.into()).spawn(|| {
        work();
        gettid().as_raw_pid().cast_unsigned()
    });
    thread.unwrap().join().unwrap()
}

/// Two threads on `cpu` take turns.
fn ping_pong(cpu: u32, round_trips: usize) {
    move_to(cpu);
    let (mut ours, mut theirs) = UnixStream::pair().unwrap();
    std::thread::spawn(move || {
        while theirs.read_exact(&mut [0]).is_ok() {
            theirs.write_all(&[0]).unwrap();
        }
    });
    for _ in 0..round_trips {
        ours.write_all(&[0]).unwrap();
        ours.read_exact(&mut [0]).unwrap();
    }
}

/// The samples in which thread `tid` leaves a CPU, is woken or is moved, as sorted text.
fn samples_about(
    tid: u32,
    flight: &FlightRecorder,
    histories: &BTreeMap<u32, History>,
) -> Vec<String> {
    let mut lines = Vec::new();
    for record in histories.values().flat_map(|it| Records::new(&it.records)) {
        let Record::Sample(sample) = flight.layout.decode(record).unwrap() else {
            continue;
        };
        let id = flight.layout.sample_id(record);
        let event = flight
            .events
            .iter()
            .position(|it| it.ids.contains(&id.id.unwrap()));
        let spec = &flight.specs[event.unwrap()];
        let format = spec.format().unwrap();
        let number = |name| format.field(name)?.integer(sample.raw(), Abi::NATIVE);
        if !SchedulerPrograms::records(spec)
            || number("prev_pid").or(number("pid")) != Some(tid.into())
        {
            continue;
        }
        assert_eq!(number("common_type"), Some(format.id as i64));
        let mut line = format!(
            "{} cpu={:?} by={:?}",
            format.name,
            id.cpu,
            number("common_pid")
        );
        line += &format!(
            " context={}",
            number("common_flags").unwrap() & HARDIRQ_OR_SOFTIRQ
        );
        if number("common_pid") == Some(tid.into())
            && number("prev_state").is_some_and(|it| it < 0x10)
        {
            assert_eq!((id.pid, id.tid), (Some(std::process::id()), Some(tid)));
        }
        for field in format.own_fields() {
            line += &match field.value(sample.raw(), Abi::NATIVE).unwrap() {
                Value::Text(text) => format!(" {}={}", field.name, text.escape_ascii()),
                Value::Signed(value) => format!(" {}={value}", field.name),
                other => panic!("{other:?}"),
            };
        }
        lines.push(line);
    }
    lines.sort();
    lines
}

#[test]
fn programs_record_the_same_samples_as_perf_events() {
    testkit::require!(
        can_use_programs(),
        "root outside a pid namespace, on Linux 5.18"
    );
    let mut flights = [false, true].map(|may_use_bpf| open(Duration::from_secs(16), may_use_bpf));
    assert!(flights[1].programs.is_some());
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let tid = in_thread("fifteen letters", move || {
        let cpus = CpuSet::online().unwrap();
        for cpu in cpus
            .iter()
            .filter(|&cpu| allowed.is_set(cpu as usize))
            .take(2)
        {
            ping_pong(cpu, 50);
            (0..20).for_each(|_| std::thread::sleep(Duration::from_micros(500)));
        }
    });
    let [theirs, ours] = flights.each_mut().map(|flight| {
        let mut histories = BTreeMap::new();
        flight.copy(0, u64::MAX, &mut histories);
        samples_about(tid, flight, &histories)
    });
    // The later copy may have more, and some machines withhold a few events from perf.
    let mut unmatched = ours.iter();
    for line in &theirs {
        assert!(unmatched.any(|it| it == line), "{line} is not in {ours:#?}");
    }
    for wanted in ["prev_comm=fifteen letters", "prev_state=1", "sched_waking"] {
        assert!(
            theirs.iter().any(|it| it.contains(wanted)),
            "{wanted}: {theirs:#?}"
        );
    }
    let is_from_timer =
        |line: &String| line.starts_with("sched_waking") && !line.contains("context=0");
    assert!(ours.iter().any(is_from_timer), "{ours:#?}");
}

#[test]
fn a_lost_record_marks_what_was_overwritten_and_a_second_copy_goes_on_from_the_first() {
    testkit::require!(
        can_use_programs(),
        "root outside a pid namespace, on Linux 5.18"
    );
    let cpu = rustix::thread::sched_getcpu() as u32;
    for may_use_bpf in [true, false] {
        let mut flight = open(Duration::ZERO, may_use_bpf);
        let mut histories = BTreeMap::new();
        let mut last_tid = 0;
        for round_trips in [8000, 10] {
            last_tid = in_thread("pinger", move || ping_pong(cpu, round_trips));
            flight.copy(0, u64::MAX, &mut histories);
        }
        let records = Vec::from_iter(Records::new(&histories[&cpu].records));
        assert!(matches!(
            flight.layout.decode(records[0]),
            Ok(Record::Lost { .. })
        ));
        assert!(records.len() > 1000);
        assert!(records.is_sorted_by_key(|record| flight.time_ns(*record)));
        assert!(
            records
                .windows(2)
                .all(|pair| pair[0].bytes() != pair[1].bytes())
        );
        assert!(!samples_about(last_tid, &flight, &histories).is_empty());
    }
}

#[test]
fn a_cpu_that_programs_do_not_cover_gets_perf_events() {
    testkit::require!(
        can_use_programs(),
        "root outside a pid namespace, on Linux 5.18"
    );
    let ours = rustix::thread::sched_getcpu() as u32;
    let other = CpuSet::online().unwrap().iter().find(|&cpu| cpu != ours);
    testkit::require!(other.is_some(), "two CPUs");
    let cpus = CpuSet::from_iter(other);
    let mut flight =
        FlightRecorder::open(&cpus, Duration::from_secs(4), Closer::default()).unwrap();
    flight.open_cpu(ours).unwrap();
    let tid = in_thread("latecomer", move || ping_pong(ours, 50));
    let mut histories = BTreeMap::new();
    flight.copy(0, u64::MAX, &mut histories);
    histories.retain(|&cpu, _| cpu == ours);
    assert!(samples_about(tid, &flight, &histories).len() >= 25);
}

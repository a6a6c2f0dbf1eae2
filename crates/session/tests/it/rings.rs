use std::process::Command;
use std::time::{Duration, Instant};

use perfring::{Attr, AttrFlags, Record, page_size};
use session::{Release, RingKind, RingPlan, RingSize, Session, Target, TargetSpec};

fn whole_machine(side_band: RingSize) -> Session {
    let target = Target::open(&TargetSpec::default()).unwrap();
    let plan = RingPlan::new(RingSize::of_bytes(1 << 20), side_band);
    Session::open(&target, Some(plan)).unwrap()
}

#[test]
fn each_record_is_previewed_and_then_released_once_in_time_order() {
    testkit::require_root!();
    let mut session = whole_machine(RingSize::of_bytes(1 << 20));
    session.track_all_tasks(AttrFlags::TASK).unwrap();
    let attr = session::stamped(Attr::cpu_clock(1_000_000));
    let open = |scope| session.rings().open("", &attr, scope, RingKind::Samples);
    let _timers: Vec<_> = session.scopes().map(|it| open(it).unwrap()).collect();
    let mut previewed = Vec::new();
    let mut released = Vec::new();
    for which in [Release::Settled; 20].into_iter().chain([Release::All]) {
        Command::new("sleep").arg("0.01").status().unwrap();
        let start = previewed.len();
        let preview = |ring, time_ns, _: perfring::RawRecord<'_>| previewed.push((time_ns, ring));
        session.read(preview).unwrap();
        assert!(previewed[start..].is_sorted_by_key(|(_, ring)| ring.kind));
        let delivered = session.release(which, |ring, time_ns, _| {
            released.push((time_ns, ring));
            Ok::<_, ()>(())
        });
        delivered.unwrap();
    }
    assert!(released.is_sorted_by_key(|(time_ns, _)| *time_ns));
    for kind in [RingKind::Samples, RingKind::SideBand] {
        assert!(released.iter().filter(|it| it.1.kind == kind).count() >= 20);
    }
    previewed.sort();
    released.sort();
    assert_eq!(previewed, released);
}

#[test]
fn a_full_side_band_ring_is_reported_before_the_kernel_would() {
    testkit::require_root!();
    let mut session = whole_machine(RingSize::of_pages(1));
    session.track_all_tasks(AttrFlags::COMM).unwrap();
    for _ in 0..page_size() * session.online().len() / 16 {
        rustix::thread::set_name(c"renamed").unwrap();
    }
    let layout = session::side_band_layout();
    let mut losses = 0;
    let read = session.read(|_, _, raw| {
        losses += usize::from(matches!(layout.decode(raw), Ok(Record::Lost { .. })));
    });
    assert!(!read.unwrap() && losses > 0);
}

#[test]
fn an_idle_session_sleeps_for_the_whole_timeout() {
    testkit::require_root!();
    let mut session = whole_machine(RingSize::of_pages(1));
    let began = Instant::now();
    let timeout = Duration::from_millis(200);
    let mut wake_ups = 0;
    while began.elapsed() < timeout {
        session.wait([], Some(timeout)).unwrap();
        wake_ups += 1;
    }
    // A device's announcement or another test's signal may come.
    assert!(wake_ups < 5 && !session.was_woken_by_ring());
}

#[test]
fn rings_stay_within_their_total_on_any_number_of_cpus() {
    for cpus in 1..=1024 {
        let size = RingSize::of_bytes(1 << 30).within(512 << 20, cpus);
        let total = size.pages * page_size() * cpus;
        assert!(size.pages.is_power_of_two() && (256 << 20) < total && total <= 512 << 20);
    }
}

#[test]
fn an_orphan_is_still_among_the_threads_that_a_new_cpu_needs() {
    testkit::require_root!();
    let script = "(sleep 5 &); sleep 0.2";
    let mut target = Target::open(&TargetSpec::launch(["sh", "-c", script])).unwrap();
    let size = RingSize::of_bytes(1 << 20);
    let mut session = Session::open(&target, Some(RingPlan::new(size, size))).unwrap();
    session.track_all_tasks(AttrFlags::TASK).unwrap();
    target.release().unwrap();
    while !session.target_has_exited() {
        session.wait([], None).unwrap();
        session.read(|_, _, _| {}).unwrap();
    }
    target.finish();
    session.rescan_cpus();
    while session.next_change().is_some() {}
    let threads = session.tasks().unwrap().threads();
    let names = Vec::from_iter(threads.iter().map(|thread| thread.comm()));
    assert_eq!(names, [Some("sleep".into())]);
}

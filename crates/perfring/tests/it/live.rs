use std::sync::atomic::{AtomicBool, Ordering};

use perfring::*;

const PAGE_FAULTS: u64 = 2;

fn faults_attr() -> Attr {
    Attr {
        sample_period: 1,
        sample_type: SampleType::TID | SampleType::READ,
        flags: AttrFlags::EXCLUDE_KERNEL | AttrFlags::DISABLED,
        ..Attr::new(Attr::SOFTWARE, PAGE_FAULTS)
    }
}

fn touch_pages(count: usize) {
    for _ in 0..count {
        memmap2::MmapMut::map_anon(page_size()).unwrap()[0] = 1;
    }
}

/// Each sample carries the running count, so any that is missing, doubled or torn shows.
#[test]
fn under_load_every_record_is_either_read_or_reported_lost() {
    testkit::require_perf!();
    let layout = Layout::new(&faults_attr());
    let is_done = AtomicBool::new(false);
    let (sender, receiver) = std::sync::mpsc::channel();
    let mut last = 0;
    let mut read = 0;
    let mut lost = 0;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut event = Event::open(&faults_attr(), Scope::THIS_THREAD, None).unwrap();
            sender.send(Ring::map(&event, 1).unwrap()).unwrap();
            event.enable().unwrap();
            while !is_done.load(Ordering::Relaxed) {
                touch_pages(100);
            }
            event.disable().unwrap();
            event.read().unwrap().counts[0].value
        });
        let mut ring = receiver.recv().unwrap();
        for round in 0.. {
            for raw in ring.batch().unwrap().records() {
                match layout.decode(raw).unwrap() {
                    Record::Lost { count, .. } => {
                        last += count;
                        lost += count;
                    }
                    Record::Sample(sample) => {
                        last += 1;
                        read += 1;
                        let total = sample.counts().iter().next().unwrap().value;
                        is_done.fetch_or(total != last, Ordering::Relaxed);
                        assert_eq!((total, sample.pid()), (last, Some(std::process::id())));
                    }
                    _ => {}
                }
            }
            if read > 30_000 && lost > 0 {
                break;
            }
            if round % 2000 == 0 {
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
        }
        is_done.store(true, Ordering::Relaxed);
        assert!(writer.join().unwrap() >= read + lost);
    });
}

#[test]
fn an_overwrite_ring_keeps_the_newest_records() {
    testkit::require_perf!();
    let attr = Attr {
        flags: faults_attr().flags | AttrFlags::WRITE_BACKWARD,
        ..faults_attr()
    };
    let layout = Layout::new(&attr);
    let mut event = Event::open(&attr, Scope::THIS_THREAD, None).unwrap();
    let mut ring = OverwriteRing::map(&event, 1).unwrap();
    let mut copy = Vec::new();
    for (pages, has_wrapped) in [(10, false), (page_size(), true)] {
        event.enable().unwrap();
        touch_pages(pages);
        event.disable().unwrap();
        assert_eq!(ring.snapshot(&mut copy), has_wrapped);
        let totals: Vec<_> = Records::new(&copy)
            .map(|raw| {
                layout
                    .sample(raw)
                    .unwrap()
                    .counts()
                    .iter()
                    .next()
                    .unwrap()
                    .value
            })
            .collect();
        let newest = event.read().unwrap().counts[0].value;
        assert!(
            totals.len() >= 10
                && totals
                    .iter()
                    .copied()
                    .eq((1..=newest).rev().take(totals.len())),
            "{totals:?}"
        );
    }
}

#[test]
fn members_that_open_enabled_count_under_a_disabled_leader() {
    testkit::require_perf!();
    let attr = Attr {
        read_format: ReadFormat::GROUP | ReadFormat::ID,
        flags: faults_attr().flags,
        ..Attr::cpu_clock(0)
    };
    let mut leader = Event::open(&attr, Scope::THIS_THREAD, None).unwrap();
    let attr = Attr {
        flags: AttrFlags::EXCLUDE_KERNEL,
        ..Attr::new(Attr::SOFTWARE, PAGE_FAULTS)
    };
    let member = Event::open(&attr, Scope::THIS_THREAD, Some(&mut leader)).unwrap();
    touch_pages(500);
    leader.enable().unwrap();
    touch_pages(100);
    leader.disable().unwrap();
    let count = leader.read().unwrap().counts[1];
    assert!(
        (100..200).contains(&count.value) && count.id == Some(member.id()),
        "{count:?}"
    );
}

#[test]
fn a_ring_has_one_reader_at_a_time() {
    testkit::require_perf!();
    let open = || Event::open(&faults_attr(), Scope::THIS_THREAD, None).unwrap();
    let assert_refused = |event: &Event| {
        let taken = std::io::ErrorKind::AlreadyExists;
        assert_eq!(Ring::map(event, 1).unwrap_err().kind(), taken);
        assert_eq!(OverwriteRing::map(event, 1).unwrap_err().kind(), taken);
    };
    let owner = open();
    Ring::map(&owner, 3).unwrap_err();
    let overwritten = OverwriteRing::map(&owner, 1).unwrap();
    assert_refused(&owner);
    drop(overwritten);
    let _ring = Ring::map(&owner, 1).unwrap();
    assert_refused(&owner);

    let writer = open();
    writer.set_output(&owner).unwrap();
    assert_refused(&writer);
}

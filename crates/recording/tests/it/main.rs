//! A live session, read while it is recorded.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use calltree::Profile;
use evspec::Catalog;
use recorder::{Control, Destination, RecordOptions, Recorder};
use recording::profile::{ProfileBuilder, ProfileRequest};
use recording::{Input, Item, ReadError};
use session::{Subject, Target, TargetSpec, Tasks};

#[inline(never)]
fn spin_until_told(is_done: &AtomicBool) {
    let start = Instant::now();
    while !is_done.load(Ordering::Relaxed) && start.elapsed() < Duration::from_secs(30) {
        let mut round = 0_u32;
        while std::hint::black_box(round) < 100_000 {
            round += 1;
        }
    }
}

fn folded(profile: &Profile) -> String {
    let mut text = Vec::new();
    calltree::folded::write(profile, profile.events()[0].0, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn samples_in_the_spin(mut profile: Profile) -> u64 {
    profile.retain_stacks(|frame| frame.name().contains("spin_until_told"));
    let events = profile.events();
    events
        .first()
        .map_or(0, |&(event, _)| profile.summary(event).whole.samples)
}

/// Writes to the live reader, and keeps a copy.
struct Tee<'a>(&'a mut dyn Write, File);

impl Write for Tee<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes)?;
        self.1.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[test]
fn a_profile_is_read_while_it_grows_and_ends_as_the_files_does() {
    testkit::require_perf!();
    let folder = testkit::scratch();
    let path = folder.path().join("perf.data");
    let request = ProfileRequest::default();
    let is_done = AtomicBool::new(false);
    let (control, mut remote) = Control::pair().unwrap();
    let record = |stream: &mut dyn Write| {
        let own_process = Tasks::new(&[std::process::id()], &[]).unwrap();
        let mut target = Target::open(&TargetSpec::of(Subject::Tasks(own_process))).unwrap();
        let settings = RecordOptions {
            control: Some(control),
            duration: Some(Duration::from_secs(30)),
            ..RecordOptions::default()
        };
        let recorder = Recorder::open(settings, &Catalog::new(), &mut target).unwrap();
        let mut tee = Tee(stream, File::create(&path).unwrap());
        recorder
            .run(Destination::Stream(&mut tee), None, &mut ())
            .unwrap()
    };
    // Only this reader ends the recording, once it has seen the profile grow three times.
    let read = |input: Input| {
        let mut recording = input.perf_data(ksym::Options::default())?;
        let mut builder = ProfileBuilder::new(&mut recording, "live", &request).unwrap();
        let mut counts = vec![0];
        let summary = recording.read(&mut (), |item, resolver| {
            builder.add(&item, resolver);
            if let Item::Progress { .. } = item
                && counts.len() < 4
            {
                counts.push(samples_in_the_spin(builder.so_far(resolver)));
                counts.dedup();
                if counts.len() == 4 {
                    is_done.store(true, Ordering::Relaxed);
                    remote.stop().unwrap();
                }
            }
            Ok::<_, ReadError>(())
        })?;
        Ok((counts, builder.finish(recording.resolver(), &summary)))
    };
    let (recorded, read) = std::thread::scope(|scope| {
        scope.spawn(|| spin_until_told(&is_done));
        Input::live(record, read).unwrap()
    });
    let (counts, live) = read.unwrap();
    assert!(counts.len() == 4 && counts.is_sorted(), "{counts:?}");
    assert_eq!(
        live.summary(live.events()[0].0).whole.samples,
        recorded.samples
    );

    let input = Input::open(&path).unwrap();
    let from_file = input
        .profile(ksym::Options::default(), &request, &mut ())
        .unwrap();
    assert_eq!(folded(&live), folded(&from_file));
}

//! A perf.data, through the command that its last byte picks.
#![no_main]

use harness::shown;
use printer::script::{Printer, Settings};
use recording::profile;
use recording::tracks::{PerfTracks, TimelineRequest};
use recording::{Item, Recording};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, bytes)) = bytes.split_last() else {
        return;
    };
    let (command, options) = (choice % 5, choice / 5);
    harness::recording(bytes).and_then(|recording| match command {
        0 => script(recording, options),
        1 => report(recording, options),
        2 => timeline(recording),
        3 => info(recording),
        _ => harness::replay(recording, options),
    });
});

fn script(mut recording: Recording, options: u8) -> Option<()> {
    let settings = Settings {
        json: options & 1 != 0,
        columns: Default::default(),
        nanoseconds: false,
        leaf_only: false,
    };
    let mut printer = Printer::new(Vec::new(), settings, recording.header().tracing.clone());
    for event in recording.events() {
        printer.add_event(&event.name, event.tracepoint());
    }
    shown(recording.for_each(|item, resolver| match item {
        Item::Sample(sample) => printer.sample(&sample, resolver).map_err(Box::from),
        _ => Ok::<_, Box<dyn std::error::Error>>(()),
    }));
    shown(printer.flush())
}

fn report(mut recording: Recording, options: u8) -> Option<()> {
    let settings = profile::ProfileRequest {
        off_cpu: options & 1 != 0,
        ..Default::default()
    };
    let mut builder = shown(profile::ProfileBuilder::new(&mut recording, "input", &settings))?;
    let summary = shown(recording.for_each(|item, resolver| {
        builder.add(&item, resolver);
        Ok::<_, tracefile::Error>(())
    }))?;
    let profile = builder.finish(recording.resolver(), &summary);
    harness::report(&profile, usize::from(options / 2));
    Some(())
}

fn timeline(mut recording: Recording) -> Option<()> {
    let mut tracks = shown(PerfTracks::new(&mut recording, TimelineRequest::default()))?;
    let summary = shown(recording.for_each(|item, resolver| tracks.add(&item, resolver)))?;
    harness::draw(&tracks.finish(&recording, &summary));
    Some(())
}

fn info(recording: Recording) -> Option<()> {
    let (info, out) = (shown(recording.info())?, &mut Vec::new());
    shown(printer::info::text(out, &info, true))?;
    shown(printer::info::json(out, &info))
}

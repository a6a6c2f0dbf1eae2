//! Clock times, in `--time` and in what is printed.

use std::fs::File;
use std::path::Path;

use perfring::{Attr, AttrFlags, Layout, SampleFields, SampleId, SampleType};
use testkit::TempDir;
use tracefile::perf::{Clock, Compression, EventDesc, Header, Writer};

use crate::common::{Ran, Run, perfwhen_in};

const SECOND: u64 = 1_000_000_000;

/// A sample each second from 100 to 109. With a clock, 100 is 2027-01-15 22:59:55 UTC.
fn recording(has_clock: bool) -> TempDir {
    let folder = testkit::scratch();
    let attr = Attr {
        sample_type: SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::CPU,
        sample_period: 1,
        flags: AttrFlags::SAMPLE_ID_ALL,
        ..Attr::new(Attr::SOFTWARE, 0)
    };
    let mut header = Header::new(vec![EventDesc {
        name: "cpu-clock".into(),
        attr,
        ids: vec![1],
    }]);
    header.host.started_unix_ns = 1_800_053_995 * SECOND;
    header.host.clock = has_clock.then_some(Clock {
        id: 1,
        started_ns: 100 * SECOND,
    });
    let file = File::create(folder.path().join("perf.data")).unwrap();
    let mut writer = Writer::file(file, &header, Compression::None).unwrap();
    let mut records = Vec::new();
    for second in 100..110 {
        let id = SampleId {
            pid: Some(7),
            tid: Some(7),
            time_ns: Some(second * SECOND),
            cpu: Some(0),
            ..SampleId::default()
        };
        Layout::new(&attr)
            .encode_sample(
                &SampleFields {
                    id,
                    ..SampleFields::default()
                },
                &mut records,
            )
            .unwrap();
    }
    writer.write_records(&records).unwrap();
    writer.finish().unwrap();
    folder
}

/// An hour east of Greenwich, where the recording runs past midnight.
fn run(folder: &Path, words: &str) -> Ran {
    perfwhen_in(folder, words).env("TZ", "CET-1").run()
}

#[test]
fn spans_are_taken_by_the_clock_or_by_shares() {
    let folder = recording(true);
    for (span, seconds) in [
        ("23:59:57,00:00:01", 102..=106),
        ("22:59:57Z,", 102..=109),
        (",2027-01-16T00:00:00+01:00", 100..=105),
        ("23:59", 100..=104),
        ("0:00:02", 107..=107),
        ("2027-01-16", 105..=109),
        ("50%/2", 105..=109),
        ("0%-30%", 100..=102),
    ] {
        let read =
            |command| run(folder.path(), &format!("{command} --json --time {span}")).succeeds();
        let samples = read("script").json("sample");
        let times = samples
            .iter()
            .map(|it| it["time_ns"].as_u64().unwrap() / SECOND);
        assert!(times.eq(seconds.clone()), "{span}: {samples:?}");
        assert_eq!(
            read("report").json("report")[0]["samples"],
            seconds.clone().count(),
            "{span}"
        );
        let start_ns = read("timeline").json("summary")[0]["start_ns"]
            .as_u64()
            .unwrap();
        assert_eq!(start_ns.div_ceil(SECOND), *seconds.start(), "{span}");
    }
    run(folder.path(), "script --time 00:00:03,00:00:01").exits(2, "ends before it starts");
    run(folder.path(), "script --time 25:00,").exits(2, "clock times");
}

#[test]
fn times_are_shown_by_the_clock_or_from_another_sample() {
    let folder = recording(true);
    let last_line = |words| {
        let text = run(folder.path(), words).succeeds().stdout;
        text.lines().last().unwrap().trim().to_owned()
    };
    assert_eq!(
        last_line("script -F time --clock"),
        "2027-01-16 00:00:04.000000:"
    );
    assert_eq!(
        last_line("script -F tod,time --ns"),
        "2027-01-16 00:00:04.000000000   109.000000000:"
    );
    assert_eq!(last_line("script -F time --reltime"), "9.000000:");
    assert_eq!(last_line("script -F time --deltatime"), "1.000000:");
    assert!(last_line("script --json --clock").contains(r#""unix_ns":1800054004000000000"#));
    let summary = run(folder.path(), "timeline --summary --clock")
        .succeeds()
        .stdout;
    assert!(
        summary.contains("from 2027-01-15 23:59:55.000000 to 2027-01-16 00:00:04"),
        "{summary}"
    );
}

#[test]
fn a_recording_without_a_clock_says_so() {
    let folder = recording(false);
    for words in [
        "script --clock",
        "timeline -s --clock",
        "report --time 23:59",
        "timeline -s --time 23:59",
    ] {
        run(folder.path(), words).exits(2, "perf record -k mono");
    }
}

use std::fs::File;
use std::process::Command;

use tracefile::perf::{Compression, Header, Reader, Recorder, Writer};
use tracefile::{Source, TracingData};

use crate::perf_support::*;

#[test]
fn everything_written_is_read_back_finished_or_not() {
    for mut recording in Recording::each_form(5, 3000, 150_000) {
        for is_finished in [true, false] {
            recording.is_finished = is_finished;
            let bytes = recording.bytes();
            for read in [read_file, read_pipe] {
                let Contents {
                    header: found,
                    samples,
                    ending,
                } = read(&bytes).unwrap();
                assert!(samples == recording.samples());
                assert_eq!(ending.unwrap().is_complete, is_finished);
                assert_eq!(found.events, header().events);
                assert_eq!(found.host.boot_id, header().host.boot_id);
                assert_eq!(found.host.command, header().host.command);
                assert_eq!(found.host.clock.unwrap().id, 1);
                assert_eq!(found.recorder, Recorder::Perfwhen);
                assert_eq!(found.build_ids, [build_id()]);
                assert_eq!(found.losses, Some(LOSSES));
                assert!(found.blobs == [blob(150_000)]);
            }
        }
    }
}

#[test]
fn a_file_gives_its_blobs_before_its_records() {
    let folder = testkit::scratch();
    let path = folder.path().join("perf.data");
    for mut recording in Recording::each_form(5, 3000, 10) {
        recording.is_finished = false;
        std::fs::write(&path, recording.bytes()).unwrap();
        let reader = Reader::new(Source::open(&path).unwrap()).unwrap();
        assert_eq!(reader.header().blobs, [blob(10)]);
    }
}

#[test]
fn perf_reads_every_form() {
    testkit::require_programs!("perf");
    let folder = testkit::scratch();
    let path = folder.path().join("perf.data");
    for recording in Recording::each_form(3, 3000, 150_000) {
        std::fs::write(&path, recording.bytes()).unwrap();
        let mut perf = Command::new("perf");
        let output = perf
            .args(["script", "-F", "event,time", "--ns", "-i"])
            .arg(&path)
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let parse = |line: &str| {
            let (time, event) = line
                .trim()
                .strip_prefix("0.")
                .unwrap()
                .split_once(':')
                .unwrap();
            (usize::from(event.contains("second")), time.parse().unwrap())
        };
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.lines().map(parse).eq(recording.samples()));
    }
}

#[test]
fn perfs_tracepoints_survive_being_written_again() {
    testkit::require_root!();
    testkit::require_programs!("perf", "unshare");
    let folder = testkit::scratch();
    let run = |line: &str| {
        let mut shell = Command::new("unshare");
        let output = shell
            .args(["--mount", "sh", "-c", line])
            .current_dir(folder.path())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    };
    run("mount -t tracefs nodev /sys/kernel/tracing
        perf record -q -N --no-bpf-event -o perf.data -g -e '{sched:sched_switch,raw_syscalls:sys_enter}' sleep 0.01");
    let script = "perf script -F comm,tid,time,event,trace,ip,sym,dso -i";
    let expected = run(&format!("{script} perf.data"));
    assert!(expected.contains("prev_comm=sleep"));

    let tracefs = tracefs::Tracefs::find().unwrap();
    for start in [Writer::file, Writer::pipe] {
        let mut reader =
            Reader::new(Source::open(folder.path().join("perf.data")).unwrap()).unwrap();
        let mut header = Header::new(reader.header().events.clone());
        let formats = reader
            .header()
            .tracing
            .clone()
            .unwrap()
            .formats
            .into_values();
        header.tracing = Some(TracingData::capture(&tracefs, formats).unwrap());
        header.groups.clone_from(&reader.header().groups);
        header.build_ids.clone_from(&reader.header().build_ids);
        let copy = File::create(folder.path().join("copy.data")).unwrap();
        let mut writer = start(copy, &header, Compression::None).unwrap();
        while let Some(batch) = reader.next_batch().unwrap() {
            batch
                .entries()
                .try_for_each(|it| writer.write_records(it.record.bytes()))
                .unwrap();
        }
        writer.finish().unwrap();
        let found = run(&format!("{script} copy.data"));
        assert_eq!(found.lines().count(), expected.lines().count());
        for (found, expected) in found.lines().zip(expected.lines()) {
            assert_eq!(found.trim(), expected.trim());
        }
        let again = read(Source::open(folder.path().join("copy.data")).unwrap())
            .unwrap()
            .header;
        assert_eq!(
            (again.tracing, again.groups),
            (header.tracing, header.groups)
        );
    }
}

#[test]
fn samples_can_be_skipped_or_thinned_before_they_are_sorted() {
    let folder = testkit::scratch();
    let path = folder.path().join("perf.data");
    let recording = Recording::each_form(20, 3000, 10).next().unwrap();
    std::fs::write(&path, recording.bytes()).unwrap();
    let mut reader = Reader::new(Source::open(&path).unwrap()).unwrap();
    reader.skip_samples_of(0);
    reader.thin_samples_of(1, 100);
    let mut later = Vec::new();
    while let Some(batch) = reader.next_batch().unwrap() {
        // The first samples were read along with the header.
        let entries = batch.entries().filter(|it| it.time_ns > 50_000);
        later.extend(entries.map(|it| (it.event, it.time_ns)));
    }
    assert!(later.len() > 700 && later.iter().all(|it| it.0 == 1));
    assert!(later.windows(2).all(|pair| pair[1].1 - pair[0].1 == 100));
}

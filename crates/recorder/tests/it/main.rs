//! The recorder as a library: a slow destination, and pausing.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use evspec::Catalog;
use perfring::{Layout, Record};
use recorder::{Control, Delay, Destination, RecordOptions, Recorder};
use session::{Target, TargetSpec};
use tracefile::Source;
use tracefile::perf::{Losses, Reader};

const CALLS: u64 = 4000;
const MAPPINGS: u64 = 3000;

/// Makes its calls slowly enough for the rings, and then its executable mappings.
const FLOOD: &str = r#"
    #include <stdio.h>
    #include <sys/mman.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int main(int count, char **files) {
        volatile char deep[8000] = {0};
        fclose(fopen(files[1], "w"));
        usleep(400000);
        for (int i = 0; i < 4000; i++) syscall(SYS_getppid), i % 20 || usleep(1000);
        for (int i = 0; i < 3000; i++) munmap(mmap(0, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
        usleep(300000);
        fclose(fopen(files[2], "w"));
        return deep[0];
    }
"#;

/// Takes nothing while the workload runs.
struct Stalled {
    started: PathBuf,
    done: PathBuf,
    bytes: Vec<u8>,
}

impl Write for Stalled {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.started.exists() && !self.done.exists() {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}

/// The file's samples, anonymous mappings and lost records, and its own account of losses.
fn read(path: &Path) -> ([u64; 3], Losses) {
    let mut reader = Reader::new(Source::open(path).unwrap()).unwrap();
    let mut counts = [0; 3];
    while let Some(batch) = reader.next_batch().unwrap() {
        for entry in batch.entries() {
            match Layout::new(&reader.header().events[entry.event].attr)
                .decode(entry.record)
                .unwrap()
            {
                Record::Sample(_) => counts[0] += 1,
                Record::Mmap(mapping) if mapping.executable && mapping.path == b"//anon" => {
                    counts[1] += 1
                }
                Record::Lost { count, .. } => counts[2] += count,
                _ => {}
            }
        }
    }
    (counts, reader.header().losses.unwrap())
}

#[test]
fn a_stalled_destination_costs_stacks_then_samples_then_mappings() {
    testkit::require_root!();
    let folder = testkit::scratch();
    let program = testkit::compile_c(folder.path(), "flood", FLOOD, &[]);
    // The limits at which the buffer gives way one, two and three times.
    for (limit, expected) in [
        (32 << 20, [true, false, false]),
        (4 << 20, [true, true, false]),
        (1 << 20, [true; 3]),
    ] {
        let at = |name: &str| folder.path().join(format!("{name}-{limit}"));
        let command = [program.clone(), at("started"), at("done")]
            .map(Into::into)
            .into();
        let mut target = Target::open(&TargetSpec {
            command,
            ..TargetSpec::default()
        })
        .unwrap();
        let catalog = Catalog::new();
        let options = RecordOptions {
            events: catalog.parse("syscalls:sys_enter_getppid").unwrap(),
            call_graph: "dwarf,8192".parse().unwrap(),
            keep_stacks: true,
            ring_pages: Some(8192),
            buffer_limit: Some(limit),
            ..RecordOptions::default()
        };
        let mut stalled = Stalled {
            started: at("started"),
            done: at("done"),
            bytes: Vec::new(),
        };
        let recorder = Recorder::open(options, &catalog, &mut target).unwrap();
        let summary = recorder
            .run(Destination::Stream(&mut stalled), None, &mut ())
            .unwrap();

        std::fs::write(at("data"), stalled.bytes).unwrap();
        let ([samples, mappings, lost], losses) = read(&at("data"));
        assert_eq!(
            (samples, lost, losses),
            (summary.samples, losses.total(), summary.losses)
        );
        assert_eq!(
            [
                losses.cut_stacks,
                losses.buffer_samples,
                losses.buffer_other
            ]
            .map(|it| it > 0),
            expected,
            "{losses:?}"
        );
        assert_eq!(
            samples + losses.buffer_samples + losses.kernel_samples,
            CALLS
        );
        // The records of its last allocation and its exit may be lost too.
        assert!(
            (mappings + losses.buffer_other + losses.kernel_other).abs_diff(MAPPINGS) <= 2,
            "{mappings} {losses:?}"
        );
    }
}

#[test]
fn a_program_pauses_and_resumes_its_own_recording() {
    testkit::require_root!();
    let folder = testkit::scratch();
    let path = folder.path().join("data");
    let catalog = Catalog::new();
    let (control, mut remote) = Control::pair().unwrap();
    let spec = TargetSpec::this_thread();
    let options = RecordOptions {
        events: catalog.parse("syscalls:sys_enter_getppid").unwrap(),
        delay: Delay::UntilResumed,
        control: Some(control),
        ..RecordOptions::default()
    };
    let recording = std::thread::spawn(move || {
        let mut target = Target::open(&spec).unwrap();
        let recorder = Recorder::open(options, &catalog, &mut target).unwrap();
        recorder
            .run(Destination::Path(&path), None, &mut ())
            .unwrap()
    });
    let call = |times| (0..times).for_each(|_| _ = rustix::process::getppid());
    for (paused, running) in [(1, 20), (300, 4000)] {
        call(paused);
        remote.resume().unwrap();
        call(running);
        remote.pause().unwrap();
    }
    remote.stop().unwrap();
    assert_eq!(recording.join().unwrap().samples, 4020);
    assert!(remote.resume().is_err());
}

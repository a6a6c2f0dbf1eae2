//! Recordings for the tests of the commands that read them.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use perfring::{
    Attr, AttrFlags, Comm, CpuMode, Layout, ReadFormat, Record, SampleFields, SampleId, SampleType,
};
use tracefile::perf::{Compression, EventDesc, Header, Writer};

use crate::common::{Ran, Run};

/// Builds a recording whose every number is known. Event `n` has the id `n + 1`.
pub struct MadeUp {
    pub writer: Writer<File>,
    layouts: Vec<Layout>,
}

impl MadeUp {
    /// The events are `cpu-clock:u` with stacks, and `page-faults`, which reads `cpu-clock:u` too.
    pub fn new(folder: &Path) -> Self {
        use SampleType as S;
        let event = |name: &str, config, id, more| EventDesc {
            name: name.into(),
            attr: Attr {
                sample_type: S::IDENTIFIER | S::IP | S::TID | S::TIME | S::CPU | S::PERIOD | more,
                read_format: ReadFormat::GROUP | ReadFormat::ID,
                flags: AttrFlags::SAMPLE_ID_ALL,
                ..Attr::new(Attr::SOFTWARE, config)
            },
            ids: vec![id],
        };
        let header = Header::new(vec![
            event("cpu-clock:u", 0, 1, S::CALLCHAIN),
            event("page-faults", 2, 2, S::READ),
        ]);
        let file = File::create(folder.join("perf.data")).unwrap();
        Self {
            writer: Writer::file(file, &header, Compression::None).unwrap(),
            layouts: header
                .events
                .iter()
                .map(|event| Layout::new(&event.attr))
                .collect(),
        }
    }

    /// Thread 10 is in process 10, and all others in process 20. Threads run on CPU `tid % 2`.
    fn id(event: usize, tid: u32, time_ns: u64) -> SampleId {
        SampleId {
            pid: Some(tid.min(20)),
            tid: Some(tid),
            time_ns: Some(time_ns),
            id: Some(event as u64 + 1),
            stream_id: None,
            cpu: Some(tid % 2),
        }
    }

    pub fn record(&mut self, record: Record<'_>, time_ns: u64) -> &mut Self {
        let mut bytes = Vec::new();
        self.layouts[0]
            .encode(&record, &Self::id(0, 0, time_ns), &mut bytes)
            .unwrap();
        self.writer.write_records(&bytes).unwrap();
        self
    }

    pub fn name(&mut self, tid: u32, name: &[u8], time_ns: u64) -> &mut Self {
        self.record(
            Record::Comm(Comm {
                pid: tid.min(20),
                tid,
                name,
                is_exec: false,
            }),
            time_ns,
        )
    }

    pub fn tick(&mut self, tid: u32, time_ns: u64) -> &mut Self {
        self.sample(0, tid, time_ns, &[])
    }

    pub fn fault(&mut self, time_ns: u64, faults: u64, clock_ns: u64) -> &mut Self {
        self.sample(1, 10, time_ns, &[2, faults, 2, clock_ns, 1])
    }

    fn sample(&mut self, event: usize, tid: u32, time_ns: u64, counts: &[u64]) -> &mut Self {
        let fields = SampleFields {
            mode: CpuMode::User,
            id: Self::id(event, tid, time_ns),
            ip: 0x1000,
            period: 250,
            counts,
            callchain: &[perfring::context::USER, 0x1000, 0x2000],
            ..SampleFields::default()
        };
        let mut bytes = Vec::new();
        self.layouts[event]
            .encode_sample(&fields, &mut bytes)
            .unwrap();
        self.writer.write_records(&bytes).unwrap();
        self
    }

    pub fn finish(self) {
        self.writer.finish().unwrap();
    }
}

/// Runs a shell line in `folder`. As root it has tracefs, in a mount namespace of its own.
pub fn shell(folder: &Path, line: &str) -> Ran {
    let mut command = Command::new("sh");
    let mut line = line.to_owned();
    if testkit::is_root() {
        command = Command::new("unshare");
        command.args(["--mount", "sh"]);
        line.insert_str(
            0,
            "mountpoint -q /sys/kernel/tracing || mount -t tracefs nodev /sys/kernel/tracing; ",
        );
    }
    command.args(["-ec", &line]).current_dir(folder);
    // perf keeps copies of binaries under the home folder.
    command
        .env("HOME", folder)
        .env("PERFWHEN", crate::common::BINARY);
    command.env_remove("DEBUGINFOD_URLS").run().succeeds()
}

/// Each line with single spaces, since perf pads to the longest event name.
pub fn squeezed(text: &str) -> Vec<String> {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    text.lines().map(squeeze).collect()
}

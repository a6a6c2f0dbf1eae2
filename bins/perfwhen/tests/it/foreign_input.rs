//! Inputs as other tools write them: gzipped, with two counts, or with stacks in unusual places.

use std::path::Path;

use perfring::{
    Attr, AttrFlags, BranchSampleType, CpuMode, Layout, SampleFields, SampleId, SampleType, context,
};
use serde_json::Value;

use crate::common::{Run, perfwhen_in};
use crate::recordings::{MadeUp, shell};

const SECOND: u64 = 1_000_000_000;
const KERNEL_ADDRESS: u64 = 0xffff_ffff_8100_0000;

#[test]
fn every_reading_command_takes_gzip_from_a_file_or_a_pipe() {
    testkit::require_programs!("gzip");
    let folder = testkit::scratch();
    let mut recording = MadeUp::new(folder.path());
    recording
        .name(10, b"ten", 0)
        .tick(10, SECOND)
        .tick(10, SECOND + 250);
    recording.finish();
    let printed = |line: &str| shell(folder.path(), line).stdout;
    printed("echo 'main;read 3' >stacks; gzip -k perf.data stacks");
    for (command, file) in [
        ("info", "perf.data"),
        ("script", "perf.data"),
        ("report", "perf.data"),
        ("timeline", "perf.data"),
        ("report", "stacks"),
    ] {
        let read = format!("$PERFWHEN {command} --json -i");
        let plain = printed(&format!("{read} {file}"));
        assert!(!plain.is_empty());
        for line in [
            format!("{read} {file}.gz"),
            format!("{read} - <{file}.gz"),
            format!("cat {file}.gz | {read} -"),
        ] {
            assert_eq!(printed(&line), plain, "{line}");
        }
    }
    printed("head -c 200 perf.data.gz >cut.gz; gzip <stacks.gz >twice.gz");
    let run = |words| perfwhen_in(folder.path(), words).run();
    run("info cut.gz").exits(1, "gzip data is cut off");
    run("report -i twice.gz").exits(1, "gzip twice");
    // The time in this header begins with a newline, so that its first line could pass for text.
    printed("touch -d @1800000010 stacks; gzip -c stacks | gzip >dated.gz");
    run("report -i dated.gz").exits(1, "gzip twice");
}

#[test]
fn a_gzip_bomb_is_refused() {
    testkit::require_programs!("gzip");
    let folder = testkit::scratch();
    let line = "head -c 4000000 /dev/zero | gzip >part; printf PERFILE2 | gzip >bomb
        for _ in $(seq 200); do cat part; done >>bomb";
    shell(folder.path(), line);
    perfwhen_in(folder.path(), "info bomb")
        .run()
        .exits(1, "more than 400 times its size");
}

#[test]
fn our_own_folded_comparison_is_read_back_as_one() {
    let folder = testkit::scratch();
    let run = |words| perfwhen_in(folder.path(), words).run();
    std::fs::write(folder.path().join("old"), "main;read 1.5\nmain;write 4.5\n").unwrap();
    std::fs::write(folder.path().join("new"), "main;read 4\nmain;write 2\n").unwrap();
    run("report --diff old -i new -o both.folded").succeeds();
    let rows = run("report --json -i both.folded").succeeds().json("row");
    let read = rows.iter().find(|row| row["symbol"] == "read").unwrap();
    assert_eq!(
        [&read["base_self"], &read["self"]].map(Value::as_f64),
        [Some(1.5), Some(4.0)]
    );
    run("report -i both.folded -i new").exits(2, "is a comparison");
    run("report -i both.folded --diff old").exits(2, "is a comparison");
    run("report -i both.folded -o both.pprof").exits(2, "is a comparison");
    run("report -i new --title x").exits(2, "svg and html");
    run("report -i new --no-inline").exits(2, "has its names");
}

/// Writes a perf.data in the form of a pipe, with none of the records that mark it as ours.
fn write_pipe(folder: &Path, name: &str, attr: &Attr, samples: &[SampleFields<'_>]) {
    const ATTR: u32 = 64;
    const EVENT_UPDATE: u32 = 78;
    const UPDATE_NAME: u64 = 2;
    let mut bytes = words(&[u64::from_le_bytes(*b"PERFILE2"), 16]);
    let attr_body = [&attr.to_bytes(128)[..128], &words(&[1])].concat();
    let name_body = [words(&[UPDATE_NAME, 1]), format!("{name:\0<16}").into()].concat();
    for (kind, body) in [(ATTR, attr_body), (EVENT_UPDATE, name_body)] {
        bytes.extend(words(&[u64::from(kind) | (8 + body.len() as u64) << 48]));
        bytes.extend(body);
    }
    for sample in samples {
        Layout::new(attr).encode_sample(sample, &mut bytes).unwrap();
    }
    std::fs::write(folder.join("perf.data"), bytes).unwrap();
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn attr(kind: u32, config: u64, more: SampleType) -> Attr {
    use SampleType as S;
    Attr {
        sample_type: S::IDENTIFIER | S::IP | S::TID | S::TIME | S::CPU | S::PERIOD | more,
        sample_period: 1,
        flags: AttrFlags::SAMPLE_ID_ALL,
        ..Attr::new(kind, config)
    }
}

fn id(tid: u32, time_ns: u64) -> SampleId {
    SampleId {
        pid: Some(tid),
        tid: Some(tid),
        time_ns: Some(time_ns),
        id: Some(1),
        ..SampleId::default()
    }
}

/// The addresses of each stack in the text of `script`, ours or perf's.
fn stacks(script: &str) -> Vec<Vec<u64>> {
    let address = |line: &str| {
        u64::from_str_radix(line.strip_prefix('\t')?.split_whitespace().next()?, 16).ok()
    };
    let samples = script.trim_end().split("\n\n");
    samples
        .map(|sample| sample.lines().filter_map(address).collect())
        .collect()
}

#[test]
fn newer_perfs_off_cpu_samples_are_taken_from_their_payloads() {
    const BPF_OUTPUT: u64 = 10;
    let folder = testkit::scratch();
    let payload = |length_ns| {
        words(&[
            21 << 32 | 20,
            length_ns,
            3,
            context::USER,
            0x1000,
            0x2000,
            1,
        ])
    };
    let payloads = [2 * SECOND, SECOND / 2].map(payload);
    // One is written as its wait ends, in another task. The other is a sum, added at the end.
    let ids = [id(99, 5 * SECOND), id(0, u64::MAX << 32)];
    let samples = [0, 1].map(|index| SampleFields {
        mode: CpuMode::Kernel,
        id: ids[index],
        ip: KERNEL_ADDRESS,
        raw: &payloads[index],
        ..SampleFields::default()
    });
    write_pipe(
        folder.path(),
        "offcpu-time",
        &attr(Attr::SOFTWARE, BPF_OUTPUT, SampleType::RAW),
        &samples,
    );
    let run = |words| perfwhen_in(folder.path(), words).run().succeeds();
    assert_eq!(stacks(&run("script -t 21").stdout), [[0x1000, 0x2000]; 2]);
    let rows = run("report --offcpu --json -s pid,tid").json("row");
    assert_eq!(
        ["pid", "tid", "self"].map(|field| rows[0][field].as_u64()),
        [20, 21, 5 * SECOND / 2].map(Some)
    );
    assert_eq!(run("info --json").json("info")[0]["last_ns"], 5 * SECOND);
}

#[test]
fn lbr_stacks_are_taken_from_the_branches() {
    let folder = testkit::scratch();
    let attr = Attr {
        branch_sample_type: BranchSampleType::USER | BranchSampleType::CALL_STACK,
        ..attr(
            Attr::HARDWARE,
            0,
            SampleType::CALLCHAIN | SampleType::BRANCH_STACK,
        )
    };
    // Each branch is where a call came from, where it went, and flags.
    let two_calls = words(&[2, 0x2010, 0x1000, 0, 0x3010, 0x2000, 0]);
    let full = words(&[vec![32], [0x1010, 0x1000, 0].repeat(32)].concat());
    let in_kernel = [
        context::KERNEL,
        KERNEL_ADDRESS,
        context::USER,
        0x1020,
        0xbad,
    ];
    let samples = [
        (CpuMode::User, &in_kernel[2..], &two_calls),
        (CpuMode::Kernel, &in_kernel[..], &two_calls),
        (CpuMode::User, &in_kernel[2..], &full),
    ];
    let samples = samples.map(|(mode, callchain, extras)| SampleFields {
        mode,
        id: id(10, SECOND),
        ip: callchain[1],
        period: 1,
        callchain,
        extras,
        ..SampleFields::default()
    });
    write_pipe(folder.path(), "cycles", &attr, &samples);
    let run = |words| perfwhen_in(folder.path(), words).run().succeeds();
    let ours = stacks(&run("script").stdout);
    assert_eq!(ours[0], [0x1020, 0x2010, 0x3010]);
    assert_eq!(ours[1], [KERNEL_ADDRESS, 0x1020, 0x2010, 0x3010]);
    assert_eq!(run("report --json").json("report")[0]["truncated"], 1);

    testkit::require_programs!("perf");
    // Some versions of perf put the start of the innermost function in place of its address.
    let theirs = stacks(&shell(folder.path(), "perf script -F ip -i - <perf.data").stdout);
    assert_eq!(theirs[0][1..], ours[0][1..]);
}

#[test]
fn a_first_release_snapshot_has_names_and_times() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/v1");
    let run = |words: &str| {
        perfwhen_in(&folder, &format!("{words} --json -i snapshot.data"))
            .run()
            .succeeds()
    };
    // Only the scheduler's events name thread 15, and thread 117 before its exec.
    let switches = run("script --comm rcu_preempt").json("sample");
    assert!(switches.len() == 4 && switches.iter().all(|it| it["tid"] == 15));
    assert_eq!(
        run("script -e sched_process_exec").json("sample")[0]["comm"],
        "perfwhen"
    );
    assert_eq!(
        run("report --offcpu -s comm --comm rcu_preempt").json("row")[0]["comm"],
        "rcu_preempt"
    );
    assert_eq!(
        run("report -e incident").json("report")[0]["unit"],
        "nanoseconds"
    );
}

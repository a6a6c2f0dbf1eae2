//! Wherever perf names a frame, we do.

use std::process::Command;

use testkit::{require, require_perf, require_programs, require_root};

use super::{assert_under, build, has, record, samples, shell};
use crate::common::{Run, perfwhen_in, unprivileged, wait_until};

const GENERATED: &str = "cc -O1 -fno-omit-frame-pointer generated.c -o generated";
const PERF: &str = "perf record -q -o perf.data -N --no-bpf-event -F 499 -e cpu-clock:u";
const IS_X86: bool = cfg!(target_arch = "x86_64");

#[test]
fn perfs_recording_of_another_users_jit_has_names_for_every_reader() {
    require!(IS_X86, "x86-64");
    require_root!();
    require_programs!("cc", "perf", "setpriv");
    let folder = build(GENERATED);
    let script = format!("{PERF} setpriv --reuid 4242 ./generated >maps; chmod 644 perf.data");
    shell(folder.path(), &script);
    let as_root = samples(folder.path());
    let as_nobody = unprivileged(folder.path(), "script --json").run();
    shell(folder.path(), "xargs rm <maps");
    for samples in [as_root, as_nobody.json("sample")] {
        assert!(samples.iter().filter(|it| has(it, "jitted_loop")).count() > 50);
    }
}

#[test]
fn a_fork_has_its_parents_perf_map() {
    require!(IS_X86, "x86-64");
    require_perf!();
    require_programs!("cc");
    let folder = build(GENERATED);
    shell(
        folder.path(),
        "$PERFWHEN record -g -- ./generated fork >maps; xargs rm <maps",
    );
    assert_under(&samples(folder.path()), "jitted_loop", |it| has(it, "main"));
}

#[test]
fn a_map_that_a_container_writes_at_exit_is_read() {
    require!(IS_X86, "x86-64");
    require_root!();
    require_programs!("cc", "unshare");
    let folder = build(GENERATED);
    let script = "$PERFWHEN record -g -- unshare -mpf --mount-proc \
        sh -c 'mount -t tmpfs x /tmp; exec /proc/self/fd/3 late' 3<generated";
    shell(folder.path(), script);
    assert_under(&samples(folder.path()), "jitted_loop", |it| has(it, "main"));
}

#[test]
fn perfs_recording_of_a_live_container_has_its_names() {
    require_root!();
    require_programs!("cc", "perf", "unshare");
    let folder = build("cc -O1 -pthread spin.c -o built; mkdir own");
    let script = "mount -t tmpfs x own; mv built own/spin; exec own/spin forever";
    let mut unshare = Command::new("unshare");
    let mut container = unshare
        .args(["-m", "sh", "-ec", script])
        .current_dir(folder.path())
        .start();
    let pid = container.pid();
    let name = || std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap();
    wait_until("it runs", || name() == "spin\n");
    shell(folder.path(), &format!("{PERF} -p {pid} sleep 1"));
    assert_under(&samples(folder.path()), "spin", |it| it["pid"] == pid);
}

#[test]
fn a_debug_file_names_a_binary_that_is_not_there() {
    require_perf!();
    require_programs!("cc", "perf", "ld.lld");
    for linker in ["bfd", "lld"] {
        let folder = build(&format!(
            "cc -O1 -g -pthread -fuse-ld={linker} -Wl,--build-id=0x1234567812345678123456781234567812345678 spin.c -o spin
            mkdir -p root/usr/lib/debug/.build-id/12
            objcopy --only-keep-debug spin root/usr/lib/debug/.build-id/12/34567812345678123456781234567812345678.debug
            strip spin; {PERF} ./spin; rm spin"
        ));
        let samples = perfwhen_in(folder.path(), "script --json --symfs root").run();
        assert_under(&samples.json("sample"), "spin", |it| {
            it["stack"][0]["line"] == 11
        });
    }
}

#[test]
fn a_thread_with_an_empty_name_goes_by_its_number() {
    require_perf!();
    require_programs!("cc");
    let folder = build("cc -O1 -pthread spin.c -o spin");
    let samples = record(
        folder.path(),
        "--call-graph dwarf -F 499 -- ./spin nameless",
    );
    let task = format!(":{};", samples[0]["tid"]);
    let folded = perfwhen_in(folder.path(), "report --format folded")
        .run()
        .stdout;
    assert!(
        folded
            .lines()
            .any(|it| it.starts_with(&task) && it.contains("work;spin")),
        "{folded}"
    );
}

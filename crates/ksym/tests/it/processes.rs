//! Processes that fork, exec, exit, live in containers or generate code.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ksym::{Change, Identity, Mapping, Reason, Symbolizer, Task, Warning, now_ns};
use testkit::{require_programs, require_root, scratch};

use crate::support::*;

/// Above any real pid.
pub const NO_SUCH_PID: u32 = 1 << 23;

pub fn task(pid: u32) -> Task {
    Task { pid, tid: pid }
}

/// Tells `symbolizer` that `task` has run a program with these mappings.
pub fn exec(symbolizer: &mut Symbolizer, task: Task, mappings: &[Mapping]) {
    symbolizer.exec(task, now_ns());
    mappings
        .iter()
        .for_each(|mapping| symbolizer.map(task, mapping.clone(), now_ns()));
}

pub fn anonymous(start: u64, len: u64) -> Mapping {
    Mapping {
        start,
        len,
        file_offset: 0,
        path: "//anon".into(),
        identity: Identity::Unknown,
    }
}

#[test]
fn mappings_and_names_follow_fork_exec_and_exit() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(folder.path(), "p", &[]));
    let mut symbolizer = live();
    let parent = task(NO_SUCH_PID);
    let child = task(NO_SUCH_PID + 1);
    exec(&mut symbolizer, parent, &running.mappings());
    symbolizer.rename(parent, b"sh\xffll", now_ns());
    symbolizer.fork(parent, child, now_ns());
    symbolizer.map(parent, anonymous(running.work, 16), now_ns());
    symbolizer.exit(child, now_ns());
    assert_eq!(
        name_at(&mut symbolizer, child, now_ns(), running.work).unwrap(),
        "work"
    );
    assert_eq!(
        symbolizer.thread_name(child, now_ns()).map(|name| &**name),
        Some("sh\u{fffd}ll")
    );
    assert_eq!(
        name_at(&mut symbolizer, parent, now_ns(), running.work),
        Err(Reason::NoJitSymbol)
    );
    let stack = stack_at(
        &mut symbolizer,
        parent,
        now_ns(),
        ksym::Address::Instruction(running.work + 16),
    );
    let rest = symbolizer.mappings_of(&stack).remove(0);
    let whole = running.mappings().remove(0);
    assert_eq!(
        (rest.start, rest.start - rest.file_offset),
        (running.work + 16, whole.start - whole.file_offset)
    );
    symbolizer.exec(child, now_ns());
    assert_eq!(
        name_at(&mut symbolizer, child, now_ns(), running.work),
        Err(Reason::Unmapped)
    );
}

#[test]
fn procfs_is_not_believed_across_a_change_or_a_loss() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(folder.path(), "p", &[]));
    let task = running.task;
    let work = running.work;
    let sampled_ns = now_ns();
    for (change, expected, has_name) in [
        (Change::Replaced, Err(Reason::ProcessGone), false),
        (
            Change::Mapped(work..work + 1),
            Err(Reason::ProcessGone),
            true,
        ),
        (Change::Mapped(0..work), Ok("work".to_owned()), true),
        (Change::Renamed, Ok("work".to_owned()), false),
    ] {
        let mut symbolizer = live();
        symbolizer.prepare(task, true);
        symbolizer.expect(task, change, sampled_ns + 1);
        assert_eq!(name_at(&mut symbolizer, task, sampled_ns, work), expected);
        assert_eq!(symbolizer.thread_name(task, sampled_ns).is_some(), has_name);
    }
    let mut symbolizer = live();
    symbolizer.prepare(task, true);
    symbolizer.expect(task, Change::Replaced, now_ns() + 1);
    assert_eq!(
        name_at(&mut symbolizer, task, sampled_ns, work).unwrap(),
        "work"
    );

    symbolizer.distrust(now_ns());
    symbolizer.map(task, anonymous(work, 16), sampled_ns);
    assert_eq!(
        name_at(&mut symbolizer, task, sampled_ns, work),
        Err(Reason::RecordsLost)
    );
    assert_eq!(running.work_name(&mut symbolizer).unwrap(), "work");
}

#[test]
fn a_fork_that_has_gone_is_named_through_its_parent() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(folder.path(), "p", &[]));
    let mut symbolizer = live();
    let child = task(NO_SUCH_PID);
    symbolizer.fork(running.task, child, now_ns());
    assert_eq!(
        name_at(&mut symbolizer, child, now_ns(), running.work).unwrap(),
        "work"
    );
    assert_eq!(
        symbolizer.thread_name(child, now_ns()).map(|name| &**name),
        Some("p")
    );
    assert!(
        symbolizer
            .cgroup(running.task, now_ns())
            .unwrap()
            .starts_with('/')
    );
}

#[test]
fn a_replaced_binary_keeps_its_names_while_it_runs_and_never_gets_the_new_ones() {
    require_programs!("cc");
    for replace in ["mv new p", "rm p; mkfifo p", "rm p; ln -s new p", "rm p"] {
        let folder = scratch();
        let mut running = Running::start(&build(folder.path(), "p", &[]));
        let mut told = live();
        let mut early = live();
        exec(&mut told, running.task, &running.mappings());
        build(folder.path(), "new", &["-DWORK=impostor"]);
        shell(folder.path(), replace);
        stack_at(
            &mut early,
            running.task,
            now_ns(),
            ksym::Address::Instruction(running.work),
        );
        running.stop();
        assert_eq!(running.work_name(&mut early).unwrap(), "work");
        assert!(running.work_name(&mut told).is_err(), "{replace}");
        assert!(matches!(told.take_warnings()[..], [Warning::Module { .. }]));
    }
}

#[test]
fn a_binary_overwritten_in_place_is_another_module() {
    require_programs!("cc");
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let folder = scratch();
        let program = build(folder.path(), "p", &[build_id]);
        let mut symbolizer = live();
        let mut late = live();
        let mut first = Running::start(&program);
        exec(&mut late, first.task, &first.mappings());
        assert_eq!(first.work_name(&mut symbolizer).unwrap(), "work");
        first.stop();
        build(folder.path(), "new", &[build_id, "-DWORK=second"]);
        shell(folder.path(), "sleep 0.05; cat new > p");
        assert_eq!(
            Running::start(&program).work_name(&mut symbolizer).unwrap(),
            "second"
        );
        assert_eq!(first.work_name(&mut late), Err(Reason::FileChanged));
    }
}

#[test]
fn a_process_whose_main_thread_has_exited_is_read_through_another() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::spawn(Command::new(build(folder.path(), "p", &[])).arg("leave"));
    let pid = running.task.pid;
    while !running.mappings().is_empty() {
        std::thread::yield_now();
    }
    let tid = shell(
        folder.path(),
        &format!("ls /proc/{pid}/task | grep -vx {pid}"),
    )
    .trim()
    .parse()
    .unwrap();
    let mut symbolizer = live();
    symbolizer.exit(running.task, now_ns());
    assert_eq!(
        name_at(&mut symbolizer, Task { pid, tid }, now_ns(), running.work).unwrap(),
        "work"
    );
}

#[test]
fn a_container_has_its_own_files_and_its_own_pids() {
    require_root!();
    require_programs!("cc", "objcopy", "unshare");
    let folder = scratch();
    build(folder.path(), "whole", &["-g", "-static"]);
    let script = "mkdir -p root/bin root/tmp; objcopy --only-keep-debug whole root/p.debug
        ln -s /p.debug root/bin/p.debug; objcopy -S --add-gnu-debuglink=root/p.debug whole root/bin/p";
    shell(folder.path(), script);
    let mut unshare = Command::new("unshare");
    let running = Running::spawn(
        unshare
            .args(["-mpf", "--root=root", "/bin/p"])
            .current_dir(folder.path()),
    );
    let children =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", running.task.pid)).unwrap();
    let inner = task(children.trim().parse().unwrap());
    let mut symbolizer = live();
    // Records give paths as the process sees them.
    let mut mappings = Mapping::of_task(inner.pid).unwrap();
    mappings[0].path = "/bin/p".into();
    mappings.push(anonymous(0x1000, 0x1000));
    exec(&mut symbolizer, inner, &mappings);
    fs::write(
        folder.path().join("root/tmp/perf-1.map"),
        "1000 10 compiled\n",
    )
    .unwrap();
    assert!(
        frames_at(&mut symbolizer, inner, now_ns(), running.work)
            .last()
            .unwrap()
            .line
            .is_some()
    );
    assert_eq!(
        name_at(&mut symbolizer, inner, now_ns(), 0x1008).unwrap(),
        "compiled"
    );
}

/// Removes a process's perf map at the end.
pub struct PerfMap(pub PathBuf);

impl PerfMap {
    pub fn of(task: Task) -> Self {
        Self(format!("/tmp/perf-{}.map", task.pid).into())
    }
}

impl Drop for PerfMap {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

#[test]
fn a_perf_map_is_followed_as_it_grows() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(folder.path(), "p", &[]));
    let mut symbolizer = live();
    let map = PerfMap::of(running.task);
    exec(&mut symbolizer, running.task, &[anonymous(0x1000, 0x1000)]);
    let mut text = String::new();
    let mut after = |more: &str, address| {
        text += more;
        fs::write(&map.0, &text).unwrap();
        name_at(&mut symbolizer, running.task, now_ns(), address)
    };
    assert_eq!(
        after("0x1000 0x20 JS:*first a.js:1\r\n\n1020 10 sec", 0x101f).unwrap(),
        "JS:*first a.js:1"
    );
    assert_eq!(after("", 0x1020), Err(Reason::NoJitSymbol));
    assert_eq!(after("ond\n", 0x1020).unwrap(), "second");
    assert_eq!(after("1010 8 newer\n", 0x1010).unwrap(), "newer");
    assert_eq!(after("", 0x1030), Err(Reason::NoJitSymbol));
    assert_eq!(symbolizer.take_warnings(), []);
}

#[test]
fn a_perf_map_that_is_not_the_processs_own_is_refused() {
    require_root!();
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(folder.path(), "p", &[]));
    let map = PerfMap::of(running.task);
    fs::write(folder.path().join("secret"), "1000 10 secret\n").unwrap();
    for make in [
        "ln -s $PWD/secret $map",
        "cp secret $map; ln -f $map $map.other",
        "mkfifo $map",
        "mknod $map c 1 5",
        "cp secret $map; chown 65534 $map",
        "cp secret $map; touch -d 2001-01-01 $map",
        "echo 'not a map' > $map",
    ] {
        let _other_link = PerfMap(map.0.with_added_extension("other"));
        shell(
            folder.path(),
            &format!("map={}; rm -f $map; {make}", map.0.display()),
        );
        let mut symbolizer = live();
        symbolizer.map(running.task, anonymous(0x1000, 0x1000), now_ns());
        for _ in 0..2 {
            assert_eq!(
                name_at(&mut symbolizer, running.task, now_ns(), 0x1000),
                Err(Reason::NoJitSymbol)
            );
        }
        assert_eq!(symbolizer.take_warnings().len(), 1, "{make}");
    }
}

#[test]
fn descriptors_and_modules_are_bounded_while_programs_come_and_go() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(folder.path(), "p", &["-static"]));
    let open_here = || {
        let links = fs::read_dir("/proc/self/fd")
            .unwrap()
            .filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        links.filter(|link| link.starts_with(folder.path())).count()
    };
    let mut symbolizer = live();
    let mut mapping = running.mappings().remove(0);
    let mut first = None;
    for number in 0..5000 {
        let task = task(NO_SUCH_PID + number);
        let path = folder.path().join(number.to_string());
        fs::hard_link(folder.path().join("p"), &path).unwrap();
        mapping.path = path;
        exec(&mut symbolizer, task, std::slice::from_ref(&mapping));
        let stack = stack_at(
            &mut symbolizer,
            task,
            now_ns(),
            ksym::Address::Instruction(running.work),
        );
        first = first.or(Some(stack.locations()[0]));
        if number % 500 == 499 {
            assert_eq!(
                symbolizer.frames(stack.locations()[0])[0].symbol.as_deref(),
                Ok("work")
            );
            assert!(
                (100..256).contains(&open_here()),
                "{} files are open",
                open_here()
            );
        }
        symbolizer.exit(task, now_ns());
    }
    assert_eq!(
        symbolizer.frames(first.unwrap())[0].symbol,
        Err(Reason::Expired)
    );
    assert_eq!(
        name_at(&mut symbolizer, task(NO_SUCH_PID), now_ns(), running.work),
        Err(Reason::ProcessGone)
    );
}

#[test]
fn memory_is_flat_while_short_processes_come_and_go() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(folder.path(), "p", &["-g"]));
    let mut symbolizer = live();
    let mut mappings = running.mappings();
    mappings.push(anonymous(0x1000, 0x1000));
    let mut held = Vec::new();
    for number in 0..10_000 {
        let child = task(NO_SUCH_PID + number);
        symbolizer.prepare(child, true);
        symbolizer.expect(child, Change::Replaced, now_ns());
        symbolizer.fork(running.task, child, now_ns());
        exec(&mut symbolizer, child, &mappings);
        symbolizer.rename(child, b"p", now_ns());
        assert_eq!(
            name_at(&mut symbolizer, child, now_ns(), running.work).unwrap(),
            "work"
        );
        assert_eq!(
            name_at(&mut symbolizer, child, now_ns(), 0x1000),
            Err(Reason::NoJitSymbol)
        );
        symbolizer.exit(child, now_ns());
        if number % 2500 == 2499 {
            held.push(crate::heap::held_by_this_thread());
        }
    }
    assert!(
        held[3] - held[0] < 200_000 && held[3] < 2_000_000,
        "{held:?}"
    );
}

//! Records that come early, late or not at all.

use std::os::unix::ffi::OsStrExt;

use ksym::{Identity, Mapping, Options, Reason, Recording, Registers, Stack, Task, now_ns};
use perfring::{Comm, CpuMode, FileId, Mmap, Record};
use resolve::Resolver;

/// Above any real pid.
const PID: u32 = 1 << 23;
const TASK: Task = Task { pid: PID, tid: PID };

#[inline(never)]
fn landmark() {
    std::hint::black_box(1);
}

fn address() -> u64 {
    landmark as fn() as usize as u64
}

/// The mapping of this test's own code.
fn own_code() -> Mapping {
    let mut mappings = Mapping::of_task(std::process::id()).unwrap().into_iter();
    mappings.find(|it| it.range().contains(&address())).unwrap()
}

fn mmap(mapping: &Mapping) -> Record<'_> {
    let Identity::Inode {
        major,
        minor,
        inode,
        generation,
    } = mapping.identity
    else {
        panic!("{mapping:?} is of no file");
    };
    Record::Mmap(Mmap {
        mode: CpuMode::User,
        pid: PID,
        tid: PID,
        start: mapping.start,
        len: mapping.len,
        file_offset: mapping.file_offset,
        file: FileId::Inode {
            major,
            minor,
            inode,
            generation,
        },
        executable: true,
        protection: 5,
        flags: 2,
        path: mapping.path.as_os_str().as_bytes(),
    })
}

fn exec(name: &str) -> Record<'_> {
    Record::Comm(Comm {
        pid: PID,
        tid: PID,
        name: name.as_bytes(),
        is_exec: true,
    })
}

fn stack_at(resolver: &mut Resolver, time_ns: u64, pc: u64) -> Stack {
    let registers = Registers::minimal(ksym::Arch::native().unwrap(), pc, 0, None);
    let mut stack = Stack::default();
    resolver.stack_from_parts(TASK, time_ns, &[], Some((registers, &[])), &mut stack);
    stack
}

/// Whether [`landmark`] is named as such at `time_ns`, or why it has no name.
fn finds_landmark(resolver: &mut Resolver, time_ns: u64) -> Result<bool, Reason> {
    let stack = stack_at(resolver, time_ns, address());
    let name = resolver.function(&stack).unwrap().symbol.clone();
    name.map(|name| name.ends_with("landmark"))
}

#[test]
fn live_records_count_from_their_own_time_in_whatever_order_they_come() {
    let code = own_code();
    let start_ns = now_ns();
    let mut resolver = Resolver::live(Options::default());
    resolver.add(&exec("second"), start_ns + 30);
    resolver.add(&mmap(&code), start_ns + 10);
    resolver.add(&exec("first"), start_ns);
    let name = |resolver: &mut Resolver, time_ns| resolver.thread_name(PID, PID, time_ns).cloned();

    assert_eq!(
        finds_landmark(&mut resolver, start_ns + 5),
        Err(Reason::Unmapped)
    );
    assert_eq!(finds_landmark(&mut resolver, start_ns + 20), Ok(true));
    assert_eq!(name(&mut resolver, start_ns + 20).as_deref(), Some("first"));
    let kept = stack_at(&mut resolver, start_ns + 20, address());
    assert_eq!(
        finds_landmark(&mut resolver, start_ns + 40),
        Err(Reason::Unmapped)
    );
    let function = resolver.names(&kept).pop().unwrap();
    assert!(function.symbol.unwrap().ends_with("landmark"));

    // These questions come too late, and must not be answered from the second program.
    resolver.add(&mmap(&code), start_ns + 50);
    resolver.settle(start_ns + 50);
    assert_eq!(
        finds_landmark(&mut resolver, start_ns + 40),
        Err(Reason::ProcessGone)
    );
    assert_eq!(name(&mut resolver, start_ns + 20), None);
}

#[test]
fn a_program_that_has_exited_keeps_its_mappings_for_a_question_about_it() {
    let code = own_code();
    let start_ns = now_ns();
    let mut resolver = Resolver::live(Options::default());
    let exit = Record::Exit(perfring::Task {
        pid: PID,
        parent_pid: 1,
        tid: PID,
        parent_tid: 1,
        time_ns: 0,
        is_synthetic: false,
    });
    resolver.add(&exec("brief"), start_ns);
    resolver.add(&mmap(&code), start_ns + 10);
    resolver.add(&exit, start_ns + 30);
    assert_eq!(finds_landmark(&mut resolver, start_ns + 20), Ok(true));
}

#[test]
fn a_recordings_loss_voids_the_mappings_that_it_may_have_outdated() {
    let code = own_code();
    let lost = Record::Lost { id: 1, count: 9 };
    let start = |first: Option<&Mapping>| {
        let mut resolver = Resolver::recorded(Options::default(), Recording::default(), None);
        resolver.add(&exec("program"), 1);
        first.into_iter().for_each(|it| resolver.add(&mmap(it), 2));
        resolver.add(&mmap(&code), 3);
        assert_eq!(finds_landmark(&mut resolver, 4), Ok(true));
        resolver
    };

    let mut resolver = start(None);
    resolver.add(&Resolver::GAP_START, 5);
    resolver.add(&mmap(&code), 5);
    assert_eq!(finds_landmark(&mut resolver, 6), Err(Reason::RecordsLost));
    resolver.add(&Resolver::GAP_END, 7);
    resolver.add(&mmap(&code), 7);
    assert_eq!(finds_landmark(&mut resolver, 8), Ok(true));

    // Lost samples cost no names, until the process runs code that no record told of.
    let mut resolver = start(None);
    resolver.add(&lost, 5);
    assert_eq!(finds_landmark(&mut resolver, 6), Ok(true));
    stack_at(&mut resolver, 7, 0x1000);
    assert_eq!(finds_landmark(&mut resolver, 8), Err(Reason::RecordsLost));

    // A process that has put one file in the place of another may have done so again.
    let unloaded = Mapping {
        identity: Identity::Inode {
            major: 0,
            minor: 0,
            inode: 1,
            generation: 0,
        },
        ..code.clone()
    };
    let mut resolver = start(Some(&unloaded));
    resolver.add(&lost, 5);
    assert_eq!(finds_landmark(&mut resolver, 6), Err(Reason::RecordsLost));
}

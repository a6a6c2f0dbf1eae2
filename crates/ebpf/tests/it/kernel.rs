//! Each kind of map and of program, on the running kernel.

use std::io::Read;
use std::os::fd::AsFd;

use ebpf::btf::{Btf, Detail};
use ebpf::{
    Array, Builder, HashMap, Helper, Host, KernelStruct, Program, ProgramType, TaskStorage, Value,
    simulate,
};
use perfring::{Attr, Event, Scope};
use testkit::require_root;

ebpf::record! {
    struct Seen { count: u64, comm: [u64; 2] }
}

fn uses_a_hash_map(host: Host) {
    let map = HashMap::<Seen>::new(host, "seen", 2).unwrap();
    let mut code = Builder::new(host);
    let seen = code.local::<Seen>();
    let refusals = code.keep(0);
    code.repeat(3, |code, key, _| {
        code.set(seen.count, key + 10);
        let status = map.insert(code, key, seen);
        code.add(refusals, status.is_set());
    });
    map.remove(&mut code, 0);
    code.block(|code, missing| {
        let seen = map.get(code, 1, missing);
        let old = code.fetch_add(seen.count, 5);
        code.set(seen.comm[1], old);
    });
    code.exit(refusals);
    let code = code.finish().unwrap();
    let refusals = match host {
        Host::Simulation => simulate::run(&code, &mut [], &mut ()),
        Host::Kernel => {
            let program = Program::load("hash", ProgramType::RawTracepoint, &code).unwrap();
            program.test_run().unwrap().into()
        }
    };
    assert_eq!(refusals, 1);
    let read = |key| map.read(key).map(|seen| (seen.count, seen.comm[1]));
    assert_eq!([0, 1, 2].map(read), [None, Some((16, 11)), None]);
}

#[test]
fn a_hash_map_holds_its_number_of_keys_in_the_interpreter() {
    uses_a_hash_map(Host::Simulation);
}

#[test]
fn a_hash_map_holds_its_number_of_keys_in_the_kernel() {
    require_root!();
    uses_a_hash_map(Host::Kernel);
}

#[test]
fn a_typed_tracepoint_counts_in_task_storage_and_an_iterator_reads_that() {
    require_root!();
    let btf = Btf::kernel(Detail::Everything).unwrap();
    let storage = TaskStorage::<Seen>::new(Host::Kernel, "seen").unwrap();

    let mut code = Builder::with_btf(Host::Kernel, &btf);
    code.exit_if(code.argument(1).differs(libc::SYS_getppid));
    let task = code.current_task_typed();
    code.block(|code, missing| {
        let seen = storage.get_or_create(code, task, missing);
        code.add(seen.count, 1);
        code.copy_member(seen.comm, task, "comm");
    });
    let kind = ProgramType::typed_tracepoint(&btf, "sys_enter").unwrap();
    let counter = Program::load("counter", kind, &code.finish().unwrap()).unwrap();
    let _link = counter.attach().unwrap();

    let mut code = Builder::with_btf(Host::Kernel, &btf);
    let context = KernelStruct::typed(code.context(), "bpf_iter__task");
    let task = code.pointee(context, "task", "task_struct");
    code.exit_if(task.address.is_zero());
    code.block(|code, missing| {
        let seen = storage.get(code, task, missing);
        let file = code.member(context, "meta.seq");
        code.call(
            Helper::SeqWrite,
            [file.into(), seen.count.address(), 24.into()],
        );
    });
    let kind = ProgramType::iterator(&btf, "task").unwrap();
    let lister = Program::load("lister", kind, &code.finish().unwrap()).unwrap();

    let caller = std::thread::Builder::new().name("getppid-caller".into());
    let counts = caller.spawn(move || {
        let call = || _ = rustix::process::getppid();
        let count = || {
            let mut bytes = Vec::new();
            lister.iterate().unwrap().read_to_end(&mut bytes).unwrap();
            let mut records = bytes.chunks(24);
            let own = records.find(|seen| seen[8..].starts_with(b"getppid-caller\0"))?;
            Some(u64::from_ne_bytes(own[..8].try_into().unwrap()))
        };
        let before = count();
        // The kernel does not wait for its allocator's locks here, so making the record can fail.
        let first = (0..100).find_map(|_| {
            call();
            count()
        });
        (0..7).for_each(|_| call());
        [before, first, count()]
    });
    assert_eq!(counts.unwrap().join().unwrap(), [None, Some(1), Some(8)]);
}

#[inline(never)]
extern "C" fn probed(number: u64) -> u64 {
    std::hint::black_box(number) + 1
}

/// Where `address` lies in this executable's file.
fn file_offset(address: u64) -> u64 {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let offset = maps.lines().find_map(|line| {
        let fields: Vec<_> = line.split([' ', '-']).collect();
        let number = |field: &str| u64::from_str_radix(field, 16).unwrap();
        let range = number(fields[0])..number(fields[1]);
        let offset = || number(line.split(' ').nth(2).unwrap());
        range
            .contains(&address)
            .then(|| address - range.start + offset())
    });
    offset.unwrap()
}

#[test]
fn a_probe_program_runs_at_a_uprobe_and_reads_the_functions_argument() {
    require_root!();
    let kind = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type");
    testkit::require!(kind.is_ok(), "a kernel with uprobes");
    let sum = Array::<u64>::new(Host::Kernel, "sum", 1).unwrap();
    let mut code = Builder::new(Host::Kernel);
    // The first argument's place in `struct pt_regs`: rdi, or x0.
    let register = if cfg!(target_arch = "x86_64") { 112 } else { 0 };
    let place = sum.first(&mut code);
    code.add(place, code.context().at(register));
    let program = Program::load("probe", ProgramType::Probe, &code.finish().unwrap()).unwrap();

    let function = std::hint::black_box(probed as extern "C" fn(u64) -> u64);
    let attr = Attr {
        config1: c"/proc/self/exe".as_ptr().expose_provenance() as u64,
        config2: file_offset(function as usize as u64),
        ..Attr::new(kind.unwrap().trim().parse().unwrap(), 0)
    };
    let mut event = Event::open(&attr, Scope::THIS_THREAD, None).unwrap();
    event.set_bpf(program.as_fd()).unwrap();
    assert_eq!([1, 20, 300].map(|number| function(number)), [2, 21, 301]);
    drop(event);
    function(4000);
    assert_eq!(sum.read(0), 321);
}

#[test]
fn a_missing_field_fails_the_build_with_its_name() {
    testkit::require!(Btf::kernel(Detail::Layouts).is_ok(), "a kernel with BTF");
    let btf = Btf::kernel(Detail::Layouts).unwrap();
    let mut code = Builder::with_btf(Host::Simulation, &btf);
    let task = code.current_task();
    code.member(task, "se.no_such_field");
    let error = code.finish().unwrap_err().to_string();
    assert!(error.contains("task_struct.se.no_such_field"), "{error}");
}

#[test]
fn nested_callbacks_run_until_they_leave_and_ring_a_bell() {
    require_root!();
    let rounds = Array::<u64>::unshared("rounds", 1).unwrap();
    let bell = ebpf::Bell::new("bell").unwrap();
    let mut code = Builder::new(Host::Kernel);
    let total = rounds.first(&mut code);
    let total = code.keep(total.address());
    code.call_repeatedly(1000, [total], |code, [total], _| {
        code.call_repeatedly(1000, [total], |code, [total], end| {
            code.add(total.at(0), 1);
            code.leave_if((total.at(0) % 7).is_zero(), end);
        });
    });
    bell.ring(&mut code);
    let program = Program::load(
        "nested",
        ProgramType::RawTracepoint,
        &code.finish().unwrap(),
    );
    assert!(!bell.take());
    program.unwrap().test_run().unwrap();
    rounds.share().unwrap();
    assert_eq!(rounds.read(0), 7000);
    assert_eq!([bell.take(), bell.take()], [true, false]);
}

#[test]
fn a_program_hands_over_once_its_slot_is_filled() {
    require_root!();
    let slot = ebpf::ProgramSlot::new("later").unwrap();
    let load = |result: u32, hands_over: bool| {
        let mut code = Builder::new(Host::Kernel);
        if hands_over {
            slot.hand_over(&mut code);
        }
        code.exit(result);
        Program::load("part", ProgramType::RawTracepoint, &code.finish().unwrap()).unwrap()
    };
    let first = load(1, true);
    assert_eq!(first.test_run().unwrap(), 1);
    slot.set(&load(2, false)).unwrap();
    assert_eq!(first.test_run().unwrap(), 2);
}

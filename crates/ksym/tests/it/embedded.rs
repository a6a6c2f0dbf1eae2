//! Recordings: which local files they may use, and the symbols that they carry.

use std::fs;

use ksym::{Address, BuildId, Identity, ImportError, Mapping, Reason, Symbol, Symbolizer, now_ns};
use testkit::{require_programs, scratch};

use crate::kernel::{describe, kernel_stack, with_kallsyms};
use crate::processes::{PerfMap, anonymous, exec, task};
use crate::support::*;

fn chunks(symbolizer: &mut Symbolizer) -> Vec<Vec<u8>> {
    std::iter::from_fn(|| symbolizer.take_exported()).collect()
}

#[test]
fn exported_names_outlive_the_files() {
    require_programs!("cc");
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let folder = scratch();
        let mut running = Running::start(&build(folder.path(), "p", &["-g", "-static", build_id]));
        let mut recorder = live();
        let task = running.task;
        let map = PerfMap::of(running.task);
        let mappings = [running.mappings(), vec![anonymous(0x1000, 0x1000)]].concat();
        exec(&mut recorder, task, &mappings);
        let mut jit_times = Vec::new();
        for text in ["1000 10 old\n", "1000 10 old\n1000 10 new\n"] {
            fs::write(&map.0, text).unwrap();
            jit_times.push(now_ns());
            let stack = stack_at(&mut recorder, task, now_ns(), Address::Instruction(0x1004));
            recorder.export(&stack);
        }
        let mut stored = chunks(&mut recorder);
        for round in 0..2 {
            for address in running.code.clone().step_by(61) {
                let stack = stack_at(&mut recorder, task, now_ns(), Address::Instruction(address));
                recorder.export(&stack);
            }
            let fresh = chunks(&mut recorder);
            assert!(if round == 0 {
                fresh.len() > 1
            } else {
                fresh.is_empty()
            });
            stored.extend(fresh);
        }
        let expected = running.sweep(&mut recorder, 61);
        running.stop();
        drop((folder, map));

        let mut reader = recorded(options(), task, &mappings);
        for chunk in stored {
            assert!(chunk.len() <= 60_000);
            reader.import(&[chunk, vec![0; 7]].concat()).unwrap();
        }
        assert_eq!(
            name_at(&mut reader, task, jit_times[1] - 1, 0x1004).unwrap(),
            "old"
        );
        assert_eq!(name_at(&mut reader, task, now_ns(), 0x1004).unwrap(), "new");
        let locations = running.code.clone().step_by(61);
        let locations = locations.map(|it| {
            stack_at(&mut reader, task, now_ns(), Address::Instruction(it)).locations()[0]
        });
        let locations: Vec<_> = locations.collect();
        assert!(
            reader
                .frames_of_all(&locations)
                .iter()
                .map(|it| &it[..])
                .eq(expected.iter().map(|it| &it.1[..]))
        );
        assert_eq!(reader.take_warnings(), []);
    }
}

/// This is how version 1 was stored, so it must always be read.
const KERNEL_CHUNK: &[u8] = b"KSYM\x01\x03\x00\x01\x08schedule\
    \x04\x11\x91\x84\x80\x88\xf8\xff\xff\xff\xff\x01\x01\x00\x01\x01\x01\x00\x00";

#[test]
fn kernel_names_are_stored_in_a_fixed_form() {
    let image = Address::Return(0xffff_ffff_8100_0211);
    let module = Address::Return(0xffff_ffff_c000_2008);
    let mut recorder = with_kallsyms();
    let mut reader = recorded(options(), task(1), &[]);
    let mut export = |address| {
        let stack = kernel_stack(&mut recorder, &[address]);
        recorder.export(&stack);
        recorder.take_exported().unwrap()
    };
    assert_eq!(export(image), KERNEL_CHUNK);
    reader
        .import(&[KERNEL_CHUNK, b"\x7f\x03new"].concat())
        .unwrap();
    reader.import(&export(module)).unwrap();
    assert_eq!(describe(&mut reader, image), "schedule+1 [kernel.kallsyms]");
    assert_eq!(describe(&mut reader, module), "first+8 [disk]");
    assert_eq!(reader.take_warnings(), []);

    assert_eq!(reader.import(b"KSYM\x02"), Err(ImportError::Version(2)));
    for len in KERNEL_CHUNK.len() - 18..KERNEL_CHUNK.len() {
        assert_eq!(
            reader.import(&KERNEL_CHUNK[..len]),
            Err(ImportError::Malformed)
        );
    }
}

#[test]
fn a_local_file_is_used_only_if_it_is_the_recorded_one() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(
        folder.path(),
        "p",
        &["-Wl,--build-id=0x0102030405060708"],
    ));
    let mapping = running.mappings().remove(0);
    let right = BuildId::new(&[1, 2, 3, 4, 5, 6, 7, 8]);
    let wrong = BuildId::new(&[9]);
    for (identity, listed, expected) in [
        (mapping.identity, None, Ok("work".to_owned())),
        (
            Identity::BuildId(right.unwrap()),
            wrong,
            Ok("work".to_owned()),
        ),
        (Identity::Unknown, right, Ok("work".to_owned())),
        (Identity::Unknown, None, Err(Reason::Unverified)),
        (mapping.identity, wrong, Err(Reason::FileChanged)),
    ] {
        let mut reader = recorded(
            options(),
            running.task,
            &[Mapping {
                identity,
                ..mapping.clone()
            }],
        );
        listed
            .into_iter()
            .for_each(|id| reader.set_build_id(&mapping.path, id));
        assert_eq!(running.work_name(&mut reader), expected);
    }
}

#[test]
fn plain_tables_name_files_and_the_kernel() {
    let library = Mapping {
        file_offset: 0x1000,
        path: "/system/lib64/libx.so".into(),
        ..anonymous(0x7000, 0x1000)
    };
    let mut reader = recorded(options(), task(1), std::slice::from_ref(&library));
    let symbol = |start, size, name: &'static str| Symbol {
        start,
        size,
        name: name.as_bytes(),
    };
    reader.import_symbols(
        &library.path,
        0x1000,
        0x2000,
        [symbol(0x2020, 8, "b"), symbol(0x2000, 0, "_Z1av")],
    );
    reader.import_kernel_symbols([symbol(1 << 63, 8, "idle")]);
    assert_eq!(name_at(&mut reader, task(1), 0, 0x701f).unwrap(), "a()");
    assert_eq!(name_at(&mut reader, task(1), 0, 0x7027).unwrap(), "b");
    assert!(name_at(&mut reader, task(1), 0, 0x7028).is_err());
    assert_eq!(
        describe(&mut reader, Address::Instruction(1 << 63)),
        "idle+0 [kernel.kallsyms]"
    );
}

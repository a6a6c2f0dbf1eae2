//! Files that are damaged, or that change while they are read.

use std::fs;

use ksym::{Options, Reason, Warning};
use testkit::{require_programs, scratch};

use crate::support::*;

#[test]
fn a_damaged_file_costs_at_most_its_names_and_one_warning() {
    require_programs!("cc");
    let folder = scratch();
    let symfs = scratch();
    for flag in ["-gz=none", "-gz=zlib"] {
        let program = build(folder.path(), "p", &["-g", flag]);
        let mut running = Running::start(&program);
        let mappings = running.mappings();
        let whole = fs::read(&program).unwrap();
        running.stop();
        fs::remove_file(&program).unwrap();
        let copy = symfs.path().join(program.strip_prefix("/").unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        let mut state = 0x9e37_79b9_7f4a_7c15_u64;
        let mut random = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 33) as usize
        };
        let rounds =
            std::env::var("KSYM_TEST_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
        for round in 0..rounds {
            let mut bytes = whole.clone();
            if round % 20 == 0 {
                bytes.truncate(random() % whole.len());
            }
            for _ in 0..if round % 20 == 0 {
                0
            } else {
                1 + random() % 12
            } {
                // The headers are at either end, and the debug info just before the last.
                let at = [
                    random() % 1000,
                    whole.len() - 9 - random() % 2500,
                    random() % (whole.len() - 8),
                ][random() % 3];
                let len = 1 << (random() % 4);
                let value = [0, 0xff, random() as u8][random() % 3];
                bytes[at..at + len].fill(value);
            }
            fs::write(&copy, bytes).unwrap();
            let options = Options {
                symfs: Some(symfs.path().into()),
                ..options()
            };
            let mut symbolizer = recorded(options, running.task, &mappings);
            let sweep = running.sweep(&mut symbolizer, 23);
            #[cfg(feature = "unwind")]
            if let Some(arch) = ksym::Arch::native() {
                // Every register and every word of the stack points somewhere into the code.
                let mut in_code = || {
                    running.bias
                        + running.code.start
                        + random() as u64 % (running.code.end - running.code.start)
                };
                let registers = ksym::Registers::from_perf(
                    arch,
                    arch.register_mask(),
                    std::iter::repeat_with(&mut in_code),
                );
                let bytes: Vec<_> = (0..64).flat_map(|_| in_code().to_le_bytes()).collect();
                symbolizer
                    .stack(running.task, 0, &mut ksym::Stack::default())
                    .unwind(registers, &bytes);
            }
            let warnings = symbolizer.take_warnings();
            assert!(warnings.len() <= 1, "round {round}: {warnings:?}");
            if round % 20 == 0 {
                assert!(names(&sweep).is_empty());
                assert!(matches!(
                    warnings[..],
                    [Warning::Module {
                        reason: Reason::Malformed,
                        ..
                    }]
                ));
            }
        }
    }
}

#[test]
fn a_file_that_shrinks_while_open_costs_its_names() {
    require_programs!("cc");
    let folder = scratch();
    let program = build(folder.path(), "p", &["-g", "-static"]);
    let mut running = Running::start(&program);
    let mut symbolizer = live();
    stack_at(
        &mut symbolizer,
        running.task,
        0,
        ksym::Address::Instruction(running.work),
    );
    running.stop();
    fs::File::options()
        .write(true)
        .open(&program)
        .unwrap()
        .set_len(100)
        .unwrap();
    assert!(names(&running.sweep(&mut symbolizer, 997)).is_empty());
    assert_eq!(
        symbolizer.take_warnings(),
        [Warning::Module {
            path: program,
            reason: Reason::FileChanged
        }]
    );
}

#[test]
fn something_else_in_a_debug_files_place_is_not_read() {
    require_programs!("cc", "objcopy");
    let folder = scratch();
    build(folder.path(), "whole", &["-g"]);
    shell(
        folder.path(),
        "objcopy --only-keep-debug whole d; objcopy -S --add-gnu-debuglink=d whole p",
    );
    let running = Running::start(&folder.path().join("p"));
    for replace in [
        "truncate -s 3000 d",
        "rm d; mkfifo d",
        "rm d; ln -s /dev/zero d",
        "rm d; ln -s /bin/sh d",
    ] {
        shell(folder.path(), replace);
        let mut symbolizer = live();
        assert_eq!(running.work_name(&mut symbolizer), Err(Reason::NoSymbol));
        assert_eq!(symbolizer.take_warnings().len(), 1, "{replace}");
    }
}

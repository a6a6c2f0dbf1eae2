//! Recordings whose table of build ids has several builds at one path.

use std::fs;

use ksym::{BuildId, Identity, Mapping, Reason, Recording, Symbolizer};
use testkit::{require_programs, scratch};

use crate::processes::{NO_SUCH_PID, task};
use crate::support::*;

/// Runs each build as if from `/app` in a container of its own, and names `work` in each.
/// Only the last build can be found. The table lists the builds numbered in `listed`.
fn names(flags: [&[&str]; 2], listed: &[usize]) -> Vec<Result<String, Reason>> {
    let folder = scratch();
    let programs = [0, 1].map(|index| {
        let id = format!("-Wl,--build-id=0x{}", format!("0{}", index + 1).repeat(20));
        let flags = [flags[index], &[&id]].concat();
        build(folder.path(), &index.to_string(), &flags)
    });
    fs::copy(&programs[1], folder.path().join("app")).unwrap();
    let mut symbolizer = Symbolizer::recorded(options(), Recording::default());
    let path = folder.path().join("app");
    for &index in listed {
        symbolizer.set_build_id(&path, BuildId([index as u8 + 1; 20]));
    }
    let running = programs.each_ref().map(|program| Running::start(program));
    for (running, pid) in running.iter().zip(NO_SUCH_PID..) {
        let mapping = Mapping {
            path: path.clone(),
            ..running.mappings().remove(0)
        };
        assert!(matches!(mapping.identity, Identity::Inode { .. }));
        symbolizer.map(task(pid), mapping, 0);
    }
    let name = |(running, pid): (&Running, _)| name_at(&mut symbolizer, task(pid), 1, running.work);
    running.iter().zip(NO_SUCH_PID..).map(name).collect()
}

#[test]
fn a_build_never_gets_the_names_of_another_at_its_path() {
    require_programs!("cc");
    let differs = Err(Reason::FileChanged);
    let alike: [&[&str]; 2] = [&[], &[]];
    assert_eq!(names(alike, &[0, 1]), [differs.clone(), differs.clone()]);

    // The size of its code shows that the first is not the one listed.
    let unlike: [&[&str]; 2] = [&["-falign-functions=8192"], &[]];
    assert_eq!(names(unlike, &[1]), [differs, Ok("work".into())]);
}

#[test]
fn copies_of_one_build_keep_their_names() {
    require_programs!("cc");
    let work = Ok("work".to_owned());
    assert_eq!(names([&[], &[]], &[1, 1]), [work.clone(), work]);
}

#[test]
fn a_file_of_an_earlier_recording_serves_only_its_own_build() {
    require_programs!("cc", "objcopy");
    for has_build_id in [true, false] {
        let folder = scratch();
        let path = folder.path().join("app");
        let build_id = |number: u8| match has_build_id {
            true => format!("-Wl,--build-id=0x{}", format!("{number:02}").repeat(20)),
            false => "-Wl,--build-id=none".into(),
        };
        let mut files = ksym::OpenFiles::default();
        let mut name = |running: &Running, number: u8| {
            let mut symbolizer = Symbolizer::recorded(options(), Recording::default());
            symbolizer.reuse_files(std::mem::take(&mut files));
            let mut mapping = running.mappings().remove(0);
            mapping.path = path.clone();
            if has_build_id {
                mapping.identity = Identity::BuildId(BuildId([number; 20]));
            }
            symbolizer.map(task(NO_SUCH_PID), mapping, 0);
            let name = name_at(&mut symbolizer, task(NO_SUCH_PID), 1, running.work);
            files = symbolizer.take_files();
            name.unwrap()
        };
        let first = Running::start(&build(folder.path(), "app", &[&build_id(1)]));
        assert_eq!(name(&first, 1), "work");
        fs::remove_file(&path).unwrap();
        let other = build(folder.path(), "other", &[&build_id(2)]);
        shell(folder.path(), "objcopy --redefine-sym work=toil other app");
        fs::set_permissions(&path, fs::metadata(other).unwrap().permissions()).unwrap();
        assert_eq!(name(&Running::start(&path), 2), "toil");
        if has_build_id {
            // Its file is gone, so this name can only come from the first recording's.
            assert_eq!(name(&first, 1), "work");
        }
    }
}

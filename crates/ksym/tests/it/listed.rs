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

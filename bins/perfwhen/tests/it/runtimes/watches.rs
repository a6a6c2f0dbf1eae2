//! A watch's `-g` on a program without frame pointers.

use std::path::Path;
use std::process::Command;

use testkit::{exclusive_cpus, require_programs, require_root};

use super::{assert_under, build, has, is_whole};
use crate::common::{Ran, Run, perfwhen_in};

const WITHOUT_POINTERS: &str = "cc -O1 -pthread -fomit-frame-pointer spin.c -o spin";

fn watch(folder: &Path, options: &str) -> Ran {
    let _cpus = exclusive_cpus();
    let mut spin = Command::new(folder.join("spin")).arg("forever").start();
    let words = format!(
        "hrtimer -e page-faults --json --duration 60 {options} pid=={}",
        spin.pid()
    );
    perfwhen_in(folder, &words).run().succeeds()
}

#[test]
fn hits_are_unwound_where_the_kernel_judges() {
    require_root!();
    require_programs!("cc");
    let folder = build(WITHOUT_POINTERS);
    let hits = |options| {
        watch(
            folder.path(),
            &format!("--period 50ms --max-hits 20 {options}"),
        )
        .json("hit")
    };
    // On a busy machine, naming the first hits can take long enough to count as a storm.
    let mut unwound = hits("-g");
    unwound.retain(|it| is_whole(it) && has(it, "work") && has(it, "_start"));
    assert!(unwound.len() >= 10, "{}", unwound.len());
    if cfg!(target_arch = "x86_64") {
        for options in ["--call-graph fp", "-g --eval user", "-g --record ticks"] {
            assert_under(&hits(options), "spin", |it| {
                !is_whole(it) && !has(it, "work")
            });
        }
    }
}

#[test]
fn a_storm_falls_back_to_frame_pointers_and_loses_no_hit() {
    require_root!();
    require_programs!("cc");
    let folder = build(WITHOUT_POINTERS);
    let ran = watch(folder.path(), "--period 500us -g --max-hits 2000");
    let summary = &ran.json("summary")[0];
    assert_eq!(summary["lost"], 0);
    let hits = ran.json("hit");
    let unwound = hits.iter().filter(|it| has(it, "_start")).count();
    let walked = hits
        .iter()
        .filter(|it| has(it, "spin") && !has(it, "work"))
        .count();
    assert!(unwound > 8, "{unwound} of {}", hits.len());
    assert!(
        walked > 16 || !cfg!(target_arch = "x86_64"),
        "{walked} of {}",
        hits.len()
    );
}

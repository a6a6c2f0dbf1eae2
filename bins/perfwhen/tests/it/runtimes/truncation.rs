//! A stack is marked as truncated if, and only if, callers are missing.

use testkit::{require, require_perf, require_programs, require_root};

use super::{assert_under, build, has, is_whole, record, samples, shell};
use crate::common::symbols;

const WITH_POINTERS: &str = "-O0 -pthread -fno-omit-frame-pointer spin.c -o spin";

#[test]
fn whole_stacks_are_not_marked_under_either_c_library() {
    require_perf!();
    require_programs!("cc", "musl-gcc");
    for compiler in ["cc", "cc -static", "musl-gcc", "musl-gcc -static"] {
        let folder = build(&format!("{compiler} {WITH_POINTERS}"));
        for (method, mode) in [
            ("fp", ""),
            ("fp", "thread"),
            ("dwarf", ""),
            ("dwarf", "thread"),
        ] {
            let words = format!("-F 499 -e cpu-clock:u --call-graph {method} -- ./spin {mode}");
            assert_under(&record(folder.path(), &words), "spin", |it| {
                is_whole(it) && has(it, "work")
            });
        }
    }
}

#[test]
fn a_walk_that_stops_early_is_marked_also_without_the_binary() {
    require!(cfg!(target_arch = "x86_64"), "x86-64");
    require_perf!();
    require_programs!("cc");
    let folder = build("cc -O1 -pthread -fomit-frame-pointer spin.c -o spin");
    assert_under(
        &record(folder.path(), "-F 499 -g -- ./spin"),
        "spin",
        |it| !is_whole(it),
    );
    shell(folder.path(), "rm spin");
    assert_under(&samples(folder.path()), "spin", |it| !is_whole(it));
}

#[test]
fn frame_pointers_continue_a_stack_past_its_copy() {
    require_perf!();
    require_programs!("cc");
    let words = "-F 499 --call-graph dwarf -- ./spin large";
    let folder = build(&format!("cc {WITH_POINTERS}"));
    assert_under(&record(folder.path(), words), "spin", |it| {
        is_whole(it)
            && symbols(it)
                .windows(4)
                .any(|it| it == ["spin", "work", "large", "main"])
    });
    let folder = build("cc -O1 -pthread -fomit-frame-pointer spin.c -o spin");
    assert_under(&record(folder.path(), words), "spin", |it| {
        is_whole(it) == has(it, "main")
    });
}

#[test]
fn kernel_samples_of_a_32_bit_task_keep_a_user_frame() {
    require!(cfg!(target_arch = "x86_64"), "x86-64");
    require_root!();
    require_programs!("cc");
    let folder = build(
        r#"echo 'void _start(void) {
            for (int i = 0, r; i < 300000; i++) asm volatile("int $0x80" : "=a"(r) : "a"(64));
            asm volatile("int $0x80" :: "a"(1), "b"(0));
        }' | cc -m32 -O1 -nostdlib -static -xc - -o old"#,
    );
    for option in ["", "--keep-stacks"] {
        let samples = record(
            folder.path(),
            &format!("--call-graph dwarf {option} -- ./old"),
        );
        assert_under(&samples, "int80", |it| has(it, "_start"));
    }
}

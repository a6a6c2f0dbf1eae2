use testkit::{require_perf, require_programs, require_root};

use super::{assert_under, build, has, is_whole, record, samples, shell};
use crate::common::{Value, symbols};

const STRIPPED: &str = "go build -ldflags '-s -w' -o work work.go";

fn is_whole_goroutine(sample: &Value) -> bool {
    is_whole(sample)
        && has(sample, "main.outer")
        && symbols(sample).last() == Some(&"runtime.goexit")
}

/// Whether the frame of `function` has the line that ends in `comment`.
fn is_at(sample: &Value, function: &str, comment: &str) -> bool {
    let mut lines = include_str!("../../programs/work.go").lines();
    let line = lines.position(|line| line.ends_with(comment)).unwrap() + 1;
    sample["stack"].as_array().unwrap().iter().any(|frame| {
        frame["symbol"] == function
            && frame["line"] == line
            && frame["file"].as_str().unwrap().ends_with("/work.go")
            && (frame["inline"] == true) == (function == "main.middle")
    })
}

#[test]
fn stripped_programs_have_names_lines_and_inlined_calls() {
    require_perf!();
    require_programs!("go", "cc", "ld.lld");
    for script in [
        STRIPPED,
        "go build -buildmode=pie -ldflags '-s -w' -o work work.go",
        "go build -buildmode=pie -o work work.go work_cgo.go; strip work",
        "go build -buildmode=pie -ldflags '-s -linkmode=external -extldflags=-fuse-ld=lld' -o work work.go work_cgo.go",
    ] {
        let folder = build(script);
        for method in ["fp", "dwarf"] {
            let samples = record(
                folder.path(),
                &format!("-F 999 --call-graph {method} -- ./work compute"),
            );
            assert_under(&samples, "main.grind", |sample| {
                is_whole_goroutine(sample)
                    && is_at(sample, "main.inner", "// grinds")
                    && is_at(sample, "main.middle", "// calls inner")
                    && is_at(sample, "main.outer", "// calls middle")
            });
        }
    }
}

#[test]
fn a_goroutine_is_whole_from_its_threads_stack_and_without_the_binary() {
    require_perf!();
    require_programs!("go", "cc");
    let folder = build(&format!(
        "{STRIPPED}; go build -o with_c work.go work_cgo.go"
    ));
    let folder = folder.path();
    for method in ["dwarf", "fp"] {
        let in_c = record(
            folder,
            &format!("-F 999 --call-graph {method} -- ./with_c none"),
        );
        assert_under(&in_c, "in_c", |it| is_whole(it) && has(it, "runtime.main"));
        let clock = record(
            folder,
            &format!("-F 999 --call-graph {method} -- ./work clock"),
        );
        assert_under(&clock, "time.now", is_whole_goroutine);
        let busy = record(
            folder,
            &format!("-F 999 --call-graph {method} -- ./work allocate"),
        );
        assert_under(&busy, "runtime.", is_whole);
    }
    shell(folder, "rm work");
    assert_under(&samples(folder), "runtime.", is_whole);
}

#[test]
fn stacks_are_whole_off_the_cpu() {
    require_root!();
    require_programs!("go");
    let folder = build(STRIPPED);
    for method in ["fp", "dwarf"] {
        let waits = record(
            folder.path(),
            &format!("-e cs -c 1 --call-graph {method} -- ./work block"),
        );
        assert_under(&waits, "syscall.Nanosleep", is_whole_goroutine);
        assert_under(&waits, "runtime.", is_whole);
    }
}

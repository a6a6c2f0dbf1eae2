//! `report --offcpu` and `timeline --sort`, on a program whose waits are known.

use std::path::Path;

use testkit::{require_programs, require_root};

use crate::common::{Run, Value, perfwhen_in};

const MS: u64 = 1_000_000;

fn rows(folder: &Path, words: &str) -> Vec<Value> {
    let words = format!("report --offcpu --json --comm waiters {words}");
    perfwhen_in(folder, &words).run().succeeds().json("row")
}

#[test]
fn rows_name_who_waited_with_the_longest_wait_first() {
    require_root!();
    require_programs!("cc");
    let _cpus = testkit::exclusive_cpus();
    let folder = testkit::scratch();
    let folder = folder.path();
    testkit::compile_c(
        folder,
        "waiters",
        include_str!("../programs/waiters.c"),
        &["-O0"],
    );
    let run = |words: &str| perfwhen_in(folder, words).run().succeeds();
    for how in ["--offcpu", "--sched"] {
        run(&format!("record {how} -F 99 --call-graph dwarf ./waiters"));
        let all = rows(folder, "");
        let place = |name: &str| {
            all.iter()
                .position(|row| row["symbol"] == name)
                .expect(name)
        };
        let number = |name, field: &str| all[place(name)][field].as_u64().unwrap();
        assert!(all.is_sorted_by_key(|row| std::cmp::Reverse(row["max_ns"].as_u64())));
        assert!(place("long_nap") < place("short_naps"), "{how}: {all:?}");
        // Of its 100 naps, a few may end before it has left the CPU, or in an untraced switch.
        assert!(
            number("short_naps", "waits") >= 90 && number("short_naps", "total") >= 260 * MS,
            "{how}: {all:?}"
        );
        assert!(number("long_nap", "max_ns") >= 199 * MS);
        // Whatever else delays them, the blocked time is the sleep that was asked for.
        assert!(
            (195 * MS..240 * MS).contains(&number("long_nap", "blocked_ns")),
            "{how}: {all:?}"
        );
        assert!(
            number("late_start", "run_queue_ns") >= 80 * MS,
            "{how}: {all:?}"
        );
        for row in &all {
            let parts = ["blocked_ns", "run_queue_ns"].map(|part| row[part].as_u64().unwrap());
            assert_eq!(row["total"], parts[0] + parts[1]);
        }

        let long = rows(folder, "--than 190ms");
        assert!(
            long.iter()
                .any(|row| row["symbol"] == "long_nap" && row["waits"] == 1)
        );
        assert!(
            long.iter()
                .all(|row| row["max_ns"].as_u64() > Some(190 * MS))
        );
        assert!(
            !run("report --offcpu --than 190ms -S short_naps --format folded")
                .stdout
                .contains("short_naps")
        );
        assert!(
            rows(folder, "-S long_nap")
                .iter()
                .all(|row| row["symbol"] == "long_nap")
        );
        let text = run("report --offcpu --comm waiters").stdout;
        assert!(
            text.contains("longest") && text.contains("run queue") && !text.contains("schedule"),
            "{text}"
        );
    }

    for (key, field) in [
        ("wait", "wait_ns"),
        ("max-wait", "max_wait_ns"),
        ("switches", "switches"),
    ] {
        let tasks = run(&format!("timeline --json --sort {key}")).json("task");
        assert!(
            tasks.len() > 1
                && tasks.is_sorted_by_key(|task| std::cmp::Reverse(task[field].as_u64()))
        );
    }
}

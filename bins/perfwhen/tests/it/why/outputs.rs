//! What `why` shares with every watch, and its text.

use super::*;
use crate::common::{perfwhen, unprivileged};

#[test]
fn a_stall_reads_as_one_story_and_the_summary_groups_them() {
    require_stage!();
    let stage = Stage::with_scenes();
    let ran = stage
        .shell("$PERFWHEN why --fail-on-hit -o why.txt -- ./scenes chain 3")
        .run();
    ran.exits(3, "");
    let text = stage.read("why.txt");
    let without_numbers = text.replace(|it: char| it.is_ascii_digit(), "");
    for line in [
        "::. server/ stalled  ms: lock\n",
        " ms blocked on a mutex in look_up, held by culprit/\n        \
         which was blocked on a pipe in write_log, read by culprit/\n        \
         which was running in parse_batch\n",
        "stalls, up to  ms: lock, server in look_up, by culprit in parse_batch\n",
    ] {
        assert!(without_numbers.contains(line), "no {line:?} in:\n{text}");
    }
    assert!(text.contains("look_up < "), "{text}");

    stage
        .shell("$PERFWHEN why -o why.txt -- true")
        .run()
        .succeeds();
    assert!(stage.read("why.txt").starts_with(&text));
    assert_eq!(stage.read("why.txt").matches("summary: ").count(), 2);
}

#[test]
fn many_victims_of_one_culprit_are_one_story_in_text_and_all_there_in_json() {
    require_stage!();
    let stage = Stage::with_scenes();
    let script = "./scenes quiet 9 >/dev/null & server=$!; sleep 0.2; \
         $PERFWHEN why -p $server -o why.txt --metrics a.prom & \
         $PERFWHEN why -p $server -o why.json --metrics b.prom & \
         until [ -e a.prom ] && [ -e b.prom ]; do sleep 0.05; done; sleep 0.5; \
         kill -STOP $server; sleep 0.3; kill -CONT $server; sleep 0.5; kill $server; wait";
    stage.shell(script).run().succeeds();
    let stalls = of_type(&json_lines(&stage.read("why.json")), "stall");
    let stopped = stalls.iter().filter(|stall| stall["cause"] == "stopped");
    assert_eq!(stopped.clone().count(), 53, "{}", brief(&stalls));
    assert!(
        stopped
            .into_iter()
            .all(|stall| stall["culprits"][0]["comm"] == "sh")
    );
    let text = stage.read("why.txt");
    assert!(
        (1..=3).contains(&text.matches(" ms: stopped\n").count()),
        "{text}"
    );
    assert!(text.contains("more threads stalled with it"), "{text}");
}

#[test]
fn a_stall_reaches_the_hook_the_metrics_the_snapshot_and_the_flame_graph() {
    require_stage!();
    let stage = Stage::with_scenes();
    let script = "$PERFWHEN why -o log.json --metrics why.prom --snapshot snapshots \
         --exec 'echo $PERFWHEN_CAUSE $PERFWHEN_COMM >>hook.txt' -- ./scenes mutex 2; \
         $PERFWHEN why -o stalled.folded -- ./scenes mutex 2";
    stage.shell(script).run().succeeds();
    let log = json_lines(&stage.read("log.json"));
    let mut stalls = of_type(&log, "stall");
    stalls.retain(|stall| stall["cause"] == "lock");
    assert!(stage.read("hook.txt").contains("lock server\n"));
    let series = format!(
        "perfwhen_stalls_total{{watch=\"why\",cause=\"lock\"}} {}\n",
        stalls.len()
    );
    assert!(
        stage.read("why.prom").contains(&series),
        "{}",
        stage.read("why.prom")
    );
    assert!(!stalls[0]["host"].as_str().unwrap().is_empty());

    let file = tracefile::Source::open(Path::new(stalls[0]["snapshot"].as_str().unwrap())).unwrap();
    let snapshot = recording::Recording::open(file, Default::default()).unwrap();
    let blame = snapshot
        .header()
        .blames
        .iter()
        .find(|it| it.cause == "lock")
        .unwrap();
    assert_eq!(blame.start_ns, stalls[0]["start_ns"]);
    assert_eq!(blame.victims[0].tid, stalls[0]["tid"]);
    assert_eq!(blame.culprits[0].tid, stalls[0]["culprits"][0]["tid"]);

    let folded = stage.read("stalled.folded");
    let in_look_up = folded
        .lines()
        .filter(|line| line.starts_with("server;") && line.contains(";look_up;"));
    let weights = in_look_up.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert!(weights.sum::<u64>() > 50 * MS, "{folded}");
}

#[test]
fn a_threshold_makes_every_longer_turn_a_stall_and_a_storm_is_counted() {
    require_stage!();
    let stage = Stage::with_scenes();
    let script = "$PERFWHEN why --than 200ms -o long.json -- ./scenes own-work 2; \
                  $PERFWHEN why --than 20us -o short.json -- ./scenes busy-loop 1";
    stage.shell(script).run().succeeds();
    assert!(alarms(&json_lines(&stage.read("long.json"))).is_empty());
    let log = json_lines(&stage.read("short.json"));
    let count = |field: &str| log.last().unwrap()[field].as_u64().unwrap();
    assert!(count("capped") > 1000, "{}", log.last().unwrap());
    assert_eq!(
        count("stalls"),
        of_type(&log, "stall").len() as u64 + count("capped") + count("lost")
    );
    assert!((50_000..500_000).contains(&count("p50_ns")));
}

#[test]
fn a_wait_keeps_its_stack_when_a_timer_fires_as_the_thread_resumes() {
    require_stage!();
    let stage = Stage::new();
    // So short a threshold adds a fast timer, which hits that moment in about one wait in 100.
    let script = "$PERFWHEN why -o log.json --call-graph fp --in syscall:read --than 750us 'comm == \"cat\"' \
                  -- sh -c 'for i in $(seq 1000); do sleep 0.003; echo; done | cat'";
    stage.shell(script).run().succeeds();
    let mut waits = of_type(&json_lines(&stage.read("log.json")), "stall");
    waits.retain(|it| it["parts"]["blocked"].as_u64().unwrap() > length_ns(it) * 3 / 4);
    assert!(waits.len() > 500, "{} waits", waits.len());
    waits.retain(|it| !passes_through(it, "pipe_read"));
    // Some kernels leave an event untraced now and then.
    assert!(waits.len() <= 1, "{}", brief(&waits));
}

#[test]
fn without_privileges_it_says_so_and_what_to_run_instead() {
    let folder = testkit::scratch();
    let ran = unprivileged(folder.path(), "why -o log -- touch ran").run();
    assert!(ran.exits(1, "CAP_BPF").stderr.contains("record --offcpu"));
    assert!(!folder.path().join("ran").exists() && !folder.path().join("log").exists());
    let checks = unprivileged(folder.path(), "doctor --json")
        .run()
        .json("check");
    assert!(
        checks
            .iter()
            .any(|it| it["name"] == "why" && it["works"] == false)
    );
    perfwhen("why --than 50").run().exits(2, "write a unit");
}

#[test]
fn root_sees_why_in_the_doctor_and_in_the_demo() {
    require_stage!();
    let stage = Stage::new();
    let checks = perfwhen("doctor --json").run().json("check");
    assert!(
        checks
            .iter()
            .any(|it| it["name"] == "why" && it["works"] == true)
    );
    let ran = stage.shell("$PERFWHEN demo --json").run().succeeds();
    assert!(!ran.json("hit").is_empty());
    let is_right = |stall: &Value| {
        passes_through(stall, "look_up") && passes_through(&stall["culprits"][0], "compact_table")
    };
    assert!(ran.json("stall").iter().any(is_right), "{}", ran.stdout);
}

//! Which threads `why` watches, and under which name it knows them.

use super::*;

/// The stalls in which the scene's server waits for its mutex, with the right culprit.
fn mutex_stalls(log: &[Value]) -> Vec<Value> {
    let mut stalls = of_type(log, "stall");
    stalls.retain(|it| {
        passes_through(it, "look_up") && passes_through(&it["culprits"][0], "compact_table")
    });
    stalls
}

#[test]
fn everything_on_the_machine_includes_a_process_that_starts_later() {
    require_stage!();
    let stage = Stage::with_scenes();
    let watching = stage.watch("-a");
    stage.shell("./scenes mutex 2").run().succeeds();
    let log = watching.end();
    assert!(!mutex_stalls(&log).is_empty(), "{}", brief(&log));
}

#[test]
fn one_thread_is_watched_and_its_culprit_need_not_be() {
    require_stage!();
    let stage = Stage::with_scenes();
    let mut server = stage.shell("exec ./scenes chain 3 >/dev/null").start();
    let watching = stage.watch(&format!("--no-inherit -t {}", server.pid()));
    let pid = server.pid();
    server.wait();
    let stalls = of_type(&watching.end(), "stall");
    assert!(
        stalls.iter().all(|stall| stall["tid"] == pid),
        "{}",
        brief(&stalls)
    );
    let is_whole = |stall: &Value| {
        passes_through(&stall["culprits"][0], "write_log")
            && passes_through(&stall["culprits"][1], "parse_batch")
    };
    assert!(stalls.iter().any(is_whole), "{}", brief(&stalls));
}

#[test]
fn a_cgroup_covers_those_that_join_it_or_its_children_and_nobody_else() {
    require_stage!();
    let stage = Stage::with_scenes();
    let group = session::Cgroup::hierarchy()
        .unwrap()
        .join(format!("perfwhen-why-{}", std::process::id()));
    std::fs::create_dir_all(group.join("child")).unwrap();
    let watching = stage.watch(&format!("--cgroup {}", group.display()));
    let script = format!(
        "./scenes sleep 2; echo $$ >{}/child/cgroup.procs; exec ./scenes mutex 2",
        group.display()
    );
    let ran = stage.shell(&script).run();
    let log = watching.end();
    std::fs::remove_dir(group.join("child")).unwrap();
    std::fs::remove_dir(&group).unwrap();
    ran.succeeds();
    let stalls = mutex_stalls(&log);
    assert!(
        !stalls.is_empty() && !log.iter().any(|it| passes_through(it, "retry_backoff")),
        "{}",
        brief(&log)
    );
    assert!(stalls[0]["cgroup"].as_str().unwrap().ends_with("/child"));
}

#[test]
fn ids_are_those_of_our_own_pid_namespace_inside_a_container_and_outside_it() {
    require_stage!("unshare");
    let stage = Stage::with_scenes();
    let contained = "unshare --pid --fork --kill-child --mount-proc";
    let ran = stage
        .shell(&format!(
            "{contained} $PERFWHEN why -o inside.json -- ./scenes mutex 2"
        ))
        .run();
    let truth = &ran.succeeds().json("truth")[0];
    let inside = mutex_stalls(&json_lines(&stage.read("inside.json")));
    assert_eq!(
        [&inside[0]["tid"], &inside[0]["culprits"][0]["tid"]],
        [&truth["tid"], &truth["culprit"]]
    );

    // The mutex records its owner by the container's id.
    let mut container = stage
        .shell(&format!("exec {contained} ./scenes deadlock 9 >/dev/null"))
        .start();
    let watching = stage.watch(&format!("-p {}", container.pid()));
    wait_until("the announcement", || {
        !of_type(&watching.so_far(), "stall_open").is_empty()
    });
    let open = &of_type(&watching.end(), "stall_open")[0];
    let culprit = &open["culprits"][0];
    assert!(passes_through(culprit, "rounds"), "{open}");
    assert!(Path::new(&format!("/proc/{}/task/{}", open["pid"], culprit["tid"])).exists());
}

#[test]
fn a_thread_that_already_waits_is_announced_only_if_that_cannot_be_idleness() {
    require_stage!("flock");
    let stage = Stage::new();
    let script = "touch spool; mkfifo pipe; \
         sh -c 'exec 9<spool; flock 9; echo $$ >holder; exec sleep 9' & pids=$!; sleep 0.2; \
         flock spool true & pids=\"$pids $!\"; cat pipe & pids=\"$pids $!\"; \
         sleep 9 & pids=\"$pids $!\"; sleep 0.2; kill -STOP $!; \
         $PERFWHEN why -o log.json --duration 1.6 -p \"$pids\"; kill -KILL $pids";
    stage.shell(script).run().succeeds();
    let mut open = of_type(&json_lines(&stage.read("log.json")), "stall_open");
    open.sort_by_key(|stall| stall["pid"].as_u64());
    let found: Vec<_> = open
        .iter()
        .map(|it| format!("{} {}", it["comm"], it["cause"]))
        .collect();
    assert_eq!(
        found,
        [r#""flock" "lock""#, r#""sleep" "stopped""#],
        "{}",
        brief(&open)
    );
}

#[test]
fn two_threads_that_wait_for_each_other_are_a_deadlock() {
    require_stage!();
    let stage = Stage::new();
    let source = "#include <pthread.h>\n#include <unistd.h>\n\
        pthread_mutex_t locks[2];\n\
        void *cross(void *first) { pthread_mutex_lock(&locks[!!first]); usleep(100000); pthread_mutex_lock(&locks[!first]); return 0; }\n\
        int main(void) { pthread_t other; pthread_create(&other, 0, cross, locks); cross(0); }";
    testkit::compile_c(stage.path(), "crossed", source, &["-pthread"]);
    let ran = stage
        .shell("$PERFWHEN why --duration 1.6 -- ./crossed")
        .run()
        .succeeds();
    assert!(
        ran.stdout.contains("is still stalled, after 1."),
        "{}",
        ran.stdout
    );
    assert!(
        ran.stdout.contains(
            "which was blocked on a mutex in cross, for a lock held by one of the above: a deadlock"
        ),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_fork_storm_leaves_no_state_behind() {
    require_stage!("bpftool");
    let stage = Stage::new();
    let mut watching = stage.watch("-a");
    let pid = watching.why.pid();
    let script = format!(
        "for info in /proc/{pid}/fdinfo/*; do sed -n 's/^map_id:\\s*//p' $info; done | while read -r id; do \
         if bpftool map show id $id | grep -q why_threads; then bpftool -j map dump id $id | jq length; fi; done"
    );
    let threads = || {
        stage
            .shell(&script)
            .run()
            .succeeds()
            .stdout
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    let before = threads();
    stage
        .shell("i=0; while [ $i -lt 3000 ]; do (:); i=$((i + 1)); done")
        .run()
        .succeeds();
    assert!(threads() < before + 200);
    assert!(before > 0);
    watching.end();
}

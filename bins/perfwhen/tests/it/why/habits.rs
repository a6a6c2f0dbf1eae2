//! Servers whose idle waits are easy to mistake.

use super::*;

/// The server's stalls that noise does not explain.
fn stalls_of(habit: &str) -> Vec<Value> {
    let stage = Stage::new();
    let source = include_str!("../../programs/habits.c");
    testkit::compile_c(stage.path(), "habits", source, &["-O2", "-pthread"]);
    let script = format!("exec $PERFWHEN why -o log.json -- ./habits {habit}");
    stage.shell(&script).start().wait().succeeds();
    let log = json_lines(&stage.read("log.json"));
    let turns = of_type(&log, "summary")[0]["spans"].as_u64().unwrap();
    assert!(turns > 100, "{turns} turns");
    let mut stalls = alarms(&log);
    stalls.retain(|stall| stall["comm"] == "server");
    stalls
}

#[test]
fn a_pool_that_queues_on_a_mutex_for_work_is_idle() {
    require_stage!();
    let stalls = stalls_of("queue-lock");
    assert!(stalls.is_empty(), "{}", brief(&stalls));
}

#[test]
fn a_loop_keeps_its_idle_place_when_the_process_starts_its_first_thread() {
    require_stage!();
    let stalls = stalls_of("first-thread");
    assert!(stalls.is_empty(), "{}", brief(&stalls));
}

#[test]
fn a_busy_loop_around_poll_is_idle_when_that_call_blocks_at_last() {
    require_stage!();
    let stalls = stalls_of("busy-poll");
    assert!(stalls.is_empty(), "{}", brief(&stalls));
}

#[test]
fn a_handlers_wait_that_times_out_is_a_stall() {
    require_stage!();
    let stalls = stalls_of("timed-wait");
    assert!(
        matches!(&stalls[..], [stall] if passes_through(stall, "await_backend")),
        "{}",
        brief(&stalls)
    );
}

#[test]
fn a_lock_is_no_queue_if_its_holder_idles_elsewhere_than_its_waiter() {
    require_stage!();
    let stalls = stalls_of("idle-holder");
    let is_blamed =
        |stall: &&Value| stall["cause"] == "lock" && stall["culprits"][0]["comm"] == "holder";
    assert!(
        stalls.iter().filter(is_blamed).count() >= 2,
        "{}",
        brief(&stalls)
    );
}

#[test]
fn a_blocking_server_idles_on_its_client_but_not_on_its_database() {
    require_stage!();
    for habit in ["keep-alive-tcp", "keep-alive-unix"] {
        let stalls = stalls_of(habit);
        assert!(
            matches!(&stalls[..], [stall] if passes_through(stall, "ask_database")),
            "{habit}: {}",
            brief(&stalls)
        );
    }
}

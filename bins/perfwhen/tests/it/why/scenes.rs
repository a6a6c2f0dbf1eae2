//! A small server with one planted cause of stalls, which times its own requests.

use super::*;

struct Answer {
    cause: &'static str,
    victim_in: &'static str,
    /// The culprit's place in the chain, and a function that it was in.
    culprit: Option<(usize, &'static str)>,
}

/// What the server says about itself, what it timed, and what `why` made of it.
struct Played {
    truth: Value,
    late: Vec<Value>,
    log: Vec<Value>,
}

fn play(scene: &str) -> Played {
    let stage = Stage::with_scenes();
    let mut server = stage
        .shell(&format!("exec ./scenes {scene} 4 >scene.json"))
        .start();
    wait_until("the server runs", || {
        stage.read("scene.json").contains('\n')
    });
    let _quota = (scene == "quota").then(|| testkit::CpuQuota::of_process(server.pid(), 20_000));
    if scene == "hung" {
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    let watching = stage.watch(&format!("--no-inherit -p {}", server.pid()));
    if matches!(scene, "deadlock" | "hung") {
        wait_until("the announcement", || {
            !of_type(&watching.so_far(), "stall_open").is_empty()
        });
    } else {
        wait_until("the server's end", || {
            server.child().try_wait().unwrap().is_some()
        });
    }
    let log = watching.end();
    let rows = json_lines(&stage.read("scene.json"));
    Played {
        truth: rows[0].clone(),
        late: of_type(&rows, "late"),
        log,
    }
}

fn overlap_ns(one: &Value, other: &Value) -> u64 {
    let [start_ns, end_ns] =
        ["start_ns", "end_ns"].map(|field| [one, other].map(|it| it[field].as_u64().unwrap()));
    end_ns[0]
        .min(end_ns[1])
        .saturating_sub(start_ns[0].max(start_ns[1]))
}

impl Answer {
    fn fits(&self, stall: &Value, truth: &Value) -> bool {
        let culprits = stall["culprits"].as_array().unwrap();
        let has_its_culprit = match self.culprit {
            None => culprits.is_empty(),
            Some((index, function)) => culprits.get(index).is_some_and(|culprit| {
                culprit["tid"] == truth["culprit"]
                    && passes_through(culprit, function)
                    && culprit["evidence"] != ""
            }),
        };
        stall["tid"] == truth["tid"]
            && stall["cause"] == self.cause
            && passes_through(stall, self.victim_in)
            && passes_through(stall, "main")
            && has_its_culprit
    }
}

fn check(scene: &str, answer: Answer) {
    let Played { truth, late, log } = play(scene);
    if matches!(scene, "deadlock" | "hung") {
        let [open] = &of_type(&log, "stall_open")[..] else {
            panic!("{}", brief(&log));
        };
        assert!(answer.fits(open, &truth), "{}", brief(&log));
        assert!(open["end_ns"].is_null());
        assert_eq!(open["began_earlier"] == true, scene == "hung");
        assert_eq!(of_type(&log, "stall").last().unwrap()["cut_short"], true);
        return;
    }

    let stalls = of_type(&log, "stall");
    for stall in &stalls {
        let parts = stall["parts"].as_object().unwrap().values();
        assert_eq!(
            parts.map(|part| part.as_u64().unwrap()).sum::<u64>(),
            length_ns(stall)
        );
    }
    let planted = late
        .iter()
        .filter(|it| it["planted"] == true && length_ns(it) > 30 * MS);
    let is_explained = |request: &&Value| {
        let has_its_length = |stall: &Value| {
            overlap_ns(stall, request) > length_ns(request) * 3 / 4
                && length_ns(stall) < length_ns(request) * 5 / 4
        };
        stalls
            .iter()
            .any(|stall| has_its_length(stall) && answer.fits(stall, &truth))
    };
    let (right, wrong): (Vec<_>, Vec<_>) = planted.partition(is_explained);
    assert!(
        right.len() >= 3 && right.len() > wrong.len(),
        "{} right, {wrong:?} wrong{}",
        right.len(),
        brief(&log)
    );

    let mut of_server = alarms(&log)
        .into_iter()
        .filter(|stall| stall["tid"] == truth["tid"]);
    assert!(
        of_server.all(|stall| late.iter().any(|it| overlap_ns(&stall, it) > 0)),
        "{}",
        brief(&log)
    );
    let summary = log.last().unwrap();
    assert_eq!(summary["stalls"], stalls.len());
    assert!(summary["spans"].as_u64().unwrap() > 200, "{summary}");
    assert!(
        summary["causes"][answer.cause].as_u64().unwrap() >= 3,
        "{summary}"
    );
}

macro_rules! scenes {
    ($($test:ident: $scene:literal, $cause:literal, $victim_in:literal, $culprit:expr;)*) => {$(
        #[test]
        fn $test() {
            require_stage!();
            check($scene, Answer { cause: $cause, victim_in: $victim_in, culprit: $culprit });
        }
    )*};
}

scenes! {
    long_work: "own-work", "own-work", "rebuild_index", None;
    long_work_in_a_loop_that_never_blocks: "busy-loop", "own-work", "rebuild_index", None;
    a_sleep_inside_a_turn: "sleep", "sleep", "retry_backoff", None;
    page_faults: "faults", "memory", "touch_fresh_memory", None;
    a_mutex: "mutex", "lock", "look_up", Some((0, "compact_table"));
    a_mutex_whose_holder_waits_for_a_pipe: "chain", "lock", "look_up", Some((1, "parse_batch"));
    a_file_lock: "flock", "lock", "lock_spool", Some((0, "rotate_files"));
    a_mutex_that_is_never_released: "deadlock", "lock", "look_up", Some((0, "rounds"));
    a_hang_from_before_the_start: "hung", "lock", "look_up", Some((0, "rounds"));
    a_full_pipe: "pipe", "peer", "write_log", Some((0, "parse_batch"));
    a_backend_over_loopback: "backend", "peer", "ask_backend", Some((0, "slow_query"));
    a_real_time_neighbour: "neighbour", "run-queue", "", Some((0, "encode_video"));
    a_quota: "quota", "throttled", "", Some((0, "burn_quota"));
    a_stop_signal: "stopped", "stopped", "", Some((0, "pause_server"));
}

/// How long this takes, and whether the victim spins or sleeps, depends on the machine.
#[test]
fn the_mmap_lock() {
    require_stage!();
    let Played { truth, log, .. } = play("mmap-lock");
    let answer = Answer {
        cause: "lock",
        victim_in: "map_buffer",
        culprit: Some((0, "protect_heap")),
    };
    let right = log
        .iter()
        .filter(|row| row["type"] == "stall" && answer.fits(row, &truth));
    assert!(right.count() >= 3, "{}", brief(&log));
}

/// A fast disk leaves the writer running for much of the time, so only the waits are judged.
#[test]
fn a_disk_blames_no_bystander_on_whom_its_interrupts_land() {
    require_stage!();
    testkit::require!(
        testkit::is_on_a_disk(&std::env::temp_dir()),
        "a temporary folder on a disk"
    );
    let Played { log, .. } = play("disk");
    let mut stalls = of_type(&log, "stall");
    stalls.retain(|it| it["parts"]["blocked"].as_u64().unwrap() > length_ns(it) / 2);
    assert!(!stalls.is_empty(), "{}", brief(&log));
    for stall in &stalls {
        assert!(
            stall["cause"] == "disk" && passes_through(stall, "save_journal"),
            "{}",
            brief(&log)
        );
        assert_eq!(stall["culprits"], Value::Array(Vec::new()));
    }
}

#[test]
fn pools_housekeepers_batches_and_pauses_in_the_traffic_are_no_stalls() {
    require_stage!();
    let Played { log, .. } = play("quiet");
    assert!(alarms(&log).is_empty(), "{}", brief(&log));
    assert!(log.last().unwrap()["spans"].as_u64().unwrap() > 200);
}

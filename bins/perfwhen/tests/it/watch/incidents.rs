//! Neighbouring hits, `--for` and `--max-rate`.

use super::*;
use crate::common::Run;

const WORKER: &str = r#"comm == "worker""#;

#[test]
fn ten_spins_give_ten_incidents_of_the_right_length() {
    let lab = root_lab!();
    for eval in EVALUATIONS {
        let steps = "fifo=90 repeat=10 name=worker spin=60 name=resting spin=25 sleep=25";
        let ran = lab
            .watch(
                &format!("hrtimer --period 5ms -g --eval {eval}"),
                WORKER,
                steps,
            )
            .run()
            .succeeds();
        let incidents = ran.json("incident");
        let spins = spins(&ran);
        assert_eq!(incidents.len(), 10, "{eval}: {incidents:?}");
        let ends_match =
            incidents
                .iter()
                .zip(spins.iter().step_by(2))
                .filter(|(incident, (start, end))| {
                    number(incident, "start_ns").abs_diff(*start) <= 7 * MS
                        && number(incident, "end_ns").abs_diff(*end) <= 7 * MS
                });
        assert!(ends_match.count() >= 8, "{incidents:?} {spins:?}");
        assert_eq!(
            incidents.iter().map(|it| number(it, "hits")).sum::<u64>(),
            ran.json("hit").len() as u64
        );
        assert_eq!(
            (
                count_in(&incidents, "spin"),
                number(&summary(&ran), "incidents")
            ),
            (10, 10)
        );
        let task = &incidents[0]["tasks"][0];
        assert!(
            task["comm"] == "worker" && task["cgroup"].as_str().unwrap().starts_with('/'),
            "{task}"
        );
    }
}

#[test]
fn only_a_long_enough_streak_fires_and_its_incident_starts_with_its_first_tick() {
    let lab = root_lab!();
    for eval in EVALUATIONS {
        let steps = "fifo=90 name=worker spin=30 name=resting spin=40 name=worker spin=300 name=resting spin=30";
        let ran = lab
            .watch(
                &format!("hrtimer --period 5ms --for 20 --eval {eval}"),
                WORKER,
                steps,
            )
            .run()
            .succeeds();
        let incidents = ran.json("incident");
        let long = spins(&ran)[2];
        assert_eq!(incidents.len(), 1);
        assert!(number(&incidents[0], "start_ns") < long.0 + 50 * MS);
        assert!(number(&ran.json("hit")[0], "time_ns") >= long.0 + 90 * MS);
    }
}

#[test]
fn a_long_incident_is_announced_and_a_storm_is_capped_but_counted() {
    let lab = root_lab!();
    for eval in EVALUATIONS {
        let ran = lab
            .watch(
                &format!("hrtimer --period 1ms --max-rate 20 --eval {eval}"),
                "1",
                "spin=1300",
            )
            .run()
            .succeeds();
        let summary = summary(&ran);
        let delivered = ran.json("hit").len() as u64;
        let seconds =
            (number(&summary, "observed_ns") + number(&summary, "unobserved_ns")) as f64 / 1e9;
        assert!(
            delivered >= 10 && delivered as f64 <= 20.0 * seconds + 4.0,
            "{summary}"
        );
        assert_eq!(
            (number(&summary, "hits"), delivered),
            (
                number(&summary, "ticks"),
                number(&summary, "hits") - number(&summary, "capped")
            )
        );
        let open = ran.json("incident_open");
        let ended = ran.json("incident");
        // Stolen time can end a streak.
        if let [incident] = &ended[..] {
            assert_eq!(
                (open.len(), &open[0]["start_ns"], &incident["hits"]),
                (1, &incident["start_ns"], &summary["hits"])
            );
        }
    }
}

#[test]
fn an_idle_machine_reports_no_stall_with_interrupts_off() {
    let lab = root_lab!();
    let ran = perfwhen_in(lab.path(), "irq-off -v --json --duration 1")
        .run()
        .succeeds();
    assert!(
        ran.json("incident")
            .iter()
            .all(|incident| incident["cause"].as_str().unwrap() != "irqs-off"),
        "{}",
        ran.stdout
    );
    assert_most(&all_ticks(&ran), 20, |tick| {
        number(tick, "late_ns") < 10 * MS && number(tick, "period_ns") > MS
    });
}

/// Steps that spin for `count` stays of 40 ms, on two CPUs in turn. `None` if there is only one.
fn hops(lab: &Lab, count: usize) -> Option<String> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let other = (0..lab.cpu).find(|cpu| allowed.is_set(*cpu as usize))?;
    let cpus = [other, lab.cpu].into_iter().cycle().take(count);
    Some(cpus.map(|cpu| format!("cpu={cpu} spin=40 ")).collect())
}

#[test]
fn an_incident_follows_its_thread_to_another_cpu_live_and_replayed() {
    let lab = root_lab!();
    let Some(hops) = hops(&lab, 6) else {
        return testkit::skip("two CPUs");
    };
    for eval in EVALUATIONS {
        let words = format!(
            "hrtimer -a --period 10ms --json --eval {eval} --record ticks comm==\"worker\" \
             -- ./phases fifo=90 repeat=3 name=worker {hops} name=resting sleep=150"
        );
        let ran = perfwhen_in(lab.path(), &words).run().succeeds();
        let spans = |ran: &Ran| -> Vec<_> {
            let span = |it: &Value| ["start_ns", "end_ns", "hits"].map(|field| number(it, field));
            ran.json("incident").iter().map(span).collect()
        };
        let incidents = spans(&ran);
        assert_eq!(incidents.len(), 3, "{eval}: {incidents:?}");
        let hits: u64 = incidents.iter().map(|[.., hits]| hits).sum();
        assert_eq!(hits, number(&summary(&ran), "hits"));
        let mut replay = perfwhen_in(lab.path(), "hrtimer -i ticks --json");
        assert_eq!(spans(&replay.arg(WORKER).run()), incidents);
    }
}

#[test]
fn an_incident_is_reported_once_although_its_hits_pause() {
    let lab = root_lab!();
    let Some(hops) = hops(&lab, 12) else {
        return testkit::skip("two CPUs");
    };
    // The first tick after each move is not judged, and a capped hit is not delivered.
    let moving = hops.replace("spin=40", "spin=15");
    for (flags, steps) in [
        ("", format!("spin=60 {moving} {moving} spin=60")),
        ("--max-rate 2", "spin=900".into()),
    ] {
        let words = format!("hrtimer --period 15ms --json {flags} 1 -- ./phases fifo=90 {steps}");
        let ran = perfwhen_in(lab.path(), &words).run().succeeds();
        let incidents = ran.json("incident");
        let field = |name| incidents.iter().map(move |it| number(it, name));
        assert!(
            field("start_ns").is_sorted_by(|a, b| a < b),
            "{incidents:?}"
        );
        assert_eq!(field("hits").sum::<u64>(), number(&summary(&ran), "hits"));
    }
}

#[test]
fn a_task_that_falls_asleep_has_its_incident_reported_meanwhile() {
    let lab = root_lab!();
    let words = "hrtimer --period 5ms --json -o log 1 -- ./phases spin=100 sleep=60000";
    let mut watch = perfwhen_in(lab.path(), words).start();
    let log = lab.wait_for("log", "\"incident\"");
    assert!(!log.contains("summary"));
    watch.signal(crate::common::Signal::TERM);
    watch.wait().succeeds();
}

#[test]
fn waiting_for_a_cpu_does_not_end_an_incident_but_sleeping_does() {
    let lab = root_lab!();
    // It takes the CPU away for 150 ms at a time, which is more than twice the longest pause.
    let _rival = lab.phases("fifo=90 repeat=100 spin=150 sleep=50").start();
    let words = format!(
        "hrtimer --period 5ms --json comm==\"worker\" -- ./phases cpu={} fifo=1 \
         name=worker spin=1200 sleep=400 spin=1200 name=resting spin=400",
        lab.cpu
    );
    let ran = perfwhen_in(lab.path(), &words).run().succeeds();
    let incidents = ran.json("incident");
    let length_ns = |it: &Value| number(it, "end_ns") - number(it, "start_ns");
    assert_eq!(incidents.len(), 2, "{incidents:?}");
    assert!(incidents.iter().all(|it| length_ns(it) > 700 * MS));
    let hits: u64 = incidents.iter().map(|it| number(it, "hits")).sum();
    assert_eq!(hits, number(&summary(&ran), "hits"));
}

#[test]
fn hits_are_in_an_incident_even_if_all_of_its_hits_are_capped() {
    let lab = root_lab!();
    for eval in EVALUATIONS {
        let words = format!("hrtimer --period 2ms --max-rate 1 --eval {eval}");
        let steps = "fifo=90 repeat=6 name=worker spin=30 name=resting spin=20 sleep=10";
        let ran = lab.watch(&words, WORKER, steps).run().succeeds();
        let incidents = ran.json("incident");
        assert!(
            incidents.len() >= 6 && ran.json("hit").len() < 6,
            "{}",
            ran.stdout
        );
        let hits: u64 = incidents.iter().map(|it| number(it, "hits")).sum();
        assert_eq!(hits, number(&summary(&ran), "hits"));
    }
}

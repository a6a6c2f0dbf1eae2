//! The watch, with a trigger that has no timer.

mod made_up;

use std::fs;
use std::time::Duration;

use recording::{Item, Recording};
use watch::{Finished, Hook, SnapshotOptions, Watch, WatchOptions};

use crate::made_up::{MS, Printed, Script, Step};

fn run(script: Script, options: WatchOptions) -> (Printed, Finished<Script>) {
    let mut printed = Printed::default();
    let mut watch = Watch::open(script, options).unwrap();
    watch.start(&mut printed).unwrap();
    while !watch.is_done() {
        watch.step([], Some(Duration::from_millis(10)), &mut printed);
    }
    let mut finished = watch.finish(&mut printed);
    let warnings = finished.hook.take().map(|hook| hook.finish(|| false));
    assert_eq!(warnings.unwrap_or_default(), [""; 0]);
    (printed, finished)
}

#[test]
fn any_trigger_gets_incidents_hooks_metrics_and_a_profile() {
    let folder = testkit::scratch();
    let file = |name: &str| folder.path().join(name);
    let command = format!(
        r#"echo "$PERFWHEN_COMM $PERFWHEN_HITS $PERFWHEN_DURATION_NS $PERFWHEN_JSON" > {}/$PERFWHEN_CAUSE"#,
        folder.path().display()
    );
    let script = Script::new([
        Step::Ended("lock", 0..20),
        Step::Open("disk", 30..1030),
        Step::Open("disk", 30..1500),
        Step::Ended("disk", 30..2030),
    ]);
    let options = WatchOptions {
        hook: Some(Hook::new("hook", command)),
        metrics: Some(file("made-up.prom")),
        ..WatchOptions::default()
    };
    let (printed, finished) = run(script, options);

    assert_eq!(printed.lines, ["lock 20", "disk 1000 open", "disk 2000"]);
    let read = |name| fs::read_to_string(file(name)).unwrap();
    assert_eq!(read("lock"), "sleep 1 20000000 {\"cause\":\"lock\"}\n");
    assert_eq!(read("disk"), "sleep 1 2000000000 {\"cause\":\"disk\"}\n");
    let metrics = read("made-up.prom");
    for line in [
        r#"perfwhen_stalls_total{watch="made-up",cause="disk"} 1"#,
        r#"perfwhen_stalls_total{watch="made-up",cause="lock"} 1"#,
        r#"perfwhen_incidents_total{watch="made-up"} 2"#,
        r#"perfwhen_incidents_open{watch="made-up"} 0"#,
        r#"perfwhen_incident_duration_seconds_bucket{watch="made-up",le="0.025"} 1"#,
        r#"perfwhen_incident_duration_seconds_sum{watch="made-up"} 2.02"#,
        "# TYPE perfwhen_stalls_total counter",
    ] {
        let count = metrics.lines().filter(|it| *it == line).count();
        assert_eq!(count, 1, "{line} in {metrics}");
    }
    let report = &finished.report;
    let tasks = calltree::top::tasks(&report.profile, report.event, 3);
    let weights = tasks
        .iter()
        .map(|(task, weight)| (&*task.comm, weight.value));
    assert_eq!(Vec::from_iter(weights), [("sleep", 2020 * MS)]);
}

#[test]
fn a_failure_ends_open_incidents_and_keeps_the_metrics() {
    let folder = testkit::scratch();
    let path = folder.path().join("m.prom");
    let script = Script::new([
        Step::Open("lock", 0..1000),
        Step::Fail,
        Step::Ended("disk", 2000..2010),
    ]);
    let options = WatchOptions {
        metrics: Some(path.clone()),
        ..WatchOptions::default()
    };
    let (printed, finished) = run(script, options);
    assert_eq!(printed.lines, ["lock 1000 open", "lock 1000"]);
    assert_eq!(finished.failure.unwrap().to_string(), "as planned");
    let metrics = fs::read_to_string(path).unwrap();
    assert!(metrics.contains("perfwhen_incident_duration_seconds_count{watch=\"m\"} 1\n"));
}

#[test]
fn a_snapshot_marks_the_victim_and_the_culprit() {
    testkit::require_root!();
    let folder = testkit::scratch();
    let script = Script::new([Step::Ended("lock", 0..20)]);
    let [victim, culprit] = script.tids();
    let options = WatchOptions {
        snapshots: Some(SnapshotOptions::new(folder.path().into())),
        ..WatchOptions::default()
    };
    let (printed, _) = run(script, options);

    let source = tracefile::Source::open(&printed.snapshots[0]).unwrap();
    let mut recording = Recording::open(source, ksym::Options::default()).unwrap();
    let mut stacks = Vec::new();
    let read = recording.for_each(|item, resolver| {
        if let Item::Sample(sample) = item
            && ["perfwhen:hit", "perfwhen:culprit"].contains(&&*sample.event.name)
        {
            let mut stack = ksym::Stack::default();
            resolver.stack(&sample.data, &mut stack);
            let frames = resolver.names(&stack);
            let mut names = frames.iter().filter_map(|it| it.symbol.as_deref().ok());
            let sleeps = names.any(|name| name.contains("nanosleep"));
            stacks.push((sample.data.tid().unwrap(), sample.period, sleeps));
        }
        Ok::<_, tracefile::Error>(())
    });
    read.unwrap();
    assert_eq!(stacks, [(victim, 20 * MS, true), (culprit, 20 * MS, true)]);

    let [blame] = &recording.header().blames[..] else {
        panic!("not one blame")
    };
    assert_eq!(blame.cause, "lock");
    assert_eq!(blame.end_ns - blame.start_ns, 20 * MS);
    assert_eq!(blame.victims[0].tid, victim);
    assert_eq!(blame.culprits[0].tid, culprit);
    assert_eq!(blame.culprits[0].evidence, "held it");
}

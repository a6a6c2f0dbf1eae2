use std::process::Command;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, getrlimit, setrlimit};
use session::{Error, Subject, Target, TargetSpec, Tasks};

fn launch(words: &[&str]) -> Target {
    let command = words.iter().map(Into::into).collect();
    Target::open(&TargetSpec {
        command,
        ..TargetSpec::default()
    })
    .unwrap()
}

fn wait(target: &Target) {
    while !target.has_exited() {
        let exit = target.exit_descriptor().unwrap();
        poll(&mut [PollFd::new(&exit, PollFlags::IN)], None).unwrap();
    }
}

#[test]
fn a_command_runs_only_once_released() {
    let folder = testkit::scratch();
    let [dropped, released] = ["dropped", "released"].map(|name| folder.path().join(name));
    drop(launch(&["touch", dropped.to_str().unwrap()]));
    let mut target = launch(&["sh", "-c", "touch $0; exit 7", released.to_str().unwrap()]);
    assert!(target.starts_at_exec() && !target.has_exited() && !released.exists());
    target.release().unwrap();
    wait(&target);
    assert_eq!(target.finish().unwrap().code(), Some(7));
    assert!(released.exists() && !dropped.exists());
}

#[test]
fn a_command_that_cannot_run_says_why() {
    for (program, cause) in [
        ("no-such-program", "command not found"),
        ("/", "Permission denied"),
    ] {
        let error = launch(&[program]).release().unwrap_err().to_string();
        assert!(error.contains(program) && error.contains(cause), "{error}");
    }
}

#[test]
fn a_command_that_we_end_has_no_status() {
    let mut target = launch(&["sleep", "100"]);
    target.release().unwrap();
    assert_eq!(target.finish(), None);
    assert!(target.has_exited());
}

#[test]
fn a_run_ends_with_its_last_task() {
    testkit::require_perf!();
    let [mut first, mut second] =
        [(); 2].map(|()| Command::new("sleep").arg("100").spawn().unwrap());
    let pids = [format!("{0} {0}\n", first.id())];
    let tids = [format!("{},{}", second.id(), first.id())];
    let tasks = Tasks::parse(&pids, &tids).unwrap();
    let target = Target::open(&TargetSpec::of(Subject::Tasks(tasks))).unwrap();
    assert_eq!(target.tasks().unwrap().threads().len(), 2);
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(!target.has_exited());
    second.kill().unwrap();
    wait(&target);
    second.wait().unwrap();

    let error = Tasks::parse(&pids, &[]).unwrap_err();
    assert!(matches!(error, Error::NoSuchProcess(_)) && !error.is_usage());
    assert!(Tasks::parse(&[], &["abc".into()]).unwrap_err().is_usage());
}

#[test]
fn the_limit_on_descriptors_is_raised_only_when_asked() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum.map(|most| most - 1);
    setrlimit(Resource::Nofile, limit).unwrap();
    let mut spec = TargetSpec::default();
    Target::open(&spec).unwrap();
    assert_eq!(getrlimit(Resource::Nofile), limit);
    spec.raise_descriptor_limit = true;
    Target::open(&spec).unwrap();
    assert_eq!(getrlimit(Resource::Nofile).current, limit.maximum);
}

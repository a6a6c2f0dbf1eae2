use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, getrlimit, setrlimit};
use session::{Error, Session, Subject, Target, TargetSpec, Tasks};

fn launch(words: &[&str]) -> Target {
    let command = words.iter().map(Into::into).collect();
    Target::open(&TargetSpec {
        command,
        ..TargetSpec::default()
    })
    .unwrap()
}

fn has_exited(target: &Target, timeout: Option<Duration>) -> bool {
    let mut session = Session::open(target, None).unwrap();
    session.wait([], timeout).unwrap();
    session.target_has_exited()
}

fn runs(target: &Target) -> bool {
    !has_exited(target, Some(Duration::ZERO))
}

fn wait(target: &Target) {
    while !has_exited(target, None) {}
}

#[test]
fn a_command_runs_only_once_released() {
    let folder = testkit::scratch();
    let [dropped, released] = ["dropped", "released"].map(|name| folder.path().join(name));
    drop(launch(&["touch", dropped.to_str().unwrap()]));
    let mut target = launch(&["sh", "-c", "touch $0; exit 7", released.to_str().unwrap()]);
    assert!(target.starts_at_exec() && runs(&target) && !released.exists());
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
    assert!(!runs(&target));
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
    assert!(runs(&target));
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

#[test]
fn a_thread_brings_its_own_running_children_and_no_other_threads() {
    testkit::require_perf!();
    let has_lists = std::path::Path::new("/proc/thread-self/children").exists();
    testkit::require!(has_lists, "CONFIG_PROC_CHILDREN");
    let sleep = || Command::new("sleep").arg("100").spawn().unwrap();
    let covered = |no_inherit| {
        let spec = TargetSpec {
            no_inherit,
            ..TargetSpec::this_thread()
        };
        Target::open(&spec).unwrap().tasks().unwrap().processes()
    };
    let mut stranger = sleep();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut child = sleep();
            let [inherited, alone] = [false, true].map(covered);
            child.kill().unwrap();
            child.wait().unwrap();
            assert_eq!(alone, [std::process::id()]);
            assert!(inherited.len() == 2 && inherited.contains(&child.id()));
        });
    });
    stranger.kill().unwrap();
    stranger.wait().unwrap();
}

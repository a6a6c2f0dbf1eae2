//! Samples a command, driving a resolver as a live capture does.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ksym::{Frame, Options, Stack};
use perfring::{Attr, AttrFlags, Event, Layout, Merge, Record, Ring, Sample, Scope};
use resolve::{CallGraph, Resolver};

pub struct Sampled {
    pub frames: Vec<Frame>,
    pub truncated: bool,
    pub thread: String,
}

impl Sampled {
    pub fn count(&self, name: &str) -> usize {
        self.frames
            .iter()
            .filter(|frame| frame.symbol.as_deref() == Ok(name))
            .count()
    }

    pub fn names(&self) -> Vec<String> {
        let name = |frame: &Frame| {
            frame
                .symbol
                .as_deref()
                .map_or_else(|why| format!("{}: {why}", frame.module), Into::into)
        };
        self.frames.iter().map(name).collect()
    }
}

/// Asserts that `holds` for 99% of `stacks`.
#[track_caller]
pub fn assert_nearly_all(stacks: &[Sampled], holds: impl Fn(&Sampled) -> bool) {
    let failing: Vec<_> = stacks
        .iter()
        .filter(|stack| !holds(stack))
        .map(|it| (it.truncated, it.names()))
        .collect();
    assert!(
        failing.len() * 100 <= stacks.len(),
        "{} of {}, such as {:?}",
        failing.len(),
        stacks.len(),
        &failing[..1]
    );
}

pub fn profile(folder: &Path, command: &[&str], call_graph: &str) -> Vec<Sampled> {
    profile_with(folder, command, call_graph, |_, _, _| true)
}

/// Takes 300 of the stacks that `keep` accepts, from once the command has replaced its shell.
pub fn profile_with(
    folder: &Path,
    command: &[&str],
    call_graph: &str,
    mut keep: impl FnMut(&mut Resolver, &Sample<'_>, &Stack) -> bool,
) -> Vec<Sampled> {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", r#"read go; exec "$@""#, "sh"])
        .args(command)
        .current_dir(folder);
    let mut child = shell.stdin(Stdio::piped()).spawn().unwrap();
    let mut attr = Attr::cpu_clock(700_000);
    attr.flags = AttrFlags::INHERIT;
    attr.flags
        .set(AttrFlags::EXCLUDE_KERNEL, !testkit::is_root());
    attr.set_clock(1);
    CallGraph {
        kernel: testkit::is_root(),
        ..call_graph.parse().unwrap()
    }
    .configure(&mut attr);
    let mut side_band = Attr {
        flags: attr.flags,
        clockid: attr.clockid,
        ..Attr::dummy()
    };
    Resolver::request_side_band(&mut side_band, true);
    attr.sample_type |= perfring::SampleType::TIME;
    let layouts = [Layout::new(&attr), Layout::new(&side_band)];
    let mut rings = Vec::new();
    for (source, pages) in [(0, if testkit::is_root() { 512 } else { 64 }), (1, 16)] {
        let open = |cpu| {
            Event::open(
                layouts[source].attr(),
                Scope::Thread {
                    tid: child.id(),
                    cpu: Some(cpu),
                },
                None,
            )
            .ok()
        };
        rings.extend(
            (0..)
                .map_while(open)
                .map(|event| (source, Ring::map(&event, pages).unwrap(), event)),
        );
    }
    child.stdin.take().unwrap().write_all(b"\n").unwrap();

    let mut resolver = Resolver::live(Options {
        debuginfod_urls: None,
        ..Options::default()
    });
    let mut merge = Merge::default();
    let mut stack = Stack::default();
    let mut stacks = Vec::new();
    let started = Instant::now();
    let mut warm_up = 30;
    while stacks.len() < 300 && started.elapsed() < Duration::from_secs(40) {
        let horizon_ns = ksym::now_ns();
        std::thread::sleep(Duration::from_millis(2));
        for (source, ring, _) in &mut rings {
            for raw in ring.batch().unwrap().records() {
                let record = layouts[*source].decode(raw).unwrap();
                let time_ns = layouts[*source].time_ns(raw).unwrap_or(0);
                if *source == 1 || matches!(record, Record::Sample(_)) {
                    resolver.add(&record, time_ns);
                }
                merge.push(*source as u32, time_ns, raw);
            }
        }
        let released = merge.release(horizon_ns, |source, time_ns, raw| {
            match layouts[source as usize].decode(raw)? {
                Record::Sample(_) if warm_up > 0 => warm_up -= 1,
                Record::Sample(sample) => {
                    resolver.stack(&sample, &mut stack);
                    let name =
                        resolver.thread_name(sample.pid().unwrap(), sample.tid().unwrap(), time_ns);
                    let thread = name.map(ToString::to_string).unwrap_or_default();
                    if keep(&mut resolver, &sample, &stack) {
                        stacks.push(Sampled {
                            frames: resolver.names(&stack),
                            truncated: stack.is_truncated(),
                            thread,
                        });
                    }
                }
                _ => {}
            }
            Ok::<_, perfring::RecordError>(())
        });
        released.unwrap();
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", child.id()));
    assert!(stacks.len() >= 300, "only {} samples", stacks.len());
    assert_eq!(resolver.take_warnings(), []);
    stacks
}

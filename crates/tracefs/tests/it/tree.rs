use std::fs;
use std::process::Command;

use tracefs::{Abi, Error, Renderer, Tracefs};

fn made_up_tree() -> testkit::TempDir {
    let root = testkit::scratch();
    for event in [
        "sched/sched_switch",
        "sched/sched_wakeup",
        "irq/softirq_entry",
    ] {
        let folder = root.path().join("events").join(event);
        fs::create_dir_all(&folder).unwrap();
        let text = crate::format_text(event.split_once('/').unwrap().1, &[], r#""""#);
        fs::write(folder.join("format"), text).unwrap();
        fs::write(folder.join("../enable"), "0").unwrap();
    }
    root
}

#[test]
fn a_root_and_its_events_folder_are_the_same_tree() {
    let root = made_up_tree();
    for folder in [root.path().into(), root.path().join("events")] {
        let tree = Tracefs::at(folder).unwrap();
        assert_eq!(tree.list().unwrap().len(), 3);
        assert_eq!(tree.format("sched", "sched_switch").unwrap().id, 7);
        let matches = tree.matching("s*", "*_w?ke[a-z]p").unwrap();
        assert_eq!(matches[0].to_string(), "sched:sched_wakeup");
    }
    let too_deep = Tracefs::at(root.path().join("events/sched"));
    assert!(matches!(too_deep, Err(Error::NotTracefs(_))));
}

#[test]
fn unknown_events_suggest_the_nearest() {
    let root = made_up_tree();
    let tree = Tracefs::at(root.path()).unwrap();
    for (system, name, meant) in [
        ("sched", "sched_swtich", "sched:sched_switch"),
        ("shed", "sched_switch", "sched:sched_switch"),
        ("sched", "switch", "sched:sched_switch"),
        ("sched", "softirq_entry", "irq:softirq_entry"),
        ("shced", "*", "sched:*"),
    ] {
        let error = tree.matching(system, name).unwrap_err();
        assert!(error.is_usage());
        assert!(
            error.to_string().ends_with(&format!("`{meant}`?")),
            "{error}"
        );
    }
    for name in ["enable", "../irq/softirq_entry"] {
        assert!(tree.format("sched", name).unwrap_err().is_usage());
    }
}

/// Parses and renders every format, and returns how many there are and follow their print format.
pub fn read_every_format(tree: &Tracefs, abi: Abi) -> (usize, usize) {
    let events = tree.list().unwrap();
    let events = events
        .iter()
        .filter(|it| !it.system.starts_with("perfwhen_"));
    let mut total = 0;
    let mut followed = 0;
    for event in events {
        let format = tree.format(&event.system, &event.name).unwrap();
        let declared = format
            .text
            .lines()
            .filter(|line| line.starts_with("\tfield"));
        assert_eq!(format.fields.len(), declared.count(), "{event}");
        assert!(
            format.fields.iter().all(|it| !it.name.is_empty()),
            "{event}"
        );
        let renderer = Renderer::new(&format, abi);
        for payload in [&[0; 512][..], &[0xff; 512], &[1; 9]] {
            renderer.render(payload, &mut (), &mut Vec::new());
        }
        total += 1;
        followed += usize::from(renderer.follows_print_format());
    }
    (total, followed)
}

#[test]
#[ignore = "needs PERFWHEN_CORPUS"]
fn corpus_formats_all_parse() {
    for (name, formats, long_size) in [
        ("android-hammerhead-3.4", 444, 4),
        ("android-flounder-3.10", 818, 8),
        ("android-raven-5.10", 1544, 8),
        ("ubuntu-x86_64-5.15", 25, 8),
    ] {
        let folder = testkit::scratch();
        let archive = testkit::corpus("tracefs").join(format!("{name}.tar.gz"));
        let mut tar = Command::new("tar");
        tar.arg("xzf").arg(archive).current_dir(folder.path());
        assert!(tar.status().unwrap().success());
        let abi = Abi {
            big_endian: false,
            long_size,
        };
        let (total, followed) = read_every_format(&Tracefs::at(folder.path()).unwrap(), abi);
        assert_eq!(total, formats, "{name}");
        assert!(followed * 10 >= total * 9, "{name}: {followed} of {total}");
    }
}

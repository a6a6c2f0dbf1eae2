use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use tracefs::{Abi, Probe, ProbeGroup, Tracefs};

#[test]
fn finding_tracefs_leaves_no_mount_and_no_descriptor_behind() {
    testkit::require_root!();
    let mounts = || fs::read_to_string("/proc/self/mounts").unwrap();
    let before = mounts().matches("tracefs").count();
    let tracefs = Tracefs::find().unwrap();
    let switch = tracefs.format("sched", "sched_switch").unwrap();
    let id = tracefs.read("events/sched/sched_switch/id").unwrap();
    assert_eq!(format!("{}\n", switch.id).as_bytes(), id);
    assert_eq!(mounts().matches("tracefs").count(), before);
    let mut child = Command::new("sh");
    child.args(["-c", "test -e /proc/self/fd/*/events"]);
    assert!(!child.status().unwrap().success());
}

#[test]
fn where_nothing_is_mounted_root_gets_a_private_mount() {
    testkit::require_root!();
    testkit::require_programs!("unshare", "umount");
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    if !mounts.contains(" tracefs ") {
        assert!(Tracefs::find().unwrap().is_private());
        return;
    }
    // Run this module's tests again, in a namespace of their own that has no tracefs.
    let script = r#"umount --all --types tracefs && exec "$0" live::finding live::where_nothing"#;
    let mut again = Command::new("unshare");
    again.args(["--mount", "--propagation", "private", "sh", "-c", script]);
    let output = again
        .arg(std::env::current_exe().unwrap())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("2 passed; 0 failed"), "{output:?}");
}

#[test]
fn every_format_of_this_kernel_parses() {
    testkit::require_root!();
    let (total, followed) = crate::tree::read_every_format(&Tracefs::find().unwrap(), Abi::NATIVE);
    assert!(followed * 10 >= total * 9, "{followed} of {total}");
}

#[test]
fn probes_go_with_their_group_and_dead_groups_are_swept() {
    testkit::require_root!();
    let tracefs = Tracefs::find().unwrap();
    let control = tracefs.root().join("uprobe_events");
    testkit::require!(control.exists(), "uprobe events");
    let has = |group: &str| tracefs.matching(group, "*").is_ok();
    let probe = |arguments| format!("p:my-probe /bin/sh:0x1000 {arguments}").parse::<Probe>();

    let mut first = ProbeGroup::new(&tracefs).unwrap();
    let format = first.add(&probe("top=$stack0:u32").unwrap()).unwrap();
    assert_eq!(format.system, format!("perfwhen_{}", std::process::id()));
    assert_eq!(format.name, "my_probe");
    assert_eq!(format.field("top").unwrap().size, 4);
    assert_eq!(first.add(&probe("").unwrap()).unwrap().name, "my_probe_2");
    let error = first.add(&probe("x=$stack0:u33").unwrap()).unwrap_err();
    assert!(
        error.is_usage() && error.to_string().contains("type"),
        "{error}"
    );

    // Pid 1 is alive, but holds no lock: this is what a killed run in a container leaves.
    let mut control = File::options().append(true).open(control).unwrap();
    control
        .write_all(b"p:perfwhen_1/left /bin/sh:0x1000\n")
        .unwrap();
    let mut second = ProbeGroup::new(&tracefs).unwrap();
    assert!(!has("perfwhen_1") && has(&format.system));
    // The same pid in another pid namespace has taken our next name.
    let taken = format!("{}_2", format.system);
    let foreign = format!("p:{taken}/foreign /bin/sh:0x1000\n");
    control.write_all(foreign.as_bytes()).unwrap();
    let guard = |_: &File, removal: &[u8]| Ok((removal.to_vec(), has(&format!("{taken}_2"))));
    let (other, (removal, existed)) = second.add_guarded(&probe("").unwrap(), guard).unwrap();
    assert_eq!(other.system, format!("{taken}_2"));
    assert_eq!(removal, format!("-:{}/my_probe\n", other.system).as_bytes());
    assert!(!existed, "a SIGKILL would have left the probe behind");
    ProbeGroup::new(&tracefs).unwrap();
    assert!(!has(&taken));

    drop(first);
    assert!(!has(&format.system) && has(&other.system));
}

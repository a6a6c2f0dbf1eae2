//! Each recipe in the manual, as it is written there, against a workload that has its fault.

use super::*;
use crate::common::Run;

/// Runs the first command under `heading` on a calm phase and then on `fault`, and returns the latter's hits.
fn hits(lab: &Lab, heading: &str, calm: &str, fault: &str) -> Vec<Value> {
    let manual = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/recipes.md"
    ))
    .unwrap();
    let section = manual.split_once(&format!("## {heading}\n")).unwrap().1;
    let recipe = section
        .lines()
        .find_map(|line| line.strip_prefix("sudo perfwhen "))
        .unwrap();
    let script = format!(
        "$PERFWHEN {recipe} --json -C $CPU -- ./phases cpu=$CPU name=calm {calm} name=faulty {fault}"
    );
    let mut hits = lab.shell("", &script).run().succeeds().json("hit");
    assert!(hits.iter().all(|hit| hit["comm"] != "calm"), "{hits:?}");
    hits.retain(|hit| hit["comm"] == "faulty");
    hits
}

#[test]
fn a_cpu_hog_that_starves_others() {
    let lab = root_lab!();
    let hits = hits(
        &lab,
        "A CPU hog that starves others",
        "rival rival spin=300",
        "fifo=90 spin=500",
    );
    assert!(count_in(&hits, "spin") >= 3, "{hits:?}");
}

#[test]
fn a_long_loop_in_the_kernel() {
    let lab = root_lab!();
    let hits = hits(
        &lab,
        "A long loop in the kernel",
        "fifo=90 spin=200",
        "kernel=400",
    );
    assert_most(&hits, 3, |hit| {
        hit["stack"][0]["kernel"] == true && count_in(std::slice::from_ref(hit), "vfs_read") == 1
    });
}

#[test]
fn a_page_fault_storm() {
    let lab = root_lab!();
    // The first tick also counts the faults of whatever had the CPU before.
    let calm = "name=starting fifo=90 spin=25 name=calm spin=200";
    let hits = hits(&lab, "A page-fault storm", calm, "faults=400");
    assert_most(&hits, 3, |hit| {
        count_in(std::slice::from_ref(hit), "main") == 1
            && number(&hit["counts"], "page_faults") > 200
    });
}

#[test]
fn a_softirq_flood() {
    let lab = root_lab!();
    let hits = hits(&lab, "A softirq flood", "fifo=90 spin=200", "udp=400");
    assert!(count_in(&hits, "net_rx_action") >= 1, "{hits:?}");
}

//! Scaling, and counting on PMUs that the test describes.

use std::fs;
use std::path::Path;

use counters::{CountSettings, Counters, Request, Table, Tally};
use evspec::{Catalog, CpuSet};
use session::{Target, TargetSpec};

#[test]
fn a_count_is_scaled_by_its_share_of_the_time() {
    let tally = |raw, enabled_ns, running_ns| Tally {
        raw,
        enabled_ns,
        running_ns,
    };
    assert_eq!(tally(100, 40, 10).scaled(), Some(400));
    assert_eq!(tally(100, 40, 10).share(), 0.25);
    assert_eq!(tally(0, 40, 0).scaled(), None);
    assert_eq!(tally(0, 0, 0).scaled(), Some(0));
    assert_eq!(tally(1 << 60, 3 << 50, 1 << 50).scaled(), Some(3 << 60));
    assert!(tally(1, 1_000_000, 999_995).is_unscaled());
    assert!(!tally(1, 1_000_000, 999_980).is_unscaled());
}

/// Two core types whose PMU is really the kernel's software one, where `r2` counts page faults.
fn hybrid_of_software(folder: &Path) -> Catalog {
    let others: CpuSet = CpuSet::online().unwrap().iter().skip(1).collect();
    for (pmu, cpus) in [
        ("cpu_core", "0".to_owned()),
        ("cpu_atom", others.to_string()),
    ] {
        fs::create_dir(folder.join(pmu)).unwrap();
        fs::write(folder.join(pmu).join("type"), "1").unwrap();
        fs::write(folder.join(pmu).join("cpus"), cpus).unwrap();
    }
    Catalog::with_pmus_at(folder)
}

fn count_on_two_cpus(catalog: &Catalog, list: &str, settings: CountSettings) -> Table {
    let script = "taskset -c 0 ls -R /etc >/dev/null 2>&1; taskset -c 1 ls -R /etc >/dev/null 2>&1";
    let command = ["sh", "-c", script].map(Into::into).into();
    let target = Target::open(&TargetSpec {
        command,
        ..TargetSpec::default()
    })
    .unwrap();
    let requests = catalog.parse(list).unwrap().into_iter().map(Request::from);
    let mut counters = Counters::open(requests.collect(), target, settings).unwrap();
    counters.next_table(None).unwrap().unwrap()
}

#[test]
fn time_on_another_core_type_is_not_scaled_for() {
    testkit::require_perf!();
    testkit::require_programs!("taskset");
    testkit::require!(CpuSet::select("0-1").is_ok(), "CPUs 0 and 1");
    let folder = testkit::scratch();
    let catalog = hybrid_of_software(folder.path());
    let list = "page-faults:u,r2:u,cpu_core/r2/u,cpu_atom/r2/u";
    let table = count_on_two_cpus(&catalog, list, CountSettings::default());
    let counts: Vec<u64> = table.rows.iter().map(|row| row.count().unwrap()).collect();
    let [all, both, big, small] = counts[..] else {
        panic!("{table:?}");
    };
    assert!(big > 0 && small > 0);
    assert_eq!([both, big + small], [all, all]);

    let per_cpu = CountSettings {
        per_cpu: true,
        ..CountSettings::default()
    };
    let table = count_on_two_cpus(&catalog, "page-faults:u,r2:u", per_cpu);
    let sum = |name| {
        let rows = table.rows.iter().filter(|row| row.name == name);
        rows.map(|row| row.count().unwrap()).sum::<u64>()
    };
    assert_eq!(sum("r2:u"), sum("page-faults:u"));
}

use std::fs;

use evspec::{Catalog, EventSpec};
use perfring::{Attr, Scope};
use testkit::TempDir;

use crate::{assert_usage_error, one};

/// A hybrid processor with two memory controllers and an energy meter.
fn machine() -> (TempDir, Catalog) {
    let folder = testkit::scratch();
    for (file, text) in [
        ("cpu_core/type", "4"),
        ("cpu_core/cpus", "0-1"),
        ("cpu_core/format/event", "config:0-7,32-35"),
        ("cpu_core/format/umask", "config:8-15"),
        ("cpu_core/format/inv", "config:23"),
        ("cpu_core/format/ldlat", "config1:0-15"),
        ("cpu_core/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
        ("cpu_core/events/slow", "event=0x1,ldlat=?"),
        ("cpu_atom/type", "10"),
        ("cpu_atom/cpus", "2-3"),
        ("cpu_atom/format/event", "config:0-7"),
        ("cpu_atom/events/mem-loads", "event=0xd0"),
        ("uncore_imc_0/type", "20"),
        ("uncore_imc_0/cpumask", "0"),
        ("uncore_imc_1/type", "21"),
        ("uncore_imc_1/cpumask", "0"),
        ("power/type", "30"),
        ("power/cpumask", "0,2"),
        ("power/format/event", "config:0-7"),
        ("power/events/energy-pkg", "event=0x02"),
        ("power/events/energy-pkg.unit", "Joules"),
        (
            "power/events/energy-pkg.scale",
            "2.3283064365386962890625e-10",
        ),
    ] {
        let path = folder.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    let catalog = Catalog::with_pmus_at(folder.path());
    (folder, catalog)
}

fn on(event: &EventSpec, cpu: u32) -> Option<(u32, u64, u64)> {
    event
        .attr(Some(cpu))
        .map(|attr| (attr.kind, attr.config, attr.config1))
}

#[test]
fn a_hybrid_cpu_gets_the_event_of_each_core_type() {
    let (_folder, catalog) = machine();
    let instructions = one(&catalog, "instructions");
    assert_eq!(on(&instructions, 1), Some((Attr::HARDWARE, 4 << 32 | 1, 0)));
    assert_eq!(
        on(&instructions, 2),
        Some((Attr::HARDWARE, 10 << 32 | 1, 0))
    );
    assert_eq!(instructions.attr(None), None);
    assert_eq!(instructions.cpus().unwrap().to_string(), "0-3");
    assert!(instructions.is_per_cpu());
    assert_eq!(on(&one(&catalog, "r3c"), 3), Some((10, 0x3c, 0)));

    let loads = one(&catalog, "mem-loads");
    assert_eq!((&*loads.name, &*loads.variable), ("mem-loads", "mem_loads"));
    assert_eq!(
        [on(&loads, 0), on(&loads, 2)],
        [Some((4, 0x1cd, 3)), Some((10, 0xd0, 0))]
    );

    let small = one(&catalog, "cpu_atom/cycles/u");
    assert_eq!(small.name, "cpu_atom/cycles/u");
    assert_eq!(
        [on(&small, 0), on(&small, 2)],
        [None, Some((0, 10 << 32, 0))]
    );
    assert!(one(&catalog, "page-faults").cpus().is_none());
}

#[test]
fn terms_fill_their_bits_even_when_split() {
    let (_folder, catalog) = machine();
    for (name, config, config1) in [
        ("cpu_core/event=0x1c2,umask=3,inv/", 0x1_0080_03c2, 0),
        ("cpu_core/mem-loads,ldlat=30/", 0x1cd, 30),
        ("cpu_core/ldlat=30,slow/", 1, 30),
        ("cpu_core/config=0x55,config1=7/", 0x55, 7),
        ("cpu_core/r1a8/", 0x1a8, 0),
    ] {
        assert_eq!(
            on(&one(&catalog, name), 0),
            Some((4, config, config1)),
            "{name}"
        );
    }
    assert_usage_error(&catalog, "cpu_core/umask=0x100/", "at most 0xff");
    assert_usage_error(&catalog, "cpu_core/umsak=1/", "did you mean `umask`");
    assert_usage_error(&catalog, "cpu_core/slow/", "`ldlat` needs a number");
    assert_usage_error(&catalog, "cpu_cor/event=1/", "did you mean `cpu_core`");
}

#[test]
fn a_package_event_has_its_unit_and_refuses_tasks() {
    let (_folder, catalog) = machine();
    let energy = one(&catalog, "power/energy-pkg/");
    assert_eq!(
        (energy.unit.as_deref(), energy.scale),
        (Some("Joules"), 2f64.powi(-32))
    );
    assert_eq!([on(&energy, 1), on(&energy, 2)], [None, Some((30, 2, 0))]);
    assert!(!energy.is_per_cpu());
    let error = energy
        .open(&energy.attr(Some(0)).unwrap(), Scope::THIS_THREAD, None)
        .unwrap_err();
    assert!(
        error.is_usage() && error.to_string().contains("cannot tell tasks apart"),
        "{error}"
    );

    let controllers = catalog.events(&["imc/config=4/"]).unwrap();
    let names: Vec<_> = controllers.iter().map(|event| &event.name).collect();
    assert_eq!(names, ["uncore_imc_0/config=4/", "uncore_imc_1/config=4/"]);
}

use evspec::{Catalog, Generic, Rate, Refusal};
use perfring::{Attr, AttrFlags, Scope};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{assert_usage_error, one};

fn without_pmus() -> Catalog {
    Catalog::with_pmus_at("/nonexistent").with_files(|| Ok(Default::default()))
}

#[test]
fn every_tools_spelling_selects_the_kernels_number() {
    for (names, kind, config) in [
        (
            "cycles cpu-cycles hw-cpu-cycles CPU_CYCLES",
            Attr::HARDWARE,
            0,
        ),
        (
            "branches branch-instructions hw-branch-instructions",
            Attr::HARDWARE,
            4,
        ),
        ("branch-misses", Attr::HARDWARE, 5),
        (
            "stalled-cycles-frontend hw-stalled-cycles-frontend",
            Attr::HARDWARE,
            7,
        ),
        (
            "stalled-cycles-backend hw-stalled-cycles-backend",
            Attr::HARDWARE,
            8,
        ),
        ("ref-cycles hw-ref-cpu-cycles", Attr::HARDWARE, 9),
        ("faults page-faults sw-page-faults", Attr::SOFTWARE, 2),
        ("cs sw-context-switches", Attr::SOFTWARE, 3),
        ("major-faults sw-page-faults-maj", Attr::SOFTWARE, 6),
        (
            "L1-dcache-loads l1d hw-cache-l1d L1-data-read-refs",
            Attr::HW_CACHE,
            0,
        ),
        (
            "L1-dcache-load-misses l1d-misses",
            Attr::HW_CACHE,
            0x1_00_00,
        ),
        ("LLC-store-misses", Attr::HW_CACHE, 0x1_01_02),
        ("dTLB-prefetches", Attr::HW_CACHE, 0x02_03),
        ("branch-load-misses", Attr::HW_CACHE, 0x1_00_05),
        ("node-stores", Attr::HW_CACHE, 0x01_06),
        ("r11 r0x11 r0011", Attr::RAW, 0x11),
    ] {
        for name in names.split(' ') {
            let attr = one(&without_pmus(), name).attr(None);
            assert_eq!(attr, Some(Attr::new(kind, config)), "{name}");
            let generic = Generic::named(name).unwrap();
            assert_eq!(Generic::named(&generic.name().unwrap()), Some(generic));
        }
    }
}

#[test]
fn armv8_names_work_on_arm_alone() {
    for (name, config) in [
        ("raw-l1-dcache", 4),
        ("raw-l1d-cache", 4),
        ("raw-inst-retired", 8),
    ] {
        assert_eq!(Generic::armv8(name).map(|it| it.config), Some(config));
        match cfg!(target_arch = "aarch64") {
            true => assert_eq!(
                one(&without_pmus(), name).attr(None),
                Some(Attr::new(Attr::RAW, config))
            ),
            false => assert_usage_error(&without_pmus(), name, "ARMv8"),
        }
    }
}

#[test]
fn groups_hand_their_modifiers_to_their_members() {
    let groups = without_pmus()
        .parse(" {cycles:pp, instructions}:u , faults:k,")
        .unwrap();
    let names =
        |group: &evspec::Group| Vec::from_iter(group.events.iter().map(|it| it.name.clone()));
    let names: Vec<_> = groups.iter().map(names).collect();
    assert_eq!(
        names,
        [vec!["cycles:ppu", "instructions:u"], vec!["faults:k"]]
    );
    let cycles = groups[0].events[0].attr(None).unwrap();
    assert_eq!(cycles.precise_ip(), 2);
    assert!(
        cycles
            .flags
            .contains(AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV)
    );
    let faults = groups[1].events[0].attr(None).unwrap();
    assert_eq!(
        faults.flags,
        AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_HV
    );
}

#[test]
fn terms_set_the_rate_and_the_name() {
    let list = "page-faults/period=0x10/u,cycles/freq=99,name=ticks/,cs//alias=x,faults//alias=y,period=2/";
    let events = without_pmus().events(&[list]).unwrap();
    let seen: Vec<_> = events
        .iter()
        .map(|it| (&*it.name, &*it.variable, it.rate))
        .collect();
    let expected = [
        ("page-faults:u", "page_faults", Some(Rate::Period(16))),
        ("ticks", "ticks", Some(Rate::Frequency(99))),
        ("x", "x", None),
        ("y", "y", Some(Rate::Period(2))),
    ];
    assert_eq!(seen, expected);
}

#[test]
fn breakpoints_take_an_address_a_length_and_an_access() {
    let attr = one(&without_pmus(), "mem:0x1000/8:w:u").attr(None).unwrap();
    assert_eq!(
        (attr.kind, attr.config1, attr.config2, attr.bp_type),
        (5, 0x1000, 8, 2)
    );
    assert!(attr.flags.contains(AttrFlags::EXCLUDE_KERNEL));
}

#[test]
fn mistakes_name_their_cause() {
    for (list, message) in [
        ("cylces", "did you mean `cycles`"),
        ("cylces:u", "did you mean `cycles`"),
        ("sw-page-falts", "did you mean `page-faults`"),
        ("cycles:z", "`z` is no modifier"),
        ("cycles:pppp", "highest precision"),
        ("{cycles,faults", "`{` is never closed"),
        ("{cycles,{faults}}", "do not nest"),
        ("cycles}", "expected a comma"),
        (" , ", "names no event"),
        ("cycles/peroid=1/", "did you mean `period`"),
        ("cycles/period=0/", "above 0"),
        ("faults/pid==1/", "only tracepoints"),
        ("a:b/comm==\"x/", "`\"` is never closed"),
        (&"x".repeat(100_000), "at most 255 bytes"),
        #[cfg(feature = "uprobes")]
        ("usdt:libc", "usdt:PROVIDER:NAME"),
        #[cfg(feature = "uprobes")]
        (
            "uprobe:main@/nonexistent/file",
            "/nonexistent/file: No such file",
        ),
        #[cfg(not(feature = "uprobes"))]
        ("uprobe:main@/bin/sh", "the feature `uprobes`"),
        #[cfg(feature = "uprobes")]
        ("uprobe:main@/etc/passwd", "not an ELF file"),
        ("mem:0x1000/3", "length of 1, 2, 4 or 8"),
    ] {
        assert_usage_error(&without_pmus(), list, message);
    }
}

#[test]
fn tracepoints_take_globs_filters_and_aliases() {
    testkit::require_root!();
    let catalog = Catalog::new();
    let list = r#"sched:sched_switch/prev_comm=="a,b/c" && (prev_pid>1)/alias=out/,sched:sched_wakeup//alias=up/,sched:sched_wakeup*/prio<100"#;
    let events = catalog.events(&[list]).unwrap();
    let seen: Vec<_> = events
        .iter()
        .map(|it| (&*it.variable, it.filter()))
        .collect();
    let expected = [
        ("out", Some(r#"prev_comm=="a,b/c" && (prev_pid>1)"#)),
        ("up", None),
        ("sched_wakeup", Some("prio<100")),
        ("sched_wakeup_new", Some("prio<100")),
    ];
    assert_eq!(seen, expected);
    assert_eq!(
        events[0].attr(None).unwrap().config,
        events[0].format().unwrap().id
    );

    assert_usage_error(
        &catalog,
        "sched_switch",
        "did you mean `sched:sched_switch`",
    );
    assert_usage_error(
        &catalog,
        "sched:sched_swich",
        "did you mean `sched:sched_switch`",
    );
    assert_usage_error(
        &catalog,
        "sched:sched_switch/pid==1/",
        "prev_comm, prev_pid",
    );
    assert_usage_error(&catalog, "sched:sched_switch/prev_pid=1/", "prev_pid==1");
    assert!(!one(&catalog, "sched:sched_switch").counts_without_kernel());
    assert!(one(&catalog, "syscalls:sys_enter_read").counts_without_kernel());
}

#[test]
fn an_event_that_could_only_count_zero_is_refused() {
    for name in ["context-switches:u", "cpu-migrations:u"] {
        let event = one(&without_pmus(), name);
        let error = event
            .open(&event.attr(None).unwrap(), Scope::THIS_THREAD, None)
            .unwrap_err();
        assert_eq!(error.refusal(), Some(Refusal::NeedsKernel), "{error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_gives_events_or_a_message(
        list in r#"(cycles|faults|mem:|uprobe:|alias=|period=|[ux1é @=:,/{}()'"]){0,10}"#
    ) {
        match without_pmus().parse(&list) {
            Ok(groups) => prop_assert!(groups.iter().all(|group| !group.events.is_empty())),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}

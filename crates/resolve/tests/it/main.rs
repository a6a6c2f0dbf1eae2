//! Real samples of real programs, turned into stacks.

mod kernel;
mod order;
mod profile;

use ksym::Stack;
use perfring::{Attr, Layout, RawRecord, SampleType, context, kind};
use resolve::Resolver;
use testkit::{TempDir, compile_c, require_perf, require_programs, require_root, scratch};

use self::profile::{Sampled, assert_nearly_all, profile, profile_with};

/// A folder that holds the workload as `./p`.
fn workload(flags: &[&str]) -> TempDir {
    let folder = scratch();
    let flags = [&["-O2", "-pthread", "-fomit-frame-pointer"], flags].concat();
    compile_c(folder.path(), "p", include_str!("recursive.c"), &flags);
    folder
}

fn reaches_main(stack: &Sampled) -> bool {
    stack.count("main") == 1 && !stack.truncated
}

#[test]
fn dwarf_stacks_reach_main_through_qsort_with_each_linker() {
    require_perf!();
    require_programs!("cc", "ld.lld", "mold");
    for flags in [
        &["-fuse-ld=bfd"][..],
        &["-fuse-ld=lld"],
        &["-fuse-ld=mold"],
        &["-static", "-DNO_LIBRARIES"],
        &[
            "-g",
            "-fno-asynchronous-unwind-tables",
            "-fno-unwind-tables",
        ],
    ] {
        let stacks = profile(workload(flags).path(), &["./p", "sort"], "dwarf");
        assert_nearly_all(&stacks, |stack| reaches_main(stack) && stack.thread == "p");
        assert_nearly_all(&stacks, |stack| {
            stack.count("sort") == 0 || stack.count("recurse") == 41
        });
        assert!(
            stacks.iter().any(|stack| stack.count("compare") == 1),
            "{flags:?}"
        );
    }
}

#[test]
fn code_without_tables_is_unwound_by_its_frame_pointers() {
    require_perf!();
    require_programs!("cc");
    let folder = workload(&[
        "-fno-omit-frame-pointer",
        "-fno-asynchronous-unwind-tables",
        "-fno-unwind-tables",
    ]);
    let stacks = profile(folder.path(), &["./p", "sort"], "dwarf");
    // A function's first instructions have no frame yet.
    assert!(
        stacks
            .iter()
            .filter(|stack| reaches_main(stack) && stack.count("recurse") == 41)
            .count()
            > 200
    );
    assert_nearly_all(&stacks, |stack| stack.count("main") == 1 || stack.truncated);
}

#[test]
fn dwarf_stacks_cross_the_vdso_signal_frames_and_thread_starts() {
    require_perf!();
    require_programs!("cc");
    let folder = workload(&[]);
    let stacks = profile(folder.path(), &["./p", "clock"], "dwarf");
    assert_nearly_all(&stacks, reaches_main);
    assert!(
        stacks
            .iter()
            .any(|stack| stack.frames.iter().any(|frame| &*frame.module == "[vdso]"))
    );

    let stacks = profile(folder.path(), &["./p", "signal"], "dwarf");
    assert_nearly_all(&stacks, |stack| {
        reaches_main(stack) && stack.count("take_signal") == 1
    });
    assert!(
        stacks
            .iter()
            .filter(|stack| stack.count("handler") == 1)
            .count()
            > 200
    );

    let stacks = profile(folder.path(), &["./p", "thread"], "dwarf");
    assert_nearly_all(&stacks, |stack| {
        stack.count("thread_main") == 1 && !stack.truncated
    });
}

#[test]
fn kernel_frames_continue_into_user_frames() {
    require_root!();
    require_programs!("cc");
    let folder = workload(&["-fno-omit-frame-pointer"]);
    for call_graph in ["fp", "dwarf"] {
        let in_kernel =
            |_: &mut _, _: &perfring::Sample<'_>, stack: &Stack| stack.locations()[0].is_kernel();
        let stacks = profile_with(folder.path(), &["./p", "kernel"], call_graph, in_kernel);
        assert_nearly_all(&stacks, |stack| {
            reaches_main(stack) && stack.frames.is_sorted_by_key(|it| !it.kernel)
        });
        assert_nearly_all(&stacks, |stack| {
            stack
                .frames
                .iter()
                .all(|it| !it.kernel || it.symbol.is_ok())
        });
    }
}

#[test]
fn a_stack_that_was_cut_short_says_so() {
    require_perf!();
    require_programs!("cc");
    let folder = workload(&["-fomit-frame-pointer"]);
    for call_graph in ["dwarf", "dwarf,4096"] {
        let stacks = profile(folder.path(), &["./p", "deep"], call_graph);
        assert!(
            stacks
                .iter()
                .all(|stack| stack.truncated != (stack.count("_start") == 1))
        );
        assert!(stacks.iter().filter(|stack| stack.truncated).count() > 200);
    }
    let folder = workload(&["-fno-omit-frame-pointer"]);
    let stacks = profile(folder.path(), &["./p", "deep"], "fp");
    let at_limit: Vec<_> = stacks
        .iter()
        .filter(|it| it.count("recurse") > 100 && it.count("main") == 0)
        .collect();
    assert!(!at_limit.is_empty() && at_limit.iter().all(|stack| stack.truncated));
}

#[test]
fn libraries_that_share_addresses_keep_their_own_names() {
    require_perf!();
    require_programs!("cc");
    let folder = workload(&[]);
    let source =
        "__attribute__((noipa)) void NAME(void) { for (volatile int i = 0; i < 3000000; i++) {} }
        void spin(void) { NAME(); }";
    for name in ["first", "second"] {
        compile_c(
            folder.path(),
            &format!("{name}.so"),
            source,
            &["-shared", "-fPIC", &format!("-DNAME={name}")],
        );
    }
    let stacks = profile(folder.path(), &["./p", "libraries"], "dwarf");
    // Only the second is called through `recurse`.
    for (name, depth) in [("first", 0), ("second", 1)] {
        let inside: Vec<_> = stacks
            .iter()
            .filter(|stack| stack.count(name) == 1)
            .collect();
        assert!(
            inside.len() > 20
                && inside
                    .iter()
                    .all(|stack| stack.count("recurse") == depth && reaches_main(stack))
        );
    }
}

#[test]
fn node_is_unwound_and_named_through_its_perf_map() {
    require_perf!();
    require_programs!("node");
    let script = "function hotLoop(n) { let x = 0; while (n--) x = (x * 31 + n) | 0; return x } for (;;) globalThis.sink = hotLoop(1e6)";
    let command = [
        "node",
        "--perf-basic-prof",
        "--no-turbo-inlining",
        "-e",
        script,
    ];
    let is_hot = |frame: &ksym::Frame| {
        frame
            .symbol
            .as_ref()
            .is_ok_and(|name| name.contains("hotLoop"))
    };
    let stacks = profile_with(scratch().path(), &command, "dwarf", |resolver, _, stack| {
        is_hot(&resolver.frames(stack.locations()[0])[0])
    });
    assert!(
        stacks
            .iter()
            .all(|stack| stack.frames[0].module.ends_with(".map"))
    );
    assert_nearly_all(&stacks, |stack| {
        stack
            .names()
            .iter()
            .any(|name| name.starts_with("node::Start"))
    });
}

#[test]
fn a_stored_chain_gives_back_the_stack_that_was_unwound() {
    require_perf!();
    require_programs!("cc");
    let folder = workload(&[]);
    for (mode, call_graph) in [
        ("signal", "dwarf"),
        ("kernel", "dwarf"),
        ("sort", "dwarf,2048"),
    ] {
        profile_with(
            folder.path(),
            &["./p", mode],
            call_graph,
            |resolver, sample, stack| {
                let mut chain = Vec::new();
                let mut again = Stack::default();
                Resolver::call_chain(sample, stack, &mut chain);
                let task =
                    u64::from(sample.pid().unwrap()) | u64::from(sample.tid().unwrap()) << 32;
                let words = [
                    &[task, sample.time_ns().unwrap(), chain.len() as u64],
                    &chain[..],
                ]
                .concat();
                stack_of(
                    resolver,
                    SampleType::TID | SampleType::TIME | SampleType::CALLCHAIN,
                    &words,
                    &mut again,
                );
                assert!(
                    again
                        .iter()
                        .map(|it| it.0)
                        .eq(stack.addresses().iter().copied())
                );
                assert_eq!(again.is_truncated(), stack.is_truncated());
                assert_eq!(again.locations(), stack.locations());
                true
            },
        );
    }
}

fn stack_of(resolver: &mut Resolver, sample_type: SampleType, words: &[u64], stack: &mut Stack) {
    let header = u64::from(kind::SAMPLE) | 2 << 32 | (8 + 8 * words.len() as u64) << 48;
    let bytes: Vec<_> = [header]
        .iter()
        .chain(words)
        .flat_map(|word| word.to_ne_bytes())
        .collect();
    let layout = Layout::new(&Attr {
        sample_type,
        ..Attr::dummy()
    });
    let sample = layout.sample(RawRecord::first(&bytes).unwrap()).unwrap();
    resolver.stack(&sample, stack);
}

#[test]
fn markers_are_never_frames() {
    let mut resolver = Resolver::recorded(Default::default(), Default::default(), None);
    let mut stack = Stack::default();
    let fields = SampleType::IP | SampleType::CALLCHAIN;
    stack_of(&mut resolver, fields, &[context::KERNEL, 0], &mut stack);
    assert!(stack.addresses().is_empty());
    let chain = [
        context::KERNEL,
        context::KERNEL,
        1 << 63,
        context::USER,
        0x1000,
        0,
        context::GUEST_USER,
        0x2000,
    ];
    stack_of(
        &mut resolver,
        fields,
        &[&[context::KERNEL, 8], &chain[..]].concat(),
        &mut stack,
    );
    assert_eq!(stack.addresses(), [1 << 63, 0x1000, 0x2000]);
    assert_eq!(
        resolver.frames(stack.locations()[2])[0].symbol,
        Err(ksym::Reason::Guest)
    );
}

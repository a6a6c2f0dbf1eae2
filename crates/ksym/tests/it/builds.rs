//! Every ordinary way to build and package a program.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use ksym::{Address, Frame, Options, Reason, Symbolizer, Warning};
use testkit::{require_programs, require_root, scratch};

use crate::support::*;

const OWN_FUNCTIONS: [&str; 6] = [
    "far_away",
    "innermost",
    "local_function",
    "main",
    "middle",
    "work",
];

/// For each address, each function's name and `file:line`, innermost first.
fn llvm_frames(program: &Path, addresses: impl Iterator<Item = u64>) -> Vec<Vec<(String, String)>> {
    let mut command = Command::new("llvm-symbolizer");
    command
        .arg("--obj")
        .arg(program)
        .args(addresses.map(|address| format!("{address:#x}")));
    let text = String::from_utf8(
        command
            .env_remove("DEBUGINFOD_URLS")
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    let frame = |pair: &[&str]| {
        (
            pair[0].to_owned(),
            pair[1].rsplit_once(':').unwrap().0.to_owned(),
        )
    };
    let frames = |entry: &str| {
        entry
            .lines()
            .collect::<Vec<_>>()
            .chunks(2)
            .map(frame)
            .collect()
    };
    text.split_terminator("\n\n").map(frames).collect()
}

fn as_llvm(frame: &Frame) -> (String, String) {
    let place = format!(
        "{}:{}",
        frame.file.as_deref().unwrap_or("??"),
        frame.line.unwrap_or(0)
    );
    (frame.symbol.as_deref().unwrap_or("??").to_owned(), place)
}

/// Compares every byte of the program's own functions with what LLVM finds in `reference`.
fn assert_agrees(program: &Path, reference: &Path, symbolizer: &mut Symbolizer) {
    let running = Running::start(program);
    let at_end = |address: u64| running.code.end - address < 0x2000;
    let near_work = |address: u64| (running.bias + address).abs_diff(running.work) < 0x1000;
    let addresses = running
        .code
        .clone()
        .filter(|&it| near_work(it) || at_end(it));
    let mut sweep: Vec<_> = addresses
        .map(|it| {
            (
                it,
                frames_at(symbolizer, running.task, 0, running.bias + it),
            )
        })
        .collect();
    sweep.retain(|(_, frames)| {
        OWN_FUNCTIONS.contains(&frames.last().unwrap().symbol.as_deref().unwrap_or(""))
    });
    let expected = llvm_frames(reference, sweep.iter().map(|(address, _)| *address));
    assert_eq!(expected.len(), sweep.len());
    for ((address, frames), expected) in sweep.iter().zip(expected) {
        assert_eq!(
            frames.iter().map(as_llvm).collect::<Vec<_>>(),
            expected,
            "{program:?} at {address:#x}"
        );
        assert!(
            frames
                .iter()
                .rev()
                .enumerate()
                .all(|(depth, frame)| frame.inline == (depth > 0))
        );
    }
    assert!(
        names(&sweep).is_superset(&OWN_FUNCTIONS.into()),
        "{program:?}: {:?}",
        names(&sweep)
    );
    assert_eq!(symbolizer.take_warnings(), []);
}

#[test]
fn each_linker_and_kind_of_executable_agrees_with_llvm() {
    require_programs!("cc", "llvm-symbolizer", "ld.lld", "mold");
    let folder = scratch();
    for linker in ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=mold"] {
        for kind in ["-pie", "-no-pie", "-static"] {
            let program = build(
                folder.path(),
                &format!("p{linker}{kind}"),
                &["-g", linker, kind],
            );
            assert_agrees(&program, &program, &mut live());
        }
    }
}

#[test]
fn each_form_of_debug_info_agrees_with_llvm() {
    require_programs!("cc", "llvm-symbolizer", "objcopy");
    let folder = scratch();
    for flags in [
        &["-gdwarf-4"][..],
        &["-g", "-flto"],
        &["-g", "-no-pie", "-Wl,--section-start=.far=0x480000"],
    ] {
        let program = build(folder.path(), &flags.concat().replace('=', ""), flags);
        assert_agrees(&program, &program, &mut live());
    }
    let plain = build(folder.path(), "plain é with spaces", &["-g"]);
    let compress =
        ["zlib", "zlib-gnu", "zstd"].map(|format| format!("--compress-debug-sections={format}"));
    for (index, change) in compress
        .into_iter()
        .chain(["-R .debug_aranges".into()])
        .enumerate()
    {
        shell(
            folder.path(),
            &format!("objcopy {change} plain*spaces 'copy é {index}'"),
        );
        assert_agrees(
            &folder.path().join(format!("copy é {index}")),
            &plain,
            &mut live(),
        );
    }
}

#[test]
fn split_dwarf_is_read_from_objects_or_a_package() {
    require_programs!("cc", "llvm-symbolizer", "dwp");
    for version in ["-gdwarf-5", "-gdwarf-4"] {
        let folder = scratch();
        let whole = folder.path().join("whole");
        let split = folder.path().join("split");
        std::fs::write(folder.path().join("a.c"), SOURCE).unwrap();
        let cc = format!("cc -O2 -pthread {version} a.c");
        shell(
            folder.path(),
            &format!("{cc} -o whole; {cc} -gsplit-dwarf -o split"),
        );
        assert_agrees(&split, &whole, &mut live());
        if version == "-gdwarf-4" {
            shell(folder.path(), "dwp -e split; rm *.dwo");
            assert_agrees(&split, &whole, &mut live());
        }
    }
}

#[test]
fn separate_debug_files_are_found_by_link_and_by_build_id() {
    require_programs!("cc", "llvm-symbolizer", "objcopy", "readelf", "dwz");
    for build_id in ["-Wl,--build-id=none", "-Wl,--build-id"] {
        let folder = scratch();
        let whole = build(folder.path(), "whole", &["-g", build_id]);
        let stripped = folder.path().join("stripped");
        let script = "mkdir .debug; objcopy --only-keep-debug whole .debug/a; cp .debug/a .debug/b
            dwz -m .debug/common -M common .debug/a .debug/b
            objcopy --strip-all --add-gnu-debuglink=.debug/a whole stripped";
        shell(folder.path(), script);
        assert_agrees(&stripped, &whole, &mut live());

        build(folder.path(), "other", &["-g", build_id, "-DWORK=impostor"]);
        shell(folder.path(), "objcopy --only-keep-debug other .debug/a");
        let mut symbolizer = live();
        assert_eq!(
            Running::start(&stripped).work_name(&mut symbolizer),
            Err(Reason::NoSymbol)
        );
        assert!(matches!(
            symbolizer.take_warnings()[..],
            [Warning::Ignored { .. }]
        ));
    }
    let folder = scratch();
    let whole = build(
        folder.path(),
        "whole",
        &["-g", "-Wl,--build-id=0xab0123456789"],
    );
    let script = "mkdir -p usr/lib/debug/.build-id/ab; objcopy --strip-all whole stripped
        objcopy --only-keep-debug whole usr/lib/debug/.build-id/ab/0123456789.debug";
    shell(folder.path(), script);
    let options = Options {
        symfs: Some(folder.path().into()),
        ..options()
    };
    assert_agrees(
        &folder.path().join("stripped"),
        &whole,
        &mut Symbolizer::live(options),
    );
}

#[test]
fn a_stripped_program_names_only_what_its_tables_cover() {
    require_programs!("cc", "objcopy", "xz");
    let folder = scratch();
    let whole =
        Running::start(&build(folder.path(), "whole", &["-rdynamic"])).sweep(&mut live(), 1);
    let script = "objcopy --strip-all whole stripped; objcopy --only-keep-debug -S -K local_function whole mini
        xz mini; objcopy --add-section .gnu_debugdata=mini.xz stripped embedded";
    shell(folder.path(), script);
    for (name, has_local) in [("stripped", false), ("embedded", true)] {
        let sweep = Running::start(&folder.path().join(name)).sweep(&mut live(), 1);
        assert!(names(&sweep).contains("work"));
        assert_eq!(names(&sweep).contains("local_function"), has_local);
        for ((address, found), (_, right)) in sweep.iter().zip(&whole) {
            let unknown =
                found[0].symbol == Err(Reason::NoSymbol) && found[0].module.ends_with(name);
            assert!(
                unknown || found[0].symbol == right[0].symbol,
                "{address:#x}: {found:?}, not {right:?}"
            );
        }
    }
}

#[test]
fn plt_stubs_are_named_after_their_targets() {
    require_programs!("cc", "objdump", "ld.lld", "mold");
    let folder = scratch();
    let ibt = if cfg!(target_arch = "x86_64") {
        "-Wl,-z,ibtplt"
    } else {
        "-Wl,-z,force-bti"
    };
    for flag in [
        "-fuse-ld=bfd",
        "-Wl,-z,now",
        ibt,
        "-fuse-ld=lld",
        "-fuse-ld=mold",
    ] {
        let running = Running::start(&build(folder.path(), "p", &[flag]));
        let call = shell(
            folder.path(),
            "objdump -d --disassemble=describe p | grep -E 'call|bl[[:space:]]'",
        );
        let target = u64::from_str_radix(call.split_whitespace().nth_back(1).unwrap(), 16).unwrap();
        let sweep = running.sweep(&mut live(), 1);
        let stub = |offset| &sweep[(target + offset - running.code.start) as usize].1[0];
        assert_eq!(
            (stub(0).symbol.as_deref(), stub(4).offset),
            (Ok("printf@plt"), 4),
            "{flag}"
        );
        assert!(
            names(&sweep).is_superset(&BTreeSet::from(["fflush@plt", "exit@plt"])),
            "{flag}"
        );
    }
}

#[test]
fn a_return_address_has_the_line_and_function_of_its_call() {
    require_programs!("cc");
    let folder = scratch();
    let running = Running::start(&build(folder.path(), "p", &["-g", "-falign-functions=1"]));
    let mut symbolizer = live();
    let task = running.task;
    for (address, frames) in running.sweep(&mut symbolizer, 1) {
        let stack = stack_at(
            &mut symbolizer,
            task,
            0,
            Address::Return(running.bias + address + 1),
        );
        let found = symbolizer.frames(stack.locations()[0]);
        assert!(found.iter().map(as_llvm).eq(frames.iter().map(as_llvm)));
        assert_eq!(found[0].offset, frames[0].offset + 1);
    }
}

/// Optimised Rust has many units, which refer to each other.
#[test]
fn rust_and_cpp_programs_agree_with_llvm() {
    require_programs!("rustc", "c++", "llvm-symbolizer");
    let folder = scratch();
    let rust = r#"
        mod a { pub fn sum(x: &[u64]) -> u64 { x.iter().map(|x| x * 3).sum() } }
        mod b { #[inline(never)] pub fn work(x: &[u64]) -> u64 { crate::a::sum(x) + 1 } }
        unsafe extern "C" { static __executable_start: u8; static etext: u8; }
        fn main() {
            let base = &raw const __executable_start as usize;
            let work = b::work as fn(_) -> _ as usize;
            let end = &raw const etext as usize - base;
            println!("{base:x} {:x} {end:x} {work:x}", work - base);
            b::work(std::hint::black_box(&[1]));
            std::io::stdin().lines().count();
        }"#;
    let cpp = SOURCE.replace("int WORK(int x)", "int WORK(int x, std::vector<int> = {1})");
    std::fs::write(folder.path().join("app.rs"), rust).unwrap();
    std::fs::write(
        folder.path().join("a.cc"),
        format!("#include <vector>\n{cpp}"),
    )
    .unwrap();
    let script = "rustc -O -g -Ccodegen-units=8 -Csymbol-mangling-version=v0 app.rs; c++ -w -O2 -g -pthread a.cc -o cpp";
    shell(folder.path(), script);
    for (name, work) in [
        ("app", "app::b::work"),
        ("cpp", "work(int, std::vector<int, std::allocator<int> >)"),
    ] {
        let program = folder.path().join(name);
        let mut symbolizer = live();
        let running = Running::start(&program);
        assert_eq!(running.work_name(&mut symbolizer).unwrap(), work);
        let mut sweep = running.sweep(
            &mut symbolizer,
            (running.code.end - running.code.start) as usize / 1500 + 1,
        );
        sweep.retain(|(_, frames)| {
            frames[0].line.is_some() && frames.last().unwrap().symbol.is_ok()
        });
        assert!(sweep.len() > 200);
        for ((address, frames), expected) in sweep
            .iter()
            .zip(llvm_frames(&program, sweep.iter().map(|it| it.0)))
        {
            let lines = |place: &str| place.rsplit('/').next().unwrap().to_owned();
            let found: Vec<_> = frames
                .iter()
                .map(|frame| lines(&as_llvm(frame).1))
                .collect();
            assert_eq!(
                found,
                expected.iter().map(|it| lines(&it.1)).collect::<Vec<_>>(),
                "{name} {address:#x}"
            );
        }
        assert_eq!(symbolizer.take_warnings(), []);
    }
}

fn with_debuginfod(port: u16, time_limit: Duration) -> Symbolizer {
    let debuginfod_urls = Some(format!("http://127.0.0.1:{port}"));
    Symbolizer::live(Options {
        debuginfod_urls,
        debuginfod_time_limit: Some(time_limit),
        ..options()
    })
}

/// The server listens on every interface, and the client takes its cache from the environment. So
/// this test runs itself again, with a network and a cache of its own.
#[test]
fn debuginfod_serves_debug_files_within_a_time_limit() {
    require_root!();
    require_programs!(
        "cc",
        "llvm-symbolizer",
        "objcopy",
        "unshare",
        "ip",
        "debuginfod",
        "debuginfod-find"
    );
    let folder = scratch();
    let Some(cache) = std::env::var_os("KSYM_TEST_CACHE") else {
        let mut again = Command::new("unshare");
        again.args([
            "-n",
            "sh",
            "-ec",
            r#"ip link set lo up; exec "$0" debuginfod_serves --nocapture"#,
        ]);
        again
            .arg(std::env::current_exe().unwrap())
            .env("no_proxy", "127.0.0.1");
        again
            .env("KSYM_TEST_CACHE", folder.path())
            .env("DEBUGINFOD_CACHE_PATH", folder.path());
        return assert!(again.stdout(Stdio::null()).status().unwrap().success());
    };
    let whole = build(
        folder.path(),
        "whole",
        &["-g", "-Wl,--build-id=0xab12345678901234"],
    );
    let stripped = folder.path().join("stripped");
    shell(
        folder.path(),
        "objcopy --strip-all whole stripped; mkdir served; cp whole served",
    );

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let mut symbolizer = with_debuginfod(port, Duration::from_millis(200));
    assert_eq!(
        Running::start(&stripped).work_name(&mut symbolizer),
        Err(Reason::NoSymbol)
    );
    assert!(matches!(
        symbolizer.take_warnings()[..],
        [Warning::Debuginfod(_)]
    ));
    drop(silent);

    let mut server = Command::new("debuginfod");
    server
        .args(["-d", ":memory:", "-F", "-p", &port.to_string(), "served"])
        .current_dir(folder.path());
    let mut server = server
        .env_remove("DEBUGINFOD_URLS")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let has_indexed = || -> std::io::Result<bool> {
        let mut stream = TcpStream::connect(("127.0.0.1", port))?;
        let mut status = [0; 12];
        std::io::Write::write_all(
            &mut stream,
            b"GET /buildid/ab12345678901234/debuginfo HTTP/1.0\r\n\r\n",
        )?;
        stream
            .read_exact(&mut status)
            .map(|()| status.ends_with(b"200"))
    };
    (0..600)
        .take_while(|_| !has_indexed().unwrap_or(false))
        .for_each(|_| std::thread::sleep(Duration::from_millis(50)));
    shell(Path::new(&cache), "rm -rf ab12345678901234");
    let name =
        Running::start(&stripped).work_name(&mut with_debuginfod(port, Duration::from_secs(30)));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!(name.unwrap(), "work");
    // The server has gone, so this comes from the cache.
    assert_agrees(
        &stripped,
        &whole,
        &mut with_debuginfod(port, Duration::from_secs(30)),
    );
}

//! Names addresses, with inlined calls and lines, beside blazesym and addr2line's loader.
//!
//! `LARGE_BINARY` names a Rust program with debug info. Without it, this benchmark's own file stands in.
#![allow(missing_docs)]

use std::hint::black_box;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolized};
use criterion::{Criterion, criterion_group, criterion_main};
use ksym::{Address, Identity, Mapping, Options, Recording, Stack, Symbolizer, Task};
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};

const TASK: Task = Task { pid: 1, tid: 1 };
const BASE: u64 = 1 << 40;
const BATCH: usize = 100_000;
const DISTINCT: usize = 2_000;

const SMALL_PROGRAM: &str = "#include <stdio.h>
static inline int square(int x) { return x * x; }
__attribute__((noipa)) int sum(int n) { int s = 0; while (n--) s += square(n); return s; }
__attribute__((noipa)) int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
int main(int count, char **arguments) { return printf(\"%d\", sum(fib(count))); }";

/// A place in a program, as the linker and as the file count it.
#[derive(Clone, Copy)]
struct Place {
    address: u64,
    offset: u64,
}

/// Places inside functions, of which a few recur often, as in a profile.
fn batch(program: &Path) -> Vec<Place> {
    let bytes = std::fs::read(program).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let is_function =
        |symbol: &object::Symbol<'_, '_>| symbol.kind() == SymbolKind::Text && symbol.size() > 0;
    let functions: Vec<_> = file.symbols().filter(is_function).collect();
    let mut state = 1_u64;
    let mut below = |limit: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize % limit
    };
    let place = |_| {
        let function = &functions[below(functions.len())];
        let address = function.address() + below(function.size() as usize) as u64;
        let segment = file
            .segments()
            .find(|it| address.wrapping_sub(it.address()) < it.size())
            .unwrap();
        Place {
            address,
            offset: address - segment.address() + segment.file_range().0,
        }
    };
    let distinct: Vec<_> = (0..DISTINCT).map(place).collect();
    let skewed = |_| {
        let limit = below(DISTINCT) + 1;
        distinct[below(limit)]
    };
    (0..BATCH).map(skewed).collect()
}

/// Each of these starts from nothing, and returns how many frames it named.
type Contender = fn(&Path, &[Place]) -> usize;

fn with_ksym(program: &Path, places: &[Place]) -> usize {
    let options = Options {
        debuginfod_urls: None,
        ..Options::default()
    };
    let mut symbolizer = Symbolizer::recorded(options, Recording::default());
    let file = program.metadata().unwrap();
    let (major, minor) = (rustix::fs::major(file.dev()), rustix::fs::minor(file.dev()));
    let identity = Identity::Inode {
        major,
        minor,
        inode: file.ino(),
        generation: 0,
    };
    symbolizer.map(
        TASK,
        Mapping {
            start: BASE,
            len: file.len(),
            file_offset: 0,
            path: program.into(),
            identity,
        },
        0,
    );
    let mut stack = Stack::default();
    let mut builder = symbolizer.stack(TASK, 0, &mut stack);
    for place in places {
        builder.push_user(Address::Instruction(BASE + place.offset));
    }
    stack
        .locations()
        .iter()
        .map(|it| black_box(symbolizer.frames(*it)).len())
        .sum()
}

fn with_blazesym(program: &Path, places: &[Place]) -> usize {
    let symbolizer = blazesym::symbolize::Symbolizer::new();
    let addresses: Vec<_> = places.iter().map(|place| place.address).collect();
    let named = symbolizer.symbolize(
        &Source::Elf(Elf::new(program)),
        Input::VirtOffset(&addresses),
    );
    let frames = |found: &Symbolized<'_>| {
        black_box(found)
            .as_sym()
            .map_or(1, |it| 1 + it.inlined.len())
    };
    named.unwrap().iter().map(frames).sum()
}

fn with_addr2line(program: &Path, places: &[Place]) -> usize {
    let loader = addr2line::Loader::new(program).unwrap();
    let frames = |place: &Place| {
        let (mut frames, mut count) = (loader.find_frames(place.address).unwrap(), 0);
        black_box(loader.find_symbol(place.address));
        while let Some(frame) = frames.next().unwrap() {
            black_box((
                frame.function.as_ref().map(|name| name.demangle()),
                frame.location,
            ));
            count += 1;
        }
        count.max(1)
    };
    places.iter().map(frames).sum()
}

fn symbolize(criterion: &mut Criterion) {
    let folder = testkit::scratch();
    let small = testkit::compile_c(folder.path(), "small", SMALL_PROGRAM, &["-O2", "-g"]);
    let large = std::env::var_os("LARGE_BINARY")
        .map_or_else(|| std::env::current_exe().unwrap(), PathBuf::from);
    let contenders: [(_, Contender); 3] = [
        ("ksym", with_ksym),
        ("blazesym", with_blazesym),
        ("addr2line", with_addr2line),
    ];
    for (size, program) in [("small", small), ("large", large.canonicalize().unwrap())] {
        let places = batch(&program);
        assert_eq!(
            with_ksym(&program, &places),
            with_addr2line(&program, &places),
            "the work differs"
        );
        for (work, len) in [("first", 1), ("batch", BATCH)] {
            let mut group = criterion.benchmark_group(format!("{size}-{work}"));
            group
                .sample_size(10)
                .sampling_mode(criterion::SamplingMode::Flat);
            for (name, contender) in contenders {
                // Each round starts elsewhere, so that no lucky first address decides.
                let mut starts = (0..=BATCH - len).cycle();
                group.bench_function(name, |bencher| {
                    bencher
                        .iter(|| contender(&program, &places[starts.next().unwrap_or(0)..][..len]));
                });
            }
        }
    }
}

criterion_group!(benches, symbolize);
criterion_main!(benches);

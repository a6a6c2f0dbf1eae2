//! The running kernel's answers, against its list.

use ksym::{Address, Options, Stack, Symbolizer, Task};
use resolve::Resolver;
use testkit::require_root;

fn name(symbolizer: &mut Symbolizer, address: u64) -> String {
    let mut stack = Stack::default();
    symbolizer
        .stack(Task { pid: 0, tid: 0 }, ksym::now_ns(), &mut stack)
        .push_kernel(Address::Instruction(address));
    let frame = &symbolizer.frames(stack.locations()[0])[0];
    format!("{:?}+{} {}", frame.symbol, frame.offset, frame.module)
}

fn bytes_read() -> u64 {
    let text = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    text.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn the_kernel_gives_the_names_of_its_list_without_that_being_read() {
    require_root!();
    let list = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let image = list.lines().take_while(|line| !line.ends_with(" _etext"));
    let code = image.filter(|line| matches!(&line[17..18], "T" | "t" | "W"));
    let starts: Vec<_> = code
        .map(|line| u64::from_str_radix(&line[..16], 16).unwrap())
        .collect();
    let aliased = starts.windows(2).filter(|pair| pair[0] == pair[1]);
    let chosen = aliased
        .map(|pair| pair[0])
        .chain(starts.iter().copied().step_by(7));
    let addresses: Vec<_> = chosen.flat_map(|start| [start, start + 1]).collect();

    let mut resolver = Resolver::live(Options::default());
    let before = bytes_read();
    let asked: Vec<_> = (addresses.iter())
        .map(|&address| name(resolver.symbolizer(), address))
        .collect();
    assert!(bytes_read() - before < 100_000);

    let mut listed = Symbolizer::live(Options::default());
    for (&address, asked) in addresses.iter().zip(&asked) {
        assert_eq!(*asked, name(&mut listed, address), "{address:#x}");
    }
    assert!(asked.iter().filter(|it| it.starts_with("Ok")).count() > 1000);
}

//! The kernel's image, modules and programs.

use std::fs;

use ksym::{
    Address, Frame, Identity, Mapping, Options, Reason, Recording, Stack, Symbolizer, Warning,
    now_ns,
};
use testkit::{require, scratch};

use crate::processes::task;
use crate::support::{live, options};

const KALLSYMS: &str = "\
0000000000001000 A per_cpu_thing
ffffffff81000000 T _text
ffffffff81000000 t startup
ffffffff81000100 T __sched_text_start
ffffffff81000100 t __schedule
ffffffff81000200 T __pfx_schedule
ffffffff81000210 T schedule
ffffffff81000300 T _etext
ffffffff82000000 D jiffies
ffffffffc0002040 t second\t[disk]
ffffffffc0002000 T first\t[disk]
";

pub fn kernel_stack(symbolizer: &mut Symbolizer, addresses: &[Address]) -> Stack {
    let mut stack = Stack::default();
    let mut builder = symbolizer.stack(task(0), now_ns(), &mut stack);
    for address in addresses {
        builder.push_kernel(*address);
    }
    stack
}

pub fn describe(symbolizer: &mut Symbolizer, address: Address) -> String {
    let stack = kernel_stack(symbolizer, &[address]);
    match &symbolizer.frames(stack.locations()[0])[..] {
        [
            Frame {
                symbol: Ok(name),
                offset,
                module,
                kernel: true,
                ..
            },
        ] => format!("{name}+{offset:x} {module}"),
        [
            Frame {
                symbol: Err(reason),
                kernel: true,
                ..
            },
        ] => reason.to_string(),
        frames => panic!("{frames:?}"),
    }
}

pub fn with_kallsyms() -> Symbolizer {
    let mut symbolizer = Symbolizer::recorded(options(), Recording::default());
    symbolizer.import_kallsyms(KALLSYMS.into());
    symbolizer
}

#[test]
fn functions_end_where_padding_data_or_their_page_does() {
    let mut symbolizer = with_kallsyms();
    for (address, expected) in [
        (0xffff_ffff_8100_0000, "startup+0 [kernel.kallsyms]"),
        (0xffff_ffff_8100_0104, "__schedule+4 [kernel.kallsyms]"),
        (0xffff_ffff_8100_0208, "no symbol"),
        (0xffff_ffff_8100_0300, "no symbol"),
        (0xffff_ffff_8200_0000, "no symbol"),
        (0xffff_ffff_c000_2008, "first+8 [disk]"),
        (0xffff_ffff_c000_2fff, "second+fbf [disk]"),
        (0xffff_ffff_c000_3000, "no symbol"),
    ] {
        assert_eq!(
            describe(&mut symbolizer, Address::Instruction(address)),
            expected
        );
    }
    assert_eq!(
        describe(&mut symbolizer, Address::Return(0xffff_ffff_8100_0100)),
        "startup+100 [kernel.kallsyms]"
    );
}

#[test]
fn programs_come_and_go() {
    let mut symbolizer = with_kallsyms();
    let start = 0xffff_ffff_c000_2100;
    symbolizer.load_kernel_symbol(start..start + 16, b"bpf_prog_1_a");
    let before = kernel_stack(&mut symbolizer, &[Address::Instruction(start)]);
    symbolizer.unload_kernel_symbol(start..start + 16);
    assert_eq!(
        describe(&mut symbolizer, Address::Instruction(start)),
        "no symbol"
    );
    symbolizer.load_kernel_symbol(start..start + 16, b"bpf_prog_2_b");
    assert_eq!(
        describe(&mut symbolizer, Address::Instruction(start + 1)),
        "bpf_prog_2_b+1 [bpf]"
    );
    assert_eq!(
        symbolizer.frames(before.locations()[0])[0]
            .symbol
            .as_deref(),
        Ok("bpf_prog_1_a")
    );
}

#[test]
fn a_list_from_another_boot_is_moved_to_the_recorded_address() {
    let folder = scratch();
    let path = folder.path().join("kallsyms");
    fs::write(
        &path,
        format!("\u{feff}{}", KALLSYMS.replace('\n', "\r\n").trim_end()),
    )
    .unwrap();
    let mut symbolizer = Symbolizer::recorded(
        Options {
            kallsyms: Some(path),
            ..options()
        },
        Recording::default(),
    );
    let start = 0xffff_ffff_9a00_0000;
    let path = "[kernel.kallsyms]_text".into();
    symbolizer.map_kernel(Mapping {
        start,
        len: 0x300,
        file_offset: start,
        path,
        identity: Identity::Unknown,
    });
    assert_eq!(
        describe(&mut symbolizer, Address::Instruction(start + 0x211)),
        "schedule+1 [kernel.kallsyms]"
    );
    assert_eq!(
        describe(&mut symbolizer, Address::Instruction(0xffff_ffff_c000_2008)),
        "no symbol"
    );
}

#[test]
fn a_hidden_kernel_is_one_frame_and_one_warning() {
    let mut symbolizer = Symbolizer::recorded(options(), Recording::default());
    symbolizer.import_kallsyms("0000000000000000 T _text\n0000000000000000 T schedule\n".into());
    for _ in 0..2 {
        let stack = kernel_stack(
            &mut symbolizer,
            &[Address::Instruction(1 << 63), Address::Return(3 << 62)],
        );
        assert_eq!(stack.locations().len(), 1);
        assert_eq!(
            symbolizer.frames(stack.locations()[0])[0].symbol.as_deref(),
            Ok("[kernel]")
        );
    }
    assert_eq!(symbolizer.take_warnings(), [Warning::KernelHidden]);
}

#[test]
fn the_running_kernel_names_only_this_boots_addresses() {
    let kernel = Mapping::of_kernel();
    require!(!kernel.is_empty(), "visible kernel addresses");
    let list = fs::read_to_string("/proc/kallsyms").unwrap();
    let line = list
        .lines()
        .find(|line| line.ends_with(" T vfs_read"))
        .unwrap();
    let address = Address::Instruction(u64::from_str_radix(&line[..16], 16).unwrap() + 4);
    let right = "vfs_read+4 [kernel.kallsyms]";
    assert_eq!(describe(&mut live(), address), right);

    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    let unknown = Reason::NoKernelSymbols.as_str();
    for (boot_id, moved, expected) in [
        (boot_id, 0, right),
        (None, 0, right),
        (None, 1 << 21, unknown),
        (Some("other".into()), 0, unknown),
    ] {
        let mut symbolizer = Symbolizer::recorded(
            options(),
            Recording {
                boot_id,
                ended: None,
            },
        );
        symbolizer.map_kernel(Mapping {
            file_offset: kernel[0].file_offset + moved,
            ..kernel[0].clone()
        });
        assert_eq!(describe(&mut symbolizer, address), expected);
        assert_eq!(
            symbolizer.take_warnings() == [Warning::OtherKernel],
            expected == unknown
        );
    }
}

/// A recording's stacks do not wait for the symbols, and must still get the same names.
#[test]
fn a_function_interrupted_at_its_start_is_not_taken_for_the_one_before() {
    let kernel = Mapping::of_kernel();
    require!(!kernel.is_empty(), "visible kernel addresses");
    let list = fs::read_to_string("/proc/kallsyms").unwrap();
    let address_of = |name: &str| {
        let line = list.lines().find(|line| line.ends_with(name)).unwrap();
        u64::from_str_radix(&line[..16], 16).unwrap()
    };
    let entry = address_of(" __entry_text_start") + 8;
    let other = address_of(" vfs_write") + 8;
    let mut functions = list.lines().filter(|line| line.contains("0 T vfs_"));
    let (address, name) = functions.next().unwrap().split_once(" T ").unwrap();
    let start = Address::Return(u64::from_str_radix(address, 16).unwrap());
    let mut recorded = Symbolizer::recorded(options(), Recording::default());
    recorded.map_kernel(kernel[0].clone());
    for mut symbolizer in [live(), recorded] {
        let stacks = [entry, other]
            .map(|callee| kernel_stack(&mut symbolizer, &[Address::Instruction(callee), start]));
        let named = stacks
            .map(|stack| symbolizer.frames(stack.locations()[1])[0].symbol.as_deref() == Ok(name));
        assert_eq!(named, [true, false]);
    }
}

#[test]
fn the_running_kernels_functions_get_their_listed_names() {
    require!(!Mapping::of_kernel().is_empty(), "visible kernel addresses");
    let list = fs::read_to_string("/proc/kallsyms").unwrap();
    let mut symbolizer = live();
    let lines: Vec<_> = list
        .lines()
        .take_while(|line| !line.ends_with(" _etext"))
        .collect();
    let is_plain = |line: &str| {
        line.len() > 19
            && line[17..18].eq_ignore_ascii_case("t")
            && line.as_bytes()[19].is_ascii_lowercase()
    };
    let alone = lines
        .chunk_by(|a, b| a[..16] == b[..16])
        .filter(|same| same.len() == 1 && is_plain(same[0]));
    let mut checked = 0;
    for line in alone.step_by(7).map(|same| same[0]) {
        let address = Address::Instruction(u64::from_str_radix(&line[..16], 16).unwrap());
        assert_eq!(
            describe(&mut symbolizer, address),
            format!("{}+0 [kernel.kallsyms]", &line[19..])
        );
        checked += 1;
    }
    assert!(checked > 1000);
}

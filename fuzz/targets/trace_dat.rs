#![no_main]

#[path = "../../crates/tracefile/tests/it/dat_support.rs"]
#[allow(dead_code)]
mod made_up;

use made_up::Entry::{Absolute, Discarded, Event, Extend};
use made_up::Style;

/// The made-up events all have the id 7, so each of these in turn says what they mean.
const SCHEDULER: [&[&str]; 2] = [
    &[concat!(
        "name: sched_switch\nID: 7\nformat:\n",
        "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n",
        "\tfield:int prev_pid;\toffset:4;\tsize:4;\tsigned:1;\n",
        "\tfield:char next_comm[16];\toffset:8;\tsize:16;\tsigned:0;\n",
        "\tfield:int next_pid;\toffset:24;\tsize:4;\tsigned:1;\n",
        "\tfield:int prev_state;\toffset:28;\tsize:4;\tsigned:1;\n",
        "\nprint fmt: \"prev_state=%c ==> next_comm=%s\", REC->prev_state, REC->next_comm\n",
    )],
    &[concat!(
        "name: sched_waking\nID: 7\nformat:\n",
        "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n",
        "\tfield:int pid;\toffset:8;\tsize:4;\tsigned:1;\n",
        "\tfield:int target_cpu;\toffset:12;\tsize:4;\tsigned:1;\n",
    )],
];

/// Writes a file of each version, byte order, word size and meaning to `$FUZZ_SEEDS`.
fn seed() {
    let Some(folder) = std::env::var_os("FUZZ_SEEDS") else {
        return;
    };
    let scheduler = SCHEDULER.into_iter().flat_map(|texts| {
        let formats = ("sched", texts);
        Style::all().map(move |style| Style { formats, ..style })
    });
    for (index, style) in Style::all().chain(scheduler).enumerate() {
        let first = [
            Event(5, 10, 64),
            Discarded,
            Extend(1 << 33),
            Event(0, 12, 120),
        ];
        let second = [Absolute(1 << 34), Event(0, 21, 64)];
        let cpus = vec![
            vec![style.page(9, 0, &first)],
            vec![style.page(7, 42, &second)],
        ];
        let file = style.file(&[("", cpus)], &[(7, b"-5\0")]);
        std::fs::write(std::path::Path::new(&folder).join(index.to_string()), file).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: seed(), |bytes: &[u8]| {
    harness::input(bytes).and_then(harness::info);
    harness::input(bytes).and_then(harness::timeline);
});

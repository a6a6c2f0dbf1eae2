//! A perf.data, through the command that its last byte picks.
#![no_main]

use harness::shown;
use printer::script::{self, ScriptStyle};
use recording::profile::ProfileRequest;
use recording::{Filter, Input};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, bytes)) = bytes.split_last() else {
        return;
    };
    let options = choice / 5;
    harness::input(bytes).and_then(|input| match choice % 5 {
        0 => script(input, options),
        1 => report(input, options),
        2 => harness::timeline(input),
        3 => harness::info(input),
        _ => harness::replay(shown(input.perf_data(harness::symbols()))?, options),
    });
});

fn script(input: Input, options: u8) -> Option<()> {
    let style = ScriptStyle {
        json: options & 1 != 0,
        ..ScriptStyle::default()
    };
    let contents = shown(input.contents(harness::symbols()))?;
    let printed = script::print(contents, Filter::default(), style, Vec::new(), &mut ());
    shown(printed).map(drop)
}

fn report(input: Input, options: u8) -> Option<()> {
    let request = ProfileRequest {
        off_cpu: options & 1 != 0,
        ..ProfileRequest::default()
    };
    let profile = shown(input.profile(harness::symbols(), &request, &mut ()))?;
    harness::report(&profile, usize::from(options / 2));
    Some(())
}

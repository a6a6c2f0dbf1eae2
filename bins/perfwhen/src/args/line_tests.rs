use std::os::unix::ffi::OsStringExt;

use super::*;
use crate::args::{Command, command};
use crate::exit::Outcome;
use crate::flags::{Results, Stacks, Targets};

#[derive(FromArgs, ArgsInfo)]
#[argh(subcommand, name = "watch")]
/// Takes a condition.
#[allow(dead_code)]
struct Watch {
    /// events
    #[argh(option, short = 'e')]
    event: Vec<String>,
    /// rate
    #[argh(option, short = 'F')]
    freq: Option<u32>,
    /// optional
    #[argh(option, arg_name = "[0|1]")]
    need_resched: Option<String>,
    #[argh(positional, arg_name = "CONDITION")]
    condition: Option<String>,
}

#[derive(FromArgs, ArgsInfo)]
#[argh(subcommand, name = "count")]
/// Takes no positional, and has a `--cpu` of its own.
#[allow(dead_code)]
struct Count {
    /// binds later events
    #[argh(option)]
    cpu: Vec<String>,
    /// signed
    #[argh(option)]
    delay: Option<i32>,
}

fn ignore<A>(_: A, _: Targets, _: Stacks, _: Results) -> Result<Outcome> {
    Ok(Outcome::Done)
}

const WATCH: Command = command!(ignore(Watch, Targets, Stacks, Results));
const COUNT: Command = command!(ignore(Count, Targets, Stacks, Results));

/// The plain spelling of the words between bars, or the error.
fn plain(command: &Command, words: &str) -> String {
    let words: Vec<_> = words.split('|').map(OsString::from).collect();
    let line = Line::read(Syntax::of(command), None, &words);
    match line.and_then(|line| (command.run)(&line).map(|_| line)) {
        Ok(line) => {
            let words = line
                .given
                .iter()
                .flat_map(|given| [given.long, given.value.as_deref()]);
            words.flatten().collect::<Vec<_>>().join("|")
        }
        Err(Failure::Usage(message)) => message.trim_end().into(),
        Err(failure) => panic!("{failure:?}"),
    }
}

#[test]
fn perf_spellings_become_plain_flags() {
    for (typed, expected) in [
        ("-ag|-C0|-F99", "--all|--stacks|--cpus|0|--freq|99"),
        ("-gF=99|--cpu=0-1", "--stacks|--freq|99|--cpus|0-1"),
        (
            "-ea:b/x>1/|--event=p/t=1/",
            "--event|a:b/x>1/|--event|p/t=1/",
        ),
        ("--need_resched|x==0", "--need-resched||x==0"),
        ("--need_resched=0", "--need-resched|0"),
        ("--call-graph|dwarf,4096|x", "--call-graph|dwarf,4096|x"),
        ("--call-graph|-a|!idle", "--call-graph||--all|!idle"),
        ("-o|-|-F|9|-F9", "--output|-|--freq|9"),
        ("x|--|ls|-l|--", "x|ls|-l|--"),
    ] {
        assert_eq!(plain(&WATCH, typed), expected);
    }
}

#[test]
fn a_condition_may_begin_with_a_minus() {
    for condition in ["-1", "-(a)", "-pid < -3", "-a/2==1", "-faults!=0", "help"] {
        assert_eq!(plain(&WATCH, condition), condition);
    }
}

#[test]
fn the_first_word_starts_the_workload_where_there_is_no_positional() {
    let typed = "--cpu|1|--delay|-1|cargo|-a|--|-h";
    assert_eq!(plain(&COUNT, typed), typed);
}

#[test]
fn mistakes_name_their_cause() {
    for (typed, expected) in [
        (
            "--duraton|1",
            "unknown option `--duraton`; did you mean `--duration`?",
        ),
        (
            "-event|x",
            "unknown option `-event`; did you mean `--event`?",
        ),
        ("-Z", "unknown option `-Z`; see `perfwhen watch --help`"),
        ("--json=1", "--json takes no value"),
        ("-o|--json", "--output needs a value: FILE"),
        ("-F1|-F2", "--freq is given twice, with different values"),
        ("-Fx", "--freq 'x': invalid digit found in string"),
        (
            "a|==",
            "unexpected `==`; quote the whole CONDITION, and put `--` before a command to run",
        ),
    ] {
        assert_eq!(plain(&WATCH, typed), expected);
    }
    assert!(plain(&WATCH.without(&["--pids"]), "-p1").starts_with("unknown option"));
}

#[test]
fn paths_and_the_workload_keep_their_bytes() {
    let odd = OsString::from_vec(b"caf\xe9".to_vec());
    let words = ["-o".into(), odd.clone(), odd.clone(), "".into(), "é".into()];
    let line = Line::read(Syntax::of(&COUNT), None, &words).unwrap();
    assert_eq!(line.parse::<Results>().unwrap().output.unwrap(), odd);
    assert_eq!(line.parse::<Targets>().unwrap().command, words[2..]);
    assert!(Line::read(Syntax::of(&COUNT), None, &["--cpu".into(), odd]).is_err());
}

//! perf's commands and flags that we spell otherwise, or lack.
//!
//! Every flag of perf's is either one of ours or listed here, so none is taken for a misspelling.

mod flags;

use std::ffi::OsString;

/// What becomes of one of perf's flags.
#[derive(Clone, Copy, Debug)]
pub enum Habit {
    /// It is this flag of ours.
    Is(&'static str),
    /// It is this flag of ours with this value, in which `{}` stands for the one that was given.
    Sets(&'static str, &'static str),
    /// What it asks for is always so.
    Holds,
    /// It is refused, with this advice.
    Refused(&'static str),
}

/// Spellings with spaces between them, and their meaning. One that ends in `=` takes a value.
type Habits = &'static [(&'static str, Habit)];

/// One of perf's commands, as one of ours.
pub struct Dialect {
    /// What is typed.
    pub name: &'static str,
    /// The command that does it.
    pub command: &'static str,
    /// The switches that it stands for.
    pub implied: &'static [&'static str],
    /// These come before the command's own flags.
    overrides: Habits,
    /// These come after them. The first that lists a flag decides.
    habits: &'static [Habits],
}

const fn dialect(
    name: &'static str,
    command: &'static str,
    implied: &'static [&'static str],
    habits: &'static [Habits],
) -> Dialect {
    Dialect {
        name,
        command,
        implied,
        overrides: &[],
        habits,
    }
}

pub const DIFF: &str = "diff";
pub const LATENCY: &str = "sched latency";

const DIALECTS: &[Dialect] = {
    use flags::*;
    &[
        dialect("report", "report", &[], &[REPORT, TABLES, READING]),
        dialect("script", "script", &[], &[SCRIPT, READING]),
        dialect("stat", "stat", &[], &[STAT]),
        dialect("record", "record", &[], &[RECORD, SAMPLING]),
        dialect("top", "top", &[], &[TOP, SAMPLING, TABLES, READING]),
        dialect("list", "list", &[], &[LIST]),
        dialect("diff", "report", &[], &[REPORT, TABLES, READING]).overriding(DIFF),
        dialect("sched record", "record", &["--sched"], &[RECORD, SAMPLING]),
        dialect("sched latency", "timeline", &["--summary"], &[READING]).overriding(LATENCY),
        dialect("sched timehist", "timeline", &[], &[READING]).overriding(TIMEHIST),
        dialect("sched script", "script", &[], &[SCRIPT, READING]),
        dialect("evlist", "info", &[], &[READING]),
        dialect("buildid-list", "info", &["--verbose"], &[READING]),
    ]
};

const DRAW: &str = "`perfwhen timeline -o timeline.html` draws every run and wait, and \
                    `perfwhen script -e sched_switch` prints the switches";

/// perf's other commands, and what to do instead.
const ELSEWHERE: &[(&str, &str)] = &[
    (
        "annotate",
        "`perfwhen report --sort line -S FUNCTION` shows the hot lines, and perf reads our recordings",
    ),
    (
        "probe",
        "a probe needs no definition: give -e kprobe:FUNCTION or -e uprobe:FUNCTION@PATH",
    ),
    (
        "trace",
        "`perfwhen record -e 'syscalls:*'` and `perfwhen script` show system calls",
    ),
    (
        "timechart",
        "`perfwhen timeline -o timeline.html -- COMMAND` records and draws",
    ),
    (
        "lock",
        "`perfwhen why` names the holder of a lock that stalls a thread",
    ),
    (
        "archive buildid-cache",
        "a recording holds its own names, so copy the file alone",
    ),
    (
        "data",
        "`perfwhen script --json` writes every sample as JSON",
    ),
    (
        "bench c2c config daemon ftrace inject iostat kallsyms kmem kvm kwork mem test",
        "use perf for that",
    ),
];

fn lacking(name: &str, advice: &str) -> String {
    format!("perfwhen does not have perf's `{name}`; {advice}")
}

/// Why the command `name` is refused, if it is perf's.
pub fn refusal_of_command(name: &str) -> Option<String> {
    let mut known = ELSEWHERE.iter();
    let (_, advice) = known.find(|(names, _)| names.split(' ').any(|it| it == name))?;
    Some(lacking(name, advice))
}

impl Dialect {
    const fn overriding(self, overrides: Habits) -> Self {
        Self { overrides, ..self }
    }

    /// The dialect of the command `name`, if perf has it. A subcommand is taken out of `words`.
    pub fn choose(name: &str, words: &mut Vec<OsString>) -> Result<Option<&'static Self>, String> {
        let mut name = name.to_owned();
        let has = |flags: &[&str]| words.iter().any(|word| flags.iter().any(|it| word == it));
        let wants_summary = has(&["-s", "--summary", "-h", "--help"]);
        if name == "sched" {
            // `-i FILE` may come first.
            let subcommands = [
                "record", "latency", "lat", "timehist", "script", "map", "replay",
            ];
            let found = words
                .iter()
                .position(|word| subcommands.iter().any(|it| word == it));
            let found =
                found.ok_or("`sched` needs one of record, latency, script and `timehist -s`")?;
            name = format!("sched {}", words.remove(found).display());
        }
        match (name.as_str(), words.first().and_then(|word| word.to_str())) {
            ("sched timehist", _) if !wants_summary => {
                Err(lacking(&name, &format!("{DRAW}; -s gives the summary")))
            }
            ("sched map", _) => Err(lacking(&name, DRAW)),
            ("sched replay", _) => Err(lacking(&name, "use perf for that")),
            ("stat", Some(word @ ("record" | "report"))) => Err(lacking(
                &format!("stat {word}"),
                "`perfwhen stat -o counts.json` keeps counts, and `--` goes before a program of that name",
            )),
            ("script", Some(word @ ("record" | "report"))) => {
                Err(lacking(&format!("script {word}"), flags::NO_SCRIPTS))
            }
            ("sched lat", _) => Ok(Self::named(LATENCY)),
            (name, _) => Ok(Self::named(name)),
        }
    }

    fn named(name: &str) -> Option<&'static Self> {
        DIALECTS.iter().find(|dialect| dialect.name == name)
    }

    /// The meaning of `-x` or `--name`, and whether it takes a value. `is_ours` says whether the
    /// command has a flag of that spelling.
    pub fn habit(&self, flag: &str, is_ours: bool) -> Option<(Habit, bool)> {
        let later = self.habits.iter().filter(|_| !is_ours);
        let mut all = [&self.overrides]
            .into_iter()
            .chain(later)
            .copied()
            .flat_map(spellings);
        let found = all.find(|(it, _)| it.trim_end_matches('=') == flag);
        found.map(|(spelling, habit)| (habit, spelling.ends_with('=')))
    }

    /// The long flags that the command lacks under that spelling.
    pub fn longs(&self) -> impl Iterator<Item = &'static str> {
        let all = self.habits.iter().copied().flat_map(spellings);
        all.filter_map(|(it, _)| it.trim_end_matches('=').strip_prefix("--"))
    }

    pub fn refusal(&self, flag: &str, advice: &str) -> String {
        lacking(&format!("{} {flag}", self.name), advice)
    }
}

fn spellings(habits: Habits) -> impl Iterator<Item = (&'static str, Habit)> {
    let each =
        |&(all, habit): &(&'static str, Habit)| all.split_whitespace().map(move |it| (it, habit));
    habits.iter().flat_map(each)
}

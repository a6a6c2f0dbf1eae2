//! Everything that one command accepts, gathered from its groups of flags.

use argh::{ArgsInfo, CommandInfoWithArgs, FlagInfo, FlagInfoKind, Optionality, PositionalInfo};

use super::Command;
use crate::ui::Verbosity;

/// Other tools' long names for our flags. A command's own flag of that name comes first.
const ALIASES: &[(&str, &str)] = &[
    ("--all-cpus", "--all"),
    ("--call-stack", "--call-graph"),
    ("--callchain-useronly", "--no-kernel-callchain"),
    ("--cgroups", "--cgroup"),
    ("--comms", "--comm"),
    ("--compress", "--compression-level"),
    ("--cpu", "--cpus"),
    ("--data-limit", "--max-size"),
    ("--disable-unwind", "--keep-stacks"),
    ("--events", "--event"),
    ("--exclude-hiperf", "--exclude-self"),
    ("--exclude-perf", "--exclude-self"),
    ("--exclude-tid", "--exclude-thread"),
    ("--no-unwind", "--keep-stacks"),
    ("--off-cpu", "--offcpu"),
    ("--offcpu-thresh", "--off-cpu-thresh"),
    ("--percent-limit", "--threshold"),
    ("--period", "--count"),
    ("--pid", "--pids"),
    ("--size-limit", "--max-size"),
    ("--symbols", "--symbol"),
    ("--tid", "--tids"),
    ("--trace-offcpu", "--offcpu"),
];

static HELP: FlagInfo = switch('h', "--help", "print this help");
static VERSION: FlagInfo = switch('V', "--version", "print the version");

const fn switch(short: char, long: &'static str, description: &'static str) -> FlagInfo<'static> {
    FlagInfo {
        kind: FlagInfoKind::Switch,
        optionality: Optionality::Optional,
        long,
        short: Some(short),
        description,
        hidden: false,
    }
}

/// A flag or a positional, with the name of the struct that declares it.
pub struct Declared<T: 'static> {
    pub group: &'static str,
    pub info: &'static T,
}

pub type Flag = Declared<FlagInfo<'static>>;
pub type Positional = Declared<PositionalInfo<'static>>;

impl Flag {
    /// What the help calls the value; `None` for a switch.
    pub fn value_name(&self) -> Option<&'static str> {
        match self.info.kind {
            FlagInfoKind::Switch => None,
            FlagInfoKind::Option { arg_name } => Some(arg_name),
        }
    }

    /// The words that an optional value may begin with; `None` unless the value is optional.
    pub fn choices(&self) -> Option<impl Iterator<Item = &'static str>> {
        let choices = self.value_name()?.strip_prefix('[')?.split('|');
        Some(choices.filter_map(|choice| choice.split(['[', ']']).next()))
    }
}

pub struct Syntax {
    /// The name, description, examples and notes.
    pub about: CommandInfoWithArgs,
    pub flags: Vec<Flag>,
    pub positionals: Vec<Positional>,
    pub workload: Option<Positional>,
}

impl Syntax {
    pub fn of(command: &Command) -> Self {
        let mut groups = (command.groups)();
        groups.push(Verbosity::get_args_info());
        let about = groups[0].clone();
        let mut syntax = Self {
            about,
            flags: Vec::new(),
            positionals: Vec::new(),
            workload: None,
        };
        for CommandInfoWithArgs {
            name: group,
            flags,
            positionals,
            ..
        } in groups
        {
            for info in flags.iter().filter(|info| info.long != HELP.long) {
                if !command.omitted.contains(&info.long) && syntax.exact(info.long).is_none() {
                    syntax.flags.push(Flag { group, info });
                }
            }
            for info in positionals
                .iter()
                .filter(|info| !command.omitted.contains(&info.name))
            {
                if info.optionality == Optionality::Greedy {
                    syntax.workload = Some(Positional { group, info });
                } else {
                    syntax.positionals.push(Positional { group, info });
                }
            }
        }
        syntax
            .flags
            .extend([&HELP, &VERSION].map(|info| Flag { group: "", info }));
        syntax
    }

    /// Finds `--name`, in any case, with dashes or underscores, or by an alias.
    pub fn long(&self, typed: &str) -> Option<&Flag> {
        let long = typed.replace('_', "-").to_ascii_lowercase();
        let alias = || self.exact(ALIASES.iter().find(|(alias, _)| *alias == long)?.1);
        self.exact(&long).or_else(alias)
    }

    pub fn short(&self, letter: char) -> Option<&Flag> {
        self.flags
            .iter()
            .find(|flag| flag.info.short == Some(letter))
    }

    /// The letter of `flag`, unless an earlier flag has taken it.
    pub fn letter(&self, flag: &Flag) -> Option<char> {
        let owns = |letter: &char| {
            self.short(*letter)
                .is_some_and(|first| first.info == flag.info)
        };
        flag.info.short.filter(owns)
    }

    /// The flags that help pages list.
    pub fn visible(&self) -> impl Iterator<Item = &Flag> {
        self.flags.iter().filter(|flag| !flag.info.hidden)
    }

    fn exact(&self, long: &str) -> Option<&Flag> {
        self.flags.iter().find(|flag| flag.info.long == long)
    }
}

//! Which stacks are shown once they are added up, and what makes a table's rows.

use argh::{ArgsInfo, FromArgs};
use calltree::table::Key;
use calltree::{FrameKind, Innermost, Names, Profile};

use crate::args::values;

/// The flags that `report` and `top` share.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Rows {
    /// a table's columns: comm, pid, tid, cpu, host, module, symbol, file, line (default: comm,module,symbol)
    #[argh(option, short = 's', arg_name = "KEYS", from_str_fn(sorting))]
    sort: Vec<Sorting>,
    /// order a table by total, not by self
    #[argh(switch)]
    children: bool,
    /// as in perf, and the default
    #[argh(switch, hidden_help)]
    pub no_children: bool,
    /// hide what has less than this share in total (default: 0 in a table, 0.5 in a tree)
    #[argh(option, arg_name = "PERCENT", from_str_fn(percent))]
    pub threshold: Option<f64>,
    /// only stacks that pass through these functions; * matches anything
    #[argh(option, short = 'S', arg_name = "NAMES")]
    pub symbol: Vec<String>,
    /// only samples taken in these modules, by path or file name
    #[argh(option, arg_name = "NAMES")]
    dsos: Vec<String>,
    /// leave out samples taken in the kernel
    #[argh(switch, short = 'K')]
    hide_kernel_symbols: bool,
    /// leave out samples taken in user space
    #[argh(switch)]
    hide_user_symbols: bool,
    /// leave out samples taken in code without a name
    #[argh(switch)]
    hide_unresolved: bool,
    /// keep only the N innermost frames of each stack
    #[argh(option, arg_name = "N", from_str_fn(values::positive))]
    max_stack: Option<usize>,
}

#[derive(Debug, Default)]
struct Sorting {
    keys: Vec<Key>,
    by_total: bool,
}

impl Rows {
    pub fn keys(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for key in self.sort.iter().flat_map(|sorting| &sorting.keys) {
            if !keys.contains(key) {
                keys.push(*key);
            }
        }
        keys
    }

    pub fn by_total(&self) -> bool {
        self.children || self.sort.first().is_some_and(|it| it.by_total)
    }

    /// Whether a column comes from debug info.
    pub fn needs_lines(&self) -> bool {
        self.keys()
            .iter()
            .any(|key| matches!(key, Key::Line | Key::File))
    }

    pub fn innermost(&self) -> Innermost {
        let hidden = [
            self.hide_kernel_symbols.then_some(FrameKind::Kernel),
            self.hide_user_symbols.then_some(FrameKind::User),
        ];
        Innermost {
            modules: module_list(&self.dsos),
            symbols: None,
            hidden: hidden.into_iter().flatten().collect(),
            needs_name: self.hide_unresolved,
        }
    }

    /// Applies the filters. With `cuts`, each stack then ends at a function that `--symbol` names.
    pub fn narrow(&self, profile: &mut Profile, cuts: bool) {
        profile.retain_innermost(&self.innermost());
        let names = Names::parse(&self.symbol);
        match cuts {
            _ if self.symbol.is_empty() => {}
            true => profile.cut_stacks_at(|frame| names.matches(frame)),
            false => profile.retain_stacks(|frame| names.matches(frame)),
        }
        if let Some(depth) = self.max_stack {
            profile.limit_depth(depth);
        }
    }
}

/// The items of each `--dsos`.
pub fn module_list(lists: &[String]) -> Vec<String> {
    let items = lists.iter().flat_map(|list| list.split(','));
    items.map(|item| item.trim().into()).collect()
}

fn sorting(list: &str) -> Result<Sorting, String> {
    let list = list.to_lowercase();
    let mut sorting = Sorting::default();
    // perf adds a list that starts with a plus to the default.
    if list.starts_with('+') {
        sorting.keys = vec![Key::Comm, Key::Module, Key::Symbol];
    }
    let names = list.split([',', ' ', '+']).filter(|name| !name.is_empty());
    for (index, name) in names.enumerate() {
        sorting.keys.push(match name {
            // Every table has these columns.
            "overhead" | "overhead_children" | "period" | "sample" | "samples" | "self"
            | "total" => {
                sorting.by_total |= index == 0 && matches!(name, "overhead_children" | "total");
                continue;
            }
            "dso" => Key::Module,
            "sym" | "function" => Key::Symbol,
            "srcline" => Key::Line,
            "srcfile" => Key::File,
            "tgid" => Key::Pid,
            name => Key::ALL
                .into_iter()
                .find(|key| key.as_str() == name)
                .ok_or_else(|| {
                    let names = Key::ALL.map(Key::as_str);
                    match spelling::misspelt(name, names) {
                        Some(nearest) => format!("unknown key `{name}`; did you mean `{nearest}`?"),
                        None => format!("unknown key `{name}`; the keys are {}", names.join(", ")),
                    }
                })?,
        });
    }
    Ok(sorting)
}

pub fn percent(text: &str) -> Result<f64, String> {
    let value = text.trim().trim_end_matches('%').trim_end().parse().ok();
    value
        .filter(|value| (0.0..=100.0).contains(value))
        .ok_or_else(|| "write a percentage from 0 to 100, such as 0.5".into())
}

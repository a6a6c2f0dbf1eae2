//! The order of each event's rows.

use std::cmp::Ordering;
use std::collections::HashMap;

use crate::{CountSettings, Error, Row};

/// What to order rows by. Counts descend, and the others ascend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum SortKey {
    Count,
    /// A thread's count over all CPUs.
    CountPerThread,
    Cpu,
    Pid,
    Tid,
    Comm,
}

const NAMES: [(&str, SortKey); 6] = [
    ("count", SortKey::Count),
    ("count_per_thread", SortKey::CountPerThread),
    ("cpu", SortKey::Cpu),
    ("pid", SortKey::Pid),
    ("tid", SortKey::Tid),
    ("comm", SortKey::Comm),
];

impl SortKey {
    pub(crate) const DEFAULT: [Self; 4] = [Self::CountPerThread, Self::Tid, Self::Cpu, Self::Count];

    /// Parses a list such as `comm,count`.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, Error> {
        let parse = |typed: &str| {
            let name = typed.to_lowercase().replace('-', "_");
            let found = NAMES.iter().find(|(known, _)| *known == name);
            found.map(|&(_, key)| key).ok_or_else(|| {
                let names = NAMES.map(|(name, _)| name);
                let hint =
                    spelling::nearest(&name, names).map(|it| format!(" did you mean `{it}`?"));
                let hint = hint.unwrap_or_default();
                let names = names.join(", ");
                Error::SortKey(format!(
                    "unknown sort key `{typed}`;{hint} the keys are {names}"
                ))
            })
        };
        let names = list.split(',').map(str::trim);
        names.filter(|name| !name.is_empty()).map(parse).collect()
    }
}

pub(crate) fn sort(rows: &mut [Row], settings: &CountSettings) {
    let event = |row: &Row| (row.is_generated, row.event);
    let mut per_thread = HashMap::new();
    for row in rows.iter() {
        let sum: &mut u64 = per_thread.entry((event(row), row.thread())).or_default();
        *sum = sum.saturating_add(row.count().unwrap_or(0));
    }
    // A key that does not apply is the same for all rows, and so has no effect.
    let compare = |key, left: &Row, right: &Row| match key {
        SortKey::Count => right.count().ok().cmp(&left.count().ok()),
        SortKey::CountPerThread => {
            let sum = |row: &Row| per_thread[&(event(row), row.thread())];
            sum(right).cmp(&sum(left))
        }
        SortKey::Cpu => left.cpu.cmp(&right.cpu),
        SortKey::Pid => left
            .thread()
            .map(|it| it.pid)
            .cmp(&right.thread().map(|it| it.pid)),
        SortKey::Tid => left
            .thread()
            .map(|it| it.tid)
            .cmp(&right.thread().map(|it| it.tid)),
        SortKey::Comm => {
            let [left, right] = [left, right].map(|row| row.task.as_ref().map(|it| &it.comm));
            left.cmp(&right)
        }
    };
    rows.sort_by(|left, right| {
        let place = |row: &Row| (event(row), row.task.is_none());
        let by_keys = settings.sort.iter().map(|&key| compare(key, left, right));
        let mut orders = [place(left).cmp(&place(right))].into_iter().chain(by_keys);
        orders
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    });
}

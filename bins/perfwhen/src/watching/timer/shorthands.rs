//! perf-prof's filter flags. Each adds a clause to the condition, so that no tick is ever dropped
//! and no two intervals merge.

use argh::{ArgsInfo, FromArgs};

use crate::args::values;
use crate::exit::{Failure, Result};

/// Flags that stand for parts of a condition.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Shorthands {
    /// only ticks in the kernel: in_kernel
    #[argh(switch)]
    exclude_user: bool,
    /// only ticks in user space: !in_kernel
    #[argh(switch)]
    exclude_kernel: bool,
    /// only ticks outside virtual machines: !in_guest
    #[argh(switch)]
    exclude_guest: bool,
    /// only ticks inside virtual machines: in_guest
    #[argh(switch, short = 'G')]
    exclude_host: bool,
    /// only ticks of other processes: pid != PID
    #[argh(option, arg_name = "PID")]
    exclude_pid: Vec<u32>,
    /// only ticks at which need_resched is 1, or 0
    #[argh(option, arg_name = "[0|1]", from_str_fn(values::toggle))]
    tif_need_resched: Option<bool>,
    /// only ticks with nr_running >= N
    #[argh(option, arg_name = "N")]
    nr_running_min: Option<u32>,
    /// only ticks with nr_running <= N
    #[argh(option, arg_name = "N")]
    nr_running_max: Option<u32>,
    /// only tasks with this policy: 0 normal, 1 FIFO, 2 RR, 3 batch, 5 idle, 6 deadline
    #[argh(option, arg_name = "N")]
    sched_policy: Option<u32>,
    /// only tasks with these kernel priorities, such as 0-99,120
    #[argh(option, arg_name = "LIST", from_str_fn(priorities))]
    prio: Option<String>,
    /// accepted with 0, which every tick satisfies
    #[argh(option, arg_name = "[0|1]", from_str_fn(values::toggle))]
    irqs_disabled: Option<bool>,
}

impl Shorthands {
    /// The clauses that must all hold.
    pub fn clauses(&self) -> Result<Vec<String>> {
        self.check()?;
        let switches = [
            (self.exclude_user, "in_kernel"),
            (self.exclude_kernel, "!in_kernel"),
            (self.exclude_guest, "!in_guest"),
            (self.exclude_host, "in_guest"),
        ];
        let mut clauses: Vec<String> = switches
            .iter()
            .filter(|it| it.0)
            .map(|it| it.1.into())
            .collect();
        let comparisons = [
            ("need_resched ==", self.tif_need_resched.map(u32::from)),
            ("nr_running >=", self.nr_running_min),
            ("nr_running <=", self.nr_running_max),
            ("policy ==", self.sched_policy),
        ];
        let comparisons = comparisons
            .into_iter()
            .chain(self.exclude_pid.iter().map(|pid| ("pid !=", Some(*pid))));
        clauses.extend(comparisons.filter_map(|(test, value)| Some(format!("{test} {}", value?))));
        clauses.extend(self.prio.clone());
        Ok(clauses)
    }

    /// Refuses what could never match.
    fn check(&self) -> Result<()> {
        let impossible = [
            (
                self.irqs_disabled == Some(true),
                "--irqs_disabled could never match, since a tick arrives only with interrupts on; \
                 `perfwhen irq-off` finds the stretches in which they were off",
            ),
            (
                self.exclude_user && self.exclude_kernel,
                "--exclude-user and --exclude-kernel together leave no tick",
            ),
            (
                self.exclude_guest && self.exclude_host,
                "--exclude-guest and --exclude-host together leave no tick",
            ),
            (
                self.nr_running_min
                    .zip(self.nr_running_max)
                    .is_some_and(|(min, max)| min > max),
                "--nr_running_min is above --nr_running_max",
            ),
            (
                self.exclude_pid.len() > condexpr::MAX_OPERATORS,
                "--exclude_pid is given too many times",
            ),
        ];
        impossible
            .iter()
            .find(|it| it.0)
            .map_or(Ok(()), |it| Err(Failure::usage(it.1)))
    }
}

/// The clause for a list such as `0-99,120`.
fn priorities(list: &str) -> std::result::Result<String, String> {
    const LOWEST: u8 = 139;
    let clause = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last): (u8, u8) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last && last <= LOWEST).then(|| format!("prio >= {first} && prio <= {last}"))
    };
    let clauses: Option<Vec<_>> = list.split(',').map(clause).collect();
    let advice = || format!("write priorities from 0 to {LOWEST}, as in 0-99,120");
    clauses
        .map(|clauses| clauses.join(" || "))
        .ok_or_else(advice)
}

//! The flags of perf 6.1 that are not ours under the same spelling, and a few later ones.

use super::Habit::{Holds, Is, Refused, Sets};
use super::{Habit, Habits};

const NEEDLESS: Habit = Refused("it is not needed here, so leave it out");
const ONLY_PERF: Habit = Refused("use perf for that");
/// For a way of reading, since perf reads our recordings.
const PERF_READS: Habit = Refused("use perf for that, which reads our recordings too");
const LAYOUT: Habit = Refused("for another layout, read --json");
const BRANCHES: Habit = Refused("`perfwhen script -F +brstack` prints the recorded branches");
const ANNOTATION: Habit =
    Refused("there is no disassembly; `perfwhen report --sort line` shows the hot lines");
pub const NO_SCRIPTS: &str = "pipe `perfwhen script --json` into a program of your own";

/// What report, script, diff, sched and top share.
pub const READING: Habits = &[
    (
        "-f --force --demangle --demangle-kernel --full-source-path --ignore-vmlinux --modules",
        Holds,
    ),
    ("--no-demangle", Refused("names are always demangled")),
    (
        "-k --vmlinux",
        Refused("give the kernel's symbols with --kallsyms, and its files with --symfs"),
    ),
    (
        "-D --dump-raw-trace --dump-unsorted-raw-trace",
        Refused("`perfwhen script --json` prints every sample's fields"),
    ),
    (
        "--switch-on --switch-off --show-on-off-events",
        Refused("choose a span of a recording with --time"),
    ),
    ("--itrace --stitch-lbr --raw-trace --max-stack", PERF_READS),
];

/// What report, diff and top share.
pub const TABLES: Habits = &[
    (
        "--stdio -n --show-nr-samples --show-total-period --skip-empty --stdio-color",
        Holds,
    ),
    ("--fields=", Is("--sort")),
    (
        "--hierarchy",
        Refused("--sort chooses what makes a row, and `perfwhen report --callees` shows a tree"),
    ),
    (
        "--group --group-sort-idx",
        Refused("each event gets a table of its own, so leave it out"),
    ),
    (
        "--percentage",
        Refused("percentages are always of what the filters keep"),
    ),
    ("-w --column-widths --field-separator --pretty", LAYOUT),
    (
        "-M --disassembler-style --asm-raw --source --objdump --prefix --prefix-strip --percent-type --sym-annotate",
        ANNOTATION,
    ),
    (
        "--ignore-callees",
        Refused("`perfwhen report --callers -S FUNCTION` gathers the stacks at a function"),
    ),
];

pub const REPORT: Habits = &[
    ("-c=", Is("--comm")),
    ("-d=", Is("--dsos")),
    ("-F=", Is("--sort")),
    ("-G --inverted", Is("--callees")),
    ("-I --show-info", Is("--header")),
    ("-T --threads", Sets("--sort", "pid,tid,comm")),
    ("-U", Is("--hide-unresolved")),
    ("--symbol-filter=", Sets("--symbol", "*{}*")),
    ("-m", Holds),
    (
        "--tui --gtk --stdio2",
        Refused("-o flame.html writes a page to explore, and `perfwhen top` is a live view"),
    ),
    (
        "--stats --stat",
        Refused("`perfwhen info` counts the samples and what was lost"),
    ),
    (
        "--tasks",
        Refused("--sort pid,tid,comm lists the tasks that have samples"),
    ),
    (
        "--mmaps",
        Refused("`perfwhen info -v` lists the files and their build ids"),
    ),
    (
        "--parent -x --exclude-other",
        Refused("-S NAMES keeps the stacks that pass through functions"),
    ),
    (
        "--show-cpu-utilization",
        Refused("--sort module tells the kernel's share from the rest"),
    ),
    ("--socket-filter", Refused("name the socket's CPUs with -C")),
    ("--time-quantum --ns", Refused("choose a span with --time")),
    ("--samples", Refused("`perfwhen script` prints the samples")),
    (
        "-b --branch-stack --branch-history --total-cycles",
        BRANCHES,
    ),
    ("--no-branch-stack", Holds),
    ("--mem-mode --show-ref-call-graph", PERF_READS),
    ("--disable-order", NEEDLESS),
];

pub const DIFF: Habits = &[
    ("-C=", Is("--comm")),
    (
        "-c --compute -F --formula",
        Refused("a change is always the difference of the shares; --json has both weights"),
    ),
    ("-p --period", Refused("--json has both sides' weights")),
    (
        "-o --order",
        Refused("the largest change comes first; --output FILE names a file"),
    ),
    (
        "-b --baseline-only",
        Refused("a function that the baseline lacks shows a base of 0.00%"),
    ),
    ("-t", LAYOUT),
    ("--cycles-hist --stream", PERF_READS),
];

pub const SCRIPT: Habits = &[
    ("-c=", Is("--comm")),
    ("-I --show-info", Is("--header")),
    ("--inline --show-kernel-path", Holds),
    (
        "-s --script -g --gen-script -l --list --dlfilter --dlarg --list-dlfilters",
        Refused(NO_SCRIPTS),
    ),
    (
        "-a --all-cpus",
        Refused("record first, with `perfwhen record -a`"),
    ),
    (
        "--per-event-dump",
        Refused("choose an event with -e, and its file with -o"),
    ),
    (
        "--show-lost-events",
        Refused("`perfwhen info` counts what was lost"),
    ),
    (
        "--show-switch-events",
        Refused("`perfwhen timeline` shows the switches"),
    ),
    (
        "--show-task-events --show-mmap-events --show-namespace-events --show-cgroup-events --show-bpf-events \
         --show-round-events --show-text-poke-events -L --Latency -d --debug-mode --addr-range --stop-bt \
         --call-trace --call-ret-trace --insn-trace --xed --graph-function --max-blocks \
         --guest-code --guestkallsyms --guestmodules --guestmount --guestvmlinux",
        PERF_READS,
    ),
];

pub const LATENCY: Habits = &[
    ("-s=", Is("--sort")),
    ("--CPU=", Is("--cpus")),
    ("-p --pids", Holds),
];

pub const TIMEHIST: Habits = &[
    ("--no-call-graph", Holds),
    (
        "-S --with-summary -w --wakeups -M --migrations -n --next -I --idle-hist -V --cpu-visual --state -g --call-graph",
        Refused(super::DRAW),
    ),
];

pub const STAT: Habits = &[
    ("-j --json-output", Is("--json")),
    ("-i", Is("--no-inherit")),
    ("--no-aggr", Is("--per-core")),
    ("--filter=", Is("--tp-filter")),
    ("--timeout=", Sets("--duration", "{}ms")),
    ("-B --big-num --scale", Holds),
    (
        "--no-big-num --no-csv-summary",
        Refused("-x, and --json write plain numbers"),
    ),
    ("--no-scale", Refused("-v shows the unscaled counts too")),
    ("-g", Refused("give --group EVENTS, or -e '{a,b}'")),
    (
        "--append --log-fd",
        Refused("counts go to standard output, so redirect it, as with >> FILE"),
    ),
    (
        "--pre --post -S --sync",
        Refused("run that from a shell loop around `perfwhen stat`"),
    ),
    (
        "--table",
        Refused("-r N gives the mean and the spread of the runs"),
    ),
    (
        "--summary",
        Refused("--interval TIME reports the totals so far"),
    ),
    (
        "--interval-clear",
        Refused("`perfwhen top` is a view that redraws"),
    ),
    (
        "--per-socket --per-die --per-node --per-cache --per-cluster --percore-show-thread",
        Refused("-A gives a row for each CPU, and -C chooses CPUs"),
    ),
    (
        "--for-each-cgroup",
        Refused("run it once for each, with --cgroup"),
    ),
    (
        "--control",
        Refused("-D delays the start, and `perfwhen record --control` pauses a recording"),
    ),
    (
        "--cputype --hybrid-merge --no-merge",
        Refused("name the PMU, as in -e cpu_core/cycles/"),
    ),
    (
        "-M --metrics --metric-only --metric-no-group --metric-no-merge --topdown --td-level -T --transaction --smi-cost --iostat",
        Refused("there are no vendor metrics; -d adds the caches' miss rates"),
    ),
    (
        "-b --bpf-prog --bpf-counters --bpf-attr-map --pfm-events",
        ONLY_PERF,
    ),
];

/// What record and top share.
pub const SAMPLING: Habits = &[
    ("-i", Is("--no-inherit")),
    ("--user-callchains", Is("--no-kernel-callchain")),
    ("--kernel-callchains", Is("--no-user-callchain")),
    ("--no-bpf-event", Holds),
    ("--group", Refused("write a group as -e '{a,b}'")),
    ("-r --realtime", Refused("start perfwhen under chrt")),
    ("--all-cgroups", Refused("choose one with --cgroup")),
    ("--num-thread-synthesize --proc-map-timeout", NEEDLESS),
    ("--namespaces --pfm-events", ONLY_PERF),
];

pub const RECORD: Habits = &[
    // Each sample has its thread, time, CPU, period and payload, and the file has the names.
    (
        "-s --stat -P -R --raw-samples -T --timestamp --sample-cpu --sample-identifier \
         -B --no-buildid -N --no-buildid-cache --buildid-mmap",
        Holds,
    ),
    (
        "-n --no-samples --running-time",
        Refused("`perfwhen stat` counts without samples"),
    ),
    (
        "--overwrite -S --snapshot --switch-output --switch-output-event --switch-max-files --tail-synthesize",
        Refused("`perfwhen why --snapshot DIR` keeps the moments around each stall"),
    ),
    (
        "--timestamp-filename",
        Refused("name the file, as in -o perf.data.$(date +%s)"),
    ),
    (
        "--timestamp-boundary",
        Refused("`perfwhen info` gives the times of the first and last sample"),
    ),
    ("--debuginfod", Refused("set DEBUGINFOD_URLS")),
    (
        "--vmlinux --kcore",
        Refused("the recording holds the kernel's names; --kallsyms gives others"),
    ),
    ("--dry-run", Refused("record `-- true` to try the options")),
    (
        "--strict-freq",
        Refused("a rate above the kernel's limit is lowered, with a warning"),
    ),
    (
        "--per-thread",
        Refused("--no-inherit leaves out the threads that start later"),
    ),
    (
        "--affinity --aio --threads --mmap-flush --no-buffering --synth --buildid-all",
        NEEDLESS,
    ),
    (
        "-W --weight -I --intr-regs --user-regs --phys-data --data-page-size --code-page-size --transaction \
         --aux-sample --clang-opt --clang-path",
        ONLY_PERF,
    ),
];

pub const TOP: Habits = &[
    ("-U", Is("--hide-user-symbols")),
    ("--tui --no-inline", Holds),
    (
        "-f --count-filter",
        Refused("--threshold PERCENT hides the small rows"),
    ),
    (
        "-b --branch-any -j --branch-filter",
        Refused("record branches with `perfwhen record -b`"),
    ),
    ("-D --dump-symtab", ONLY_PERF),
    ("--overwrite", NEEDLESS),
];

pub const LIST: Habits = &[
    ("-j", Is("--json")),
    ("--no-desc", Holds),
    (
        "-d --desc --long-desc --details --deprecated --debug",
        Refused("events have no descriptions here; --fields shows a tracepoint's fields"),
    ),
    (
        "--cputype --unit",
        Refused("give a glob, as in 'cpu_core/*'"),
    ),
    ("--raw-dump", LAYOUT),
];

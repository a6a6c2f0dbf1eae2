//! The programs of a named span during a run, and what user space adds to their work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ebpf::btf::Btf;
use ebpf::{Builder, Host, Link, Program, ProgramType};
use session::Target;

use super::attach::{Attachment, Point};
use super::details::{FieldValue, SpanDetails};
use super::fields::FieldKind;
use super::function::{ExitKind, UserFunction};
use super::maps::{Details, Fields, NamedMaps};
use super::pair::Pair;
use super::returns::{ReturnProbes, ReturnSites};
use super::rows::{MOST_KEY_VALUES, Rows};
use super::timing::NamedPlan;
use super::{Kind, NamedSpan, kernel_function, syscall};
use crate::explain::{Explainer, Witness};
use crate::kernel::hook::Plan;
use crate::kernel::state::{LongSpan, Surveyed, ending, span_kind};
use crate::{ANNOUNCE_AFTER, Error, Histogram, Stall, StallSummary};

/// How often the keyed spans are looked through.
const LOOK_EVERY_NS: u64 = 200_000_000;
/// Further starts without an end are only counted: in one look, and while this many are open.
const MOST_ANNOUNCED_AT_ONCE: usize = 16;
const MOST_ANNOUNCED: usize = 128;

/// A program, and where it is to run.
#[derive(Debug)]
struct Placed {
    point: Point,
    program: Program,
    /// Whether it concerns processes beyond the target.
    is_everywhere: bool,
}

#[derive(Debug)]
pub(crate) struct NamedSpans {
    span: Arc<NamedSpan>,
    maps: NamedMaps,
    /// Those on a thread's exit must run before the scheduler's, which forget the thread.
    on_tracepoints: Vec<Program>,
    /// Those that end spans come first.
    placed: Vec<Placed>,
    links: Vec<Link>,
    attachments: Vec<Attachment>,
    returns: Option<ReturnProbes>,
    /// The start's fields of each announced span, by its thread and its start.
    announced: BTreeMap<(u64, u64), Option<Fields>>,
    looked_ns: u64,
    left_open: u64,
}

type Emit<'f> = &'f dyn Fn(&mut Builder<'_>, NamedPlan<'_>);

impl NamedSpans {
    /// Loads the programs, and attaches none.
    pub fn load(span: Arc<NamedSpan>, plan: Plan<'_>, btf: &Btf) -> Result<Self, Error> {
        let (rows, has_keys, has_details) = match &span.0 {
            Kind::Function(function) => (1, function.is_go, false),
            Kind::KernelFunction(_) => (1, false, false),
            Kind::Syscalls(syscalls) => (syscalls.0.len(), false, true),
            Kind::Pair(pair) if pair.first_key().is_some() => (MOST_KEY_VALUES + 1, true, true),
            Kind::Pair(_) => (1, false, true),
        };
        let maps = NamedMaps::new(
            Rows::new(rows, plan.maps.cpus.entries())?,
            has_keys,
            has_details,
        )?;
        let load = |name: &str, kind: ProgramType, emit: Emit<'_>| {
            let mut code = Builder::with_btf(Host::Kernel, btf);
            emit(&mut code, NamedPlan { plan, maps: &maps });
            Program::load(&format!("why_{name}"), kind, &code.finish()?)
        };
        let on = |tracepoint: &str, emit: Emit<'_>| {
            load(
                "span",
                ProgramType::typed_tracepoint(btf, tracepoint)?,
                emit,
            )
        };
        let mut placed = Vec::new();
        let mut place = |point: Point, is_everywhere, emit: Emit<'_>| {
            if !point.is_empty() {
                placed.push(Placed {
                    program: load("span", point.program_type(), emit)?,
                    point,
                    is_everywhere,
                });
            }
            Ok::<_, Error>(())
        };
        let mut on_syscalls = Vec::new();
        let mut returns = None;
        match &span.0 {
            Kind::Function(function) => {
                let sites = ReturnSites::new()?;
                let unwinding = &function.unwinding;
                for (kind, name, at) in [
                    (ExitKind::Landing, "landing", &unwinding.landings),
                    (ExitKind::GoPanic, "panic", &unwinding.go_panics),
                ] {
                    place(Point::at_sites(name, at), false, &|code, named| {
                        function.emit_exit(code, named, &sites, kind)
                    })?;
                }
                let entries = Point::at_sites(&function.name, &function.entries);
                place(entries, false, &|code, named| {
                    function.emit_entry(code, named, &sites)
                })?;
                let at_exit = |kind| {
                    load("span", ProgramType::Probe, &|code, named| {
                        function.emit_exit(code, named, &sites, kind)
                    })
                };
                let programs = [at_exit(ExitKind::Return)?, at_exit(ExitKind::ReturnSite)?];
                returns = Some(ReturnProbes::new(function, sites, programs));
            }
            Kind::KernelFunction(function) => {
                place(function.point(true), true, &kernel_function::emit_return)?;
                place(function.point(false), true, &kernel_function::emit_entry)?;
            }
            Kind::Syscalls(syscalls) => {
                let selection = syscalls.selection()?;
                on_syscalls = vec![
                    on("sys_exit", &|code, named| {
                        syscall::emit_exit(code, named, &selection)
                    })?,
                    on("sys_enter", &|code, named| {
                        syscall::emit_enter(code, named, &selection)
                    })?,
                ];
            }
            Kind::Pair(pair) => {
                for (index, endpoint) in pair.endpoints.iter().enumerate() {
                    let point = &endpoint.point;
                    if !pair.endpoints[..index]
                        .iter()
                        .any(|it| it.point.is_same(point))
                    {
                        let is_everywhere = has_keys && !endpoint.is_start;
                        place(point.clone(), is_everywhere, &|code, named| {
                            pair.emit(code, named, point)
                        })?;
                    }
                }
            }
        }
        let at_exit = on("sched_process_exit", &|code, named| {
            named.thread_is_over(code, None, |code, hit, open| hit.abandon(code, open))
        })?;
        let at_exec = on("sched_process_exec", &|code, named| {
            let old_tid = code.argument(1) & u32::MAX;
            named.thread_is_over(code, Some(old_tid), |code, hit, open| match span.0 {
                Kind::Syscalls(_) => syscall::emit_exec(code, hit, open),
                _ => hit.abandon(code, open),
            })
        })?;
        Ok(Self {
            span,
            maps,
            on_tracepoints: [at_exit, at_exec].into_iter().chain(on_syscalls).collect(),
            placed,
            links: Vec::new(),
            attachments: Vec::new(),
            returns,
            announced: BTreeMap::new(),
            looked_ns: 0,
            left_open: 0,
        })
    }

    /// Call it before the scheduler's programs are attached. Until then no thread is a target, so
    /// no span begins whose end has no probe.
    pub fn attach(&mut self, target: &Target) -> Result<(), Error> {
        for program in &self.on_tracepoints {
            self.links.push(program.attach()?);
        }
        if let Some(returns) = &mut self.returns {
            returns.attach(target)?;
        }
        for placed in &self.placed {
            let attached = placed.point.attach(
                &placed.program,
                Some(target).filter(|_| !placed.is_everywhere),
            );
            let attached = attached.map_err(|error| match (&self.span.0, error) {
                (Kind::KernelFunction(function), Error::Session(error)) => Error::bad_span(
                    &function.name,
                    format!("it is a kernel function, and {error}"),
                ),
                (_, error) => error,
            })?;
            self.attachments.push(attached);
        }
        Ok(())
    }

    /// Does what the programs have asked for. Returns the keyed spans that are due to be announced.
    pub fn update(&mut self, target: &Target) -> Result<Vec<LongSpan>, Error> {
        if let Some(returns) = &mut self.returns {
            returns.update(target)?;
        }
        let now_ns = ksym::now_ns();
        let mut due = Vec::new();
        if now_ns < self.looked_ns + LOOK_EVERY_NS {
            return Ok(due);
        }
        self.looked_ns = now_ns;
        let table = &self.maps.table;
        let is_old =
            |&(_, start_ns): &(usize, u64)| start_ns + (ANNOUNCE_AFTER.as_nanos() as u64) < now_ns;
        for (index, start_ns) in table.open_spans().filter(is_old) {
            if due.len() == MOST_ANNOUNCED_AT_ONCE || self.announced.len() >= MOST_ANNOUNCED {
                break;
            }
            let slot = table.read(index);
            let span = slot.long.span;
            let is_due = span.is_announced == 0 && now_ns - start_ns > span.threshold_ns;
            if is_due && table.mark_announced(index, start_ns) {
                self.announced
                    .insert((slot.long.subject.host_tid, start_ns), Some(slot.fields));
                due.push(as_of(slot.long, now_ns, ending::OPEN));
            }
        }
        Ok(due)
    }

    /// Removes the probes, while `open_on_threads` announced spans are still open there. Returns the
    /// announced keyed spans that are.
    pub fn stop(&mut self, open_on_threads: usize) -> Vec<LongSpan> {
        let table = &self.maps.table;
        let now_ns = ksym::now_ns();
        let open: Vec<_> = table
            .open_spans()
            .map(|(index, _)| table.read(index).long)
            .collect();
        self.left_open = (open.len() + open_on_threads) as u64;
        // Those that begin spans go first.
        while self.attachments.pop().is_some() {}
        self.returns = None;
        while self.links.pop().is_some() {}
        let announced = open.into_iter().filter(|long| long.span.is_announced != 0);
        announced
            .map(|long| as_of(long, now_ns, ending::UNFINISHED))
            .collect()
    }

    /// Explains a long span, unless it turns out to have ended unseen.
    pub fn explain(
        &mut self,
        explainer: &mut Explainer<'_>,
        long: &LongSpan,
        now: Option<&Surveyed>,
        was_announced: bool,
    ) -> Option<Stall> {
        let named = long.span.named;
        let key = (long.subject.host_tid, long.span.start_ns);
        let is_open = now.is_some() || named.ending == ending::OPEN;
        let kept_fields = match (is_open, now) {
            (true, Some(_)) => *self
                .announced
                .entry(key)
                .or_insert(self.maps.started.read(key.0)),
            (true, None) => self.announced.get(&key).copied().flatten(),
            (false, _) => self.announced.remove(&key).flatten(),
        };
        let may_have_ended = |surveyed: &Surveyed| {
            let returns = self.returns.as_ref().filter(|_| !was_announced);
            returns.is_some_and(|it| {
                key.1 < it.last_learnt_ns() || !UserFunction::is_running(surveyed)
            })
        };
        if named.ending == ending::UNFINISHED && !was_announced || now.is_some_and(may_have_ended) {
            return None;
        }
        let has_ended = !is_open && named.ending == ending::ENDED;
        let details = self.maps.details(named.details).filter(|_| has_ended);
        let mut witness = Witness::Nobody;
        let described = match &self.span.0 {
            Kind::Function(function) => {
                witness = Witness::InFunction(&function.name);
                SpanDetails::Function(function.name.clone())
            }
            Kind::KernelFunction(function) => SpanDetails::Function(function.name.clone()),
            Kind::Syscalls(syscalls) => {
                let syscall = syscalls.0.get(named.row as usize)?;
                SpanDetails::Syscall(match has_ended {
                    true => syscall.ended(details),
                    false => syscall.open(long.subject.tid),
                })
            }
            Kind::Pair(pair) => {
                let start = pair.endpoints.get(named.start_event as usize)?;
                let start_fields = details.map(|it| it.start).or(kept_fields);
                let start = start.decode(start_fields.as_ref());
                witness = witness_of(pair, long, details.as_ref(), &start.fields);
                let end = |it: Details| {
                    Some(
                        pair.endpoints
                            .get(it.end_event as usize)?
                            .decode(Some(&it.end)),
                    )
                };
                let end = details.and_then(end);
                SpanDetails::Events { start, end }
            }
        };
        let mut stall = match long.span.kind {
            span_kind::KEYED => explainer.explain_keyed(long, witness)?,
            _ => explainer.explain(long, now, true)?,
        };
        stall.is_open = is_open;
        stall.is_cut_short = named.ending == ending::UNFINISHED;
        stall.span = Some(Arc::new(described));
        Some(stall)
    }

    /// Puts the kernel's counts of all spans into `summary`.
    pub fn add_to(&self, summary: &mut StallSummary) {
        let rows = self.maps.rows.read();
        summary.lengths = Histogram::default();
        rows.iter().for_each(|row| summary.lengths.merge(row));
        summary.is_of_named_spans = true;
        summary.unfinished = self.left_open + self.maps.counts.shared(0).unfinished.load(Relaxed);
        let (labels, rows): (Vec<String>, _) = match &self.span.0 {
            Kind::Syscalls(syscalls) => {
                summary.grouped_by = Some("syscall".into());
                (
                    syscalls
                        .0
                        .iter()
                        .map(|it| it.number.name().into())
                        .collect(),
                    &rows[..],
                )
            }
            Kind::Pair(pair) if pair.first_key().is_some() => {
                let key = pair.first_key().into_iter().cycle();
                summary.grouped_by = pair.first_key().map(|key| key.name.clone());
                let labels = self.maps.rows.key_labels().into_iter().zip(key);
                (
                    labels
                        .map(|(words, key)| key.decode(&words).to_string())
                        .collect(),
                    &rows[1..],
                )
            }
            _ => return,
        };
        for (label, row) in labels
            .into_iter()
            .zip(rows)
            .filter(|(_, row)| row.count() > 0)
        {
            summary.groups.entry(label).or_default().merge(row);
        }
    }
}

/// A keyed span that has not ended, as it stands at `now_ns`.
fn as_of(mut long: LongSpan, now_ns: u64, ending: u64) -> LongSpan {
    long.end_ns = now_ns;
    long.span.named.ending = ending;
    long
}

/// Whose time says why a keyed span took so long.
fn witness_of<'a>(
    pair: &Pair,
    long: &LongSpan,
    details: Option<&Details>,
    start_fields: &[(Arc<str>, FieldValue)],
) -> Witness<'a> {
    let start = &pair.endpoints[long.span.named.start_event as usize];
    let end = details.and_then(|it| Some((pair.endpoints.get(it.end_event as usize)?, it.ender)));
    let task_key = match &start.keys[..] {
        [key] if key.kind == FieldKind::Task => Some(key),
        _ => None,
    };
    let value = task_key.map(|key| start_fields.iter().find(|(name, _)| *name == key.name));
    match (end, value) {
        _ if start.is_storage => Witness::Storage,
        (None, _) => Witness::Nobody,
        (_, Some(Some((_, FieldValue::Signed(host_tid))))) => {
            Witness::Keyed(host_tid.cast_unsigned())
        }
        (Some((end, ender)), _) if end.is_threads_own => Witness::Ender(ender),
        _ => Witness::Waiter,
    }
}

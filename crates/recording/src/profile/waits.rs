//! Off-CPU time from `sched_switch`: a thread waits from its own sample until it is switched in.

use std::ops::RangeInclusive;
use std::sync::Arc;

use calltree::waits::WaitTotals;
use ksym::Stack;
use perfring::{Record, SampleType};
use rustc_hash::FxHashMap;
use tracefs::{Abi, Field};

use crate::{Filter, Item, RecordedEvent, Recording, Sample};
use resolve::{OpenWaits, Resolver};

/// The bits of `prev_state` that stand for a sleep. A preemption sets a higher one, or none.
const ASLEEP: u64 = 0xff;

/// Where a thread left its CPU.
pub(super) struct Wait {
    pub comm: Option<Arc<str>>,
    pub pid: Option<u32>,
    pub tid: u32,
    pub cpu: Option<u32>,
    pub stack: Stack,
    start_ns: u64,
    /// Since when it could have run.
    ready_ns: Option<u64>,
}

pub(super) struct Waits {
    /// The number of the event that waits are added to.
    pub event: usize,
    /// The index of `sched_switch` among the recording's events.
    switch: usize,
    /// `prev_pid` and `next_pid`. In a pid namespace, they differ from a sample's own ids.
    fields: Option<(Field, Field)>,
    /// `prev_state`.
    state: Option<Field>,
    /// The index of an event that reports wake-ups, and its `pid`.
    wake_up: Option<(usize, Field)>,
    /// When each sleeper was first woken, by the sample's tid.
    woken_ns: FxHashMap<u32, u64>,
    abi: Abi,
    filter: Filter,
    /// By the sample's tid.
    open: OpenWaits<Wait>,
    /// The sample's tid for each `prev_pid`.
    tids: FxHashMap<u32, u32>,
    /// How many waits had an end that was not recorded.
    unended: u64,
}

impl Waits {
    /// `None` if `recording` does not have every switch.
    pub fn new(recording: &Recording, event: usize, filter: Filter) -> Option<Self> {
        let events = recording.events();
        let is_switch = |event: &RecordedEvent| {
            let has_fields = event
                .attr
                .sample_type
                .contains(SampleType::TID | SampleType::TIME);
            event.name.split(':').any(|part| part == "sched_switch")
                && event.attr.sample_period == 1
                && has_fields
        };
        let switch = events.iter().position(is_switch)?;
        let field = |name| events[switch].format.as_ref()?.field(name).cloned();
        let wake_up = |name| {
            events.iter().enumerate().find_map(|(index, event)| {
                let format = event.format.as_ref().filter(|format| format.name == name)?;
                Some((index, format.field("pid")?.clone()))
            })
        };
        Some(Self {
            state: field("prev_state"),
            wake_up: wake_up("sched_wakeup").or_else(|| wake_up("sched_waking")),
            woken_ns: FxHashMap::default(),
            event,
            switch,
            fields: field("prev_pid").zip(field("next_pid")),
            abi: recording
                .header()
                .tracing
                .as_ref()
                .map_or(Abi::NATIVE, |tracing| tracing.abi),
            filter,
            open: OpenWaits::default(),
            tids: FxHashMap::default(),
            unended: 0,
        })
    }

    pub fn lacks_wake_ups(&self) -> bool {
        self.state.is_some() && self.wake_up.is_none()
    }

    /// Returns the wait that `item` ends, and the time.
    pub fn follow(&mut self, item: &Item<'_>, resolver: &mut Resolver) -> Option<(Wait, u64)> {
        let (tid, end_ns) = match item {
            Item::Sample(sample) if sample.event_index == self.switch => {
                self.open.note_switch(sample.data.cpu(), sample.time_ns);
                self.begin(sample, resolver);
                let (previous, next) = self.fields.as_ref()?;
                let read = |field: &Field| Some(field.integer(sample.payload, self.abi)? as u32);
                self.tids.extend(read(previous).zip(sample.data.tid()));
                (*self.tids.get(&read(next)?)?, sample.time_ns)
            }
            Item::Sample(sample) => {
                let (_, pid) = self
                    .wake_up
                    .as_ref()
                    .filter(|it| it.0 == sample.event_index)?;
                let tid = self
                    .tids
                    .get(&(pid.integer(sample.payload, self.abi)? as u32))?;
                self.woken_ns.entry(*tid).or_insert(sample.time_ns);
                return None;
            }
            Item::Record {
                record,
                id,
                time_ns,
                ..
            } => {
                self.open.note_loss(record, id.cpu, *time_ns);
                let is_in = matches!(record, Record::Switch(switch) if !switch.is_out);
                (id.tid.filter(|_| is_in)?, *time_ns)
            }
            _ => return None,
        };
        let (_, mut wait) = self.open.end(tid)?;
        wait.ready_ns = wait.ready_ns.or(self.woken_ns.remove(&tid));
        Some((wait, end_ns))
    }

    /// What lies in `span_ns` of a wait that is longer than `than_ns`, if anything does.
    pub fn measure(
        &self,
        wait: &Wait,
        end_ns: u64,
        span_ns: &RangeInclusive<u64>,
        than_ns: u64,
    ) -> Option<WaitTotals> {
        let since = |start_ns: u64| {
            self.open
                .observed_ns(start_ns.max(*span_ns.start())..end_ns.min(*span_ns.end()))
        };
        let totals = WaitTotals {
            count: 1,
            total_ns: since(wait.start_ns),
            run_queue_ns: self.state.as_ref().map(|_| wait.ready_ns.map_or(0, since)),
            max_ns: self.open.observed_ns(wait.start_ns..end_ns),
            max_start_ns: wait.start_ns,
            ..WaitTotals::default()
        };
        (totals.total_ns > 0 && totals.max_ns > than_ns).then_some(totals)
    }

    fn begin(&mut self, sample: &Sample<'_>, resolver: &mut Resolver) {
        // The idle tasks share 0, and a thread that has exited is -1.
        let Some(tid) = sample.data.tid().filter(|&tid| tid != 0 && tid != u32::MAX) else {
            return;
        };
        self.unended += u64::from(self.open.end(tid).is_some());
        let comm = sample.comm(resolver).cloned();
        let pid = sample.data.pid();
        let cpu = sample.data.cpu();
        if self.filter.admits_cpu(cpu)
            && self.filter.admits_task(pid, Some(tid))
            && self.filter.admits_comm(comm.as_deref())
        {
            self.woken_ns.remove(&tid);
            let state = self
                .state
                .as_ref()
                .and_then(|it| it.integer(sample.payload, self.abi));
            let is_ready = state.is_some_and(|state| state as u64 & ASLEEP == 0);
            let mut stack = Stack::default();
            resolver.stack(&sample.data, &mut stack);
            self.open.begin(
                tid,
                sample.time_ns,
                Wait {
                    comm,
                    pid,
                    tid,
                    cpu,
                    stack,
                    start_ns: sample.time_ns,
                    ready_ns: is_ready.then_some(sample.time_ns),
                },
            );
        }
    }

    /// What the sums leave out.
    pub fn shortfall(self) -> Option<String> {
        let unended = self.unended + self.open.iter().len() as u64;
        (unended > 0).then(|| format!("waits whose ends were not recorded are left out: {unended}"))
    }
}

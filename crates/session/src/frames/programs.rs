//! The programs that copy frames just before an event writes its own sample.

use std::collections::BTreeMap;
use std::error::Error;
use std::os::fd::AsFd;

use ebpf::btf::{Btf, Detail};
use ebpf::{
    Builder, Helper, Host, KernelStruct, Link, PerfEventArray, Program, ProgramSlot, ProgramType,
    Value,
};
use evspec::{CpuSet, EventSpec, Kind};
use interpreter::Interpreters;
use perfring::{Attr, Event, ReadFormat, Scope};

use crate::{RingKind, RingSet, stamped};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// What makes an event take a sample, which decides where its frames are copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SampleSource {
    /// `cpu-clock` or `task-clock`. The program runs as the timer expires. One on the event itself
    /// would make the kernel drop each sample that lands in another tool's BPF program.
    Timer,
    /// The overflow of a hardware or software counter.
    Counter,
    /// A tracepoint.
    Tracepoint,
    /// A kprobe or a uprobe.
    Probe,
}

impl SampleSource {
    /// The source of `event`'s samples.
    pub fn of(event: &EventSpec) -> Self {
        match event.kind {
            Kind::Tracepoint => Self::Tracepoint,
            Kind::Probe => Self::Probe,
            _ if event.is_clock() => Self::Timer,
            _ => Self::Counter,
        }
    }
}

#[derive(Debug)]
pub(super) struct Programs {
    /// Those that are yet to be loaded.
    wanted: Vec<SampleSource>,
    /// Counters get a small program at once, which hands over to the real one later.
    stand_in: Option<(ProgramSlot, Program)>,
    loaded: Option<Loaded>,
}

#[derive(Debug)]
struct Loaded {
    outputs: PerfEventArray,
    /// By CPU, each with how many of its lost records have been allowed for.
    events: BTreeMap<u32, (Event, u64)>,
    programs: BTreeMap<SampleSource, Program>,
    timers: Option<Link>,
}

impl Programs {
    pub fn new(sources: &[SampleSource]) -> Self {
        let mut wanted = sources.to_vec();
        wanted.sort_unstable();
        wanted.dedup();
        Self {
            wanted,
            stand_in: None,
            loaded: None,
        }
    }

    #[inline]
    pub fn are_loaded(&self) -> bool {
        self.loaded.is_some()
    }

    pub fn take_link(&mut self) -> Option<Link> {
        self.loaded.as_mut()?.timers.take()
    }

    pub fn output_id(&self, cpu: u32) -> Option<u64> {
        Some(self.loaded.as_ref()?.events.get(&cpu)?.0.id())
    }

    /// How many of `count` lost records were not copies. Some of those may have been lost later.
    pub fn without_own_losses(&mut self, cpu: u32, count: u64) -> u64 {
        let Some((event, known)) = self.loaded.as_mut().and_then(|it| it.events.get_mut(&cpu))
        else {
            return count;
        };
        let counts = event.read().unwrap_or_default().counts;
        let total: u64 = counts.iter().filter_map(|it| it.lost).sum();
        let own = total.saturating_sub(*known).min(count.saturating_sub(1));
        *known += own;
        count - own
    }

    pub fn load_if_due(&mut self, interpreters: &Interpreters, rings: &RingSet) {
        if !self.wanted.is_empty() && interpreters.has_any() {
            let wanted = std::mem::take(&mut self.wanted);
            if let Err(error) = self.load(&wanted, interpreters, rings) {
                interpreters.warn(&error);
            }
        }
    }

    fn load(
        &mut self,
        sources: &[SampleSource],
        interpreters: &Interpreters,
        rings: &RingSet,
    ) -> Result {
        let btf = Btf::kernel(Detail::Layouts)?;
        if !interpreters.prepare(&btf) {
            return Ok(());
        }
        let cpus = CpuSet::possible()?.iter().last().unwrap_or(0) as usize + 1;
        let outputs = PerfEventArray::new(Host::Kernel, "pw_py_rings", cpus)?;
        let mut programs = BTreeMap::new();
        for &source in sources {
            let mut code = Builder::with_btf(Host::Kernel, &btf);
            if source == SampleSource::Timer {
                exit_unless_our_timer(&mut code)?;
            }
            let cpu = code.cpu();
            interpreters.output_frames(&mut code, &outputs, cpu);
            // The event writes its sample only if this is not zero.
            code.exit(1);
            let kind = match source {
                SampleSource::Timer => ProgramType::RawTracepoint,
                SampleSource::Counter => ProgramType::PerfEvent,
                SampleSource::Tracepoint => ProgramType::Tracepoint,
                SampleSource::Probe => ProgramType::Probe,
            };
            programs.insert(
                source,
                Program::load("pw_py_frames", kind, &code.finish()?)?,
            );
        }
        if let Some(((slot, _), program)) = self
            .stand_in
            .as_ref()
            .zip(programs.get(&SampleSource::Counter))
        {
            slot.set(program)?;
        }
        let timers = programs.get(&SampleSource::Timer);
        let timers = timers.map(|it| it.attach_raw_tracepoint("hrtimer_expire_entry"));
        self.loaded = Some(Loaded {
            outputs,
            events: BTreeMap::new(),
            timers: timers.transpose()?,
            programs,
        });
        CpuSet::online()?
            .iter()
            .try_for_each(|cpu| self.add_cpu(cpu, rings))
    }

    pub fn add_cpu(&mut self, cpu: u32, rings: &RingSet) -> Result {
        let has_ring = rings.contains(RingKind::Samples.on(cpu));
        if let Some(loaded) = self.loaded.as_mut().filter(|_| has_ring) {
            let mut attr = stamped(Attr::bpf_output());
            attr.set_clock(rings.plan().clock as i32);
            attr.read_format
                .set(ReadFormat::LOST, crate::bpf::kernel_release() >= (6, 0));
            let name = "the event that carries an interpreter's frames";
            let event = rings.open(name, &attr, Scope::Cpu(cpu), RingKind::Samples)?;
            loaded.outputs.set(cpu as usize, &event)?;
            loaded.events.insert(cpu, (event, 0));
        }
        Ok(())
    }

    pub fn attach(&mut self, event: &mut Event, source: SampleSource) -> Result {
        let loaded = self.loaded.as_ref();
        let program = match (
            loaded.and_then(|it| it.programs.get(&source)),
            &mut self.stand_in,
        ) {
            _ if source == SampleSource::Timer => return Ok(()),
            (Some(program), _) => program,
            (None, _) if source != SampleSource::Counter => return Ok(()),
            (None, Some((_, program))) => program,
            (None, missing) => match stand_in() {
                Ok(made) => &missing.insert(made).1,
                // The real program will fail too, and that is told if there is an interpreter.
                Err(_) => return Ok(()),
            },
        };
        Ok(event.set_bpf(program.as_fd())?)
    }
}

fn stand_in() -> Result<(ProgramSlot, Program)> {
    let slot = ProgramSlot::new("pw_py_later")?;
    let mut code = Builder::new(Host::Kernel);
    slot.hand_over(&mut code);
    code.exit(1);
    let program = Program::load("pw_py_frames", ProgramType::PerfEvent, &code.finish()?)?;
    Ok((slot, program))
}

/// Our timers lie in events that this process has opened, or that tasks have inherited from those.
fn exit_unless_our_timer(code: &mut Builder<'_>) -> Result {
    let timer = code.layout("perf_event", "hw.hrtimer").offset;
    let event = KernelStruct::probed(code.keep(code.argument(0) - timer), "perf_event");
    let parent = code.member(event, "parent");
    code.when(parent.is_set(), |code| code.set(event.address, parent));
    let owner = code.member(event, "owner.tgid");
    code.exit_if(owner.differs(own_host_pid()?));
    Ok(())
}

/// Our pid as the kernel's structs hold it, in whatever pid namespace we are.
fn own_host_pid() -> Result<u32> {
    let mut code = Builder::new(Host::Kernel);
    let ids = code.call(Helper::GetCurrentPidTgid, []);
    code.exit(ids >> 32);
    Ok(Program::load("pw_pid", ProgramType::RawTracepoint, &code.finish()?)?.test_run()?)
}

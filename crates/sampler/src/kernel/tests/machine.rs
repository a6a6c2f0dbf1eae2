//! A made-up CPU whose ticks go both to the kernel's program and to user space.

use std::collections::HashMap;

use ebpf::Helper;
use ebpf::btf::Btf;
use ebpf::simulate::StandIn;
use perfring::{Attr, Layout, RawRecord, ReadFormat, SampleFields, SampleId, SampleType, Throttle};

use crate::Tick;
use crate::user::Deltas;

pub const PERIOD_NS: u64 = 10_000_000;

/// Made-up addresses of the kernel's structs.
const TIMER: u64 = 0x10_0000;
const MEMBERS: [u64; 2] = [0x20_0000, 0x30_0000];
const TRACEPOINT: u64 = 0x40_0000;

/// What is special about a tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Twist {
    None,
    /// It comes this much after it was due.
    Late(u64),
    /// The CPU is idle, and the kernel withholds so many ticks before it.
    Withheld(u64),
    /// The timer and its clock stood still for this long.
    Stopped(u64),
    /// The kernel throttles the timer at this tick, for this long.
    Throttles(u64),
    /// This much is stolen between the reads of the wall and the clock.
    Stolen(u64),
    /// Another tool has a program on the second event's tracepoint.
    Hidden,
}

/// One CPU at its latest tick.
#[derive(Debug)]
pub struct Machine {
    cpu: u32,
    pub now_ns: u64,
    due_ns: u64,
    stopped_ns: u64,
    twist: Twist,
    is_idle: bool,
    pub totals: [u64; 2],
    /// Whether the first event has no member.
    has_raw_count: bool,
    memory: HashMap<u64, u64>,
    /// The index and the payload of each sample that the program wrote.
    pub written: Vec<(usize, Vec<u8>)>,
}

impl Machine {
    pub fn new(cpu: u32, has_raw_count: bool) -> Self {
        const START_NS: u64 = 1_000_000_000;
        Self {
            cpu,
            now_ns: START_NS,
            due_ns: START_NS,
            stopped_ns: START_NS,
            twist: Twist::None,
            is_idle: false,
            totals: [0; 2],
            has_raw_count,
            memory: HashMap::new(),
            written: Vec::new(),
        }
    }

    /// Goes on to the next tick, and tells `deltas` what the kernel's records would.
    pub fn advance(&mut self, twist: Twist, counts: [u64; 2], deltas: &mut Deltas) {
        // The first interval has no start on the wall, so stolen time cannot be told from it.
        let twist = match twist {
            Twist::Stolen(_) if self.clock_ns() == 0 => Twist::None,
            _ => twist,
        };
        let before = std::mem::replace(&mut self.twist, twist);
        self.due_ns += (1 + (self.now_ns - self.due_ns) / PERIOD_NS) * PERIOD_NS;
        // User space sees withheld ticks only by their phase, which needs a punctual tick before.
        self.is_idle = matches!((before, twist), (Twist::None, Twist::Withheld(_)));
        match twist {
            Twist::Withheld(ticks) if self.is_idle => self.due_ns += ticks * PERIOD_NS,
            Twist::Stopped(stop_ns) => self.stop(stop_ns),
            _ => {}
        }
        if let Twist::Throttles(stop_ns) = before {
            self.stop(stop_ns);
            let throttle = Throttle {
                time_ns: self.due_ns - PERIOD_NS,
                id: 0,
                stream_id: 0,
            };
            deltas.unthrottle(self.cpu, 0, throttle);
        }
        self.now_ns = self.due_ns;
        match twist {
            Twist::Late(late_ns) => self.now_ns += late_ns,
            Twist::Hidden => deltas.hidden_until_ns = self.now_ns + 1,
            _ => {}
        }
        self.totals = [0, 1].map(|index| self.totals[index] + counts[index]);
    }

    fn stop(&mut self, stop_ns: u64) {
        self.due_ns += stop_ns;
        self.stopped_ns += stop_ns;
    }

    fn clock_ns(&self) -> u64 {
        match self.twist {
            Twist::Stolen(stolen_ns) => self.now_ns - self.stopped_ns + stolen_ns,
            _ => self.now_ns - self.stopped_ns,
        }
    }

    /// The tick, if user space would judge it.
    pub fn measure(&self, deltas: &mut Deltas) -> Option<Tick> {
        let layout = Layout::new(&Attr {
            sample_type: SampleType::TID
                | SampleType::TIME
                | SampleType::STREAM_ID
                | SampleType::READ,
            read_format: ReadFormat::GROUP,
            ..Attr::default()
        });
        let fields = SampleFields {
            mode: perfring::CpuMode::User,
            id: SampleId {
                tid: Some((!self.is_idle).into()),
                time_ns: Some(self.now_ns),
                stream_id: Some(0),
                ..SampleId::default()
            },
            counts: &[3, self.clock_ns(), self.totals[0], self.totals[1]],
            ..SampleFields::default()
        };
        let mut bytes = Vec::new();
        layout.encode_sample(&fields, &mut bytes).unwrap();
        let sample = layout.sample(RawRecord::first(&bytes).unwrap()).unwrap();
        let mut tick = Tick::new(2);
        deltas.measure(self.cpu, &sample, &mut tick).then_some(tick)
    }

    /// Runs the kernel's program on the tick.
    pub fn run(&mut self, program: &ebpf::Code, btf: &Btf) {
        let offset = |name, path| u64::from(btf.member(name, path).unwrap().offset);
        let of_event = |path| offset("perf_event", path);
        let mut context = [0; 512];
        let data = context.as_ptr().addr() as u64;
        let link = of_event("sibling_list");
        let first = MEMBERS[usize::from(self.has_raw_count)];
        let interrupts = match self.twist {
            Twist::Throttles(_) => u64::MAX,
            _ => 1,
        };
        let programs = u64::from(self.twist == Twist::Hidden);
        self.memory = HashMap::from([
            (data + offset("bpf_perf_event_data_kern", "event"), TIMER),
            (TIMER + of_event("hw.hrtimer._softexpires"), self.due_ns),
            (TIMER + of_event("hw.interrupts"), interrupts),
            (TIMER + link, first + link),
            (MEMBERS[0] + link, MEMBERS[1] + link),
            (MEMBERS[1] + of_event("tp_event"), TRACEPOINT),
            (TRACEPOINT + of_event("tp_event.prog_array"), programs),
        ]);
        assert_eq!(ebpf::simulate::run(program, &mut context, self), 0);
    }
}

impl StandIn for Machine {
    fn call(&mut self, helper: Helper, [_, index, ..]: [u64; 5]) -> u64 {
        match helper {
            Helper::KtimeGetNs => self.now_ns,
            Helper::GetSmpProcessorId => self.cpu.into(),
            Helper::GetCurrentPidTgid => (!self.is_idle).into(),
            Helper::PerfEventRead => match index as usize - 3 * self.cpu as usize {
                0 => self.clock_ns(),
                member => self.totals[member - 1 + usize::from(self.has_raw_count)],
            },
            _ => 0,
        }
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) {
        let word = self.memory.get(&address).unwrap_or(&0).to_ne_bytes();
        bytes.copy_from_slice(&word[..bytes.len()]);
    }

    fn output(&mut self, index: usize, payload: &[u8]) -> bool {
        self.written.push((index, payload.into()));
        true
    }
}

//! Turns context switches into samples of the time that threads spend off the CPU.
//!
//! Time is counted only where the records prove it, so a loss makes it too small, never too large.

use std::fs;
use std::io::Write;

use ksym::Task;
use perfring::{CpuMode, Layout, RawRecord, Record, Records, SampleFields, SampleId, context};
use rustc_hash::FxHashMap;
use session::Thread;

use super::{Clock, Error, Exclusions, Sink};

/// A stretch off the CPU that has not ended yet.
#[derive(Clone, Copy)]
struct Wait {
    /// On the clock of [`OffCpu::observed_ns`].
    since_ns: u64,
    cpu: Option<u32>,
    /// Whether the thread is known to be off the CPU, as opposed to not yet seen on one.
    is_certain: bool,
    /// When the chain was taken. A wait that ends before then was somewhere else.
    chain_ns: u64,
}

#[derive(Default)]
struct Follower {
    pid: u32,
    wait: Option<Wait>,
    chain: Vec<u64>,
    /// Whether its birth went unseen, so that it may be a thread whose exit is already past.
    is_stranger: bool,
}

pub(super) struct OffCpu<'a> {
    layout: Layout,
    id: u64,
    follows_children: bool,
    exclusions: &'a Exclusions,
    is_running: bool,
    threads: FxHashMap<u32, Follower>,
    /// The time of each CPU's latest record.
    latest_ns: FxHashMap<u32, u64>,
    /// The length of the gaps in which records were lost, and the end of the last.
    unobserved_ns: u64,
    last_gap_end_ns: u64,
    encoded: Vec<u8>,
}

impl<'a> OffCpu<'a> {
    /// `layout` and `id` are those of the samples to write.
    pub fn new(
        layout: Layout,
        id: u64,
        follows_children: bool,
        exclusions: &'a Exclusions,
    ) -> Self {
        Self {
            layout,
            id,
            follows_children,
            exclusions,
            is_running: false,
            threads: FxHashMap::default(),
            latest_ns: FxHashMap::default(),
            unobserved_ns: 0,
            last_gap_end_ns: 0,
            encoded: Vec::new(),
        }
    }

    /// A clock that stands still during gaps.
    fn observed_ns(&self, time_ns: u64) -> u64 {
        time_ns.saturating_sub(self.unobserved_ns)
    }

    /// Follows these threads from now on.
    pub fn follow(&mut self, threads: &[Thread]) {
        for &Thread { pid, tid } in threads {
            self.threads.insert(
                tid,
                Follower {
                    pid,
                    ..Follower::default()
                },
            );
        }
    }

    /// Sampling starts. Each thread waits from now on, unless it turns out to be running.
    ///
    /// `clock` is that of the records; without it, the threads are known to be running.
    pub fn resume<W: Write>(&mut self, time_ns: u64, clock: Option<Clock>, sink: &mut Sink<W>) {
        (self.is_running, self.last_gap_end_ns) = (true, time_ns);
        let since_ns = self.observed_ns(time_ns);
        for (&tid, follower) in &mut self.threads {
            let thread = Thread {
                pid: follower.pid,
                tid,
            };
            follower.chain.clear();
            follower.wait = clock.map(|clock| {
                let is_certain = matches!(state(thread), Some(b'S' | b'D' | b'T' | b't' | b'I'));
                if is_certain {
                    sink.chain_of_sleeper(
                        Task {
                            pid: thread.pid,
                            tid,
                        },
                        time_ns,
                        &mut follower.chain,
                    );
                }
                Wait {
                    since_ns,
                    cpu: None,
                    is_certain,
                    chain_ns: clock.now_ns(),
                }
            });
        }
    }

    /// Sampling stops, which ends every wait.
    pub fn pause<W: Write>(&mut self, time_ns: u64, sink: &mut Sink<W>) -> Result<(), Error> {
        self.is_running = false;
        let is_off = |(&tid, follower): (&u32, &Follower)| {
            let is_alive = || {
                !matches!(
                    state(Thread {
                        pid: follower.pid,
                        tid
                    }),
                    None | Some(b'Z' | b'X')
                )
            };
            (follower.wait?.is_certain && (!follower.is_stranger || is_alive())).then_some(tid)
        };
        let mut waiting: Vec<u32> = self.threads.iter().filter_map(is_off).collect();
        waiting.sort_unstable();
        waiting
            .into_iter()
            .try_for_each(|tid| self.end_wait(tid, time_ns, None, sink))
    }

    /// Notes a birth, a death or a loss.
    pub fn observe(&mut self, record: &Record<'_>, id: SampleId) {
        let (time_ns, cpu) = (id.time_ns.unwrap_or_default(), id.cpu.unwrap_or_default());
        match *record {
            Record::Fork(child)
                if self.follows_children && self.threads.contains_key(&child.parent_tid) =>
            {
                let wait = Wait {
                    since_ns: self.observed_ns(time_ns),
                    cpu: id.cpu,
                    is_certain: true,
                    chain_ns: 0,
                };
                let wait = self.is_running.then_some(wait);
                self.threads.insert(
                    child.tid,
                    Follower {
                        pid: child.pid,
                        wait,
                        ..Follower::default()
                    },
                );
            }
            Record::Fork(task) | Record::Exit(task) => drop(self.threads.remove(&task.tid)),
            Record::Lost { .. } if self.is_running => {
                let start_ns = self
                    .latest_ns
                    .get(&cpu)
                    .copied()
                    .unwrap_or_default()
                    .max(self.last_gap_end_ns);
                self.unobserved_ns += time_ns.saturating_sub(start_ns);
                self.last_gap_end_ns = self.last_gap_end_ns.max(time_ns);
            }
            _ => {}
        }
    }

    /// Takes a switch record, or the sample that comes just before a switch out.
    pub fn switch<W: Write>(
        &mut self,
        layout: &Layout,
        record: RawRecord<'_>,
        sink: &mut Sink<W>,
    ) -> Result<(), Error> {
        let id = layout.sample_id(record);
        let (Some(pid), Some(tid), Some(time_ns), Some(cpu)) = (id.pid, id.tid, id.time_ns, id.cpu)
        else {
            return Ok(());
        };
        self.latest_ns.insert(cpu, time_ns);
        if !self.is_running || tid == 0 || tid == u32::MAX {
            return Ok(());
        }
        let since_ns = self.observed_ns(time_ns);
        match (layout.decode(record)?, self.threads.get_mut(&tid)) {
            (Record::Sample(sample), Some(follower)) => {
                follower.wait = None;
                sink.call_chain(&sample, &mut follower.chain);
            }
            (Record::Switch(switch), Some(follower)) if switch.is_out => {
                // A chain that no sample has just replaced is an older wait's.
                if follower.wait.is_some() {
                    follower.chain.clear();
                }
                follower.wait = Some(Wait {
                    since_ns,
                    cpu: Some(cpu),
                    is_certain: true,
                    chain_ns: 0,
                });
            }
            (Record::Switch(_), Some(_)) => self.end_wait(tid, time_ns, Some(cpu), sink)?,
            (Record::Switch(switch), None) if !switch.is_out => {
                self.threads.insert(
                    tid,
                    Follower {
                        pid,
                        is_stranger: true,
                        ..Follower::default()
                    },
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// `woken_on` is `None` if the thread waits on.
    fn end_wait<W: Write>(
        &mut self,
        tid: u32,
        time_ns: u64,
        woken_on: Option<u32>,
        sink: &mut Sink<W>,
    ) -> Result<(), Error> {
        let end_ns = self.observed_ns(time_ns);
        let Some(follower) = self.threads.get_mut(&tid) else {
            return Ok(());
        };
        if let Some(wait) = follower.wait.take().filter(|wait| wait.since_ns < end_ns) {
            let is_stale = woken_on.is_some() && time_ns < wait.chain_ns;
            let callchain = if is_stale { &[][..] } else { &follower.chain };
            let (mode, ip) = match *callchain {
                [context::KERNEL, ip, ..] => (CpuMode::Kernel, ip),
                _ => (
                    CpuMode::User,
                    callchain
                        .iter()
                        .copied()
                        .find(|&it| it < context::FIRST_MARKER)
                        .unwrap_or(0),
                ),
            };
            let id = SampleId {
                pid: Some(follower.pid),
                tid: Some(tid),
                time_ns: Some(time_ns),
                id: Some(self.id),
                cpu: wait.cpu.or(woken_on),
                stream_id: None,
            };
            let fields = SampleFields {
                mode,
                id,
                ip,
                period: end_ns - wait.since_ns,
                callchain,
                ..SampleFields::default()
            };
            self.encoded.clear();
            self.layout.encode_sample(&fields, &mut self.encoded)?;
            if !self.exclusions.covers(id, &mut sink.resolver) {
                Records::new(&self.encoded).try_for_each(|sample| sink.write_named(sample))?;
            }
        }
        follower.chain.clear();
        Ok(())
    }
}

/// The letter for the thread's state in `/proc`.
fn state(Thread { pid, tid }: Thread) -> Option<u8> {
    let stat = fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
    stat.rsplit(|&byte| byte == b')').next()?.get(1).copied()
}

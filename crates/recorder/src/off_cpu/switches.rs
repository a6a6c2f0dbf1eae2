//! Turns context switches into samples of the time that threads spend off the CPU.

use std::fs;
use std::io::Write;

use ksym::Task;
use perfring::{Layout, RawRecord, Record, SampleId};
use resolve::OpenWaits;
use rustc_hash::FxHashMap;
use session::Thread;

use super::{WaitSample, WaitWriter};
use crate::{Clock, Error, Sink};

/// A stretch off the CPU that has not ended yet.
struct Wait {
    cpu: Option<u32>,
    /// Whether the thread is known to be off the CPU, as opposed to not yet seen on one.
    is_certain: bool,
    /// When the chain was read from `/proc`. A wait that ends before then was somewhere else.
    chain_ns: u64,
}

impl Wait {
    fn on(cpu: Option<u32>) -> Self {
        Self {
            cpu,
            is_certain: true,
            chain_ns: 0,
        }
    }
}

#[derive(Default)]
struct FollowedThread {
    pid: u32,
    /// Where it last left the CPU.
    chain: Vec<u64>,
    /// Since when it could have run, if it waits for a CPU.
    ready_ns: Option<u64>,
    /// Whether its birth went unseen, so that its exit may already be past.
    may_have_exited: bool,
}

pub(crate) struct SwitchedWaits<'a> {
    writer: WaitWriter<'a>,
    follows_children: bool,
    is_running: bool,
    threads: FxHashMap<u32, FollowedThread>,
    waits: OpenWaits<Wait>,
}

impl<'a> SwitchedWaits<'a> {
    pub fn new(writer: WaitWriter<'a>, follows_children: bool) -> Self {
        Self {
            writer,
            follows_children,
            is_running: false,
            threads: FxHashMap::default(),
            waits: OpenWaits::default(),
        }
    }

    /// Follows these threads from now on.
    pub fn follow(&mut self, threads: &[Thread]) {
        for thread in threads {
            self.add_thread(thread.pid, thread.tid, false);
        }
    }

    fn add_thread(&mut self, pid: u32, tid: u32, may_have_exited: bool) {
        let thread = FollowedThread {
            pid,
            chain: Vec::new(),
            ready_ns: None,
            may_have_exited,
        };
        self.threads.insert(tid, thread);
    }

    /// Sampling starts. Each thread waits from now on, unless it turns out to be running.
    ///
    /// `clock` is that of the records; without it, the threads are known to be running.
    pub fn resume<W: Write>(&mut self, time_ns: u64, clock: Option<Clock>, sink: &mut Sink<W>) {
        self.is_running = true;
        self.waits = OpenWaits::default();
        let Some(clock) = clock else { return };
        for (&tid, thread) in &mut self.threads {
            let pid = thread.pid;
            let is_certain = matches!(state(pid, tid), Some(b'S' | b'D' | b'T' | b't' | b'I'));
            thread.chain.clear();
            thread.ready_ns = (!is_certain).then_some(time_ns);
            if is_certain {
                sink.chain_of_sleeper(Task { pid, tid }, time_ns, &mut thread.chain);
            }
            let wait = Wait {
                cpu: None,
                is_certain,
                chain_ns: clock.now_ns(),
            };
            self.waits.begin(tid, time_ns, wait);
        }
    }

    /// Sampling stops, which ends every wait.
    pub fn pause<W: Write>(&mut self, time_ns: u64, sink: &mut Sink<W>) -> Result<(), Error> {
        self.is_running = false;
        let is_alive = |tid| {
            self.threads.get(&tid).is_some_and(|it| {
                !it.may_have_exited || !matches!(state(it.pid, tid), None | Some(b'Z' | b'X'))
            })
        };
        let waiting = self.waits.iter();
        let waiting = waiting.filter(|(tid, wait)| wait.is_certain && is_alive(*tid));
        let mut waiting: Vec<u32> = waiting.map(|(tid, _)| tid).collect();
        waiting.sort_unstable();
        waiting
            .into_iter()
            .try_for_each(|tid| self.end_wait(tid, time_ns, None, sink))
    }

    /// Notes a birth, a death or a loss.
    pub fn observe(&mut self, record: &Record<'_>, id: SampleId) {
        let time_ns = id.time_ns.unwrap_or_default();
        match *record {
            Record::Fork(child)
                if self.follows_children && self.threads.contains_key(&child.parent_tid) =>
            {
                self.add_thread(child.pid, child.tid, false);
                self.wake(child.tid, time_ns);
                self.waits.begin(child.tid, time_ns, Wait::on(id.cpu));
            }
            Record::Fork(task) | Record::Exit(task) => {
                self.threads.remove(&task.tid);
                self.waits.end(task.tid);
            }
            _ => self.waits.note_loss(record, id.cpu, time_ns),
        }
    }

    /// Notes that a thread can run again.
    pub fn wake(&mut self, tid: u32, time_ns: u64) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.ready_ns.get_or_insert(time_ns);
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
        let (Some(pid), Some(tid), Some(time_ns)) = (id.pid, id.tid, id.time_ns) else {
            return Ok(());
        };
        self.waits.note_switch(id.cpu, time_ns);
        if !self.is_running || tid == 0 || tid == u32::MAX {
            return Ok(());
        }
        match (layout.decode(record)?, self.threads.get_mut(&tid)) {
            (Record::Sample(sample), Some(thread)) => {
                self.waits.end(tid);
                sink.call_chain(&sample, &mut thread.chain);
            }
            (Record::Switch(switch), Some(thread)) if switch.is_out => {
                thread.ready_ns = switch.is_preempted.then_some(time_ns);
                // A chain that no sample has just replaced is an older wait's.
                let unended = self.waits.begin(tid, time_ns, Wait::on(id.cpu));
                if unended.is_some() {
                    thread.chain.clear();
                }
            }
            (Record::Switch(_), Some(_)) => self.end_wait(tid, time_ns, id.cpu, sink)?,
            (Record::Switch(switch), None) if !switch.is_out => self.add_thread(pid, tid, true),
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
        let Some(thread) = self.threads.get_mut(&tid) else {
            return Ok(());
        };
        if let Some((start_ns, wait)) = self.waits.end(tid) {
            let is_stale = woken_on.is_some() && time_ns < wait.chain_ns;
            let ready_ns = thread.ready_ns.unwrap_or(time_ns).max(start_ns);
            let sample = WaitSample {
                id: SampleId {
                    pid: Some(thread.pid),
                    tid: Some(tid),
                    time_ns: Some(time_ns),
                    cpu: wait.cpu.or(woken_on),
                    ..SampleId::default()
                },
                length_ns: self.waits.observed_ns(start_ns..time_ns),
                run_queue_ns: self.waits.observed_ns(ready_ns..time_ns),
                batched: 0,
                chain: if is_stale { &[] } else { &thread.chain },
            };
            self.writer.write(&sample, sink)?;
        }
        thread.chain.clear();
        Ok(())
    }
}

/// The letter for the thread's state in `/proc`.
fn state(pid: u32, tid: u32) -> Option<u8> {
    let stat = fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
    stat.rsplit(|&byte| byte == b')').next()?.get(1).copied()
}

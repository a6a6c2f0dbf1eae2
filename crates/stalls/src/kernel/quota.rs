//! Tells a wait for a cgroup's CPU quota from a wait for a CPU, and finds who spent the quota.

use ebpf::{Builder, KernelStruct, Place, Test, Value, Var};

use super::hook::{Budget, Hook, MS};
use super::state::{Thread, ThrottledGroup, message};

const QUEUE_THROTTLED: &str = "se.cfs_rq.throttled_clock_pelt_time";
const GROUP_THROTTLED: &str = "sched_task_group.cfs_bandwidth.throttled_time";
/// The policies that no quota holds back: FIFO, round robin and deadline.
const REAL_TIME_POLICIES: [u64; 3] = [1, 2, 6];
/// For this long after a target was throttled, whoever runs in its cgroup is sampled.
const SUSPECT_NS: u64 = 3000 * MS;

fn has_quotas(code: &Builder<'_>) -> bool {
    code.has_member("task_struct", QUEUE_THROTTLED)
        && code.has_member("task_struct", GROUP_THROTTLED)
}

/// Notes where the kernel's accounts of throttled time stand, at the start of a wait.
pub fn note_throttled_time(code: &mut Builder<'_>, thread: Thread<Place>, task: KernelStruct) {
    if !has_quotas(code) {
        return;
    }
    let readiness = thread.readiness;
    for (place, path) in [
        (readiness.queue, "se.cfs_rq"),
        (readiness.queue_throttled_ns, QUEUE_THROTTLED),
        (readiness.group_throttled_ns, GROUP_THROTTLED),
    ] {
        let value = code.member(task, path);
        code.set(place, value);
    }
}

/// How much of a ready thread's wait so far it was throttled.
pub fn throttled_ns(
    code: &mut Builder<'_>,
    thread: Thread<Place>,
    task: KernelStruct,
    waited_ns: Var,
) -> Var {
    let throttled_ns = code.keep(0);
    if !has_quotas(code) {
        return throttled_ns;
    }
    let readiness = thread.readiness;
    let policy = code.member(task, "policy");
    code.when(!policy.is_one_of(REAL_TIME_POLICIES), |code| {
        let [queue, of_queue, of_group] =
            ["se.cfs_rq", QUEUE_THROTTLED, GROUP_THROTTLED].map(|path| code.member(task, path));
        // A thread that has moved to another CPU has another queue. Its group's account is a sum over CPUs.
        let growth_ns = queue.equals(readiness.queue).select(
            of_queue - readiness.queue_throttled_ns,
            of_group - readiness.group_throttled_ns,
        );
        code.set(throttled_ns, growth_ns);
        code.when(queue.differs(readiness.queue), |code| {
            let group = code.member(task, "sched_task_group");
            let old_queue = KernelStruct::probed(code.keep(readiness.queue), "cfs_rq");
            let old_group = code.member(old_queue, "tg");
            code.when(old_group.differs(group), |code| code.set(throttled_ns, 0));
        });
        let is_throttled = is_throttled(code, task);
        code.set(
            throttled_ns,
            is_throttled.select(waited_ns, throttled_ns.signed_max(0).signed_min(waited_ns)),
        );
    });
    throttled_ns
}

/// Whether the task is held back by a quota right now. From Linux 6.18 that is not true of every
/// task in a throttled cgroup, since one in the kernel goes on until it leaves.
fn is_throttled(code: &mut Builder<'_>, task: KernelStruct) -> Test {
    let path = match code.has_member("task_struct", "throttled") {
        true => "throttled",
        false => "se.cfs_rq.throttle_count",
    };
    code.member(task, path).is_set()
}

impl Hook<'_> {
    /// Moves the throttled part of a wait that has ended out of the run queue's, and returns it.
    pub fn account_throttling(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
        waited_ns: Var,
    ) -> Var {
        let parts = thread.span.parts;
        let throttled_ns = throttled_ns(code, thread, task, waited_ns);
        code.set(parts.run_queue, parts.run_queue - throttled_ns);
        code.add(parts.throttled, throttled_ns);
        if has_quotas(code) {
            code.when(throttled_ns.is_set() & thread.is_target.is_set(), |code| {
                let (entry, group) = self.group_entry(code, task);
                code.set(entry.group, group);
                code.set(entry.time_ns, self.now);
            });
        }
        throttled_ns
    }

    /// A task that leaves its CPU because the quota has run out has helped to spend it.
    pub fn observe_throttling(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
        ran_ns: Var,
    ) {
        if !has_quotas(code) {
            return;
        }
        code.block(|code, skip| {
            code.leave_if(ran_ns.below(MS), skip);
            let is_throttled = is_throttled(code, task);
            code.leave_if(!is_throttled, skip);
            let is_suspect = self.shares_a_throttled_quota(code, task);
            code.leave_if(thread.is_target.is_zero() & !is_suspect, skip);
            self.spend(code, Budget::OtherStack, skip);
            let observation = self.observe(code, message::THROTTLE, task);
            code.set(observation.since_ns, self.now - ran_ns);
            code.set(observation.weight_ns, ran_ns);
            self.write_with_stack(code, observation);
        });
    }

    pub fn shares_a_throttled_quota(&self, code: &mut Builder<'_>, task: KernelStruct) -> Test {
        if !has_quotas(code) {
            return false.into();
        }
        let (entry, group) = self.group_entry(code, task);
        entry.group.equals(group) & (self.now - entry.time_ns).signed_below(SUSPECT_NS)
    }

    fn group_entry(
        &self,
        code: &mut Builder<'_>,
        task: KernelStruct,
    ) -> (ThrottledGroup<Place>, Var) {
        let group = code.member(task.untyped(), "sched_task_group");
        let globals = self.globals(code);
        let hash = (group * 0x9e37_79b9_7f4a_7c15_u64) >> 61;
        (code.element(&globals.throttled_groups, hash), group)
    }
}

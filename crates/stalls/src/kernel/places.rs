//! Learns where a thread idles.
//!
//! A place is a system call at one stack depth. Each thread has one *main* place: the best kind
//! that it visits regularly, and of those the shallowest, since a loop waits for work above the
//! code that does the work. Any other wait is judged against that.

use ebpf::{Builder, KernelStruct, Place, Record, Test, UserRegisters, Value, Var};

use super::descriptors::require_client;
use super::hook::{Hook, MS};
use super::queue_lock::judge_mutex;
use super::state::{Habits, PLACES, Thread, WaitingPlace, doubt, wait_kind};
use super::waits::{
    ACCEPTS, SYSCALL_SHIFT, TASK_INTERRUPTIBLE, call_of, describe_wait, is_stopped,
};

/// A place can be the main one after this many visits, over this long.
const ESTABLISHING_VISITS: u64 = 3;
const ESTABLISHING_NS: u64 = 200 * MS;
/// The main place is given up after this long and this many waits elsewhere.
const STALE_NS: u64 = 5000 * MS;
const STALE_WAITS: u64 = 64;
/// A thread that makes its idle call this often without blocking is a busy event loop.
const LOOP_PASSES: u64 = 64;
/// Visits and waiting times halve with each 2^35 ns, or 34 s.
const HALF_LIFE_SHIFT: u64 = 35;
/// Stack pointers further apart are on different stacks, and their depths do not compare.
const STACK_BYTES: u64 = 1 << 20;
/// The futex words of one condition variable, or of a JVM thread's pair, lie this close.
const FUTEX_REACH: u64 = 56;

/// glibc's wrappers have a second system call, a little further on and deeper, for when the process
/// has threads.
const WRAPPER_CODE_BYTES: u64 = 256;
const WRAPPER_STACK_BYTES: u64 = 96;

const READING: u64 = wait_kind::READ >> 4;
const POLLING: u64 = wait_kind::POLL >> 4;
const LOOPING: u64 = wait_kind::EVENTS >> 4;

fn rank(place: WaitingPlace<Place>) -> ebpf::Int {
    place.kind >> 4
}

fn is_deeper(sp: impl Into<ebpf::Int>, than: Place) -> Test {
    (than - sp - 1).below(STACK_BYTES)
}

/// Whether `place` only waits briefly for another thread, such as one that it has started, while
/// the thread's time goes to `other`, which is not below it.
fn is_handshake(place: WaitingPlace<Place>, other: WaitingPlace<Place>) -> Test {
    place.kind.equals(wait_kind::CONDITION)
        & other.kind.equals(wait_kind::READ)
        & (place.waited_ns * 4).below(other.waited_ns)
        & !is_deeper(other.sp, place.sp)
}

/// Whether the thread is a busy event loop, and `place` is not the call that it loops through.
fn interrupts_a_loop(habits: Habits<Place>, place: WaitingPlace<Place>) -> Test {
    habits.passes.at_least(LOOP_PASSES)
        & rank(place).below(LOOPING)
        & habits.last_pass.differs(pass_through(place.call, place.sp))
}

/// Stands for one call at one depth, in [`Habits::last_pass`].
pub fn pass_through(call: impl Into<ebpf::Int>, sp: impl Into<ebpf::Int>) -> ebpf::Int {
    call.into() ^ sp.into() << 16
}

impl Hook<'_> {
    /// Describes the wait that a target thread has blocked in, and decides whether it is idle.
    pub fn learn_wait(&self, code: &mut Builder<'_>, thread: Thread<Place>, task: KernelStruct) {
        let Thread { wait, habits, .. } = thread;
        let main = habits.places[0];
        let registers = UserRegisters::of(code, task);
        // After a signal, the kernel goes on with a timed call under another number.
        let is_restart =
            registers.syscall().equals(libc::SYS_restart_syscall) & wait.syscall.is_set();
        let syscall = code.keep(is_restart.select(wait.syscall, registers.syscall()));
        let call = code.keep(call_of(registers, syscall));
        let sp = code.keep(registers.sp());
        code.block(|code, done| {
            code.comment("most waits are at the main place");
            code.when(
                main.sp.equals(sp) & main.call.equals(call) & habits.has_main_place.is_set(),
                |code| {
                    let state = code.member(task, "__state");
                    let is_stopped = is_stopped(code, task, state);
                    code.when(state.has_any(TASK_INTERRUPTIBLE) & !is_stopped, |code| {
                        code.set(wait.kind, main.kind);
                        code.set(wait.syscall, syscall);
                        code.set(wait.doubt, doubt::NONE);
                        code.set(wait.is_idle, 1);
                        code.set(habits.place, 0);
                        code.add(main.visits, 1);
                        code.set(habits.waits_elsewhere, 0);
                        code.leave(done);
                    });
                },
            );

            describe_wait(code, self.plan.interpreters, wait, task, registers, syscall);
            code.set(habits.place, PLACES);
            code.when(wait.kind.equals(wait_kind::MUTEX), |code| {
                judge_mutex(code, thread)
            });
            code.leave_if(
                wait.kind.below(wait_kind::SLEEP) & wait.kind.differs(wait_kind::MUTEX),
                done,
            );
            find_place(code, thread, call, sp);
            code.when(habits.place.equals(PLACES), |code| {
                code.leave_if(wait.kind.equals(wait_kind::MUTEX), done);
                self.add_place(code, thread, call, sp);
            });
            let place = code.element(&habits.places, habits.place);
            // A condition variable's counter can pass through a mutex's value.
            code.set(wait.kind, place.kind);
            code.add(place.visits, 1);
            self.choose_main_place(code, habits, place);
            self.judge_place(code, thread);
            excuse_wait_for_client(code, thread, task);
            self.age_places(code, habits);
        });
    }

    /// It replaces the place at which the thread has waited least.
    fn add_place(&self, code: &mut Builder<'_>, thread: Thread<Place>, call: Var, sp: Var) {
        let Thread { wait, habits, .. } = thread;
        let least_ns = code.keep(u64::MAX);
        for (index, place) in habits.places.iter().enumerate().skip(1) {
            code.when((place.waited_ns + place.visits).below(least_ns), |code| {
                code.set(least_ns, place.waited_ns + place.visits);
                code.set(habits.place, index);
            });
        }
        let place = code.element(&habits.places, habits.place);
        code.clear(place);
        code.set(place.call, call);
        code.set(place.sp, sp);
        code.set(place.object, wait.object);
        code.set(place.kind, wait.kind);
        code.set(place.known_since_ns, self.now);
    }

    fn choose_main_place(
        &self,
        code: &mut Builder<'_>,
        habits: Habits<Place>,
        place: WaitingPlace<Place>,
    ) {
        let main = habits.places[0];
        code.when(habits.waits_elsewhere.is_zero(), |code| {
            code.set(habits.left_main_place_ns, self.now)
        });
        code.add(habits.waits_elsewhere, 1);
        let is_established = place.visits.at_least(ESTABLISHING_VISITS)
            & (self.now - place.known_since_ns).at_least(ESTABLISHING_NS)
            & !interrupts_a_loop(habits, place);
        let is_as_frequent = (place.visits * 4).at_least(main.visits);
        let has_taken_over =
            place.visits.at_least(main.visits * 8) & place.waited_ns.above(main.waited_ns);
        let is_better = rank(place).above(rank(main))
            & (rank(place).equals(LOOPING) | is_as_frequent.clone() & !is_handshake(place, main))
            | is_handshake(main, place) & is_as_frequent.clone()
            | rank(place).equals(rank(main))
                & (is_deeper(main.sp, place.sp) & is_as_frequent | has_taken_over);
        let is_stale = habits.waits_elsewhere.at_least(STALE_WAITS)
            & (self.now - habits.left_main_place_ns).at_least(STALE_NS);
        code.when(
            is_established & (habits.has_main_place.is_zero() | is_better | is_stale),
            |code| {
                for (of_place, of_main) in place.words().into_iter().zip(main.words()) {
                    let kept = code.keep(of_main);
                    code.set(of_main, of_place);
                    code.set(of_place, kept);
                }
                code.set(habits.has_main_place, 1);
                code.set(habits.place, 0);
            },
        );
        code.when(habits.place.is_zero(), |code| {
            code.set(habits.waits_elsewhere, 0)
        });
    }

    fn judge_place(&self, code: &mut Builder<'_>, thread: Thread<Place>) {
        let Thread { wait, habits, .. } = thread;
        let main = habits.places[0];
        let place = code.element(&habits.places, habits.place);
        code.set(wait.is_idle, 1);
        code.block(|code, idle| {
            // A periodic job spends its life in one long wait, whatever else it waits in between.
            let observed_ns = self.now - habits.observed_since_ns;
            let fills_its_life = (place.waited_ns * 4).above(observed_ns * 3)
                & place.waited_ns.at_least(place.visits * (5 * MS));
            code.leave_if(habits.place.is_zero() | fills_its_life, idle);
            let interrupts_a_loop = interrupts_a_loop(habits, place);
            code.when(
                habits.has_main_place.is_zero() & !interrupts_a_loop.clone(),
                |code| {
                    let is_above = |other: &WaitingPlace<Place>| {
                        rank(*other).equals(rank(place)) & is_deeper(place.sp, other.sp)
                    };
                    let is_new =
                        habits.is_newborn.is_set() & place.visits.below(ESTABLISHING_VISITS);
                    let may_be_a_lock = habits
                        .places
                        .iter()
                        .map(is_above)
                        .fold(is_new, |a, b| a | b);
                    code.leave_if(rank(place).equals(READING) | !may_be_a_lock, idle);
                    code.set(wait.is_idle, 0);
                    code.set(wait.doubt, doubt::PROBABLY_IDLE);
                    code.leave(idle);
                },
            );
            code.branch(
                rank(place).equals(READING),
                |code| {
                    // A thread that serves one client reads from it, and waits for others below that.
                    let is_own_loop = rank(main).equals(READING)
                        | rank(main).equals(POLLING) & (place.visits * 2).at_least(main.visits);
                    code.leave_if(is_own_loop & !is_deeper(place.sp, main.sp), idle);
                },
                |code| {
                    let outranks = rank(place).equals(LOOPING) & rank(main).below(LOOPING);
                    let is_inside_a_turn = is_deeper(place.sp, main.sp) | interrupts_a_loop;
                    let is_frequent = (place.visits * 8).above(main.visits);
                    code.leave_if(outranks | !is_inside_a_turn.clone() & is_frequent, idle);
                    // Nothing but a handler waits below an event loop, if that is rare.
                    let blocks_a_loop =
                        rank(main).equals(LOOPING) & (place.visits * 8).at_most(main.visits);
                    let inside = blocks_a_loop.select(doubt::NONE, doubt::UNUSUAL);
                    code.set(
                        wait.doubt,
                        is_inside_a_turn.select(inside, doubt::PROBABLY_IDLE),
                    );
                },
            );
            code.set(wait.is_idle, 0);
        });
    }

    fn age_places(&self, code: &mut Builder<'_>, habits: Habits<Place>) {
        let half_lives = code.keep((self.now - habits.observed_since_ns) >> HALF_LIFE_SHIFT);
        code.when(half_lives.at_least(2), |code| {
            code.set(
                habits.observed_since_ns,
                self.now - (1_u64 << HALF_LIFE_SHIFT),
            );
            let halvings = code.keep((half_lives - 1).signed_min(40));
            for (index, place) in habits.places.iter().enumerate() {
                // Visits to the main place do not come here, so they are recent.
                let halvings = if index == 0 {
                    1.into()
                } else {
                    ebpf::Int::from(halvings)
                };
                code.set(place.waited_ns, place.waited_ns >> halvings.clone());
                code.set(place.visits, place.visits >> halvings);
            }
        });
    }
}

/// A thread that serves one connection at a time idles between that client's requests, however deep
/// in its stack. An event loop that blocks on one client holds up all the others.
fn excuse_wait_for_client(code: &mut Builder<'_>, thread: Thread<Place>, task: KernelStruct) {
    let Thread { wait, habits, .. } = thread;
    let main = habits.places[0];
    code.block(|code, done| {
        let is_event_loop =
            rank(main).equals(LOOPING) & !(main.call >> SYSCALL_SHIFT).is_one_of(ACCEPTS);
        code.leave_if(
            wait.is_idle.is_set() | wait.kind.differs(wait_kind::READ) | is_event_loop,
            done,
        );
        require_client(code, task, wait, done);
        code.set(wait.is_idle, 1);
    });
}

/// A runtime's scheduler, such as Go's, comes to its one epoll descriptor from several callers.
fn is_same_poller(place: WaitingPlace<Place>, kind: impl Value, descriptor: Place) -> Test {
    kind.equals(wait_kind::EVENTS) & place.object.equals(descriptor)
}

/// Whether this is the call of `place`, after the process has started its first thread.
fn has_moved(place: WaitingPlace<Place>, call: Var, sp: Var, object: Place) -> Test {
    (call - place.call - 1).below(WRAPPER_CODE_BYTES)
        & (place.sp - sp).at_most(WRAPPER_STACK_BYTES)
        & place.object.equals(object)
}

/// A JIT compiler changes the depth of a wait, so a futex is known by its address too.
fn find_place(code: &mut Builder<'_>, thread: Thread<Place>, call: Var, sp: Var) {
    let Thread { wait, habits, .. } = thread;
    code.block(|code, found| {
        for (index, place) in habits.places.iter().enumerate() {
            let is_same_futex = wait.kind.equals(wait_kind::CONDITION)
                & (wait.object - place.object + FUTEX_REACH).at_most(2 * FUTEX_REACH);
            code.when(
                place.call.equals(call)
                    & (place.sp.equals(sp)
                        | is_same_futex
                        | is_same_poller(*place, wait.kind, wait.object)),
                |code| {
                    code.set(habits.place, index);
                    code.leave(found);
                },
            );
            code.when(has_moved(*place, call, sp, wait.object), |code| {
                code.set(place.call, call);
                code.set(place.sp, sp);
                code.set(habits.place, index);
                code.leave(found);
            });
        }
    });
}

/// Whether a call of `kind` that may not block at all is where the thread goes back for more work.
pub fn is_idle_call(
    habits: Habits<Place>,
    kind: Var,
    call: Var,
    sp: Var,
    descriptor: Place,
) -> Test {
    let main = habits.places[0];
    let has_main_place = habits.has_main_place.is_set();
    let polls = kind.at_least(wait_kind::POLL);
    let is_main = main.call.equals(call)
        & (main.sp.equals(sp) & may_loop(habits) | is_same_poller(main, kind, descriptor))
        | has_moved(main, call, sp, descriptor) & may_loop(habits);
    let is_as_good =
        (kind >> 4).above(rank(main)) | (kind >> 4).equals(rank(main)) & !is_deeper(sp, main.sp);
    has_main_place.clone() & is_main | polls & (!has_main_place | is_as_good)
}

/// Whether the call at the thread's main place can return at once with more work.
pub fn may_loop(habits: Habits<Place>) -> Test {
    let kinds = [wait_kind::READ, wait_kind::POLL, wait_kind::EVENTS];
    habits.places[0].kind.is_one_of(kinds)
}

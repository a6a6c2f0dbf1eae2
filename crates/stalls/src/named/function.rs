//! Spans that are the calls of a function in a program or a library.
//!
//! A call is known by its stack pointer and its return address. So a recursive call is part of the
//! outer one, and a function that was jumped to ends the call that it returns from.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ebpf::{Block, Builder, Helper, Int, Place, Test, Value, Var};
use probes::{Exits, ReturnSite, Site, TargetFiles, Unwinding};

use super::fetch::{probed_register, register};
use super::returns::{MOST_SITES, ReturnSites};
use super::table;
use super::timing::{Hit, NamedPlan, Open};
use crate::kernel::state::{NamedState, Surveyed};

/// Stack pointers further apart are on different stacks.
const STACK_BYTES: u64 = 1 << 30;
/// A return address may be signed in the bits above these.
const ADDRESS_MASK: u64 = (1 << 39) - 1;
/// The offset of `stack.hi` in Go's `runtime.g`, which cgo relies on too.
const STACK_TOP_OFFSET: u64 = 8;

#[derive(Debug)]
pub struct UserFunction {
    pub name: Arc<str>,
    pub entries: Vec<Site>,
    pub exits: Exits,
    pub unwinding: Unwinding,
    /// Where its direct callers go on.
    pub return_sites: Vec<ReturnSite>,
    pub is_go: bool,
}

/// The kinds of instruction at which a call can be over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitKind {
    /// Its own, or that of a function that it has jumped to.
    Return,
    /// In its caller.
    ReturnSite,
    Landing,
    GoPanic,
}

/// Where the probed code's stack stands.
#[derive(Clone, Copy)]
struct Frame {
    /// What positions count from: 0, or the top of a goroutine's stack, which moves.
    origin: Var,
    position: Var,
}

impl UserFunction {
    pub fn find(
        files: &TargetFiles,
        name: &str,
        path: Option<&str>,
    ) -> Result<Self, probes::Error> {
        let function = files.function(name, path)?;
        let exits = files.exits(&function)?;
        Ok(Self {
            name: name.into(),
            entries: function.entries(),
            unwinding: files.unwinding(&function),
            return_sites: function.return_sites(MOST_SITES / 4),
            is_go: function.is_go(),
            exits,
        })
    }

    /// Runs `body` for the current thread, or for the current goroutine.
    fn on_caller(
        &self,
        code: &mut Builder<'_>,
        named: NamedPlan<'_>,
        body: impl FnOnce(&mut Builder<'_>, Hit<'_>, Frame, Block),
    ) {
        let goroutine = probed_register(code, register::GOROUTINE);
        let with_frame = |code: &mut Builder<'_>, hit: Hit<'_>, done| {
            let origin = match self.is_go {
                true => code.read_user(goroutine + STACK_TOP_OFFSET, 8),
                false => code.keep(0),
            };
            let position = code.keep(probed_register(code, register::SP) - origin);
            body(code, hit, Frame { origin, position }, done);
        };
        if !self.is_go {
            return named.on_thread(code, with_frame);
        }
        let key = code.call(Helper::GetCurrentPidTgid, []);
        code.set(key, key >> 32);
        table::mix(code, key, 0);
        table::mix(code, key, goroutine);
        named.on_key(code, key, true, with_frame);
    }

    pub fn emit_entry(&self, code: &mut Builder<'_>, named: NamedPlan<'_>, returns: &ReturnSites) {
        self.on_caller(code, named, |code, hit, frame, done| {
            let return_address = return_address(code);
            code.block(|code, none_open| {
                let call = hit.find(code, none_open).span().named;
                code.when((call.sp - frame.position - 1).below(STACK_BYTES), |code| {
                    let is_inside = is_still_on_stack(code, frame, call);
                    code.leave_if(is_inside, done);
                });
                if self.exits.jumps_to_entry {
                    code.leave_if(is_same_call(call, frame.position, return_address), done);
                }
                code.comment("the last call ended where there is no probe");
                returns.start_learning(code);
            });
            let call = hit.begin(code, 0.into()).span().named;
            code.set(call.sp, frame.position);
            code.set(call.return_address, return_address);
            returns.note(code, hit, return_address);
        });
    }

    pub fn emit_exit(
        &self,
        code: &mut Builder<'_>,
        named: NamedPlan<'_>,
        returns: &ReturnSites,
        kind: ExitKind,
    ) {
        returns.count_hit(code, named, kind);
        self.on_caller(code, named, |code, hit, frame, done| {
            let open = hit.find(code, done);
            let call = open.span().named;
            let is_over = match kind {
                ExitKind::Return => {
                    let return_address = return_address(code);
                    is_same_call(call, frame.position, return_address)
                }
                ExitKind::ReturnSite => {
                    let here = probed_register(code, register::IP);
                    let is_near =
                        ((here - call.return_address) & ADDRESS_MASK).at_most(ReturnSite::REACH);
                    is_near & (frame.position - call.sp).below(STACK_BYTES)
                }
                ExitKind::Landing => (frame.position - call.sp).below(STACK_BYTES),
                ExitKind::GoPanic => return hit.abandon(code, open),
            };
            code.leave_if(!is_over, done);
            if matches!(kind, ExitKind::ReturnSite | ExitKind::Landing) {
                abandon_if_doubtful(code, hit, open, returns, done);
            }
            hit.end(code, open, 0.into(), None);
        });
    }

    /// Whether the call that a surveyed thread has open is still on its stack.
    pub fn is_running(surveyed: &Surveyed) -> bool {
        let call = surveyed.long.span.named;
        let [_, sp, _] = surveyed.registers;
        let mut word = [0; 8];
        let memory = File::open(format!("/proc/{}/mem", surveyed.long.subject.tid));
        let is_read = memory
            .and_then(|it| it.read_exact_at(&mut word, call.sp))
            .is_ok();
        let is_overwritten = is_read && u64::from_ne_bytes(word) != call.return_address;
        let is_above = sp.wrapping_sub(call.sp + 1) < STACK_BYTES;
        !is_above && (register::LINK.is_some() || !is_overwritten)
    }
}

/// A call from before its return site had a probe may have ended long ago.
fn abandon_if_doubtful(
    code: &mut Builder<'_>,
    hit: Hit<'_>,
    open: Open,
    returns: &ReturnSites,
    done: Block,
) {
    let learnt_ns = returns.last_learnt_ns(code);
    code.when(open.span().start_ns.below(learnt_ns), |code| {
        hit.abandon(code, open);
        code.leave(done);
    });
}

/// At a function's first instruction, or at a `ret`.
fn return_address(code: &mut Builder<'_>) -> Var {
    match register::LINK {
        Some(link) => code.keep(probed_register(code, link)),
        None => code.read_user(probed_register(code, register::SP), 8),
    }
}

fn is_same_call(
    call: NamedState<Place>,
    position: impl Into<Int>,
    return_address: impl Into<Int>,
) -> Test {
    call.sp.equals(position) & ((call.return_address ^ return_address) & ADDRESS_MASK).is_zero()
}

/// Once a call is over, its caller's next one overwrites the return address.
fn is_still_on_stack(code: &mut Builder<'_>, frame: Frame, call: NamedState<Place>) -> Test {
    match register::LINK {
        Some(_) => true.into(),
        None => code
            .read_user(frame.origin + call.sp, 8)
            .equals(call.return_address),
    }
}

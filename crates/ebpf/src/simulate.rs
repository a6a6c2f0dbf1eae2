//! Runs whole programs in the rbpf interpreter, with a stand-in for the kernel. It is for tests.
//!
//! Make the maps and the builder with [`Host::Simulation`](crate::Host::Simulation).
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::with_exposed_provenance_mut;

use crate::helper::STAND_INS;
use crate::map::{RawMap, raw};
use crate::{Code, Helper};

/// The parts of the kernel that are not maps. By default everything reads as zero.
#[allow(unused_variables)]
pub trait StandIn {
    /// A helper that touches no memory, such as `KtimeGetNs`. `PerfEventRead` has its index second.
    fn call(&mut self, helper: Helper, arguments: [u64; 5]) -> u64 {
        0
    }

    /// Fills in `bytes`, which are zeroed, from a kernel or user address.
    fn read(&mut self, address: u64, bytes: &mut [u8]) {}

    /// The current task's name.
    fn comm(&mut self) -> [u8; 16] {
        [0; 16]
    }

    /// Takes a sample for the event at `index`. Returns whether it fitted.
    fn output(&mut self, index: usize, payload: &[u8]) -> bool {
        true
    }
}

impl StandIn for () {}

struct Run<'a> {
    code: &'a Code,
    stand_in: &'a mut dyn StandIn,
}

thread_local! {
    /// rbpf's helpers are plain functions, so they find the [`Run`] here.
    static CURRENT: Cell<*mut ()> = const { Cell::new(std::ptr::null_mut()) };
}

/// Runs `code` once on `context`, and returns its result.
///
/// # Panics
///
/// If the program touches memory that is not its own. Pointers that it gives to helpers are not
/// checked, so run only programs that the kernel's verifier would take.
pub fn run(code: &Code, context: &mut [u8], stand_in: &mut dyn StandIn) -> u64 {
    let instructions = code.instructions().as_flattened();
    let mut machine = rbpf::EbpfVmRaw::new(Some(instructions)).expect("rbpf takes the program");
    for &(helper, function) in STAND_INS {
        let registered = machine.register_helper(helper as u32, function);
        registered.expect("rbpf takes any helper");
    }
    for map in code.maps.iter().filter(|map| map.shape.value_bytes >= 8) {
        let start = map.entry_address(0);
        let bytes = map.shape.value_bytes * map.shape.entries;
        machine.register_allowed_memory(start..start + bytes as u64);
    }
    let mut run = Run { code, stand_in };
    let outer = CURRENT.replace((&raw mut run).cast());
    let result = machine.execute_program(context);
    CURRENT.set(outer);
    result.unwrap_or_else(|error| panic!("{error:?}\n{code}"))
}

pub(crate) fn call(helper: Helper, arguments: [u64; 5]) -> u64 {
    // SAFETY: only the interpreter calls this, while `run` keeps the pointer valid and unused.
    let Run { code, stand_in } = unsafe { &mut *CURRENT.get().cast::<Run<'_>>() };
    let memory = |address: u64, bytes: u64| {
        let start = with_exposed_provenance_mut::<u8>(address as usize);
        // SAFETY: as the verifier demands, the program passes its own stack or map with the size.
        unsafe { std::slice::from_raw_parts_mut(start, bytes as usize) }
    };
    let [first, second, third, fourth, fifth] = arguments;
    let map = || &*code.maps[first as usize];
    let key = || match *memory(second, map().shape.key_bytes as u64) {
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
        ref word => u64::from_ne_bytes(word.try_into().expect("a key has 4 or 8 bytes")),
    };
    let value = |entry| memory(map().entry_address(entry), map().shape.value_bytes as u64);
    let pointer = |entry: Option<usize>| entry.map_or(0, |entry| map().entry_address(entry));
    let status = |works: bool| if works { 0 } else { u64::MAX };
    match helper {
        Helper::MapLookupElem if map().shape.map_type == raw::ARRAY => {
            pointer(Some(key() as usize).filter(|index| *index < map().shape.entries))
        }
        Helper::MapLookupElem => pointer(map().find(Some(key()))),
        Helper::MapUpdateElem => {
            let entry = map().find(Some(key())).or_else(|| claim(map(), key()));
            let new = memory(third, map().shape.value_bytes as u64).to_vec();
            status(entry.map(|it| value(it).copy_from_slice(&new)).is_some())
        }
        Helper::MapDeleteElem => {
            let entry = map().find(Some(key()));
            status(
                entry
                    .map(|it| map().keys.lock().expect("no panic")[it] = None)
                    .is_some(),
            )
        }
        Helper::TaskStorageGet => {
            let create = || (fourth != 0).then(|| claim(map(), second))?;
            pointer(map().find(Some(second)).or_else(create))
        }
        Helper::ProbeReadKernel | Helper::ProbeReadUser => {
            let bytes = memory(first, second);
            bytes.fill(0);
            stand_in.read(third, bytes);
            0
        }
        Helper::GetCurrentComm => {
            memory(first, second).copy_from_slice(&stand_in.comm());
            0
        }
        Helper::PerfEventOutput => status(stand_in.output(third as usize, memory(fourth, fifth))),
        _ => stand_in.call(helper, arguments),
    }
}

/// Gives `key` a free entry, if there is one.
fn claim(map: &RawMap, key: u64) -> Option<usize> {
    let free = map.find(None);
    let mut keys = map.keys.lock().ok()?;
    let entry = free.or((keys.len() < map.shape.entries).then_some(keys.len()))?;
    let len = keys.len().max(entry + 1);
    keys.resize(len, None);
    keys[entry] = Some(key);
    Some(entry)
}

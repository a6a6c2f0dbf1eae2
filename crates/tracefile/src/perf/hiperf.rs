//! What OpenHarmony's hiperf adds to perf.data.

use perfring::{Sample, Words};
use rustc_hash::FxHashMap;

use super::{Header, ModuleSymbols, Placement, Recorder, Symbol};
use crate::cursor::Cursor;
use crate::error::Result;

const SYMBOLS: u32 = 192;
const STACK_TABLE: u32 = 197;

const KERNEL: u32 = 0;
const KERNEL_MODULE: u32 = 1;

/// How far a symbol without a size is taken to reach.
const GUESSED_SIZE: u32 = 4096;

/// A node packs an address, its caller's node number, and whether the address is the kernel's.
const ADDRESS_BITS: u32 = 40;
const NODE_NUMBER_BITS: u32 = 23;
/// Bounds a walk through damaged nodes; a sample could not have held more.
const DEEPEST_STACK: u64 = 8192;

/// Call chains that were moved out of their samples, into a tree for each process.
#[derive(Clone, Debug, Default)]
pub struct StackTable {
    nodes: FxHashMap<(u32, u32), u64>,
}

impl StackTable {
    /// Whether samples keep their own call chains.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The call chain that `sample` refers to in its last word.
    pub fn callchain(&self, sample: &Sample<'_>) -> impl Iterator<Item = u64> {
        let reference = Words::new(sample.record().body()).iter().next_back();
        let reference = reference.unwrap_or(0);
        let pid = sample.pid().unwrap_or(0);
        let node_number = |bits: u64| (bits & ((1 << NODE_NUMBER_BITS) - 1)) as u32;
        let node = move |bits| self.nodes.get(&(pid, node_number(bits))).copied();
        let nodes = std::iter::successors(node(reference), move |it| node(it >> ADDRESS_BITS));
        let depth = (reference >> NODE_NUMBER_BITS).min(DEEPEST_STACK);
        nodes.take(depth as usize).map(|node| match node >> 63 {
            0 => node & !(u64::MAX << ADDRESS_BITS),
            _ => node | u64::MAX << ADDRESS_BITS,
        })
    }
}

pub(super) fn read_feature(
    header: &mut Header,
    feature: u32,
    mut cursor: Cursor<'_>,
) -> Result<()> {
    header.recorder = Recorder::Hiperf;
    match feature {
        SYMBOLS => header.symbols = cursor.list(read_file)?,
        STACK_TABLE => {
            for _ in 0..cursor.u32()? {
                let pid = cursor.u32()?;
                let _room = cursor.u32()?;
                let nodes = cursor.list(|cursor| Ok(((pid, cursor.u32()?), cursor.u64()?)))?;
                header.stack_table.nodes.extend(nodes);
            }
        }
        _ => {}
    }
    Ok(())
}

fn read_file(cursor: &mut Cursor<'_>) -> Result<ModuleSymbols> {
    let path = cursor.sized32()?.c_bytes().into();
    let kind = cursor.u32()?;
    let address = cursor.u64()?;
    let offset = cursor.u64()?;
    let _build_id = cursor.sized32()?;
    let mut symbols = cursor.list(|cursor| {
        Ok(Symbol {
            address: cursor.u64()?,
            size: cursor.u32()?,
            name: cursor.sized32()?.c_bytes().into(),
        })
    })?;
    guess_sizes(&mut symbols, kind == KERNEL);
    let placement = match kind {
        KERNEL => Placement::Kernel,
        KERNEL_MODULE => Placement::MappingStart(0),
        _ => Placement::File { address, offset },
    };
    Ok(ModuleSymbols {
        path,
        placement,
        symbols,
    })
}

/// The table lacks the symbols that no sample hit, so the next one may be far away. In the kernel
/// every sampled address had a symbol; elsewhere, one without a size must not take in the gap.
fn guess_sizes(symbols: &mut [Symbol], is_kernel: bool) {
    symbols.sort_by_key(|symbol| symbol.address);
    let mut next = None;
    for symbol in symbols.iter_mut().rev() {
        let gap = next
            .replace(symbol.address)
            .map(|next| next - symbol.address);
        if symbol.size == 0 && gap.is_none_or(|gap| !is_kernel && gap > GUESSED_SIZE.into()) {
            symbol.size = GUESSED_SIZE;
        }
    }
}

//! Finds the instructions at which a call of a function ends.
//!
//! The kernel's return probe replaces the return address on the stack. That aborts a program when
//! an exception passes, crashes Go and cuts stacks short. A probe on a `ret` changes nothing.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use ksym::SymbolKind;

use crate::binary::Binary;
use crate::decode::Flow;
use crate::function::Definition;
use crate::{Error, Function, Site, TargetFiles, names};

/// How many other functions are followed through tail calls. Each probe slows all their callers.
const MOST_FOLLOWED: usize = 48;

/// Where the calls of a function end.
///
/// At each of the returns, the call that ends is the one that began with the same stack pointer
/// and return address.
#[derive(Clone, Debug, Default)]
pub struct Exits {
    /// The returns of the function itself, and of its cold parts.
    pub own_returns: Vec<Site>,
    /// The returns of the functions that it ends by jumping to, which others call too.
    pub shared_returns: Vec<Site>,
    /// Whether it may also end by jumping to code that is not known before it runs.
    pub has_unknown_exits: bool,
    /// Whether one call can pass an entry twice, as in a loop or when Go grows a stack.
    pub jumps_to_entry: bool,
}

impl Exits {
    /// Whether another function may return in this one's place.
    pub fn has_tail_calls(&self) -> bool {
        self.has_unknown_exits || !self.shared_returns.is_empty()
    }
}

impl TargetFiles {
    /// Decodes `function`, and whatever it jumps to.
    pub fn exits(&self, function: &Function) -> Result<Exits, Error> {
        let mut walk = Walk {
            files: self,
            function,
            exits: Exits::default(),
            seen: HashSet::new(),
            pending: VecDeque::new(),
        };
        let undecodable = |reason| Error::Undecodable {
            name: function.name.clone(),
            reason,
        };
        let mut own = Vec::new();
        for copy in &function.copies {
            let ranges = own_ranges(copy).map_err(undecodable)?;
            own.extend(ranges.into_iter().map(|range| (&copy.binary, range)));
        }
        own.retain(|(binary, range)| walk.seen.insert((binary.file.id, range.start)));
        for (binary, range) in own {
            let returns = walk.visit(binary, range).map_err(undecodable)?;
            walk.exits.own_returns.extend(returns);
        }
        for _ in 0..MOST_FOLLOWED {
            let Some((binary, range)) = walk.pending.pop_front() else {
                break;
            };
            match walk.visit(&binary, range) {
                Ok(returns) => walk.exits.shared_returns.extend(returns),
                Err(_) => walk.exits.has_unknown_exits = true,
            }
        }
        walk.exits.has_unknown_exits |= !walk.pending.is_empty();
        Ok(walk.exits)
    }
}

/// The code of one copy, and of its cold parts.
fn own_ranges(copy: &Definition) -> Result<Vec<Range<u64>>, &'static str> {
    let binary = &copy.binary;
    let range = binary.range_at(copy.address);
    let range = range.ok_or("neither its symbol nor an unwind table says where it ends")?;
    if range.start != copy.address {
        return Err("no function starts there");
    }
    let is_cold_part = |symbol: &str| {
        let rest = symbol.strip_prefix(&copy.symbol);
        rest.is_some_and(|it| it.starts_with(".cold")) && !names::split_suffix(symbol).1.is_empty()
    };
    let cold = binary.functions(is_cold_part).into_iter();
    let cold = cold.filter_map(|address| binary.range_at(address));
    Ok([range].into_iter().chain(cold).collect())
}

struct Walk<'a> {
    files: &'a TargetFiles,
    function: &'a Function,
    exits: Exits,
    /// The file and start of each range that has been visited, or is pending.
    seen: HashSet<((u64, u64), u64)>,
    pending: VecDeque<(Rc<Binary>, Range<u64>)>,
}

impl Walk<'_> {
    /// Gives the returns in `range`, and notes where its jumps lead.
    fn visit(&mut self, binary: &Rc<Binary>, range: Range<u64>) -> Result<Vec<Site>, &'static str> {
        let instructions = binary.decode(range.clone())?;
        let mut returns = Vec::new();
        for instruction in &instructions {
            match instruction.flow {
                Flow::Return => returns.extend(binary.site(instruction.address)),
                Flow::Jump(target) | Flow::Branch(target) if binary.elf.is_stub(target) => {
                    self.follow_import(binary, binary.elf.stub_target(target));
                }
                Flow::Jump(target) | Flow::Branch(target) => self.follow(binary, target),
                Flow::JumpThrough(slot) => self.follow_import(binary, binary.elf.slot_target(slot)),
                // Go's compiler jumps through a pointer only for a `switch`.
                Flow::JumpToPointer => self.exits.has_unknown_exits |= !self.function.is_go(),
                Flow::Next | Flow::Nowhere | Flow::Call(_) | Flow::JumpToCase => {}
            }
        }
        // Assembly may run on into the next function. Go on arm64 puts constants after its code.
        let last = instructions.iter().rfind(|it| it.flow != Flow::Nowhere);
        let runs_on = last.is_some_and(|it| it.end == range.end && it.flow == Flow::Next);
        if runs_on && !self.function.is_go() {
            self.follow(binary, range.end);
        }
        Ok(returns)
    }

    fn follow(&mut self, binary: &Rc<Binary>, target: u64) {
        let is_entry = |it: &Definition| it.address == target && it.site.file.id == binary.file.id;
        self.exits.jumps_to_entry |= self.function.copies.iter().any(is_entry);
        match binary.range_at(target) {
            Some(range) if self.seen.insert((binary.file.id, range.start)) => {
                self.pending.push_back((binary.clone(), range));
            }
            Some(_) => {}
            None => self.exits.has_unknown_exits = true,
        }
    }

    /// Follows every definition of the symbol `name` that the dynamic linker could choose.
    fn follow_import(&mut self, importer: &Rc<Binary>, name: Option<String>) {
        let mut is_found = false;
        for binary in name.iter().flat_map(|_| self.files.beside(importer)) {
            let mut definitions = Vec::new();
            binary.elf.for_each_export(|symbol| {
                if Some(symbol.name) == name.as_deref() {
                    definitions.push((symbol.kind, symbol.address));
                }
            });
            for (kind, address) in definitions {
                is_found |= kind == SymbolKind::Function;
                match kind {
                    SymbolKind::Function => self.follow(&binary, address),
                    SymbolKind::Indirect => self.exits.has_unknown_exits = true,
                    SymbolKind::Data | SymbolKind::Imported => {}
                }
            }
        }
        self.exits.has_unknown_exits |= !is_found;
    }
}

//! Statements: assignments, branches, loops and calls.

mod callback;
mod evaluate;
mod kernel;
mod task;
mod value;

use std::sync::Arc;

pub use self::kernel::KernelStruct;
pub use self::task::{PF_EXITING, PF_NO_USER_CODE, THREAD_POINTER, UserRegisters};
pub use self::value::{Int, Place, Span, Target, Test, Value, Var};
use crate::btf::Btf;
use crate::compile::{
    self, Address, Base, Code, Function, Label, Operation, Size, Source, Virtual,
};
use crate::map::RawMap;
use crate::{Error, Helper, Host, Record};

/// The body of an enclosing [`Builder::block`], which can be left early.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    end: Label,
    scope: usize,
}

/// Builds one program. The first mistake is kept, and [`finish`](Self::finish) returns it.
pub struct Builder<'btf> {
    host: Host,
    btf: Option<&'btf Btf>,
    operations: Vec<Operation>,
    /// Each comes after those that it calls.
    callbacks: Vec<Function>,
    maps: Vec<Arc<RawMap>>,
    /// The bodies that are being built, outermost first.
    scopes: Vec<usize>,
    /// For each variable, the body that made it.
    scope_of: Vec<usize>,
    labels: usize,
    local_bytes: usize,
    most_local_bytes: usize,
    mistake: Option<Error>,
}

impl<'btf> Builder<'btf> {
    /// An empty program. If it runs to its end, it returns 0.
    pub fn new(host: Host) -> Self {
        Self {
            host,
            btf: None,
            operations: Vec::new(),
            callbacks: Vec::new(),
            maps: Vec::new(),
            scopes: vec![0],
            scope_of: vec![0],
            labels: 0,
            local_bytes: 0,
            most_local_bytes: 0,
            mistake: None,
        }
    }

    /// The same, for a program that reads the kernel's structs.
    pub fn with_btf(host: Host, btf: &'btf Btf) -> Self {
        Self {
            btf: Some(btf),
            ..Self::new(host)
        }
    }

    /// The pointer that the program is called with.
    pub fn context(&self) -> Var {
        Var(Virtual::CONTEXT)
    }

    /// A raw tracepoint's argument.
    pub fn argument(&self, index: usize) -> Place {
        self.context().at(0).after(index)
    }

    /// A new variable, with what `value` is now.
    pub fn keep(&mut self, value: impl Into<Int>) -> Var {
        let variable = self.variable();
        self.evaluate_into(variable, &value.into());
        Var(variable)
    }

    /// A new variable that every path must [`set`](Self::set) before it is read. Until then it
    /// takes no room.
    pub fn declare(&mut self) -> Var {
        Var(self.variable())
    }

    /// A record on the stack, zeroed. It lives until the end of this body.
    pub fn local<R: Record>(&mut self) -> R::With<Place> {
        let record = self.reserve(R::WORDS).record();
        self.clear(record);
        record
    }

    /// `target = value`
    pub fn set(&mut self, target: impl Into<Target>, value: impl Into<Int>) {
        match target.into() {
            Target::Var(Var(variable)) => self.evaluate_into(variable, &value.into()),
            Target::Place(Place(address)) => {
                let source = self.evaluate(&value.into());
                self.push(Operation::Store(address, source));
            }
        }
    }

    /// `target += value`
    pub fn add<T: Into<Target> + Value>(&mut self, target: T, value: impl Into<Int>) {
        self.set(target.clone(), Into::<Int>::into(target) + value);
    }

    /// Sets `target`, and returns by how much it has grown.
    pub fn advance(&mut self, target: Place, value: Var) -> Var {
        let growth = self.keep(value - target);
        self.set(target, value);
        growth
    }

    /// `place += value`, safely beside other CPUs.
    pub fn atomic_add(&mut self, place: Place, value: impl Into<Int>) {
        let source = self.evaluate(&value.into());
        self.push(Operation::AtomicAdd(place.0, source, None));
    }

    /// The same, and returns the old value. It needs Linux 5.12, or 5.18 on arm64.
    pub fn fetch_add(&mut self, place: Place, value: impl Into<Int>) -> Var {
        if self.host != Host::Kernel {
            // The interpreter lacks the instruction, and has only one thread.
            let old = self.keep(place);
            self.add(place, value);
            return old;
        }
        let source = self.evaluate(&value.into());
        let old = self.variable();
        self.push(Operation::AtomicAdd(place.0, source, Some(old)));
        Var(old)
    }

    /// `to = from`, word by word.
    pub fn copy<R: Record<Word = Place>>(&mut self, to: R, from: R) {
        for (to, from) in to.words().into_iter().zip(from.words()) {
            self.set(to, from);
        }
    }

    /// Sets each word to zero.
    pub fn clear(&mut self, record: impl Record<Word = Place>) {
        record.visit(&mut |word| self.set(word, 0));
    }

    /// `array[index]`, or the last element if the index lies beyond it.
    pub fn element<R: Record<Word = Place>>(&mut self, array: &[R], index: impl Into<Int>) -> R {
        let first = Span::from(array[0]).first;
        self.indexed(first, array.len(), 8 * R::WORDS, index)
            .record()
    }

    /// Byte `index` of `span`, or its last if the index lies beyond it.
    pub fn byte(&mut self, span: impl Into<Span>, index: impl Into<Int>) -> Place {
        let span = span.into();
        self.indexed(span.first, span.bytes(), 1, index).part(0, 1)
    }

    fn indexed(&mut self, first: Place, len: usize, stride: usize, index: impl Into<Int>) -> Place {
        let index = self.evaluate(&index.into());
        let pointer = self.variable();
        self.push(Operation::Element {
            pointer,
            first: first.0,
            index,
            last: len as i32 - 1,
            stride: stride as i32,
        });
        Var(pointer).at(0)
    }

    /// Runs `body` if `test` holds.
    pub fn when(&mut self, test: Test, body: impl FnOnce(&mut Self)) {
        self.block(|code, end| {
            code.leave_if(!test, end);
            body(code);
        });
    }

    /// Runs `then` if `test` holds, and else `otherwise`.
    pub fn branch(
        &mut self,
        test: Test,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        self.block(|code, end| {
            code.when(test, |code| {
                then(code);
                code.leave(end);
            });
            otherwise(code);
        });
    }

    /// Runs `body`, which may [`leave`](Self::leave) early.
    pub fn block(&mut self, body: impl FnOnce(&mut Self, Block)) {
        let end = self.label();
        let scope = self.labels;
        let local_bytes = self.local_bytes;
        self.scopes.push(scope);
        body(self, Block { end, scope });
        self.scopes.pop();
        self.local_bytes = local_bytes;
        self.push(Operation::Label(end));
    }

    /// Goes on after `block`.
    pub fn leave(&mut self, block: Block) {
        self.leave_if(true.into(), block);
    }

    /// Goes on after `block` if `test` holds.
    pub fn leave_if(&mut self, test: Test, block: Block) {
        self.require_scope(block.scope);
        self.jump_on(&test, true, block.end);
    }

    /// Runs `body` with each index below `times`. Leaving the block that it gets ends the loop.
    pub fn repeat(&mut self, times: u32, body: impl FnOnce(&mut Self, Var, Block)) {
        self.block(|code, end| {
            code.leave_if((times == 0).into(), end);
            let index = code.keep(0);
            let start = code.label();
            code.push(Operation::Label(start));
            code.block(|code, _| body(code, index, end));
            code.add(index, 1);
            code.jump_on(&index.below(times), true, start);
        });
    }

    /// `return value`
    pub fn exit(&mut self, value: impl Into<Int>) {
        let source = self.evaluate(&value.into());
        self.push(Operation::Exit(source));
    }

    /// Returns 0 if `test` holds.
    pub fn exit_if(&mut self, test: Test) {
        self.when(test, |code| code.exit(0));
    }

    /// Calls a helper with up to five arguments, and returns its result.
    pub fn call<const N: usize>(&mut self, helper: Helper, arguments: [Int; N]) -> Var {
        const { assert!(N <= 5) };
        let sources = arguments.map(|argument| self.evaluate(&argument)).into();
        let result = self.variable();
        self.push(Operation::Call(helper, sources, result));
        Var(result)
    }

    /// The time on `CLOCK_MONOTONIC`.
    pub fn now_ns(&mut self) -> Var {
        self.call(Helper::KtimeGetNs, [])
    }

    /// The CPU that the program runs on.
    pub fn cpu(&mut self) -> Var {
        self.call(Helper::GetSmpProcessorId, [])
    }

    /// Shows `text` above the next instruction in the listing.
    pub fn comment(&mut self, text: impl Into<String>) {
        self.push(Operation::Comment(text.into()));
    }

    /// Allocates registers and the stack, and makes machine code.
    pub fn finish(mut self) -> Result<Code, Error> {
        self.exit(0);
        self.callbacks.push(Function {
            operations: self.operations,
            local_bytes: self.most_local_bytes,
            label: None,
        });
        match self.mistake {
            Some(mistake) => Err(mistake),
            None => compile::compile(self.callbacks.into_iter().rev(), self.maps),
        }
    }

    /// The index by which the code refers to `map`.
    pub(crate) fn use_map(&mut self, map: &Arc<RawMap>) -> usize {
        let known = self.maps.iter().position(|it| Arc::ptr_eq(it, map));
        known.unwrap_or_else(|| {
            self.maps.push(map.clone());
            self.maps.len() - 1
        })
    }

    /// Runs `body` with a word on the stack, which is free again afterwards.
    pub(crate) fn with_word<T>(&mut self, body: impl FnOnce(&mut Self, Place) -> T) -> T {
        let word = self.reserve(1);
        let result = body(self, word);
        self.local_bytes -= 8;
        result
    }

    fn reserve(&mut self, words: usize) -> Place {
        self.local_bytes += 8 * words;
        self.most_local_bytes = self.most_local_bytes.max(self.local_bytes);
        Place(Address {
            base: Base::Frame,
            offset: -(self.local_bytes as i32),
            size: Size::U64,
        })
    }

    fn variable(&mut self) -> Virtual {
        self.scope_of.extend(self.scopes.last());
        Virtual(self.scope_of.len() - 1)
    }

    fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    fn push(&mut self, operation: Operation) {
        for variable in operation.reads().into_iter().chain(operation.writes()) {
            self.require_scope(self.scope_of.get(variable.0).map_or(usize::MAX, |it| *it));
        }
        self.operations.push(operation);
    }

    fn require_scope(&mut self, scope: usize) {
        if !self.scopes.contains(&scope) {
            self.mistake.get_or_insert(Error::OutOfScope);
        }
    }
}

impl From<Virtual> for Source {
    fn from(variable: Virtual) -> Self {
        Self::Virtual(variable)
    }
}

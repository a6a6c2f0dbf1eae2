//! Loops whose bodies are functions of their own, which the kernel calls.

use std::mem::take;

use super::{Block, Builder, Int, Var};
use crate::Helper;
use crate::compile::{Function, Source};

impl Builder<'_> {
    /// Runs `body` up to `times` times. Leaving the block that it gets ends the loop.
    ///
    /// Unlike with [`repeat`](Self::repeat), the verifier's work does not grow with `times`. But
    /// the body has only its copies of the `shared` variables, and not the program's context. An
    /// exit with 0 begins the next round. It needs Linux 5.17, and cannot be simulated.
    pub fn call_repeatedly<const N: usize>(
        &mut self,
        times: impl Into<Int>,
        shared: [Var; N],
        body: impl FnOnce(&mut Self, [Var; N], Block),
    ) {
        let label = self.label();
        let mut inner = Self {
            btf: self.btf,
            callbacks: take(&mut self.callbacks),
            maps: take(&mut self.maps),
            labels: self.labels,
            mistake: self.mistake.take(),
            ..Self::new(self.host)
        };
        let copies = std::array::from_fn(|index| inner.keep(inner.argument(index)));
        inner.block(|code, end| {
            body(code, copies, end);
            code.exit(0);
        });
        inner.exit(1);
        self.callbacks = inner.callbacks;
        self.maps = inner.maps;
        self.labels = inner.labels;
        self.mistake = inner.mistake;
        self.callbacks.push(Function {
            operations: inner.operations,
            local_bytes: inner.most_local_bytes,
            label: Some(label),
        });

        self.block(|code, _| {
            let arguments = code.reserve(N);
            for (index, variable) in shared.into_iter().enumerate() {
                code.set(arguments.after(index), variable);
            }
            let function = Source::Function(label).into();
            let flags = 0.into();
            code.call(
                Helper::Loop,
                [times.into(), function, arguments.address(), flags],
            );
        });
    }
}

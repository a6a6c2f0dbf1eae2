//! Adds resolved stacks up into a [`calltree::Profile`].

use calltree::Kind;

/// A resolved frame as the calling-context tree holds it.
pub fn frame(frame: &ksym::Frame) -> calltree::Frame {
    calltree::Frame {
        symbol: frame.symbol.clone().map_err(ksym::Reason::as_str),
        module: frame.module.clone(),
        offset: frame.offset,
        file: frame.file.clone(),
        line: frame.line,
        kind: if frame.kernel {
            Kind::Kernel
        } else {
            Kind::User
        },
        inline: frame.inline,
    }
}

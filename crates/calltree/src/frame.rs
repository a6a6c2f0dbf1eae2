//! One function on a stack.

use std::borrow::Cow;
use std::sync::Arc;

/// Where a frame's code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FrameKind {
    /// In a process.
    User,
    /// In the kernel.
    Kernel,
    /// Nowhere: it is a heading, such as a task's name or `[truncated]`.
    Marker,
}

/// A function, and the place in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The function's name, or why there is none.
    pub symbol: Result<Arc<str>, &'static str>,
    /// The path of its binary; empty if that is not known.
    pub module: Arc<str>,
    /// For a frame without a name, its offset in the module. Otherwise it is ignored.
    pub offset: u64,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The source line.
    pub line: Option<u32>,
    /// Where it runs.
    pub kind: FrameKind,
    /// Whether it was inlined into its caller.
    pub inline: bool,
}

impl Frame {
    /// A user function of which only the name is known.
    pub fn named(symbol: &str) -> Self {
        Self {
            symbol: Ok(symbol.into()),
            module: Arc::default(),
            offset: 0,
            file: None,
            line: None,
            kind: FrameKind::User,
            inline: false,
        }
    }

    pub(crate) fn marker(text: &str) -> Self {
        Self {
            kind: FrameKind::Marker,
            ..Self::named(text)
        }
    }

    pub(crate) fn is_marker(&self, text: &str) -> bool {
        self.kind == FrameKind::Marker && self.symbol.as_deref() == Ok(text)
    }

    /// The root of the stacks whose outer frames are missing.
    pub(crate) fn truncated() -> Self {
        Self::marker("[truncated]")
    }

    /// The symbol. Frames without one gather under their module's name, such as `[libz.so.1]`.
    pub fn name(&self) -> Cow<'_, str> {
        match self.symbol.as_ref().map_err(|_| file_name(&self.module)) {
            Ok(symbol) => Cow::Borrowed(symbol),
            Err("") => Cow::Borrowed("[unknown]"),
            Err(module) if module.starts_with('[') => Cow::Borrowed(module),
            Err(module) => Cow::Owned(format!("[{module}]")),
        }
    }
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

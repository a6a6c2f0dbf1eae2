//! An incident, whether a log or a snapshot told of it.

use std::borrow::Cow;
use std::ops::Deref;

use calltree::place::{self, Call};
use calltree::short_name;
use serde::{Deserialize, Serialize};

/// Text that is borrowed from its line, unless it had escapes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Text<'static> {
    fn from(text: &str) -> Self {
        Self(text.to_owned().into())
    }
}

fn owned(text: &Option<Text<'_>>) -> Option<Text<'static>> {
    text.as_deref().map(Text::from)
}

/// A frame, with the fields that it has in a log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
#[allow(missing_docs)]
pub struct Frame<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Text<'a>>,
    pub symbol: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Text<'a>>,
    pub module: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<Text<'a>>,
    pub kernel: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Text<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inline: bool,
}

impl Frame<'_> {
    /// The frame as the rule for places sees it.
    pub fn call(&self) -> Call<'_> {
        Call {
            symbol: self.symbol.as_deref(),
            module: self.module.as_deref().unwrap_or_default(),
            is_kernel: self.kernel,
            is_inline: self.inline,
            is_interpreted: self.runtime.is_some(),
        }
    }

    /// The function's name without its arguments, or else its module's in brackets.
    pub fn name(&self) -> String {
        let call = self.call();
        let file = call.module.rsplit('/').next().unwrap_or_default();
        match (call.symbol, file.trim_matches(['[', ']'])) {
            (Some(symbol), _) => short_name(symbol),
            (None, "") => "[unknown]".into(),
            (None, file) => format!("[{file}]"),
        }
    }

    fn to_static(&self) -> Frame<'static> {
        Frame {
            address: owned(&self.address),
            symbol: owned(&self.symbol),
            reason: owned(&self.reason),
            module: owned(&self.module),
            offset: owned(&self.offset),
            kernel: self.kernel,
            file: owned(&self.file),
            line: self.line,
            runtime: owned(&self.runtime),
            inline: self.inline,
        }
    }
}

/// A victim or a culprit, with the fields that it has in a log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
#[allow(missing_docs)]
pub struct Party<'a> {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: Option<Text<'a>>,
    pub cgroup: Option<Text<'a>>,
    /// The thread that a culprit held up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_up: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Text<'a>>,
    /// Innermost first.
    pub stack: Vec<Frame<'a>>,
    pub truncated: bool,
}

impl Party<'_> {
    /// The position in its stack of the function that says where it was.
    pub fn place(&self) -> Option<usize> {
        place::find(self.stack.iter().map(Frame::call))
    }

    /// Tells which of its frames are the program's own.
    pub fn own_code(&self) -> impl Fn(&Call<'_>) -> bool + Copy {
        place::own_code(self.stack.iter().map(Frame::call))
    }

    /// The task's name.
    pub fn name(&self) -> &str {
        let comm = self.comm.as_deref().filter(|comm| !comm.is_empty());
        comm.unwrap_or("<unknown>")
    }

    fn to_static(&self) -> Party<'static> {
        Party {
            pid: self.pid,
            tid: self.tid,
            comm: owned(&self.comm),
            cgroup: owned(&self.cgroup),
            held_up: self.held_up,
            evidence: owned(&self.evidence),
            stack: self.stack.iter().map(Frame::to_static).collect(),
            truncated: self.truncated,
        }
    }
}

/// What tells the incidents of one host apart, in its logs and in its snapshots alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Identity {
    Stall { start_ns: u64, tid: u32 },
    Hits { start_ns: u64, cpu: u32 },
}

/// A stall, or a timer's incident.
#[derive(Clone, Debug)]
pub struct Incident<'a> {
    pub(crate) identity: Identity,
    /// Whether it was still going on when it was last heard of.
    pub is_open: bool,
    /// When it began, in nanoseconds since 1970.
    pub start_unix_ns: u64,
    /// How long it lasted.
    pub length_ns: u64,
    /// Older logs do not say.
    pub host: Option<Text<'a>>,
    /// A timer's condition gives none.
    pub cause: Option<Text<'a>>,
    /// The function that let interrupts in again, after a late tick.
    pub enabled_in: Option<Text<'a>>,
    /// The thread that stalled, or that most hits interrupted.
    pub victim: Party<'a>,
    /// Nearest first.
    pub culprits: Vec<Party<'a>>,
    /// Where the watch saved its snapshot.
    pub(crate) snapshot: Option<Text<'a>>,
}

impl<'a> Incident<'a> {
    /// Whether it is chance where the victim was, since the cause strikes from outside.
    pub(crate) fn strikes_anywhere(&self) -> bool {
        matches!(
            self.cause.as_deref(),
            Some("run-queue" | "throttled" | "stopped" | "interrupts" | "steal" | "idle")
        )
    }

    /// The culprit at the end of the chain. Of several there, it is the one with the largest share.
    pub fn last_culprit(&self) -> Option<&Party<'a>> {
        let last = self.culprits.last()?;
        if last.held_up.is_none() && !self.strikes_anywhere() {
            return Some(last);
        }
        self.culprits.iter().find(|it| it.held_up == last.held_up)
    }

    pub(crate) fn to_static(&self) -> Incident<'static> {
        Incident {
            identity: self.identity,
            is_open: self.is_open,
            start_unix_ns: self.start_unix_ns,
            length_ns: self.length_ns,
            host: owned(&self.host),
            cause: owned(&self.cause),
            enabled_in: owned(&self.enabled_in),
            victim: self.victim.to_static(),
            culprits: self.culprits.iter().map(Party::to_static).collect(),
            snapshot: owned(&self.snapshot),
        }
    }
}

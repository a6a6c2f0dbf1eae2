//! One JSON line of a watch's log.

use serde::Deserialize;

use crate::incident::{Frame, Identity, Incident, Party, Text};

/// The fields that matter, of every type of record.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(crate) struct Record<'a> {
    #[serde(rename = "type")]
    pub kind: Text<'a>,
    start_ns: Option<u64>,
    end_ns: Option<u64>,
    start_unix_ns: Option<u64>,
    host: Option<Text<'a>>,
    cpu: u32,
    cause: Option<Text<'a>>,
    enabled_in: Option<Text<'a>>,
    parts: Parts,
    snapshot: Option<Text<'a>>,
    tasks: Vec<Party<'a>>,
    culprits: Vec<Party<'a>>,
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<Text<'a>>,
    cgroup: Option<Text<'a>>,
    stack: Vec<Frame<'a>>,
    truncated: bool,
    stalls: Option<u64>,
    /// A count in a summary, and a flag in a tick.
    capped: serde_json::Value,
    lost: u64,
    unprinted: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parts {
    running: u64,
    run_queue: u64,
    throttled: u64,
    blocked: u64,
    unobserved: u64,
}

pub(crate) fn sum<const N: usize>(counts: [u64; N]) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

impl<'a> Record<'a> {
    pub fn into_incident(self) -> Option<Incident<'a>> {
        let start_ns = self.start_ns?;
        let is_open = self.kind.ends_with("_open");
        let parts = self.parts;
        let length_ns = match self.end_ns {
            Some(end_ns) => end_ns.checked_sub(start_ns)?,
            None if is_open => sum([
                parts.running,
                parts.run_queue,
                parts.throttled,
                parts.blocked,
                parts.unobserved,
            ]),
            None => return None,
        };
        let identity = match self.kind.starts_with("stall") {
            true => Identity::Stall {
                start_ns,
                tid: self.tid.unwrap_or_default(),
            },
            false => Identity::Hits {
                start_ns,
                cpu: self.cpu,
            },
        };
        let thread = self.tasks.into_iter().next().unwrap_or(Party {
            pid: self.pid,
            tid: self.tid,
            comm: self.comm,
            cgroup: self.cgroup,
            ..Party::default()
        });
        Some(Incident {
            identity,
            is_open,
            start_unix_ns: self.start_unix_ns?,
            length_ns,
            host: self.host,
            cause: self.cause,
            enabled_in: self.enabled_in,
            victim: Party {
                stack: self.stack,
                truncated: self.truncated,
                ..thread
            },
            culprits: self.culprits,
            snapshot: self.snapshot,
        })
    }

    /// How many results a summary counts that its log lacks. A timer's capped hits are in their incidents.
    pub fn unlogged(&self) -> u64 {
        let capped = self.capped.as_u64().unwrap_or_default();
        let unexplained = self.stalls.map_or(0, |_| sum([capped, self.lost]));
        sum([unexplained, self.unprinted])
    }
}

//! What a reader of snapshots needs to know of them, besides their hits and blames.

use serde::{Deserialize, Serialize};
use tracefile::perf::{Blob, Header};

/// Its samples hold the culprits' stacks, at the end of their incidents.
pub const CULPRIT_EVENT: &str = "perfwhen:culprit";

/// It holds a list of [`StoredCause`], as JSON.
const CAUSES_BLOB: &str = "causes";
const CAUSES_VERSION: u32 = 1;

/// The cause of an incident that has no victim and no culprits, such as a late tick.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredCause {
    /// When the incident began, by the snapshot's clock.
    pub start_ns: u64,
    /// The CPU on which it began.
    pub cpu: u32,
    /// A word such as `irqs-off`.
    pub cause: String,
    /// See [`Detail::blamed_function`](crate::Detail::blamed_function).
    pub function: Option<String>,
}

impl StoredCause {
    pub(super) fn blob(causes: &[Self]) -> Option<Blob> {
        (!causes.is_empty()).then(|| Blob {
            name: CAUSES_BLOB.into(),
            version: CAUSES_VERSION,
            bytes: serde_json::to_vec(causes).expect("it holds no map"),
        })
    }

    /// Those in a snapshot that has been read to its end.
    pub fn all_in(header: &Header) -> Vec<Self> {
        let is_ours = |blob: &&Blob| blob.name == CAUSES_BLOB && blob.version == CAUSES_VERSION;
        let blob = header.blobs.iter().find(is_ours);
        let causes = blob.and_then(|blob| serde_json::from_slice(&blob.bytes).ok());
        causes.unwrap_or_default()
    }
}

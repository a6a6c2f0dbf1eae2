//! What a snapshot says about the cause of an incident.

use prost::Message;

/// An incident's cause, and the tasks that took part. A snapshot holds one for each incident.
///
/// Store it with `writer.write_blob(Blob::BLAME, 1, &blame.to_bytes())`.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Blame {
    /// When the incident began, by the recording's clock.
    #[prost(uint64, tag = "1")]
    pub start_ns: u64,
    /// When it ended.
    #[prost(uint64, tag = "2")]
    pub end_ns: u64,
    /// A word such as `lock` or `run-queue`.
    #[prost(string, tag = "3")]
    pub cause: String,
    /// The threads that were held up.
    #[prost(message, repeated, tag = "4")]
    pub victims: Vec<BlamedTask>,
    /// The threads that held them up, the nearest first.
    #[prost(message, repeated, tag = "5")]
    pub culprits: Vec<BlamedTask>,
}

/// A victim or a culprit.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct BlamedTask {
    /// The thread's id as the scheduler's events give it: outside any pid namespace.
    #[prost(uint32, tag = "1")]
    pub tid: u32,
    /// Its name.
    #[prost(string, tag = "2")]
    pub comm: String,
    /// Why a culprit is blamed, such as `held the mutex`. It may be empty.
    #[prost(string, tag = "3")]
    pub evidence: String,
    /// The position among the culprits of the one that this culprit held up; none for the victim.
    #[prost(uint32, optional, tag = "4")]
    pub held_up: Option<u32>,
}

impl Blame {
    /// The contents of its blob.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }
}

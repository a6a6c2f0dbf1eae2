//! What the programs for named spans keep.

use ebpf::{Array, HashMap, Host};

use super::descriptor::FilePath;
use super::rows::Rows;
use super::table::Table;
use crate::kernel::maps::MAX_THREADS;
use crate::kernel::state::Identity;

/// The room for one event's fields.
pub const FIELD_WORDS: usize = 32;
/// Twice the burst of stalls that one CPU may report.
const KEPT_DETAILS: usize = 1024;

pub type Fields = [u64; FIELD_WORDS];

ebpf::record! {
    /// What a stall's record has no room for.
    pub struct Details {
        /// From 1. The stall's record has the same number.
        sequence: u64,
        end_event: u64,
        /// The task in which the span ended.
        ender: Identity,
        start: Fields,
        end: Fields,
        path: FilePath,
    }

    pub struct Counts {
        details: u64,
        /// Starts that will have no end.
        unfinished: u64,
    }
}

#[derive(Debug)]
pub struct NamedMaps {
    pub counts: Array<Counts>,
    /// The latest stalls' details, by their sequence numbers.
    pub details: Array<Details>,
    /// The fields of the event that began a thread's span, by its id in the first pid namespace.
    pub started: HashMap<Fields>,
    pub no_fields: Array<Fields>,
    pub table: Table,
    pub rows: Rows,
}

impl NamedMaps {
    pub fn new(rows: Rows, has_keys: bool, has_details: bool) -> Result<Self, ebpf::Error> {
        let host = Host::Kernel;
        let details = if has_details { KEPT_DETAILS } else { 1 };
        Ok(Self {
            counts: Array::new(host, "why_counts", 1)?,
            details: Array::new(host, "why_details", details)?,
            started: HashMap::growing(
                host,
                "why_started",
                if has_details { MAX_THREADS } else { 1 },
            )?,
            no_fields: Array::new(host, "why_no_fields", 1)?,
            table: Table::new(has_keys)?,
            rows,
        })
    }

    /// The details with this number, unless later ones have taken their place.
    pub fn details(&self, sequence: u64) -> Option<Details> {
        let details = self
            .details
            .read(sequence as usize % self.details.entries());
        (sequence > 0 && details.sequence == sequence).then_some(details)
    }
}

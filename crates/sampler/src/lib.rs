//! Ticks a timer, counts events between the ticks, and judges each interval.
//!
//! A [`Condition`](condexpr::Condition) is compiled to eBPF where that is possible, so that a false
//! tick costs no stack walk, no bytes and no wake-up. Any other [`Analyzer`] runs in user space.
//! The results are deltas and raw addresses: naming and printing them is up to the [`Sink`].
//!
//! ```
//! use evspec::Catalog;
//! use session::{Target, TargetSpec};
//! use sampler::{Config, Sampler, Schema, Tick};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let schema = Schema::new(Catalog::new().events(&["page-faults"])?)?;
//! let condition = schema.parse("page_faults == 0")?;
//! let config = Config { max_hits: Some(3), ..Config::new(schema, 1_000_000) };
//!
//! let command = ["sh", "-c", "while :; do :; done"].map(Into::into).into();
//! let target = Target::open(&TargetSpec { command, ..TargetSpec::default() })?;
//! let Ok(sampler) = Sampler::open(config, condition, target) else {
//!     return Ok(()); // This machine does not let us use perf events.
//! };
//! let summary = sampler.run(&mut |tick: &Tick, _: &perfring::Sample| {
//!     assert_eq!(tick.counts(), [0]);
//! })?;
//! assert_eq!(summary.total().hits, 3);
//! # Ok(()) }
//! ```
#![forbid(unsafe_code)]

mod analyzer;
pub mod btf;
mod config;
mod error;
mod kernel;
mod lateness;
mod pace;
mod rings;
mod sampler;
mod schema;
mod sink;
mod stored;
mod summary;
mod tick;
mod timers;
mod user;

pub use analyzer::{Analyzer, AnalyzerError};
pub use config::{Config, Evaluation, Rule};
pub use error::Error;
pub use lateness::Cause;
pub use sampler::{Sampler, monotonic_ns};
pub use schema::{Context, Schema};
pub use sink::{Notice, Sink};
pub use stored::TickFormat;
pub use summary::{Summary, Tally};
pub use tick::{Streak, Tick, Verdict};
pub use user::Judge;

#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod analyzer;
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

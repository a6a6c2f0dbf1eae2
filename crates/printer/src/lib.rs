//! Text, JSON and CSV for people and scripts, written to any [`std::io::Write`].
#![forbid(unsafe_code)]

mod clock;
pub mod doctor;
pub mod info;
pub mod json;
pub mod list;
pub mod log;
pub mod record;
pub mod report;
pub mod script;
pub mod stack;
pub mod stat;
pub mod timeline;
pub mod watch;

//! What every watch shares: its flags, its output, and the loop that runs it until something ends it.

mod flags;
mod groups;
mod live;
mod results;
pub mod timer;
mod usage;

pub use self::flags::Flags;
pub use self::groups::{Groups, first_unread};
pub use self::live::run;

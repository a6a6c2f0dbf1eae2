//! Structs of flag groups, so that one list gives the help, the parsing and what a mode accepts.

use argh::{ArgsInfo, CommandInfoWithArgs, FromArgs};

use crate::args::Line;
use crate::exit::Result;

/// One group of flags, or a struct of them from [`groups!`].
pub trait Groups: Sized {
    fn groups() -> Vec<CommandInfoWithArgs>;
    fn parse(line: &Line) -> Result<Self>;
}

impl<G: FromArgs + ArgsInfo> Groups for G {
    fn groups() -> Vec<CommandInfoWithArgs> {
        vec![G::get_args_info()]
    }

    fn parse(line: &Line) -> Result<Self> {
        line.parse()
    }
}

/// Declares a struct whose fields are [`Groups`], and makes it one too.
macro_rules! groups {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $group:ty,)* }) => {
        $(#[$doc])*
        pub struct $name {
            $(pub $field: $group,)*
        }

        impl Groups for $name {
            fn groups() -> Vec<argh::CommandInfoWithArgs> {
                [$(<$group>::groups()),*].concat()
            }

            fn parse(line: &$crate::args::Line) -> Result<Self> {
                Ok(Self { $($field: Groups::parse(line)?,)* })
            }
        }
    };
}
pub(super) use groups;

/// The first flag on `line` that is neither in one of `groups` nor among `others`.
pub fn first_unread(
    line: &Line,
    groups: &[CommandInfoWithArgs],
    others: &[&str],
) -> Option<&'static str> {
    let declared = groups.iter().flat_map(|group| group.flags);
    let is_read = |long| others.contains(&long) || declared.clone().any(|flag| flag.long == long);
    let mut given = line.in_order().map(|(long, _)| long);
    given.find(|long| !is_read(*long))
}

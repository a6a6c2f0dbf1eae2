//! Advice about reading recordings.

use super::Advise;

impl Advise for tracefile::Error {}

impl Advise for recording::profile::Error {}

impl Advise for calltree::NoCommonEvent {}

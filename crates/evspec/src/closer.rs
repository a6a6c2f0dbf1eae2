//! A fast exit: the kernel takes some 50 ms to close the last descriptor of each tracepoint.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use crate::fork;

/// A run that follows at once finds its tracepoints still in use. Otherwise each of its opens
/// would queue behind one of the slow closes.
const LINGER: Duration = Duration::from_millis(250);

/// Leaves the disabling and closing of `events` to a short-lived child that holds nothing else.
///
/// It pays for events that are [slow to close](crate::EventSpec::is_slow_to_close). Unmap their rings
/// first. If no child can be started, they close here.
pub fn close_in_background(events: Vec<perfring::Event>) {
    if events.is_empty() {
        return;
    }
    let descriptors = events.iter().map(|event| event.as_fd().as_raw_fd());
    let keeper = fork::detached(descriptors.collect(), || {
        events.iter().for_each(|event| drop(event.disable()));
        std::thread::sleep(LINGER);
    });
    drop(events);
    drop(keeper);
}

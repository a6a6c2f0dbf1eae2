//! `top` without a terminal: a table at each interval.

use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::time::Instant;

use calltree::Profile;
use printer::report::{self, ReportStyle};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::Feed;
use crate::exit::Result;
use crate::output::Output;
use crate::signals::Signals;
use crate::ui;

/// Runs until the capture stops. Without an output, it only lets the samples fade.
pub fn run(
    feed: &mut Feed<'_>,
    style: &ReportStyle,
    mut output: Option<&mut Output>,
    signals: &Signals,
) -> Result<()> {
    while !is_readable_by(signals.stop(), Instant::now() + feed.interval)? {
        feed.take_warnings().iter().for_each(ui::warn);
        let profile = feed.next();
        if let Some(output) = &mut output {
            write(&profile, style, output)?;
        }
    }
    Ok(())
}

pub fn write(profile: &Profile, style: &ReportStyle, output: &mut Output) -> io::Result<()> {
    report::write(profile, style, &mut *output)?;
    if !style.json {
        writeln!(output)?;
    }
    output.flush()
}

fn is_readable_by(descriptor: BorrowedFd<'_>, deadline: Instant) -> io::Result<bool> {
    loop {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
        match poll(
            &mut [PollFd::new(&descriptor, PollFlags::IN)],
            left.ok().as_ref(),
        ) {
            Err(Errno::INTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
}

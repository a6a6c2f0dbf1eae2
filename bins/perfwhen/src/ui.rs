//! Standard error: warnings, notes and progress.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use calltree::escape;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::flags::Verbosity;

/// Work that ends sooner shows no progress.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);
const REDRAWS_PER_SECOND: u8 = 8;

static VERBOSITY: OnceLock<Verbosity> = OnceLock::new();
/// The progress line on the screen, which messages must make room for.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub fn configure(verbosity: Verbosity) {
    VERBOSITY.get_or_init(|| verbosity);
}

/// Whether `-v` was given.
pub fn is_verbose() -> bool {
    VERBOSITY.get().is_some_and(|flags| flags.verbose)
}

/// Whether `-q` was given.
pub fn is_quiet() -> bool {
    VERBOSITY.get().is_some_and(|flags| flags.quiet)
}

pub fn error(message: impl Display) {
    say("error: ", &message);
}

/// Says that a result is less than what was asked for, unless `-q` was given.
pub fn warn(message: impl Display) {
    if !is_quiet() {
        say("warning: ", &message);
    }
}

/// Says what was done, unless `-q` was given.
pub fn note(message: impl Display) {
    if !is_quiet() {
        say("", &message);
    }
}

/// Says more under `-v`.
pub fn detail(message: impl Display) {
    if is_verbose() {
        say("", &message);
    }
}

fn say(label: &str, message: &dyn Display) {
    // Later lines are indented, so a name that holds a newline cannot pass for a message.
    let message = message.to_string();
    let lines: Vec<_> = message.trim_end().split('\n').map(escape).collect();
    let text = format!("perfwhen: {label}{}\n", lines.join("\n  "));
    let write = || drop(io::stderr().write_all(text.as_bytes()));
    match &*shown() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

fn shown() -> MutexGuard<'static, Option<ProgressBar>> {
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One line of progress on a terminal, cleared when this is dropped. It has no thread or timer.
pub struct Progress {
    /// `None` where no progress is shown.
    shown_from: Option<Instant>,
    template: &'static str,
    label: &'static str,
}

impl Progress {
    /// A line of text, set with [`say`](Self::say).
    pub fn status(label: &'static str) -> Self {
        Self::new(label, "{prefix} {elapsed}: {wide_msg}")
    }

    /// A bar, moved with [`advance`](Self::advance).
    pub fn bar(label: &'static str) -> Self {
        Self::new(label, "{prefix} {wide_bar} {percent:>3}%")
    }

    fn new(label: &'static str, template: &'static str) -> Self {
        let is_wanted = !is_quiet() && io::stderr().is_terminal();
        let shown_from = is_wanted.then(|| Instant::now() + PROGRESS_DELAY);
        Self {
            shown_from,
            template,
            label,
        }
    }

    pub fn say(&self, status: impl Display) {
        self.draw(|bar| bar.set_message(escape(&status.to_string()).into_owned()));
    }

    pub fn advance(&self, done: u64, total: u64) {
        self.draw(|bar| {
            bar.set_length(total);
            bar.set_position(done);
        });
    }

    fn draw(&self, update: impl FnOnce(&ProgressBar)) {
        let since = |from| Instant::now().checked_duration_since(from);
        let Some(late) = self.shown_from.and_then(since) else {
            return;
        };
        update(shown().get_or_insert_with(|| {
            let target = ProgressDrawTarget::stderr_with_hz(REDRAWS_PER_SECOND);
            ProgressBar::with_draw_target(None, target)
                .with_style(ProgressStyle::with_template(self.template).expect("a valid template"))
                .with_prefix(self.label)
                .with_elapsed(PROGRESS_DELAY + late)
        }));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = shown().take() {
            bar.finish_and_clear();
        }
    }
}

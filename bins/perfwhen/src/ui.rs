//! Standard error: warnings, notes and progress.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use argh::{ArgsInfo, FromArgs};
use calltree::escape;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle, TermLike};
use outfile::Spool;

use crate::advice::Advise;
use crate::signals;

/// Work that ends sooner shows no progress.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);
const REDRAWS_PER_SECOND: u8 = 8;

static VERBOSITY: OnceLock<Verbosity> = OnceLock::new();
/// The progress line on the screen, which messages must make room for.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);
static STDERR: OnceLock<Option<Spool>> = OnceLock::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// How much is said on standard error. Every command has these.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Verbosity {
    /// say more about what is done
    #[argh(switch, short = 'v')]
    pub verbose: bool,
    /// print no warnings or progress
    #[argh(switch, short = 'q')]
    pub quiet: bool,
}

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

/// Whether a terminal here can move its cursor.
pub fn has_cursor() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name != "dumb")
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

/// Like [`warn`], for a library's warning or error.
pub fn advise(warning: &impl Advise) {
    warn(warning.advised());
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
    match &*shown() {
        Some(bar) => bar.suspend(|| write(&text)),
        None => write(&text),
    }
}

/// Standard error, through which a reader that stalls holds nothing up. `None` if it is closed.
pub fn spool() -> Option<&'static Spool> {
    let open = || Spool::new(io::stderr().as_fd().try_clone_to_owned()?.into());
    STDERR.get_or_init(|| open().ok()).as_ref()
}

fn write(text: &str) {
    match spool() {
        // A log may share the spool, and fill it up to the limit.
        Some(spool) if spool.backlog() > 2 * Spool::LIMIT_BYTES => {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Some(spool) => drop(spool.send(text.as_bytes(), 0)),
        None => drop(io::stderr().write_all(text.as_bytes())),
    }
}

/// Waits for the reader of standard error, as the process's last step.
pub fn finish() {
    if let Some(Some(spool)) = STDERR.get() {
        let _ = spool.drain(signals::gives_up);
        if let dropped @ 1.. = DROPPED.load(Ordering::Relaxed) {
            warn(format_args!(
                "{dropped} messages were dropped while nobody read them"
            ));
            let _ = spool.drain(signals::gives_up);
        }
    }
}

/// The terminal on standard error, as the progress line sees it.
#[derive(Debug)]
struct Screen;

impl Screen {
    fn move_cursor(&self, steps: usize, direction: char) -> io::Result<()> {
        match steps {
            0 => Ok(()),
            _ => self.write_str(&format!("\x1b[{steps}{direction}")),
        }
    }
}

impl TermLike for Screen {
    fn width(&self) -> u16 {
        let columns = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
        if columns == 0 { 80 } else { columns }
    }

    fn move_cursor_up(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'A')
    }

    fn move_cursor_down(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'B')
    }

    fn move_cursor_right(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'C')
    }

    fn move_cursor_left(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'D')
    }

    fn write_line(&self, line: &str) -> io::Result<()> {
        self.write_str(&format!("{line}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        write(text);
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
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
        let is_wanted = !is_quiet() && io::stderr().is_terminal() && has_cursor();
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
        if spool().is_some_and(|spool| spool.backlog() > 0) {
            return;
        }
        update(shown().get_or_insert_with(|| {
            let target =
                ProgressDrawTarget::term_like_with_hz(Box::new(Screen), REDRAWS_PER_SECOND);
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

//! Takes the terminal over, feeds keys to the view, and gives the terminal back.

use std::fs::File;
use std::io::{self, BufWriter, Stdout};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use crossterm::event::{self, Event};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use printer::report::ReportStyle;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};
use signal_hook::consts::SIGTSTP;

use super::view::{Action, View};
use super::{Feed, draw};
use crate::exit::Result;
use crate::signals::Signals;
use crate::ui;

/// The first samples are there by then, whatever the interval.
const FIRST_REFRESH: Duration = Duration::from_millis(500);
/// A change of size may signal another thread, so it is looked for this often.
const RESIZE_CHECK: Duration = Duration::from_millis(250);

/// With no time at all, crossterm would not look for keys.
const KEY_CHECK: Duration = Duration::from_micros(500);

/// Why the view closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The user left, or the terminal has gone.
    Left,
    /// The capture is over.
    Stopped,
}

/// The terminal in raw mode and on its alternate screen, until this is dropped.
struct Screen(Option<Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Screen {
    fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let mut screen = Self(None);
        execute!(io::stdout(), EnterAlternateScreen)?;
        screen.0 = Some(Terminal::new(CrosstermBackend::new(BufWriter::new(
            io::stdout(),
        )))?);
        Ok(screen)
    }

    fn draw(&mut self, view: &mut View) -> io::Result<()> {
        match &mut self.0 {
            Some(terminal) => terminal.draw(|frame| draw::view(frame, view)).map(drop),
            None => Ok(()),
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // ratatui would print an error, and so panic, if it could not show the cursor.
        if let Some(mut terminal) = self.0.take()
            && terminal.show_cursor().is_err()
        {
            std::mem::forget(terminal);
        }
        restore();
    }
}

fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        // A terminal that has gone needs nothing.
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
    }
}

/// Shows `feed` until the user leaves or the capture stops.
pub fn run(
    feed: &mut Feed<'_>,
    style: &ReportStyle,
    most_rows: Option<usize>,
    signals: &Signals,
) -> Result<Ending> {
    // A panic's message would vanish with the alternate screen.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore();
        report_panic(panic);
    }));
    let mut view = View::new(
        feed.title.clone(),
        ReportStyle {
            most_rows,
            ..style.clone()
        },
    );
    let ending = show(feed, &mut view, signals);
    view.warnings.iter().for_each(ui::warn);
    match ending {
        Err(error) if error.raw_os_error() == Some(Errno::IO.raw_os_error()) => Ok(Ending::Left),
        ending => Ok(ending?),
    }
}

fn show(feed: &mut Feed<'_>, view: &mut View, signals: &Signals) -> io::Result<Ending> {
    let mut screen = Screen::open()?;
    let mut due = Instant::now() + FIRST_REFRESH.min(feed.interval);
    let mut has_changed = true;
    loop {
        if Instant::now() >= due {
            view.warnings.extend(feed.take_warnings());
            view.update(feed.next());
            due = Instant::now() + feed.interval;
            has_changed = true;
        }
        if std::mem::take(&mut has_changed) {
            screen.draw(view)?;
        }
        if let Some(ending) = wait(signals, due)? {
            return Ok(ending);
        }
        while event::poll(KEY_CHECK)? {
            has_changed = true;
            let Event::Key(key) = event::read()? else {
                continue;
            };
            match view.press(key) {
                Action::None => {}
                Action::Quit => return Ok(Ending::Left),
                Action::Clear => feed.recent.clear(),
                Action::Redraw => {
                    drop(screen);
                    screen = Screen::open()?;
                }
                Action::Suspend => {
                    drop(screen);
                    signal_hook::low_level::raise(SIGTSTP)?;
                    screen = Screen::open()?;
                }
            }
        }
    }
}

/// Waits for a key or for `due`, unless the view has to close.
fn wait(signals: &Signals, due: Instant) -> io::Result<Option<Ending>> {
    let descriptors = [signals.stop(), stdin()];
    let mut polled = descriptors
        .each_ref()
        .map(|it| PollFd::new(it, PollFlags::IN));
    let left = due
        .saturating_duration_since(Instant::now())
        .min(RESIZE_CHECK);
    match poll(&mut polled, Timespec::try_from(left).ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let [stop, keys] = polled.map(|it| it.revents());
    Ok(match keys.intersects(PollFlags::HUP | PollFlags::ERR) {
        true => Some(Ending::Left),
        false => (!stop.is_empty()).then_some(Ending::Stopped),
    })
}

/// Calls `launch` with `/dev/null` as the standard streams, which a child then keeps.
pub fn without_terminal<T>(launch: impl FnOnce() -> T) -> io::Result<T> {
    fn connect([input, output, errors]: [impl AsFd; 3]) -> io::Result<()> {
        Ok(dup2_stdin(input)
            .and(dup2_stdout(output))
            .and(dup2_stderr(errors))?)
    }
    let [input, output, errors] = [stdin(), stdout(), stderr()].map(|it| it.try_clone_to_owned());
    let streams = [input?, output?, errors?];
    connect([&File::options().read(true).write(true).open("/dev/null")?; 3])?;
    let launched = launch();
    connect(streams)?;
    Ok(launched)
}

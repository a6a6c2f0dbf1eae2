//! What `top` shows in a terminal, and how keys change it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::Path;

use calltree::table::{Cell, Key, Table};
use calltree::tree::Label;
use calltree::{EventId, Frame, Neighbours, Profile, Weight, escape};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use printer::report::{self, Format, ReportStyle, cell_text};

use crate::output::{self, Access, Output};

const DEFAULT_KEYS: [Key; 3] = [Key::Comm, Key::Module, Key::Symbol];

/// What a key asks of the caller.
pub enum Action {
    None,
    Quit,
    Clear,
    Redraw,
    Suspend,
}

#[derive(Clone, PartialEq)]
pub struct Function {
    pub name: String,
    /// `None` if rows do not tell modules apart.
    module: Option<String>,
}

impl Function {
    fn is(&self, name: &str, module: &str) -> bool {
        self.name == name && self.module.as_ref().is_none_or(|it| it == module)
    }
}

/// A line of the list.
pub struct Entry {
    pub shares: [Option<f64>; 2],
    pub cells: Vec<String>,
    function: Option<Function>,
    /// Its process's id or its task's name.
    process: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Text,
    Process,
    File,
}

pub struct View {
    pub title: String,
    pub style: ReportStyle,
    profile: Profile,
    /// The name of the event that was chosen.
    event: Option<String>,
    pub text: String,
    pub process: String,
    /// The functions that were opened, each from the one before.
    pub opened: Vec<Function>,
    pub is_paused: bool,
    pub shows_help: bool,
    pub prompt: Option<(Question, String)>,
    /// The outcome of the last key.
    pub message: String,
    pub warnings: Vec<String>,

    /// The totals, then what is in doubt.
    pub summary: Vec<String>,
    pub headings: Vec<&'static str>,
    pub entries: Vec<Entry>,
    pub selected: usize,
    /// The first entry on the screen, and how many fit.
    pub scrolled: usize,
    pub page: usize,
}

impl View {
    pub fn new(title: String, mut style: ReportStyle) -> Self {
        if style.keys.is_empty() {
            style.keys = DEFAULT_KEYS.into();
        }
        Self {
            title,
            style,
            profile: Profile::default(),
            event: None,
            text: String::new(),
            process: String::new(),
            opened: Vec::new(),
            is_paused: false,
            shows_help: false,
            prompt: None,
            message: String::new(),
            warnings: Vec::new(),
            summary: vec!["waiting for samples".into()],
            headings: Vec::new(),
            entries: Vec::new(),
            selected: 0,
            scrolled: 0,
            page: 1,
        }
    }

    pub fn update(&mut self, profile: Profile) {
        if self.is_paused {
            return;
        }
        self.profile = profile;
        // The selection follows its row, unless it rests at the top.
        let selected = self
            .entries
            .get(self.selected)
            .filter(|_| self.selected > 0);
        let cells = selected.map(|entry| entry.cells.clone());
        self.list();
        let moved = cells.and_then(|cells| self.entries.iter().position(|it| it.cells == cells));
        self.select(moved.unwrap_or(self.selected));
    }

    pub fn press(&mut self, key: KeyEvent) -> Action {
        self.message.clear();
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            match (key.code, &mut self.prompt) {
                (KeyCode::Char('c' | '\\' | '4'), _) => return Action::Quit,
                (KeyCode::Char('z'), _) => return Action::Suspend,
                (KeyCode::Char('l'), _) => return Action::Redraw,
                (KeyCode::Char('u'), Some((_, answer))) => answer.clear(),
                (KeyCode::Char('h'), Some((_, answer))) => drop(answer.pop()),
                _ => {}
            }
        } else if let Some((question, answer)) = self.prompt.take() {
            self.answer(question, answer, key.code);
        } else if !std::mem::take(&mut self.shows_help) {
            return self.command(key.code);
        }
        Action::None
    }

    fn command(&mut self, key: KeyCode) -> Action {
        use KeyCode::*;
        let entry = self.entries.get(self.selected);
        match key {
            Char('q') => return Action::Quit,
            Up | Char('k') => self.select(self.selected.saturating_sub(1)),
            Down | Char('j') => self.select(self.selected + 1),
            PageUp => self.select(self.selected.saturating_sub(self.page)),
            PageDown => self.select(self.selected + self.page),
            Home | Char('g') => self.select(0),
            End | Char('G') => self.select(usize::MAX),
            Enter | Right => match entry.and_then(|entry| entry.function.clone()) {
                Some(function) if self.opened.last() == Some(&function) => {}
                Some(function) => self.change(|view| view.opened.push(function)),
                None => self.message = "this row is no function".into(),
            },
            Esc | Left | Backspace => self.change(Self::go_back),
            Char('/') => self.prompt = Some((Question::Text, String::new())),
            Char('p') => self.prompt = Some((Question::Process, String::new())),
            Char('P') => {
                let process = entry.and_then(|entry| entry.process.clone());
                self.change(|view| view.process = process.unwrap_or_default());
            }
            Char('w') => self.prompt = Some((Question::File, String::new())),
            Char('s') => self.change(|view| view.style.by_total ^= true),
            Char('e') | Tab => self.change(Self::next_event),
            Char(' ') => self.is_paused ^= true,
            Char('?' | 'h') | F(1) => self.shows_help = true,
            Char('z') => {
                self.change(|view| view.profile = Profile::default());
                return Action::Clear;
            }
            _ => {}
        }
        Action::None
    }

    fn answer(&mut self, question: Question, mut answer: String, key: KeyCode) {
        match (key, question) {
            (KeyCode::Esc, _) => return,
            (KeyCode::Enter, Question::Text) => {
                return self.change(|view| {
                    view.text = answer;
                    view.opened.clear();
                });
            }
            (KeyCode::Enter, Question::Process) => {
                return self.change(|view| view.process = answer.trim().into());
            }
            (KeyCode::Enter, Question::File) => {
                self.message = match self.save(answer.trim()) {
                    Ok(name) => format!("saved {name}"),
                    Err(reason) => format!("not saved: {reason}"),
                };
                return;
            }
            (KeyCode::Backspace, _) => drop(answer.pop()),
            (KeyCode::Char(letter), _) => answer.push(letter),
            _ => {}
        }
        self.prompt = Some((question, answer));
    }

    /// Undoes the last of: opening a function, the text filter and the process filter.
    fn go_back(&mut self) {
        if self.opened.pop().is_none() && std::mem::take(&mut self.text).is_empty() {
            self.process.clear();
        }
    }

    fn next_event(&mut self) {
        let events = self.profile.events();
        let shown = events
            .iter()
            .position(|it| Some(&*it.1.name) == self.event.as_deref());
        let next = events
            .iter()
            .cycle()
            .nth(shown.map_or(0, |index| index + 1));
        self.event = next.map(|(_, event)| event.name.to_string());
    }

    fn change(&mut self, change: impl FnOnce(&mut Self)) {
        change(self);
        self.list();
        let is_opened = |entry: &Entry| entry.function.as_ref() == self.opened.last();
        let opened = self
            .entries
            .iter()
            .position(is_opened)
            .filter(|_| !self.opened.is_empty());
        self.select(opened.unwrap_or(0));
    }

    fn select(&mut self, index: usize) {
        self.selected = index.min(self.entries.len().saturating_sub(1));
    }

    /// The samples of the chosen process, with all its threads.
    fn of_process(&self) -> Profile {
        let mut profile = self.profile.clone();
        if !self.process.is_empty() {
            let pid = self.process.parse().ok();
            let is_named =
                |task: &&calltree::Task| pid.is_none() && task.comm.contains(&self.process);
            let named = self.profile.tasks().filter(is_named).map(|task| task.pid);
            let pids: HashSet<_> = named.chain(pid.map(Some)).collect();
            profile.retain_tasks(|task| pids.contains(&task.pid));
        }
        profile
    }

    fn event_in(&self, profile: &Profile) -> Option<EventId> {
        let mut events = profile.events().into_iter();
        let is_chosen = |name: &str| self.event.as_deref().is_none_or(|it| it == name);
        events
            .find(|(_, event)| is_chosen(&event.name))
            .map(|(id, _)| id)
    }

    fn list(&mut self) {
        let profile = self.of_process();
        let Some(event) = self.event_in(&profile) else {
            self.summary = vec![format!(
                "no samples of {}",
                self.event.as_deref().unwrap_or("any event")
            )];
            self.entries.clear();
            return;
        };
        let totals = profile.summary(event);
        self.event = Some(totals.event.name.to_string());
        self.summary = [vec![totals.headline()], totals.notes()].concat();
        (self.headings, self.entries) = match self.opened.last() {
            Some(function) => neighbours(&profile, event, function, totals.whole),
            None => self.rows(&profile, event),
        };
    }

    fn rows(&self, profile: &Profile, event: EventId) -> (Vec<&'static str>, Vec<Entry>) {
        let keys = &self.style.keys;
        let Table { mut rows, whole } =
            Table::new(profile, event, keys, self.style.threshold.unwrap_or(0.0));
        if self.style.by_total {
            rows.sort_by_key(|row| Reverse(row.total.value));
        }
        let entries = rows.iter().filter_map(|row| {
            let cell =
                |wanted| match row.cells[keys.iter().position(|key| *key == wanted)?].as_ref()? {
                    Cell::Text(text) => Some(text.to_string()),
                    Cell::Number(number) => Some(number.to_string()),
                };
            let name = cell(Key::Symbol);
            let module = cell(Key::Module);
            let [name_text, module_text] =
                [&name, &module].map(|it| it.as_deref().unwrap_or_default());
            self.has_text(name_text, module_text).then(|| Entry {
                shares: [row.own, row.total].map(|weight| Some(weight.percent(whole))),
                cells: (0..keys.len())
                    .map(|index| cell_text(keys[index], row, index))
                    .collect(),
                function: name.map(|name| Function { name, module }),
                process: cell(Key::Pid).or_else(|| cell(Key::Comm)),
            })
        });
        let headings = ["self", "total"]
            .into_iter()
            .chain(keys.iter().map(|key| key.as_str()));
        (
            headings.collect(),
            entries
                .take(self.style.most_rows.unwrap_or(usize::MAX))
                .collect(),
        )
    }

    /// Whether a function passes the text filter, which ignores case.
    fn has_text(&self, name: &str, module: &str) -> bool {
        let has = |it: &str| it.to_lowercase().contains(&self.text.to_lowercase());
        self.text.is_empty() || has(name) || has(file_name(module))
    }

    /// Writes the stacks behind what is shown, and returns the file's name.
    fn save(&self, typed: &str) -> Result<String, String> {
        let name = match typed {
            "" => free_name(),
            name => name.into(),
        };
        let path = Path::new(&name);
        let format = Format::of_path(path).filter(|_| !output::is_standard(path));
        let format = format.ok_or("the name must end in .html, .svg, .folded or .pprof")?;
        let mut profile = self.of_process();
        profile.retain_event(self.event_in(&profile).ok_or("there are no samples")?);
        profile.retain_stacks(|frame: &Frame| match self.opened.last() {
            Some(function) => function.is(&frame.name(), &frame.module),
            None => self.has_text(&frame.name(), &frame.module),
        });
        let style = ReportStyle {
            format,
            ..ReportStyle::default()
        };
        let write = |mut output: Output| {
            report::write(&profile, &style, &mut output).and_then(|()| output.finish())
        };
        let written = Output::replace(Some(path), Access::Private).and_then(write);
        written.map(|()| name).map_err(|error| error.to_string())
    }
}

/// The name that a flame graph gets unless another is typed.
pub fn free_name() -> String {
    let mut names = (1..).map(|number| format!("top-{number}.html"));
    names
        .find(|name| Path::new(name).symlink_metadata().is_err())
        .unwrap_or_default()
}

/// The function's callers, itself and its callees, from top to bottom as calls go.
fn neighbours(
    profile: &Profile,
    event: EventId,
    function: &Function,
    whole: Weight,
) -> (Vec<&'static str>, Vec<Entry>) {
    let found = Neighbours::of(profile, event, |label| {
        function.is(&label.name, label.module)
    });
    let entry = |role: &str, function: Function, own: Option<Weight>, total: Weight| Entry {
        shares: [own, Some(total)].map(|weight| Some(weight?.percent(whole))),
        cells: [
            role,
            file_name(function.module.as_deref().unwrap_or("-")),
            &function.name,
        ]
        .map(|text| escape(text).into())
        .into(),
        function: Some(function),
        process: None,
    };
    let neighbour = |role, (label, weight): (Label<'_>, Weight)| {
        let function = Function {
            name: label.name.into(),
            module: Some(label.module.into()),
        };
        entry(role, function, None, weight)
    };
    let callers = found.callers.into_iter().map(|it| neighbour("caller", it));
    let itself = entry("function", function.clone(), Some(found.own), found.total);
    let callees = found.callees.into_iter().map(|it| neighbour("callee", it));
    let headings = vec!["self", "total", "role", "module", "symbol"];
    (headings, callers.chain([itself]).chain(callees).collect())
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

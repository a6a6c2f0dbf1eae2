//! Lays the view out on the screen.

use calltree::escape;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table, Wrap};

use super::view::{Question, View, free_name};

/// No column but the last is wider.
const WIDEST_COLUMN: usize = 24;
const SHARE_WIDTH: u16 = "100.00%".len() as u16;
const KEYS: &str = "Enter open  / text  p process  s sort  Space pause  w save  ? help  q quit";
const HELP: &str = "\
Up, Down, k, j   Move; also PageUp, PageDown, Home and End
Enter, Right     Open a function's callers and callees
Esc, Left        Go back; at the list, drop a filter
/                Show only the functions or modules that contain a text
p, P             Show only one process: by id or name, or that of this row
s                Sort by self or by total
e, Tab           The next event
Space            Pause, or go on
z                Forget the samples so far
w                Save what is shown as a flame graph
q, Ctrl-C        Quit";

pub fn view(frame: &mut Frame<'_>, view: &mut View) {
    let heights = [
        Constraint::Length(2),
        Constraint::Fill(1),
        Constraint::Length(1),
    ];
    let [top, middle, bottom] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(Paragraph::new(heading(view)), top);
    if view.shows_help {
        let warnings = view
            .warnings
            .iter()
            .map(|it| format!("\n\nwarning: {}", escape(it)));
        let text = format!("\n{HELP}{}", String::from_iter(warnings));
        frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: false }), middle);
    } else {
        list(frame, view, middle);
    }
    footer(frame, view, bottom);
}

fn heading(view: &View) -> Vec<Line<'static>> {
    let mut state = Vec::new();
    state.extend(view.is_paused.then(|| "paused".to_owned()));
    state.extend((!view.process.is_empty()).then(|| format!("process: {}", view.process)));
    state.extend((!view.text.is_empty()).then(|| format!("text: {}", view.text)));
    state.extend((!view.warnings.is_empty()).then(|| "warnings: press ?".to_owned()));
    let mut first =
        vec![Span::from(escape(&format!("perfwhen top: {}", view.title)).into_owned()).bold()];
    for part in state {
        first.extend([
            Span::from("  "),
            Span::from(format!("[{}]", escape(&part))).reversed(),
        ]);
    }
    vec![
        first.into(),
        escape(&view.summary.join("; ")).into_owned().into(),
    ]
}

fn list(frame: &mut Frame<'_>, view: &mut View, area: Rect) {
    view.page = usize::from(area.height.saturating_sub(1)).max(1);
    let last_start = view.entries.len().saturating_sub(view.page);
    view.scrolled = view
        .scrolled
        .min(last_start)
        .clamp((view.selected + 1).saturating_sub(view.page), view.selected);
    let shown = || {
        view.entries
            .iter()
            .enumerate()
            .skip(view.scrolled)
            .take(view.page)
    };
    let Some((shares, names)) = view.headings.split_at_checked(2) else {
        return;
    };

    let mut widths = vec![Constraint::Length(SHARE_WIDTH); 2];
    for (index, name) in names.iter().enumerate() {
        let cells = shown().map(|(_, entry)| Span::from(&*entry.cells[index]).width());
        let width = cells.fold(name.len(), usize::max).min(WIDEST_COLUMN);
        widths.push(match index + 1 == names.len() {
            true => Constraint::Fill(1),
            false => Constraint::Length(width as u16),
        });
    }
    let shares = shares.iter().enumerate().map(|(index, name)| {
        let is_order = view.opened.is_empty() && index == usize::from(view.style.by_total);
        Line::from(format!("{}{name}", if is_order { "▼" } else { "" })).right_aligned()
    });
    let header = Row::new(shares.chain(names.iter().map(|name| Line::from(*name))));
    let rows = shown().map(|(index, entry)| {
        let names = entry.cells.iter().map(|cell| Line::from(&**cell));
        let shares = entry.shares.into_iter().map(share);
        let row = Row::new(shares.chain(names));
        if index == view.selected {
            row.reversed()
        } else {
            row
        }
    });
    let table = Table::new(rows, widths)
        .header(header.bold())
        .column_spacing(2);
    frame.render_widget(table, area);
}

fn share<'a>(percent: Option<f64>) -> Line<'a> {
    let style = match percent {
        Some(5.0..) => Style::new().fg(Color::Red),
        Some(0.5..) => Style::new().fg(Color::Green),
        _ => Style::new(),
    };
    let text = percent.map_or(String::new(), |percent| format!("{percent:.2}%"));
    Line::styled(text, style).right_aligned()
}

fn footer(frame: &mut Frame<'_>, view: &View, area: Rect) {
    let line = match &view.prompt {
        Some((question, answer)) => {
            let question = match question {
                Question::Text => "functions or modules that contain".into(),
                Question::Process => "process, by id or name".into(),
                Question::File => format!("save as ({})", free_name()),
            };
            let line = Line::from(format!("{question}: {}", escape(answer)));
            let end = line.width().min(usize::from(area.width.saturating_sub(1)));
            frame.set_cursor_position((area.x + end as u16, area.y));
            line
        }
        None if !view.message.is_empty() => Line::from(escape(&view.message)).bold(),
        None => Line::from(KEYS).dim(),
    };
    frame.render_widget(line, area);
}

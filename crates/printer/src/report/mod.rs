//! Added-up stacks, in each format that `report` and the watching commands offer.

mod table;
mod tree;
mod waits;

use std::io::{self, Write};
use std::path::Path;

use calltree::table::Key;
use calltree::{EventId, EventTotals, Profile, Weight, folded, html, pprof, svg};
use serde_json::{Map, Value, json};

use calltree::escape;

pub use self::table::cell_text;

/// A way to write a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Format {
    #[default]
    Table,
    Tree,
    Folded,
    Svg,
    Html,
    Pprof,
}

impl Format {
    /// Each format, with its name.
    pub const NAMES: [(&str, Self); 6] = [
        ("table", Self::Table),
        ("tree", Self::Tree),
        ("folded", Self::Folded),
        ("svg", Self::Svg),
        ("html", Self::Html),
        ("pprof", Self::Pprof),
    ];

    /// The format that a file's extension asks for.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let extensions = [
            (".folded", Self::Folded),
            (".collapsed", Self::Folded),
            (".svg", Self::Svg),
            (".html", Self::Html),
            (".htm", Self::Html),
            (".pprof", Self::Pprof),
            (".pprof.gz", Self::Pprof),
            (".pb.gz", Self::Pprof),
        ];
        extensions
            .into_iter()
            .find_map(|(extension, format)| name.ends_with(extension).then_some(format))
    }

    /// Whether it is lines of text, which can also be JSON.
    pub fn is_listing(self) -> bool {
        matches!(self, Self::Table | Self::Tree)
    }

    /// Whether it can show only one event.
    pub fn holds_one_event(self) -> bool {
        matches!(self, Self::Folded | Self::Svg)
    }
}

/// What to write.
#[derive(Clone, Debug, Default)]
pub struct ReportStyle {
    /// The format.
    pub format: Format,
    /// Whether a table or a tree is JSON lines.
    pub json: bool,
    /// A table's columns. By default, comm, module and symbol; in a comparison, the symbol alone.
    pub keys: Vec<Key>,
    /// Whether a table is in order of total weight, not of self.
    pub by_total: bool,
    /// The least percentage that a table or a tree shows. By default 0 and 0.5.
    pub threshold: Option<f64>,
    /// Whether a tree leads from the innermost functions to their callers.
    pub callers: bool,
    /// Whether a table comes before a tree.
    pub table_first: bool,
    /// Where a table ends.
    pub most_rows: Option<usize>,
}

/// Writes `profile`. A format that [holds one event](Format::holds_one_event) gets the first.
pub fn write(profile: &Profile, settings: &ReportStyle, mut out: impl Write) -> io::Result<()> {
    let events = profile.events();
    match (settings.format, events.first()) {
        (Format::Html, _) => html::write(profile, out),
        (Format::Pprof, _) => pprof::write(profile, out),
        (Format::Svg, Some(first)) => svg::write(profile, first.0, out),
        (Format::Svg, None) => svg::write_empty(profile, out),
        (Format::Folded, Some(first)) => folded::write(profile, first.0, out),
        (Format::Table | Format::Tree, None) if !settings.json => writeln!(out, "# no samples"),
        (Format::Folded | Format::Table | Format::Tree, _) => {
            for (index, &(event, _)) in events.iter().enumerate() {
                let listing = Listing {
                    profile,
                    event,
                    summary: profile.summary(event),
                    settings,
                };
                listing.heading(index == 0, &mut out)?;
                match settings.format {
                    Format::Tree if settings.table_first => {
                        table::write(&listing, &mut out)?;
                        tree::write(&listing, &mut out)?;
                    }
                    Format::Tree => tree::write(&listing, &mut out)?,
                    _ if !profile.waits.is_empty()
                        && settings.keys.is_empty()
                        && !settings.by_total =>
                    {
                        waits::write(&listing, &mut out)?;
                    }
                    _ => table::write(&listing, &mut out)?,
                }
            }
            Ok(())
        }
    }
}

/// The table or the tree of one event.
struct Listing<'a> {
    profile: &'a Profile,
    event: EventId,
    summary: EventTotals<'a>,
    settings: &'a ReportStyle,
}

impl Listing<'_> {
    fn heading(&self, is_first: bool, out: &mut impl Write) -> io::Result<()> {
        let Self {
            profile, summary, ..
        } = self;
        if !self.settings.json {
            write!(out, "{}", if is_first { "" } else { "\n" })?;
            for line in [summary.headline()].iter().chain(&summary.notes()) {
                writeln!(out, "# {}", escape(line))?;
            }
            return Ok(());
        }
        let mut object = json!({
            "type": "report",
            "event": &*summary.event.name,
            "unit": summary.event.unit.as_str(),
            "weight": self.number(summary.whole.value),
            "samples": summary.whole.samples,
            "lost": profile.lost,
            "unnamed": self.number(summary.unnamed.value),
            "partly_unnamed": self.number(summary.partly_unnamed.value),
            "truncated": self.number(summary.truncated.value),
            "warnings": profile.warnings,
        });
        if profile.is_comparison() {
            object["base_weight"] = self.number(summary.whole.base);
        }
        crate::json::line(out, &object)
    }

    /// A JSON line's type and numbers, to which the caller adds its names.
    fn object(&self, kind: &str, own: Weight, total: Weight) -> Map<String, Value> {
        let whole = self.summary.whole;
        let mut object = Map::new();
        object.insert("type".into(), kind.into());
        object.insert("event".into(), (*self.summary.event.name).into());
        for (name, weight) in [("self", own), ("total", total)] {
            object.insert(name.into(), self.number(weight.value));
            object.insert(format!("{name}_percent"), weight.percent(whole).into());
            object.insert(format!("{name}_samples"), weight.samples.into());
            if self.profile.is_comparison() {
                object.insert(format!("base_{name}"), self.number(weight.base));
                object.insert(
                    format!("base_{name}_percent"),
                    weight.base_percent(whole).into(),
                );
                object.insert(format!("{name}_change"), weight.change(whole).into());
            }
        }
        object
    }

    /// A weight in JSON: an integer, unless folded text gave fractions.
    fn number(&self, value: u64) -> Value {
        match self.summary.event.unit.decimals() {
            0 => value.into(),
            decimals => (value as f64 / 10_f64.powi(decimals.into())).into(),
        }
    }

    fn percent(&self, weight: Weight) -> String {
        format!("{:.2}%", weight.percent(self.summary.whole))
    }

    fn change(&self, weight: Weight) -> String {
        // Adding zero turns the negative zero that rounding can leave into a plain one.
        format!(
            "{:+.2}",
            (weight.change(self.summary.whole) * 100.0).round() / 100.0 + 0.0
        )
    }
}

fn write_json(object: &Map<String, Value>, out: &mut impl Write) -> io::Result<()> {
    crate::json::write(out, object)?;
    writeln!(out)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

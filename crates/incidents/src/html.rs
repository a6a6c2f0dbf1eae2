//! A digest to explore, as one page that needs no network. Its code is in `viewer/`.

use std::io::{self, Write};
use std::path::Path;

use recording::tracks::TimelineRequest;
use recording::{Input, ReadError};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::{Digest, Error, Group, Party, Warning, snapshot};

/// The costliest groups' timelines are inside the page, within both of these limits.
const MAX_TIMELINES: usize = 20;
const MAX_TIMELINE_BYTES: usize = 32 << 20;

const PAGE: webpage::Page<'_> = webpage::Page {
    title: "Incidents",
    body: include_str!("../viewer/page.html"),
    style: include_str!("../viewer/page.css"),
    scripts: &[
        include_str!("../viewer/model.js"),
        include_str!("../viewer/chart.js"),
        include_str!("../viewer/details.js"),
        include_str!("../viewer/page.js"),
    ],
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    bucket_ms: u64,
    /// Each with the position of its timeline.
    #[serde(serialize_with = "groups")]
    groups: Vec<(&'a Group, Option<usize>)>,
    notes: &'a [String],
}

/// One group at a time, since a `Value` takes ten times the memory of its text.
fn groups<S: Serializer>(groups: &[(&Group, Option<usize>)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(
        groups
            .iter()
            .map(|&(group, timeline)| describe(group, timeline)),
    )
}

/// Writes the page. `notes` are shown at its top, and `warn` hears of snapshots that give no timeline.
pub fn write(
    digest: &Digest,
    notes: &[String],
    warn: &mut dyn FnMut(Warning),
    out: impl Write,
) -> io::Result<()> {
    let mut timelines = Timelines::default();
    let groups = digest.groups.iter().map(|group| {
        let snapshot = group.snapshot.as_ref().filter(|it| it.is_here);
        let timeline = snapshot.and_then(|it| timelines.position(&it.path, warn));
        (group, timeline)
    });
    let first = digest.groups.first();
    let data = Data {
        bucket_ms: first.map_or(1000, |group| milliseconds(group.history.width_ns())),
        groups: groups.collect(),
        notes,
    };
    PAGE.write_with(out, |blocks| {
        blocks.write("data", |out| Ok(serde_json::to_writer(out, &data)?))?;
        blocks.write("timelines", |out| {
            Ok(serde_json::to_writer(out, &timelines.pages)?)
        })
    })
}

fn milliseconds(nanoseconds: u64) -> u64 {
    nanoseconds / 1_000_000
}

fn describe(group: &Group, timeline: Option<usize>) -> Value {
    let worst = &group.worst;
    let parties = [&worst.victim].into_iter().chain(&worst.culprits);
    let buckets = group.history.buckets();
    let buckets = buckets.map(|(start, it)| json!([milliseconds(start), it.count, it.total_ns]));
    let snapshot = group.snapshot.as_ref().map(|it| {
        json!({
            "command": it.command(), "isHere": it.is_here, "host": it.host.as_deref(),
            "length": it.length_ns, "timeline": timeline,
        })
    });
    json!({
        "title": group.title(), "count": group.count, "unfinished": group.unfinished,
        "total": group.total_ns, "longest": group.max_ns,
        "firstMs": milliseconds(group.first_unix_ns), "lastMs": milliseconds(group.last_unix_ns),
        "worstMs": milliseconds(worst.start_unix_ns), "worstHost": worst.host,
        "hosts": Value::from_iter(group.hosts.iter().map(|host| &**host)),
        "innerPlaces": group.inner_places, "buckets": Value::from_iter(buckets),
        "parties": Value::from_iter(parties.map(describe_party)), "snapshot": snapshot,
    })
}

fn describe_party(party: &Party<'_>) -> Value {
    let is_own = party.own_code();
    let frames = party.stack.iter().map(|frame| {
        let source = match (frame.file.as_deref(), frame.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            (file, _) => file.or(frame.module.as_deref()).unwrap_or_default().into(),
        };
        json!({
            "name": frame.name(), "symbol": frame.symbol, "source": source,
            "isOwn": is_own(&frame.call()),
        })
    });
    json!({
        "comm": party.name(), "tid": party.tid, "cgroup": party.cgroup, "evidence": party.evidence,
        "frames": Value::from_iter(frames), "isTruncated": party.truncated,
    })
}

/// Groups whose worst incidents overlap share a snapshot, and so a timeline.
#[derive(Default)]
struct Timelines<'a> {
    pages: Vec<String>,
    tried: Vec<(&'a Path, Option<usize>)>,
}

impl<'a> Timelines<'a> {
    fn position(&mut self, path: &'a Path, warn: &mut dyn FnMut(Warning)) -> Option<usize> {
        if let Some((_, position)) = self.tried.iter().find(|(tried, _)| *tried == path) {
            return *position;
        } else if self.tried.len() == MAX_TIMELINES || !path.is_file() {
            return None;
        }
        let page = timeline_page(path).map_err(|error| warn(Warning::Unused(error)));
        let used_bytes: usize = self.pages.iter().map(String::len).sum();
        let page = (page.ok()).filter(|page| used_bytes + page.len() <= MAX_TIMELINE_BYTES);
        let position = page.is_some().then_some(self.pages.len());
        self.pages.extend(page);
        self.tried.push((path, position));
        position
    }
}

fn timeline_page(path: &Path) -> Result<String, Error> {
    let request = TimelineRequest {
        most_events: Some(timeline::html::MOST_EVENTS),
        ..TimelineRequest::default()
    };
    let timeline = Input::open(path)?.timeline(snapshot::symbols(), request, &mut ())?;
    let mut page = Vec::new();
    timeline::html::write(&timeline, &mut page)
        .map_err(|error| ReadError::new(&Input::name_of(path), tracefile::Error::from(error)))?;
    Ok(String::from_utf8_lossy(&page).into())
}

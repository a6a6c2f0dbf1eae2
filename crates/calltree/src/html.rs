//! A flame graph to explore, as one page that needs no network. Its code is in `viewer/`.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::outline::{Outline, TaskNames};
use crate::profile::Context;
use crate::text::escape;
use crate::trie::Trie;
use crate::weights::Weights;
use crate::{EventId, FrameKind, Profile, Set};

const SCRIPTS: [&str; 7] = [
    include_str!("../viewer/model.js"),
    include_str!("../viewer/tree.js"),
    include_str!("../viewer/view.js"),
    include_str!("../viewer/flame.js"),
    include_str!("../viewer/functions.js"),
    include_str!("../viewer/captions.js"),
    include_str!("../viewer/page.js"),
];

/// `ProfileData` of `model.js`.
#[derive(Serialize)]
struct Data<'a> {
    title: Cow<'a, str>,
    /// The base's title, in a comparison.
    base: Option<Cow<'a, str>>,
    events: Vec<PageEvent<'a>>,
    threads: Vec<Thread<'a>>,
    modules: Vec<Cow<'a, str>>,
    labels: Vec<(Cow<'a, str>, usize, &'static str, bool)>,
    #[serde(serialize_with = "nodes")]
    nodes: &'a Trie,
    /// Their events and tasks are positions in `events` and `threads`.
    #[serde(serialize_with = "weights")]
    weights: Weights,
}

fn nodes<S: Serializer>(nodes: &Trie, out: S) -> Result<S::Ok, S::Error> {
    let nodes = nodes.edges().zip(1_u32..);
    out.collect_seq(nodes.flat_map(|((parent, label), node)| [node - parent, label]))
}

fn weights<S: Serializer>(weights: &Weights, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(weights.iter().flat_map(|(context, weight)| {
        let place = [context.event.0, context.task, context.stack].map(u64::from);
        let sums = [weight.value, weight.samples, weight.base];
        place.into_iter().chain(sums)
    }))
}

#[derive(Serialize)]
struct PageEvent<'a> {
    name: Cow<'a, str>,
    unit: &'static str,
    decimals: u8,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Thread<'a> {
    host: Cow<'a, str>,
    comm: Cow<'a, str>,
    pid: Option<u32>,
    tid: Option<u32>,
}

/// Writes the page, with every event and thread.
pub fn write(profile: &Profile, out: impl Write) -> io::Result<()> {
    let outline = Outline::new(profile, None, TaskNames::IfSeveral);
    let data = data(profile, &outline);
    let page = webpage::Page {
        title: &data.title,
        body: include_str!("../viewer/page.html"),
        style: include_str!("../viewer/page.css"),
        scripts: &SCRIPTS,
    };
    page.write_with(out, |blocks| {
        blocks.write("data", |out| Ok(serde_json::to_writer(out, &data)?))
    })
}

fn data<'a>(profile: &'a Profile, outline: &'a Outline<'a>) -> Data<'a> {
    let events = profile.events();
    let mut tasks = Set::default();
    let mut modules = Set::default();
    let mut weights = Weights::default();
    for (context, weight) in outline.weights() {
        let event = events
            .iter()
            .position(|&(id, _)| id == context.event)
            .unwrap_or_default();
        let context = Context {
            event: EventId(event as u32),
            task: tasks.insert_full(context.task).0 as u32,
            cpu: None,
            stack: context.stack,
        };
        weights.add(context, weight);
    }
    let labels = outline.labels.iter().map(|label| {
        let kind = match label.kind {
            FrameKind::User => "user",
            FrameKind::Kernel => "kernel",
            FrameKind::Marker => "marker",
        };
        (
            escape(&label.name),
            modules.insert_full(label.module).0,
            kind,
            label.inline,
        )
    });
    let labels = labels.collect();
    let events = events.iter().map(|&(id, event)| {
        let summary = profile.summary(id);
        let notes = [summary.headline()].into_iter().chain(summary.notes());
        PageEvent {
            name: escape(&event.name),
            unit: event.unit.as_str(),
            decimals: event.unit.decimals(),
            notes: notes.map(|note| escape(&note).into_owned()).collect(),
        }
    });
    let threads = tasks.iter().map(|&task| &profile.tasks[task as usize]);
    Data {
        title: escape(&profile.title),
        base: profile.base_title.as_deref().map(escape),
        events: events.collect(),
        threads: threads
            .map(|task| Thread {
                host: escape(&task.host),
                comm: escape(&task.comm),
                pid: task.pid,
                tid: task.tid,
            })
            .collect(),
        modules: modules.into_iter().map(escape).collect(),
        labels,
        nodes: &outline.nodes,
        weights,
    }
}

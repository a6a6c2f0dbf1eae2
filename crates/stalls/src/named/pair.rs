//! Spans from one event to another.

use std::sync::Arc;

use ebpf::{Block, Builder, Place, Record, Value, Var};
use evspec::{EventSpec, Kind};

use super::attach::Point;
use super::details::EventFields;
use super::fields::{self, EventField, FieldKind};
use super::filter::{FieldFilter, TextBuffer};
use super::maps::{Details, Fields};
use super::table;
use super::timing::{Hit, NamedPlan, Open};
use crate::Error;

/// Each takes a descriptor for each thread, and a tenth of a second to remove.
const MOST_EVENTS: usize = 32;
const MOST_KEYS: usize = 8;
/// The systems of tracepoints whose spans are requests to storage.
const STORAGE_SYSTEMS: [&str; 6] = ["block", "nvme", "scsi", "mmc", "ufs", "libata"];

/// An event, at those of its sites that keep their arguments in the same places.
#[derive(Debug)]
pub struct Endpoint {
    pub name: Arc<str>,
    pub point: Point,
    pub is_start: bool,
    /// Whether it always happens by the current thread's own doing, and never in an interrupt.
    pub is_threads_own: bool,
    pub is_storage: bool,
    pub fields: Vec<EventField>,
    pub keys: Vec<EventField>,
    filter: Option<FieldFilter>,
}

#[derive(Debug)]
pub struct Pair {
    /// The ends come first, so that one event can end a span and begin the next.
    pub endpoints: Vec<Endpoint>,
    /// They keep the probed files open.
    _events: Vec<EventSpec>,
}

impl Pair {
    pub fn new(starts: &[EventSpec], ends: &[EventSpec], keys: &[&str]) -> Result<Self, Error> {
        let events = [ends, starts].concat();
        let name = starts.first().map_or("", |event| &event.name);
        if starts.is_empty() || ends.is_empty() || events.len() > MOST_EVENTS {
            let reason = format!("it takes a start and an end, and at most {MOST_EVENTS} events");
            return Err(Error::bad_span(name, reason));
        } else if keys.len() > MOST_KEYS {
            return Err(Error::bad_span(
                name,
                format!("it takes at most {MOST_KEYS} keys"),
            ));
        }
        let mut endpoints = Vec::new();
        for (index, event) in events.iter().enumerate() {
            if event.filter().is_some() {
                event.define_probe()?;
            }
            let found = Endpoint::all_of(event, index >= ends.len(), keys);
            endpoints.extend(found.map_err(|reason| Error::bad_span(&event.name, reason))?);
        }
        let texts =
            |it: &Endpoint| Vec::from_iter(it.keys.iter().map(|key| key.kind == FieldKind::Text));
        if let Some(other) = endpoints
            .iter()
            .find(|it| texts(it) != texts(&endpoints[0]))
        {
            let reason = "a key is a string in one event and a number in another";
            return Err(Error::bad_span(&other.name, reason));
        }
        Ok(Self {
            endpoints,
            _events: events,
        })
    }

    /// The first key of the starts, by which spans are grouped.
    pub fn first_key(&self) -> Option<&EventField> {
        self.endpoints.last()?.keys.first()
    }

    /// The program for the point of `endpoints[index]`, with the work of all that share the point.
    pub fn emit(&self, code: &mut Builder<'_>, named: NamedPlan<'_>, point: &Point) {
        let endpoints = self.endpoints.iter().enumerate();
        for (index, endpoint) in endpoints.filter(|(_, it)| it.point.is_same(point)) {
            code.block(|code, done| endpoint.emit(code, named, index, done));
        }
        // A tracepoint is hidden from every other tool unless its program returns 1.
        code.exit(u64::from(matches!(point, Point::Tracepoint(_))));
    }
}

impl Endpoint {
    fn all_of(event: &EventSpec, is_start: bool, keys: &[&str]) -> Result<Vec<Self>, String> {
        let mut groups = Vec::<(Vec<EventField>, Point)>::new();
        let system = event.format().map_or("", |format| &format.system);
        match (event.kind, event.format()) {
            (Kind::Tracepoint, Some(format)) if format.text.contains(" __probe_") => {
                return Err(
                    "it is another tool's probe; write it as kprobe:, uprobe: or usdt:".into(),
                );
            }
            (Kind::Tracepoint, Some(format)) => {
                let point = Point::Tracepoint(Box::new(event.clone()));
                groups.push((EventField::of_tracepoint(format), point));
            }
            (Kind::Probe, _) => {}
            _ => return Err("only tracepoints and probes begin and end spans".into()),
        }
        for probe in event.probe_definitions() {
            let fields = EventField::of_probe(probe)?;
            let probe = tracefs::Probe {
                arguments: String::new(),
                ..probe.clone()
            };
            match groups.iter_mut().find(|(known, _)| *known == fields) {
                Some((_, Point::Probes(probes))) => probes.push(probe),
                _ => groups.push((fields, Point::Probes(vec![probe]))),
            }
        }
        let filter = event.format().zip(event.filter());
        let filter = filter.map(|(format, filter)| format.parse_filter(filter));
        let filter = filter.transpose().map_err(|error| error.to_string())?;
        let endpoint = |(fields, point): (Vec<EventField>, Point)| {
            let is_syscall = matches!(system, "syscalls" | "raw_syscalls");
            let filter = filter
                .as_ref()
                .map(|it| FieldFilter::new(it, &fields, is_syscall));
            let key = |key: &&str| find_key(&fields, key, is_start);
            Ok(Self {
                name: event.name.split('(').next().unwrap_or_default().into(),
                is_start,
                is_threads_own: is_syscall || point.is_in_user_space(),
                is_storage: STORAGE_SYSTEMS.contains(&system),
                keys: keys.iter().map(key).collect::<Result<_, _>>()?,
                filter: filter.transpose()?,
                fields,
                point,
            })
        };
        groups.into_iter().map(endpoint).collect()
    }

    fn emit(&self, code: &mut Builder<'_>, named: NamedPlan<'_>, index: usize, done: Block) {
        if let Some(filter) = &self.filter {
            filter.leave_on(code, false, done);
        }
        if self.keys.is_empty() {
            let body =
                |code: &mut Builder<'_>, hit: Hit<'_>, done| self.act(code, hit, index, None, done);
            return match self.is_threads_own {
                true => named.on_thread(code, body),
                false => named.on_thread_or_idle(code, body),
            };
        }
        let key = code.keep(0);
        mix_field(code, key, &self.keys[0]);
        let of_first = code.keep(key);
        self.keys[1..]
            .iter()
            .for_each(|field| mix_field(code, key, field));
        named.on_key(code, key, self.is_start, |code, hit, done| {
            self.act(code, hit, index, Some(of_first), done)
        });
    }

    fn act(
        &self,
        code: &mut Builder<'_>,
        hit: Hit<'_>,
        index: usize,
        first_key: Option<Var>,
        done: Block,
    ) {
        if self.is_start {
            let open = hit.begin(code, 0.into());
            let named = open.span().named;
            code.set(named.start_event, index);
            if let Some(hash) = first_key {
                let label = |code: &mut Builder<'_>, to| self.keys[0].copy(code, to);
                hit.maps.rows.row_of(code, hash, named.row, label);
            }
            if let Open::Thread(_) = open {
                code.block(|code, known| {
                    code.block(|code, missing| {
                        start_fields(code, hit, open, missing);
                        code.leave(known);
                    });
                    let host_tid = code.member(hit.task, "pid");
                    let blank = hit.maps.no_fields.first(code);
                    hit.maps.started.insert(code, host_tid, blank);
                });
            }
            let first = start_fields(code, hit, open, done)[0];
            return fields::capture(code, &self.fields, first);
        }
        let open = hit.find(code, done);
        let describe = |code: &mut Builder<'_>, details: Details<Place>| {
            code.set(details.end_event, index);
            fields::capture(code, &self.fields, details.end[0]);
            code.clear(details.start);
            code.block(|code, missing| {
                let kept = start_fields(code, hit, open, missing);
                code.copy(details.start, kept);
            });
        };
        hit.end(code, open, 0.into(), Some(&describe));
    }

    /// The event with the values that its program left in `words`, if they are still known.
    pub fn decode(&self, words: Option<&Fields>) -> EventFields {
        EventFields {
            name: self.name.clone(),
            fields: words.map_or(Vec::new(), |words| fields::decode(&self.fields, words)),
        }
    }
}

/// Where the fields of the event that began `open` are kept.
fn start_fields(
    code: &mut Builder<'_>,
    hit: Hit<'_>,
    open: Open,
    missing: Block,
) -> <Fields as Record>::With<Place> {
    match open {
        Open::Keyed(entry) => entry.slot.fields,
        Open::Thread(_) => {
            let host_tid = code.member(hit.task, "pid");
            hit.maps.started.get(code, host_tid, missing)
        }
    }
}

fn find_key(fields: &[EventField], key: &str, is_start: bool) -> Result<EventField, String> {
    let (of_start, of_end) = key.split_once('=').unwrap_or((key, key));
    let name = if is_start { of_start } else { of_end }.trim();
    EventField::find(fields, name).ok_or_else(|| {
        let names = fields.iter().map(|field| &*field.name);
        let names: Vec<_> = names.chain(["common_pid", "cpu"]).collect();
        format!(
            "it has no field `{name}` to be a key, only {}; where the two events' names differ, \
             write START_FIELD=END_FIELD",
            names.join(", ")
        )
    })
}

fn mix_field(code: &mut Builder<'_>, key: Var, field: &EventField) {
    code.block(|code, _| {
        if field.kind == FieldKind::Text {
            let buffer = code.local::<TextBuffer>();
            field.copy_text(code, buffer.into());
            buffer
                .words()
                .into_iter()
                .for_each(|word| table::mix(code, key, word));
        } else {
            let number = field.number(code);
            if field.is_sector() {
                code.when(number.equals(u64::MAX), |code| code.set(number, 0));
            }
            table::mix(code, key, number);
        }
    });
}

//! Names the thread of each scheduler event in a snapshot.
//!
//! A snapshot begins long after its threads did, so no record has named them. But each switch
//! holds the names of the threads that leave and take a CPU.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use perfring::{Comm, RawRecord, Record, RecordError, Records, Sample, SampleId};
use resolve::Resolver;
use rustc_hash::FxHashMap;
use tracefs::Abi;

use super::flight::{FlightRecorder, History};

/// The id in a record of a task that has been reaped.
const GONE: u32 = u32::MAX;

/// Gives `write` the records of all `histories` in time order, with a record for each thread's name
/// where it is new.
///
/// Names are given again after each of `marks_ns`, where an incident may have put an older one.
pub(super) fn with_names(
    flight: &FlightRecorder,
    histories: &BTreeMap<u32, History>,
    marks_ns: &BTreeSet<u64>,
    resolver: &mut Resolver,
    mut write: impl FnMut(u64, RawRecord<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut records = Vec::new();
    for history in histories.values() {
        name_on_one_cpu(flight, history, &mut records).map_err(io::Error::other)?;
    }
    records.sort_by_key(|it| it.time_ns);

    let mut encoded = Vec::new();
    let mut written = FxHashMap::<u32, Vec<u8>>::default();
    let mut marks_ns = marks_ns.iter().peekable();
    for Named {
        time_ns,
        record,
        name,
    } in records
    {
        while marks_ns.next_if(|mark_ns| **mark_ns <= time_ns).is_some() {
            written.clear();
        }
        let id = flight.layout.sample_id(record);
        let mut set_name = |pid, tid, name: &[u8]| {
            if written.get(&tid).is_some_and(|old| old == name) {
                return Ok(());
            }
            written.insert(tid, name.into());
            // Passing an exec on would make a reader forget the mappings of the hits.
            let comm = Comm {
                pid,
                tid,
                name,
                is_exec: false,
            };
            encoded.clear();
            let result = flight.layout.encode(&Record::Comm(comm), &id, &mut encoded);
            result.map_err(io::Error::other)?;
            Records::new(&encoded).try_for_each(|record| write(time_ns, record))
        };
        match (flight.layout.decode(record).map_err(io::Error::other)?, id) {
            (Record::Comm(comm), _) => {
                set_name(comm.pid, comm.tid, comm.name)?;
                continue;
            }
            // The kernel sends these along with the changes of name.
            (Record::Fork(_) | Record::Exit(_), _) => continue,
            (
                Record::Sample(_),
                SampleId {
                    pid: Some(pid),
                    tid: Some(tid @ 1..),
                    ..
                },
            ) if tid != GONE => {
                let name =
                    name.or_else(|| Some(resolver.thread_name(pid, tid, time_ns)?.as_bytes()));
                if let Some(name) = name {
                    set_name(pid, tid, name)?;
                }
            }
            _ => {}
        }
        write(time_ns, record)?;
    }
    Ok(())
}

/// A record, and the name of the thread that ran when it was written.
struct Named<'a> {
    time_ns: u64,
    record: RawRecord<'a>,
    name: Option<&'a [u8]>,
}

fn name_on_one_cpu<'a>(
    flight: &'a FlightRecorder,
    history: &'a History,
    out: &mut Vec<Named<'a>>,
) -> Result<(), RecordError> {
    let mut running = None;
    // The records from here on wait for the switch that names their thread.
    let mut unnamed_from = out.len();
    for record in Records::new(&history.records) {
        let mut name = running;
        match flight.layout.decode(record)? {
            Record::Sample(sample) => {
                if let Some((previous, next)) = names_in_switch(flight, &sample) {
                    let waiting = out[unnamed_from..].iter_mut();
                    waiting.for_each(|it| it.name = it.name.or(Some(previous)));
                    unnamed_from = out.len();
                    name = Some(previous);
                    running = Some(next);
                }
            }
            Record::Comm(comm) if Some(comm.tid) == flight.layout.sample_id(record).tid => {
                unnamed_from = out.len();
                running = Some(comm.name);
            }
            Record::Lost { .. } => {
                unnamed_from = out.len();
                running = None;
            }
            _ => {}
        }
        out.push(Named {
            time_ns: flight.time_ns(record),
            record,
            name,
        });
    }
    Ok(())
}

fn names_in_switch<'a>(
    flight: &FlightRecorder,
    sample: &Sample<'a>,
) -> Option<(&'a [u8], &'a [u8])> {
    let format = flight.switch_format(sample.raw())?;
    let name = |field| format.field(field)?.text(sample.raw(), Abi::NATIVE);
    name("prev_comm").zip(name("next_comm"))
}

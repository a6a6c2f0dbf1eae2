//! A pretend server whose requests now and then wait for a table that another thread compacts.

use std::hint::black_box;
use std::io;
use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

const BETWEEN_REQUESTS: Duration = Duration::from_millis(2);
const CALM: Duration = Duration::from_millis(400);
const COMPACTION: Duration = Duration::from_millis(80);

pub fn serve() -> io::Result<()> {
    let table = Mutex::new(0);
    thread::scope(|scope| {
        let compactor = thread::Builder::new().name("compactor".into());
        let compactor = compactor.spawn_scoped(scope, || {
            sleep(CALM);
            compact_table(&table);
            sleep(CALM / 4);
        })?;
        while !compactor.is_finished() {
            sleep(BETWEEN_REQUESTS);
            black_box(look_up(&table));
        }
        Ok(())
    })
}

#[inline(never)]
fn look_up(table: &Mutex<u64>) -> u64 {
    table.lock().map_or(0, |entry| *entry)
}

#[inline(never)]
fn compact_table(table: &Mutex<u64>) {
    let Ok(mut entry) = table.lock() else { return };
    let start = Instant::now();
    while start.elapsed() < COMPACTION {
        *entry = black_box(*entry + 1);
    }
}

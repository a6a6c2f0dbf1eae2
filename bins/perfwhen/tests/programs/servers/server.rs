//! A pool of threads on a unix socket, with std's locks. A request for /slow makes another thread
//! hold the table for a long time.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Condvar, Mutex};
use std::thread::Builder;
use std::time::{Duration, Instant};

static TABLE: Mutex<u64> = Mutex::new(0);
static QUEUE: Mutex<Vec<UnixStream>> = Mutex::new(Vec::new());
static HAS_WORK: Condvar = Condvar::new();

#[inline(never)]
fn compact_table() {
    let mut table = TABLE.lock().unwrap();
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(150) {
        *table += 1;
    }
}

#[inline(never)]
fn look_up() -> u64 {
    *TABLE.lock().unwrap()
}

fn work() {
    loop {
        let queue = HAS_WORK.wait_while(QUEUE.lock().unwrap(), |queue| queue.is_empty());
        let mut client = queue.unwrap().remove(0);
        let mut request = [0; 512];
        let _ = client.read(&mut request);
        if request.starts_with(b"GET /slow") {
            Builder::new().name("compactor".into()).spawn(compact_table).unwrap();
            while TABLE.try_lock().is_ok() {}
        }
        let _ = write!(client, "HTTP/1.0 200 OK\r\n\r\n{}\n", look_up());
    }
}

fn main() {
    for _ in 0..2 {
        Builder::new().name("worker".into()).spawn(work).unwrap();
    }
    for client in UnixListener::bind("socket").unwrap().incoming() {
        QUEUE.lock().unwrap().push(client.unwrap());
        HAS_WORK.notify_one();
    }
}

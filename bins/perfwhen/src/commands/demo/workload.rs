//! A pretend server. It spends most of its time on requests, and now and then rebuilds a cache in
//! fresh memory: too rarely to stand out in a profile, and long enough to delay every request.

use std::hint::black_box;
use std::time::{Duration, Instant};

const HICCUPS: usize = 2;
const CALM: Duration = Duration::from_millis(250);
const HICCUP: Duration = Duration::from_millis(20);
/// Large enough for the allocator to fetch it fresh from the kernel, and never one huge page.
const SHARD_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 4096;

#[inline(never)]
pub fn serve() {
    let mut cache = Vec::new();
    for _ in 0..HICCUPS {
        handle_requests();
        rebuild_cache(&mut cache);
    }
    handle_requests();
}

#[inline(never)]
fn handle_requests() {
    let start = Instant::now();
    while start.elapsed() < CALM {
        black_box(checksum(50_000));
    }
}

#[inline(never)]
fn rebuild_cache(cache: &mut Vec<Vec<u8>>) {
    let start = Instant::now();
    while start.elapsed() < HICCUP {
        let mut shard = black_box(vec![0; SHARD_BYTES]);
        for page in shard.chunks_mut(PAGE_BYTES) {
            page[0] = checksum(if cfg!(debug_assertions) { 500 } else { 4000 }) as u8;
        }
        cache.push(shard);
    }
}

#[inline(always)]
fn checksum(rounds: u64) -> u64 {
    let mut sum = 0_u64;
    for round in 0..rounds {
        sum = black_box(sum.rotate_left(5) ^ round);
    }
    sum
}

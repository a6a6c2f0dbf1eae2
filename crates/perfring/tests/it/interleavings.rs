//! The ring's protocol under loom, against a writer that follows the kernel's `perf_output_begin`.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use loom::cell::{ConstPtr, UnsafeCell};
use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use loom::sync::atomic::{self, AtomicU64, fence};
use perfring::{Ring, RingMemory};

use crate::{timed, timed_layout};

/// The real ring's orderings, over the `atomic` above.
#[path = "../../src/ordering.rs"]
mod ordering;

/// Two records fit, and the third runs over the end.
const SIZE: usize = 64;
const RECORDS: u64 = 4;

/// loom runs its threads in turn on one real thread, so they can share this through an `Rc`.
struct Shared {
    head: AtomicU64,
    tail: AtomicU64,
    bytes: RefCell<[u8; SIZE]>,
    /// One for each word. loom fails the test if a write to it is not ordered with every read.
    words: [UnsafeCell<()>; SIZE / 8],
    /// The words that the ring has borrowed, and may read until it gives them back.
    lent: RefCell<Vec<ConstPtr<()>>>,
}

impl Shared {
    /// Returns whether there was room. Like the kernel, it never fills the last byte.
    fn write(&self, head: &mut usize, record: &[u8]) -> bool {
        // The kernel has a control dependency here, which Rust can only spell as `Acquire`.
        if *head + record.len() - self.tail.load(Acquire) as usize >= SIZE {
            return false;
        }
        for word in record.chunks(8) {
            let at = *head % SIZE;
            self.words[at / 8]
                .with_mut(|_| self.bytes.borrow_mut()[at..at + 8].copy_from_slice(word));
            *head += 8;
        }
        fence(Release);
        self.head.store(*head as u64, Relaxed);
        true
    }
}

struct Reader(Rc<Shared>);

impl RingMemory for Reader {
    fn size(&self) -> usize {
        SIZE
    }

    fn head(&self) -> u64 {
        ordering::load_head(&self.0.head)
    }

    fn set_tail(&self, tail: u64) {
        self.0.lent.borrow_mut().clear();
        ordering::store_tail(&self.0.tail, tail);
    }

    fn data(&self, range: Range<usize>) -> &[u8] {
        let words = &self.0.words[range.start / 8..range.end.div_ceil(8)];
        let mut lent = self.0.lent.borrow_mut();
        lent.extend(words.iter().map(UnsafeCell::get));
        self.0.bytes.borrow()[range].to_vec().leak()
    }
}

#[test]
fn every_record_is_read_whole_and_once_or_else_was_refused() {
    static MOST_READ: std::sync::Mutex<usize> = std::sync::Mutex::new(0);
    loom::model(|| {
        let shared = Rc::new(Shared {
            head: AtomicU64::new(0),
            tail: AtomicU64::new(0),
            bytes: RefCell::new([0xff; SIZE]),
            words: Default::default(),
            lent: RefCell::default(),
        });
        let mut ring = Ring::new(Reader(shared.clone()));
        let kernel = loom::thread::spawn(move || {
            let mut head = 0;
            Vec::from_iter((0..RECORDS).filter(|&time| shared.write(&mut head, &timed(time, 0))))
        });

        let mut read = Vec::new();
        let mut drain = || {
            for record in ring.batch().unwrap().records() {
                let time = timed_layout().time_ns(record).unwrap();
                assert_eq!(record.bytes(), timed(time, 0));
                read.push(time);
            }
        };
        drain();
        drain();
        let written = kernel.join().unwrap();
        drain();
        assert_eq!(read, written);
        let mut most = MOST_READ.lock().unwrap();
        *most = read.len().max(*most);
    });
    assert_eq!(
        *MOST_READ.lock().unwrap(),
        4,
        "some run must reuse the ring"
    );
}

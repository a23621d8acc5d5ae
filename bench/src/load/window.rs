//! The clock of one pass, its measured window, and the little that its threads share.
//!
//! Times are nanoseconds since the pass began. The window's edges only ever move earlier, when
//! the disk budget runs short, and never to before the present.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::thread::{self, Thread};
use std::time::{Duration, Instant, SystemTime};

/// How often a thread looks up from its sockets to check for the end, a stall or an abort.
pub(super) const SWEEP_NS: u64 = 50_000_000;

pub(super) struct Window {
    began: Instant,
    began_unix: Duration,
    length_ns: u64,
    from_ns: AtomicU64,
    until_ns: AtomicU64,
    budget_bytes: u64,
    spent_bytes: AtomicU64,
    aborted: AtomicBool,
    /// The brokers are being killed on purpose, so a lost connection is no failure.
    pub(super) has_crashed: AtomicBool,
    /// The thread that takes readings at the edges.
    observer: Thread,
    pub(super) acknowledged: AtomicU64,
    /// Records that the brokers have and the consumers have not yet fetched.
    pub(super) unread: AtomicI64,
    /// A thread of the load had hardly any idle time.
    pub(super) saturated: AtomicBool,
    /// Set once producing is over: the offset that each partition should reach.
    pub(super) end_offsets: OnceLock<Vec<i64>>,
}

impl Window {
    pub(super) fn open(warmup: Duration, length: Duration, budget_bytes: u64) -> Window {
        Window {
            began: Instant::now(),
            began_unix: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            length_ns: length.as_nanos() as u64,
            from_ns: AtomicU64::new(warmup.as_nanos() as u64),
            until_ns: AtomicU64::new((warmup + length).as_nanos() as u64),
            budget_bytes,
            spent_bytes: AtomicU64::new(0),
            aborted: AtomicBool::new(false),
            has_crashed: AtomicBool::new(false),
            observer: thread::current(),
            acknowledged: AtomicU64::new(0),
            unread: AtomicI64::new(0),
            saturated: AtomicBool::new(false),
            end_offsets: OnceLock::new(),
        }
    }

    pub(super) fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    pub(super) fn unix_ms(&self, time_ns: u64) -> i64 {
        (self.began_unix + Duration::from_nanos(time_ns)).as_millis() as i64
    }

    pub(super) fn start(&self) -> u64 {
        self.from_ns.load(Relaxed)
    }

    pub(super) fn end(&self) -> u64 {
        self.until_ns.load(Relaxed)
    }

    /// Charges bytes to the disk budget. Warm-up may take half, and the pass ends with the rest.
    pub(super) fn spend(&self, bytes: u64) {
        let before = self.spent_bytes.fetch_add(bytes, Relaxed);
        let crosses = |mark| before < mark && mark <= before + bytes;
        if crosses(self.budget_bytes / 2) {
            let now_ns = self.now();
            self.from_ns.fetch_min(now_ns, Relaxed);
            self.until_ns.fetch_min(now_ns + self.length_ns, Relaxed);
            self.observer.unpark();
        }
        if crosses(self.budget_bytes) {
            self.until_ns.fetch_min(self.now(), Relaxed);
            self.observer.unpark();
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.spent_bytes.load(Relaxed) >= self.budget_bytes
    }

    pub(super) fn abort(&self) {
        self.aborted.store(true, Relaxed);
        self.observer.unpark();
    }

    pub(super) fn is_aborted(&self) -> bool {
        self.aborted.load(Relaxed)
    }
}

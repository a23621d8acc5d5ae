//! Background work reaches the disk in small pieces, so a commit never waits behind a burst of it.
//!
//! The drive has the queue of a cloud volume, and time is virtual, so these figures are exact.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use penstock_engine::disk::Clock;
use penstock_engine::disk::sim::{Fault, Operation, Queue, SimDisk};
use penstock_engine::format::{BatchBuilder, Compression};
use penstock_engine::{Compaction, Error, FlushPolicy, Offset, ReadLimit, Store};

use crate::fixture::*;

const QUEUE: Queue = Queue {
    latency: ms(1),
    bytes_per_second: 125_000_000,
    requests_per_second: 3000,
};
/// A commit waits for the one before it and then for itself, and each of those for a piece or two.
const LONGEST_WAIT: Duration = ms(10);
/// What the disk takes over three times [`LONGEST_WAIT`] to write.
const BURST_BYTES: usize = 4 << 20;
const BATCH_BYTES: usize = 16 << 10;

fn cloud_fixture(seed: u64) -> Fixture {
    let fixture = Fixture::with(seed, |config| config.journal_bytes = 2 * BURST_BYTES as u64);
    fixture.drive.configure(|disk| {
        disk.queue = Some(QUEUE);
        disk.delay = Duration::from_micros(5)..=Duration::from_micros(50);
        disk.short_chance = 0.0;
    });
    fixture
}

fn batch(key: usize) -> Bytes {
    let mut builder = BatchBuilder::new(Compression::None);
    let value = [7; BATCH_BYTES];
    (builder.push(0, Some(&key.to_be_bytes()), Some(&value))).finish()
}

/// Appends to synced logs in turn, at fixed times, however long the appends take.
struct Producer<'a> {
    fixture: &'a Fixture,
    logs: Vec<Running>,
    interval: Duration,
    batch: Bytes,
}

impl Producer<'_> {
    /// Its first commit has had the journal made.
    fn new(fixture: &Fixture, logs: usize, interval: Duration) -> Producer<'_> {
        let open = |at| fixture.try_open(&format!("synced-{at}"), &roomy(FlushPolicy::ALWAYS));
        let producer = Producer {
            fixture,
            logs: (0..logs).map(|at| open(at).unwrap()).collect(),
            interval,
            batch: batch(0),
        };
        producer.longest_wait_for(1);
        fixture.sleep(ms(50));
        producer
    }

    fn longest_wait_for(&self, batches: usize) -> Duration {
        let mut left = (0..batches).rev();
        self.longest_wait_until(|| left.next() == Some(0))
    }

    /// Appends until `is_done`, and gives the longest time from an append until it was held.
    fn longest_wait_until(&self, mut is_done: impl FnMut() -> bool) -> Duration {
        let clock = self.fixture.executor.clock();
        let mut waiting: VecDeque<(&Running, Offset, Duration)> = VecDeque::new();
        let mut longest = Duration::ZERO;
        for log in self.logs.iter().cycle().take(100_000) {
            let appended_at = clock.now();
            waiting.push_back((log, log.put(self.batch.clone()).next_offset, appended_at));
            clock.after(self.interval, || {});
            let is_last = is_done();
            self.fixture.until(|| {
                while let Some((_, _, since)) =
                    waiting.pop_front_if(|(log, end, _)| log.ends().held >= *end)
                {
                    longest = longest.max(clock.now() - since);
                }
                clock.now() >= appended_at + self.interval && (!is_last || waiting.is_empty())
            });
            if is_last {
                return longest;
            }
        }
        panic!("the background work has starved");
    }
}

fn assert_short(wait: Duration) {
    assert!(wait <= LONGEST_WAIT, "a commit waited {wait:?}");
}

/// A log that is never synced for its own sake, with a burst's worth of unsynced batches.
fn unsynced_log(fixture: &Fixture, name: &str, compaction: Option<Compaction>) -> Running {
    let mut config = config(FlushPolicy::NEVER, BURST_BYTES as u32 + (32 << 10));
    config.compaction = compaction;
    let log = fixture.try_open(name, &config).unwrap();
    (0..BURST_BYTES / BATCH_BYTES).for_each(|key| _ = log.put(batch(key % 250)));
    fixture.hold(&log);
    log
}

/// Rolls the segment of an [`unsynced_log`].
fn roll(log: &Running) -> Offset {
    log.put(batch(0));
    log.put(batch(0)).next_offset
}

#[test]
fn no_commit_waits_behind_the_emptying_of_the_journal() {
    for logs in [2, 64] {
        each_seed(2, |seed| {
            let fixture = cloud_fixture(seed);
            // A quarter of the bandwidth.
            let producer = Producer::new(&fixture, logs, Duration::from_micros(525));
            let lap = 2 * BURST_BYTES / BATCH_BYTES;
            // The files grow in their first lap.
            producer.longest_wait_for(lap);
            let before = fixture.store.counters().syncs;
            assert_short(producer.longest_wait_for(2 * lap));
            let syncs = (fixture.store.counters().syncs - before) as usize;
            assert!((2 * logs..=5 * logs).contains(&syncs), "{syncs} syncs");
        });
    }
}

#[test]
fn a_commit_too_large_for_the_journal_waits_for_little_of_what_was_journaled() {
    let fixture = cloud_fixture(1);
    let mut producer = Producer::new(&fixture, 1, ms(2));
    producer.longest_wait_for(BURST_BYTES / BATCH_BYTES / 2);
    let syncs = fixture.store.counters().syncs;
    let mut large = BatchBuilder::new(Compression::None);
    producer.batch = large.push(0, None, Some(&vec![7; 300_000])).finish();
    assert_short(producer.longest_wait_for(1));
    assert_eq!(fixture.store.counters().syncs, syncs + 1);
}

#[test]
fn no_commit_waits_behind_a_rolled_segment() {
    let fixture = cloud_fixture(1);
    let log = unsynced_log(&fixture, NAME, None);
    let producer = Producer::new(&fixture, 1, ms(4));
    let end = roll(&log);
    assert_short(producer.longest_wait_until(|| log.ends().checkpointed == end));
}

/// Logs whose checkpoints all fall due in 200 ms.
fn logs_near_their_checkpoints(fixture: &Fixture) -> Vec<Running> {
    let open = |at| fixture.try_open(&format!("idle-{at}"), &roomy(FlushPolicy::ALWAYS));
    let logs: Vec<_> = (0..64).map(|at| open(at).unwrap()).collect();
    logs.iter().for_each(|log| _ = log.put(batch(0)));
    logs.iter().for_each(|log| fixture.hold(log));
    fixture.sleep(ms(59_800));
    assert!(!logs.iter().any(has_checkpoint));
    logs
}

fn has_checkpoint(log: &Running) -> bool {
    log.ends().checkpointed > Offset(0)
}

#[test]
fn no_commit_waits_behind_the_checkpoints_of_many_logs() {
    let fixture = cloud_fixture(1);
    let producer = Producer::new(&fixture, 1, ms(4));
    let logs = logs_near_their_checkpoints(&fixture);
    assert_short(producer.longest_wait_until(|| logs.iter().all(has_checkpoint)));
}

#[test]
fn closing_and_deleting_records_overtake_the_checkpoints_of_many_logs() {
    let fixture = cloud_fixture(1);
    let producer = Producer::new(&fixture, 1, ms(4));
    let logs = logs_near_their_checkpoints(&fixture);
    producer.longest_wait_until(|| logs.iter().any(has_checkpoint));
    let waiting = Vec::from_iter(logs.iter().filter(|log| !has_checkpoint(log)));
    let [.., closed, abandoned, deleted_from] = waiting[..] else {
        panic!("the checkpoints weren't paced");
    };
    closed.close();
    abandoned.abandon();
    deleted_from.delete_before(Offset(1));
    producer.longest_wait_until(|| {
        closed.has_ended() && abandoned.has_ended() && deleted_from.cleanup().start == Offset(1)
    });
    assert!(logs.iter().filter(|log| has_checkpoint(log)).count() < 16);
}

#[test]
fn no_commit_waits_behind_compaction() {
    let fixture = cloud_fixture(1);
    let log = unsynced_log(&fixture, NAME, Some(Compaction::default()));
    let end = roll(&log);
    fixture.until(|| log.ends().checkpointed == end);
    let (producer, size) = (Producer::new(&fixture, 1, ms(4)), log.size_bytes());
    log.note_committed(end);
    log.compact(END);
    assert_short(producer.longest_wait_until(|| !log.is_compacting()));
    assert!(log.size_bytes() < size);
}

#[test]
fn no_commit_waits_behind_the_scrubs_of_many_stores_on_its_disk() {
    let fixture = cloud_fixture(1);
    let finished = Rc::new(RefCell::new(Vec::new()));
    let names: Vec<_> = (0..12).map(|at| format!("scrubbed-{at}")).collect();
    let mut logs = Vec::new();
    for name in &names {
        let log = fixture.try_open(name, &roomy(FlushPolicy::NEVER)).unwrap();
        (0..64).for_each(|key| _ = log.put(batch(key)));
        fixture.close(log);
        let store: Store<SimDisk> =
            fixture.wait(Store::join(fixture.drive.attach(), fixture.store.share()));
        let open = store.open(name, TOPIC, EPOCH, roomy(FlushPolicy::NEVER));
        logs.push(fixture.wait(open).unwrap());
    }
    let producer = Producer::new(&fixture, 1, ms(4));
    let scrub = |log: penstock_engine::Log<SimDisk>| {
        let finished = finished.clone();
        fixture.executor.spawn(async move {
            let mut bytes = log.scrub(128 << 10).await.unwrap();
            while log.scrub_progress().is_under_way() {
                bytes += log.scrub(128 << 10).await.unwrap();
            }
            finished.borrow_mut().push(bytes);
        })
    };
    let _tasks: Vec<_> = logs.into_iter().map(scrub).collect();
    assert_short(producer.longest_wait_until(|| finished.borrow().len() == names.len()));
    assert!(finished.borrow().iter().all(|bytes| *bytes > 1 << 20));
}

#[test]
fn no_commit_waits_behind_followers_that_catch_up_from_the_disk() {
    let fixture = cloud_fixture(1);
    fixture.close(unsynced_log(&fixture, NAME, None));
    let open = fixture
        .store
        .open(NAME, TOPIC, EPOCH, roomy(FlushPolicy::NEVER));
    let log = Rc::new(fixture.wait(open).unwrap());
    let producer = Producer::new(&fixture, 1, ms(4));
    let read = |_| {
        let (log, limit) = (log.clone(), ReadLimit::WholeBatches(1 << 20));
        fixture.executor.spawn(async move {
            let slice = log.read_stored(Offset(0), END, limit).await.unwrap();
            log.prefetch(&slice.unwrap()).await;
        })
    };
    let (wait, bytes) = fixture.bytes_read(|| {
        let reads = Vec::from_iter((0..24).map(read));
        producer.longest_wait_until(|| reads.iter().all(|read| read.is_finished()))
    });
    assert_short(wait);
    assert!(bytes > 23 << 20, "{bytes} bytes were read");
}

#[test]
fn background_work_ends_beside_commits_that_fill_the_disk() {
    let fixture = cloud_fixture(1);
    let log = unsynced_log(&fixture, NAME, None);
    let producer = Producer::new(&fixture, 8, Duration::from_micros(250));
    let end = roll(&log);
    let started = fixture.executor.clock().now();
    producer.longest_wait_until(|| log.ends().checkpointed == end);
    assert!(fixture.executor.clock().now() - started < ms(4000));
}

#[test]
fn many_busy_logs_write_hints_no_more_often_than_a_few() {
    let fixture = Fixture::new(1);
    let open = |at| fixture.try_open(&format!("events-{at}"), &roomy(FlushPolicy::ALWAYS));
    let logs: Vec<_> = (0..40).map(|at| open(at).unwrap()).collect();
    let (mut hinted, mut hints) = (vec![Offset(0); logs.len()], 0);
    for _ in 0..100 {
        logs.iter().for_each(|log| _ = log.put(sized(200)));
        fixture.sleep(ms(10));
        for (log, known) in logs.iter().zip(&mut hinted) {
            hints += usize::from(std::mem::replace(known, log.ends().hinted) < *known);
        }
    }
    assert!((200..=250).contains(&hints), "{hints} hints in a second");
    assert!(hinted.iter().all(|end| *end >= Offset(75)), "{hinted:?}");
}

#[test]
fn a_disk_without_commits_is_not_paced() {
    let fixture = cloud_fixture(1);
    let log = unsynced_log(&fixture, NAME, None);
    let end = roll(&log);
    fixture.until(|| log.ends().checkpointed == end);
    assert_eq!(fixture.drive.counts().write_backs, 0);
}

#[test]
fn a_failed_write_back_is_a_failed_sync() {
    let fixture = cloud_fixture(1);
    let mut producer = Producer::new(&fixture, 1, ms(4));
    fixture.drive.fail_next(Operation::WriteBack, Fault::Io);
    let log = producer.logs.remove(0);
    while log.is_open() {
        log.put(batch(0));
        fixture.sleep(ms(10));
    }
    let held = log.ends().held;
    assert!(matches!(fixture.outcome(log), Err(Error::Sync { .. })));
    fixture.wait(fixture.store.close_journal());
    assert_eq!(fixture.drive.names("/journal").len(), 1);
    drop(producer);

    let fixture = fixture.cut_power();
    let log = fixture.try_open("synced-0", &roomy(FlushPolicy::ALWAYS));
    assert!(log.unwrap().ends().log_end_offset >= held);
}

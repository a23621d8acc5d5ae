//! One run of the engine: append for a while, close the logs, open them again and check each byte.
//!
//! It uses only the engine's `Disk` and `Clock`, and spawns nothing, so that every back end does
//! the same work. The measured window runs from the first append until the last batch is held.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::stream::{FuturesUnordered, StreamExt, TryStreamExt};
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::format::Batch;
use penstock_engine::{Counters, LeaderEpoch, Log, Offset, ReadLimit, Store, StoreConfig};
use rustix::time::{ClockId, clock_gettime};
use uuid::Uuid;

use super::load::{EngineLoad, Script};
use crate::error::{During, Error};
use crate::measure::Latencies;

const TOPIC: Uuid = Uuid::from_u128(1);
const EPOCH: LeaderEpoch = LeaderEpoch(0);
/// The broker's default.
const JOURNAL_BYTES: u64 = 64 << 20;
const READ_BYTES: u32 = 4 << 20;

pub(super) struct Run<'a> {
    pub(super) load: &'a EngineLoad,
    pub(super) script: &'a Script,
    /// An empty folder.
    pub(super) folder: &'a Path,
    pub(super) journal: bool,
    /// The most batches that fit the limit on disk use.
    pub(super) max_batches: u64,
    pub(super) stop: &'a AtomicBool,
}

pub(super) struct Outcome {
    /// How many each partition took.
    batches: Vec<u64>,
    pub(super) records: u64,
    pub(super) verified: u64,
    pub(super) window: Times,
    pub(super) counters: Counters,
    pub(super) hold_latency: Latencies,
    pub(super) hit_disk_limit: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Times {
    pub(super) wall: Duration,
    /// The whole process's, which includes io_uring's kernel workers and the thread pools.
    pub(super) cpu: Duration,
}

impl Times {
    fn now(clock: &impl Clock) -> Times {
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        Times {
            wall: clock.now(),
            cpu: cpu.try_into().expect("CPU time is not negative"),
        }
    }

    fn since(self, start: Times) -> Times {
        Times {
            wall: self.wall - start.wall,
            cpu: self.cpu - start.cpu,
        }
    }
}

impl Run<'_> {
    pub(super) async fn on<D: Disk + Clock>(&self, disk: fn() -> D) -> Result<Outcome, Error> {
        let mut outcome = self.append(disk()).await?;
        outcome.verified = self.verify_all(disk(), &outcome.batches).await?;
        Ok(outcome)
    }

    async fn append<D: Disk + Clock>(&self, disk: D) -> Result<Outcome, Error> {
        let append = async |store: &Store<D>| Appender::new(self, store).await?.finish().await;
        self.with_store(disk, append).await
    }

    async fn verify_all<D: Disk + Clock>(&self, disk: D, batches: &[u64]) -> Result<u64, Error> {
        let verify = async |store: &Store<D>| {
            let mut records = 0;
            for (partition, &batches) in batches.iter().enumerate() {
                records += self.verify(store, partition, batches).await?;
            }
            Ok(records)
        };
        self.with_store(disk, verify).await
    }

    async fn with_store<D: Disk + Clock, T>(
        &self,
        disk: D,
        work: impl AsyncFnOnce(&Store<D>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut config = StoreConfig::default();
        // The run has its own limit, of half the free space.
        config.reserved_bytes = 0;
        config.journal_bytes = if self.journal { JOURNAL_BYTES } else { 0 };
        let store = Store::new(disk, self.folder.into(), config).await;
        let work = async {
            let outcome = work(&store).await;
            store.close_journal().await;
            outcome
        };
        match select(pin!(work), pin!(store.run())).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => unreachable!("a store runs for ever"),
        }
    }

    async fn open<D: Disk + Clock>(&self, store: &Store<D>, at: usize) -> Result<Log<D>, Error> {
        self.check_stop()?;
        let name = format!("bench-{at}");
        let opening = store.open(&name, TOPIC, EPOCH, self.load.log_config());
        opening.await.map_err(engine_error)
    }

    /// Checks that a partition holds its `batches` of the script and no more. Counts its records.
    async fn verify<D: Disk + Clock>(
        &self,
        store: &Store<D>,
        partition: usize,
        batches: u64,
    ) -> Result<u64, Error> {
        let wrong =
            |what| Error::Engine(format!("partition {partition} was read back with {what}"));
        let log = self.open(store, partition).await?;
        let (mut offset, mut number) = (Offset(0), 0);
        let limit = ReadLimit::WholeBatches(READ_BYTES);
        while let Some(slice) =
            (log.read(offset, Offset(i64::MAX), limit).await).map_err(engine_error)?
        {
            self.check_stop()?;
            let mut bytes = slice.bytes(store.disk()).await.during("read a log back")?;
            loop {
                let expected = self.script.batch(partition, number).placed(offset, EPOCH);
                let found = Batch::split(&mut bytes).ok().flatten();
                if found.is_none_or(|found| found.parts() != expected.parts()) {
                    return Err(wrong(format!("other bytes at offset {}", offset.0)));
                }
                (offset, number) = (expected.next_offset(), number + 1);
                if bytes.is_empty() {
                    break;
                }
            }
        }
        if number != batches {
            return Err(wrong(format!("{number} of its {batches} batches")));
        }
        Ok(offset.0 as u64)
    }

    fn check_stop(&self) -> Result<(), Error> {
        match self.stop.load(Relaxed) {
            true => Err(Error::Interrupted),
            false => Ok(()),
        }
    }
}

struct Partition<D: Disk> {
    log: Log<D>,
    batches: Cell<u64>,
    /// Where each batch that isn't held yet ends, and when it was appended.
    unheld: RefCell<VecDeque<(Offset, Duration)>>,
}

/// Answers each batch that is held with a new one, until a limit is reached.
struct Appender<'a, D: Disk> {
    run: &'a Run<'a>,
    store: &'a Store<D>,
    partitions: Vec<Partition<D>>,
    start: Times,
    /// The length of the window, and the totals at its end.
    window: Cell<(Times, Counters)>,
    appended: Cell<u64>,
    held: Cell<u64>,
    latency: RefCell<Latencies>,
    failure: RefCell<Option<Error>>,
}

impl<'a, D: Disk + Clock> Appender<'a, D> {
    async fn new(run: &'a Run<'a>, store: &'a Store<D>) -> Result<Appender<'a, D>, Error> {
        let open = async |at| {
            Ok::<_, Error>(Partition {
                log: run.open(store, at).await?,
                batches: Cell::new(0),
                unheld: RefCell::default(),
            })
        };
        let openings = futures_util::stream::iter(0..run.load.partitions as usize).map(open);
        Ok(Appender {
            run,
            store,
            partitions: openings.buffered(16).try_collect().await?,
            latency: RefCell::default(),
            start: Times::now(store.disk()),
            window: Cell::default(),
            appended: Cell::new(0),
            held: Cell::new(0),
            failure: RefCell::new(None),
        })
    }

    /// Returns once every log is closed.
    async fn finish(self) -> Result<Outcome, Error> {
        let all = || 0..self.partitions.len();
        all().for_each(|at| self.fill(at, self.start.wall));
        self.close_if_drained();
        let run_log = async |at: usize| {
            if let Err(error) = self.partitions[at].log.run(|| self.on_held(at)).await {
                self.fail(engine_error(error));
            }
        };
        FuturesUnordered::from_iter(all().map(run_log))
            .count()
            .await;

        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        self.run.check_stop()?;
        let (window, counters) = self.window.get();
        Ok(Outcome {
            batches: Vec::from_iter(self.partitions.iter().map(|it| it.batches.get())),
            records: self.held.get() * u64::from(self.run.load.batch_records),
            verified: 0,
            window,
            counters,
            hold_latency: self.latency.take(),
            hit_disk_limit: self.appended.get() == self.run.max_batches,
        })
    }

    fn on_held(&self, at: usize) {
        let (partition, now) = (&self.partitions[at], self.store.disk().now());
        let held = partition.log.ends().held;
        let oldest_held = || (partition.unheld.borrow_mut()).pop_front_if(|(end, _)| *end <= held);
        while let Some((_, since)) = oldest_held() {
            let waited_ns = (now - since).as_nanos() as u64;
            self.latency.borrow_mut().record(0, waited_ns, 1);
            self.held.update(|held| held + 1);
        }
        if now - self.start.wall < self.run.load.duration {
            self.fill(at, now);
        }
        self.close_if_drained();
    }

    fn fill(&self, at: usize, now: Duration) {
        let (partition, run) = (&self.partitions[at], self.run);
        while partition.unheld.borrow().len() < run.load.in_flight as usize
            && self.appended.get() < run.max_batches
            && !run.stop.load(Relaxed)
        {
            let batch = run.script.batch(at, partition.batches.get());
            match partition.log.append(batch, EPOCH) {
                Ok(place) => (partition.unheld.borrow_mut()).push_back((place.next_offset, now)),
                Err(error) => return self.fail(engine_error(error)),
            }
            partition.batches.update(|batches| batches + 1);
            self.appended.update(|appended| appended + 1);
        }
    }

    fn close_if_drained(&self) {
        if self.held == self.appended {
            let window = Times::now(self.store.disk()).since(self.start);
            self.window.set((window, self.store.counters()));
            self.partitions.iter().for_each(|it| it.log.close());
        }
    }

    fn fail(&self, error: Error) {
        if self.failure.borrow().is_none() {
            self.failure.replace(Some(error));
            self.partitions.iter().for_each(|it| it.log.abandon());
        }
    }
}

fn engine_error(error: impl std::error::Error) -> Error {
    Error::Engine(format!("the engine failed: {error}"))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use penstock_engine::disk::CompioDisk;

    use super::*;

    /// Appends five batches, lets `change` at their bytes or their count, and reads them back.
    fn verdict(change: impl FnOnce(&mut [u8], &mut u64)) -> Result<u64, String> {
        let load = EngineLoad {
            partitions: 1,
            batch_records: 2,
            duration: Duration::MAX,
            ..EngineLoad::default()
        };
        let folder = tempfile::tempdir().unwrap();
        let run = Run {
            load: &load,
            script: &Script::new(&load),
            folder: folder.path(),
            journal: false,
            max_batches: 5,
            stop: &AtomicBool::new(false),
        };
        compio::runtime::Runtime::new().unwrap().block_on(async {
            let disk = CompioDisk::for_current_runtime;
            let mut batches = run.append(disk()).await.unwrap().batches;
            let segment = folder.path().join(format!("bench-0/{:020}.log", 0));
            let mut bytes = fs::read(&segment).unwrap();
            change(&mut bytes, &mut batches[0]);
            fs::write(&segment, bytes).unwrap();
            let verified = run.verify_all(disk(), &batches).await;
            verified.map_err(|error| error.to_string())
        })
    }

    #[test]
    fn verification_finds_changed_misplaced_and_missing_batches() {
        let wrong = |what| Err(format!("partition 0 was read back with {what}"));
        assert_eq!(verdict(|_, _| {}), Ok(10));
        let changed = verdict(|bytes, _| bytes[100] ^= 1);
        assert!(
            changed
                .unwrap_err()
                .contains("offsets 0 to 1 have no sound copy")
        );
        // The third batch in the second's place, with a valid checksum and the right offset.
        let misplaced = verdict(|bytes, _| {
            let size = bytes.len() / 5;
            bytes.copy_within(2 * size + 8..3 * size, size + 8);
        });
        assert_eq!(misplaced, wrong("other bytes at offset 2"));
        let missing = verdict(|_, batches| *batches += 1);
        assert_eq!(missing, wrong("5 of its 6 batches"));
    }
}

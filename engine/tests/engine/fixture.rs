//! Seeds, batches, and a store on a simulated drive that a test can drive without `await`.

use std::ops::Deref;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use penstock_engine::disk::sim::{Drive, Executor, SimDisk, Task};
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_engine::{
    Appended, Error, FlushPolicy, LeaderEpoch, Log, LogConfig, Offset, ReadLimit, Slice, Store,
    StoreConfig,
};
use uuid::Uuid;

pub const NAME: &str = "events-0";
pub const FOLDER: &str = "/events-0";
pub const CHECKPOINT: &str = "/events-0/checkpoint";
pub const CHECKPOINT_COPY: &str = "/events-0/checkpoint.copy";
pub const TOPIC: Uuid = Uuid::from_u128(0x0102_0304_0506_0708_090a_0b0c_0d0e_0f10);
pub const EPOCH: LeaderEpoch = LeaderEpoch(3);
pub const END: Offset = Offset(i64::MAX);

/// In virtual time. It ends a wait that a recurring timer would keep going for ever.
const PATIENCE: Duration = Duration::from_secs(2 * 60 * 60);

/// Names the case that was running when a test panicked.
pub struct Case(pub String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed with {}", self.0);
        }
    }
}

pub fn each_seed(count: u64, mut test: impl FnMut(u64)) {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let seeds = match number("PENSTOCK_TEST_SEED") {
        Some(seed) => seed..=seed,
        None => 1..=count.max(number("PENSTOCK_TEST_SEEDS").unwrap_or(0)),
    };
    for seed in seeds {
        let _case = Case(format!("PENSTOCK_TEST_SEED={seed}"));
        test(seed);
    }
}

/// Runs a test on a fresh fixture for each seed.
pub fn each_fixture(count: u64, mut test: impl FnMut(Fixture)) {
    each_seed(count, |seed| test(Fixture::new(seed)));
}

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn segment(base: i64) -> String {
    format!("{FOLDER}/{base:020}.log")
}

pub fn config(flush: FlushPolicy, segment_bytes: u32) -> LogConfig {
    let mut config = LogConfig::default();
    (config.flush, config.segment_bytes) = (flush, segment_bytes);
    config
}

pub fn roomy(flush: FlushPolicy) -> LogConfig {
    config(flush, 1 << 30)
}

pub fn parse(mut bytes: Bytes) -> Batch {
    Batch::split(&mut bytes).unwrap().expect("a whole batch")
}

/// A batch of one record that takes exactly `size` bytes, for sizes from 140 to 8,000.
pub fn sized(size: usize) -> Bytes {
    let value = vec![b'x'; size - 70];
    let bytes = BatchBuilder::new(Compression::None)
        .push(0, None, Some(&value))
        .finish();
    assert_eq!(bytes.len(), size);
    bytes
}

/// A batch as the log stores it.
pub fn stored(batch: &[u8], base: Offset, epoch: LeaderEpoch) -> Vec<u8> {
    let (base, epoch) = (base.0.to_be_bytes(), epoch.0.to_be_bytes());
    [&base, &batch[8..12], &epoch, &batch[16..]].concat()
}

pub async fn bytes_of<D: Disk>(disk: &D, slice: &Slice<D::File>) -> Result<Vec<u8>, Error> {
    let (mut bytes, length) = (Vec::new(), slice.length as usize);
    while bytes.len() < length {
        let position = slice.position + bytes.len() as u64;
        let read = disk.read(&slice.file, position, length - bytes.len()).await;
        let more = read.map_err(|source| Error::Io {
            action: "read",
            path: NAME.into(),
            source,
        })?;
        assert!(!more.is_empty(), "the slice passes the end of its file");
        bytes.extend_from_slice(&more);
    }
    Ok(bytes)
}

/// Every written byte of a log, as a consumer would get them.
pub async fn read_log<D: Disk + Clock>(disk: &D, log: &Log<D>) -> Result<Vec<u8>, Error> {
    let (mut from, mut all) = (log.ends().start, Vec::new());
    while let Some(slice) = log.read(from, END, ReadLimit::Strict(u32::MAX)).await? {
        let mut bytes = Bytes::from(bytes_of(disk, &slice).await?);
        all.extend_from_slice(&bytes);
        while !bytes.is_empty() {
            from = Batch::split(&mut bytes)
                .unwrap()
                .expect("a whole batch")
                .next_offset();
        }
    }
    Ok(all)
}

/// A log whose I/O is being done.
pub struct Running {
    log: Rc<Log<SimDisk>>,
    task: Task<Result<(), Error>>,
}

impl Deref for Running {
    type Target = Log<SimDisk>;

    fn deref(&self) -> &Log<SimDisk> {
        &self.log
    }
}

impl Running {
    pub fn put(&self, bytes: Bytes) -> Appended {
        self.append(parse(bytes), EPOCH).unwrap()
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }
}

pub struct Fixture {
    pub store: Rc<Store<SimDisk>>,
    _watcher: Task<()>,
    store_config: StoreConfig,
    pub drive: Drive,
    pub executor: Executor,
}

impl Fixture {
    pub fn new(seed: u64) -> Fixture {
        Fixture::with(seed, |_| {})
    }

    pub fn with(seed: u64, change: impl FnOnce(&mut StoreConfig)) -> Fixture {
        let (executor, mut store_config) = (Executor::default(), StoreConfig::default());
        change(&mut store_config);
        let drive = Drive::new(executor.clock(), seed);
        Fixture::start(executor, drive, store_config)
    }

    fn start(executor: Executor, drive: Drive, store_config: StoreConfig) -> Fixture {
        let store = Store::new(drive.attach(), "/".into(), store_config.clone());
        let store = Rc::new(executor.block_on(store));
        let watched = store.clone();
        let _watcher = executor.spawn(async move { watched.run().await });
        Fixture {
            store,
            _watcher,
            store_config,
            drive,
            executor,
        }
    }

    /// Kills the process, and starts another.
    pub fn kill(self) -> Fixture {
        self.drive.kill();
        self.restart()
    }

    /// Cuts the power, and starts another process.
    pub fn cut_power(self) -> Fixture {
        self.drive.cut_power();
        self.restart()
    }

    /// Starts another process, once the drive has seen this one end.
    pub fn restart(self) -> Fixture {
        Fixture::start(self.executor, self.drive, self.store_config)
    }

    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let deadline = pin!(self.executor.clock().sleep(PATIENCE));
        match self.executor.block_on(select(pin!(future), deadline)) {
            Either::Left((output, _)) => output,
            Either::Right(_) => panic!("still waiting after {PATIENCE:?}"),
        }
    }

    pub fn until(&self, mut condition: impl FnMut() -> bool) {
        let (clock, since) = (self.executor.clock(), self.executor.clock().now());
        self.executor.run_until(|| {
            assert!(
                clock.now() - since < PATIENCE,
                "still waiting after {PATIENCE:?}"
            );
            condition()
        });
    }

    pub fn sleep(&self, duration: Duration) {
        self.wait(self.executor.clock().sleep(duration));
    }

    pub fn try_open(&self, name: &str, config: &LogConfig) -> Result<Running, Error> {
        self.try_open_in(EPOCH, name, config)
    }

    pub fn try_open_in(
        &self,
        epoch: LeaderEpoch,
        name: &str,
        config: &LogConfig,
    ) -> Result<Running, Error> {
        let log = Rc::new(self.wait(self.store.open(name, TOPIC, epoch, config.clone()))?);
        let running = log.clone();
        let task = self.executor.spawn(async move { running.run(|| {}).await });
        Ok(Running { log, task })
    }

    pub fn open(&self, config: &LogConfig) -> Running {
        self.try_open(NAME, config).unwrap()
    }

    /// Waits until all that was appended is held.
    pub fn hold(&self, log: &Running) {
        self.until(|| log.ends().held == log.ends().log_end_offset);
    }

    /// Appends batches of one record each, and waits until they are held.
    pub fn fill(&self, log: &Running, batches: usize, size: usize) {
        let batch = sized(size);
        for _ in 0..batches {
            log.put(batch.clone());
        }
        self.hold(log);
    }

    /// Waits for the log to stop, and gives the reason.
    pub fn outcome(&self, log: Running) -> Result<(), Error> {
        self.wait(log.task)
    }

    pub fn close(&self, log: Running) {
        log.close();
        self.outcome(log).unwrap();
    }

    pub fn truncate(&self, offset: i64) {
        self.wait(self.store.truncate(NAME, TOPIC, Offset(offset)))
            .unwrap();
    }

    pub fn read_log(&self, log: &Running) -> Vec<u8> {
        self.wait(read_log(self.store.disk(), log)).unwrap()
    }

    /// Changes a file's bytes on the disk.
    pub fn edit(&self, path: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.drive.contents(path).expect(path);
        change(&mut bytes);
        self.drive.overwrite(path, bytes);
    }

    /// Removes the checkpoint and its copy.
    pub fn lose_checkpoint(&self) {
        self.drive.delete(CHECKPOINT);
        self.drive.delete(CHECKPOINT_COPY);
    }

    /// Removes the hints, as a power cut may.
    pub fn lose_hints(&self) {
        for name in ["hint.0", "hint.1"] {
            self.drive.delete(format!("{FOLDER}/{name}"));
        }
    }

    /// Gives what `work` gives, and how many bytes were read meanwhile.
    pub fn bytes_read<T>(&self, work: impl FnOnce() -> T) -> (T, u64) {
        let before = self.drive.counts().bytes_read;
        (work(), self.drive.counts().bytes_read - before)
    }
}

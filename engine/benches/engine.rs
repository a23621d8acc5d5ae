//! The engine's hot paths: validating a batch, appending it, and finding a place in a log.
//!
//! The logs are in the system's temporary folder, on io_uring where it is allowed.

use std::hint::black_box;
use std::time::{Duration, Instant};

use bytes::Bytes;
use compio::runtime::Runtime;
use criterion::{BenchmarkId, Criterion, Throughput};
use futures_util::future::join;
use local_waker::LocalWaker;
use penstock_engine::disk::CompioDisk;
use penstock_engine::format::{Batch, BatchBuilder, Compression, Rules, Scratch};
use penstock_engine::{
    FlushPolicy, LeaderEpoch, Log, LogConfig, Offset, ReadLimit, Store, StoreConfig,
};
use uuid::Uuid;

const RECORD_BYTES: usize = 1024;
const EPOCH: LeaderEpoch = LeaderEpoch(0);

/// An append benchmark starts a new log after this much, which bounds its use of the disk.
const LOG_BYTES: u64 = 64 << 20;

/// A batch of records that compress about twofold.
fn batch(codec: Compression, records: usize, timestamp: i64) -> Bytes {
    let (mut builder, mut rng) = (BatchBuilder::new(codec), fastrand::Rng::with_seed(0));
    let mut value = [0; RECORD_BYTES];
    for _ in 0..records {
        rng.fill(&mut value[..RECORD_BYTES / 2]);
        builder.push(timestamp, None, Some(&value));
    }
    builder.finish()
}

fn parse(bytes: &Bytes) -> Batch {
    Batch::split(&mut bytes.clone()).unwrap().unwrap()
}

/// An empty log, and the folder that holds it.
async fn open() -> (tempfile::TempDir, Log<CompioDisk>) {
    let (folder, mut config) = (tempfile::tempdir().unwrap(), LogConfig::default());
    config.flush = FlushPolicy::NEVER;
    let disk = CompioDisk::for_current_runtime();
    let store = Store::new(disk, folder.path().into(), StoreConfig::default()).await;
    let log = store.open("bench-0", Uuid::nil(), EPOCH, config).await;
    (folder, log.unwrap())
}

/// Appends `count` copies of a batch, `in_flight` at a time. Gives the time until all were held.
async fn append_all(batch: &Batch, count: u64, in_flight: u64) -> Duration {
    let ((_folder, log), held) = (open().await, LocalWaker::new());
    let produce = async {
        let started = Instant::now();
        for sent in 1..=count {
            let end = log.append(batch.clone(), EPOCH).unwrap().next_offset;
            if sent % in_flight == 0 || sent == count {
                until_held(&log, &held, end).await;
            }
        }
        log.abandon();
        started.elapsed()
    };
    let (ran, elapsed) = join(log.run(|| held.wake()), produce).await;
    ran.unwrap();
    elapsed
}

async fn until_held(log: &Log<CompioDisk>, held: &LocalWaker, end: Offset) {
    std::future::poll_fn(|context| {
        held.register(context.waker());
        if log.ends().held >= end {
            std::task::Poll::Ready(())
        } else {
            std::task::Poll::Pending
        }
    })
    .await;
}

fn validate(criterion: &mut Criterion) {
    use Compression::{Gzip, Lz4, None, Snappy, Zstd};
    let mut group = criterion.benchmark_group("validate");
    let (rules, mut scratch) = (
        Rules::CreateTime(0..=i64::MAX),
        Scratch::with_limit(1 << 20),
    );
    for (codec, records) in [
        (None, 1),
        (None, 128),
        (Gzip, 128),
        (Snappy, 128),
        (Lz4, 128),
        (Zstd, 128),
    ] {
        let bytes = batch(codec, records, 0);
        group.throughput(Throughput::Bytes((records * RECORD_BYTES) as u64));
        group.bench_function(BenchmarkId::new(format!("{codec:?}"), records), |bencher| {
            bencher.iter(|| {
                parse(black_box(&bytes))
                    .validate(&rules, &mut scratch)
                    .unwrap()
            });
        });
    }
}

fn append(criterion: &mut Criterion) {
    let (runtime, mut group) = (Runtime::new().unwrap(), criterion.benchmark_group("append"));
    for (records, in_flight) in [(1, 1), (1, 32), (128, 4)] {
        let batch = parse(&batch(Compression::None, records, 0));
        let per_log = LOG_BYTES / batch.size() as u64;
        group.throughput(Throughput::Bytes(batch.size() as u64));
        let name = format!("{records} records, {in_flight} in flight");
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let shares = (0..count)
                    .step_by(per_log as usize)
                    .map(|done| per_log.min(count - done));
                shares
                    .map(|share| runtime.block_on(append_all(&batch, share, in_flight)))
                    .sum()
            });
        });
    }
}

fn look_up(criterion: &mut Criterion) {
    const BATCHES: i64 = 16 << 10;
    let runtime = Runtime::new().unwrap();
    let (_folder, log) = runtime.block_on(open());
    let written = async {
        for timestamp in 0..BATCHES {
            log.append(parse(&batch(Compression::None, 1, timestamp)), EPOCH)
                .unwrap();
        }
        while log.ends().held < Offset(BATCHES) {
            compio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let mut running = std::pin::pin!(log.run(|| {}));
    runtime.block_on(futures_util::future::select(
        &mut running,
        std::pin::pin!(written),
    ));

    let (end, mut rng) = (Offset(BATCHES), fastrand::Rng::with_seed(0));
    let mut group = criterion.benchmark_group("look_up");
    // Every fourth batch has an index entry. The others are found by a read from there.
    for (name, past_entry) in [("offset at an entry", 0), ("offset between entries", 2)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let from = Offset(rng.i64(0..BATCHES / 4) * 4 + past_entry);
                let read = log.read(from, end, ReadLimit::AtLeastOneBatch(1 << 20));
                runtime.block_on(read).unwrap().unwrap()
            });
        });
    }
    group.bench_function("time", |bencher| {
        bencher.iter(|| {
            let found = log.find_time(rng.i64(0..BATCHES), end);
            runtime.block_on(found).unwrap().unwrap()
        });
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    validate(&mut criterion);
    append(&mut criterion);
    look_up(&mut criterion);
    criterion.final_summary();
}

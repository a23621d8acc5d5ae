//! `transactions`: producers that commit back to back on one broker, with everything synced.
//!
//! A transaction writes a record to each of four partitions in one request, and commits. Brokers
//! answer a commit before they write its markers, which then hold up the producer's next write. So
//! the time of a whole transaction is given beside that of its commit.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use penstock_client::{Client, TransactionError, Transactor};
use penstock_engine::format::Batch;

use super::catalog::Shape;
use super::load_plan::Load;
use super::pause::pause;
use super::runner::Runner;
use super::sample::Sample;
use super::target::Target;
use super::testbed::Testbed;
use crate::cluster::Topic;
use crate::error::{Error, code_name};
use crate::load::Reading;
use crate::measure::Latencies;
use crate::workload::Workload;

const PARTITIONS_EACH: u32 = 4;
const READ_COMMITTED: i8 = 1;

/// Kafka syncs its coordinator's records as Penstock does. It would also sleep for 20 ms on a write
/// that finds markers unfinished, as nearly every one here does.
const KAFKA_SETTINGS: &[(&str, &str)] = &[
    ("log.flush.interval.messages", "1"),
    ("transaction.state.log.replication.factor", "1"),
    ("transaction.state.log.min.isr", "1"),
    ("add.partitions.to.txn.retry.backoff.ms", "1"),
];

/// How many producers there are, and the names of their figures.
const SHAPES: [(u32, [&str; 6]); 2] = [
    (
        1,
        [
            "a second, 1 producer",
            "commit p50 ms, 1 producer",
            "commit p99 ms, 1 producer",
            "whole p50 ms, 1 producer",
            "whole p99 ms, 1 producer",
            "per CPU-second, 1 producer",
        ],
    ),
    (
        16,
        [
            "a second, 16 producers",
            "commit p50 ms, 16 producers",
            "commit p99 ms, 16 producers",
            "whole p50 ms, 16 producers",
            "whole p99 ms, 16 producers",
            "per CPU-second, 16 producers",
        ],
    ),
];

/// What one producer did. All but `records` is of the commits that ended in the measured time.
#[derive(Default)]
struct Tally {
    commits: u64,
    commit: Latencies,
    whole: Latencies,
    records: u64,
}

/// Only transactions make the coordinator's code hot, so a JVM's first runs are its warm-up.
pub(super) fn transactions(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    let loads = SHAPES.map(|(producers, _)| Load {
        kafka_settings: KAFKA_SETTINGS,
        ..runner.load(producers, 1).synced()
    });
    runner.rounds(|runner, side, _| {
        runner.on(side, &loads[0], |testbed| {
            let shapes = loads.iter().zip(SHAPES);
            let passes = shapes.map(|(load, (_, names))| pass(testbed, load, names));
            Ok(passes.collect::<Result<Vec<_>, _>>()?.concat())
        })
    })
}

fn pass(
    testbed: &mut Testbed<'_>,
    load: &Load,
    names: [&'static str; 6],
) -> Result<Vec<Sample>, Error> {
    let stop = testbed.stop;
    let (workload, topic) = (&load.workload, testbed.create(load)?);
    testbed.topics.push(topic);
    let topic = testbed.topics.last().expect("just added");
    let (bootstrap, name) = (testbed.cluster.bootstrap(), topic.name.as_str());
    let init = |number| Transactor::init(&bootstrap, &format!("{name}-{number}"), workload.timeout);
    let producers = (0..workload.producers).map(init);
    let producers = producers.collect::<Result<Vec<_>, _>>().map_err(failed)?;

    let start = Instant::now() + workload.warmup;
    let cpu_at = |time: Instant| {
        pause(time.saturating_duration_since(Instant::now()), stop)?;
        Reading::of_processes(&testbed.cluster.pids())
    };
    let (cpu, tallies) = thread::scope(|scope| {
        let threads = Vec::from_iter((0..).zip(producers).map(|(number, producer)| {
            scope.spawn(move || produce(producer, name, number, workload, start, stop))
        }));
        let cpu = [start, start + workload.duration].map(cpu_at);
        let tallies = (threads.into_iter()).map(|it| it.join().expect("no producer panics"));
        (cpu, tallies.collect::<Result<Vec<_>, _>>())
    });
    let [before, after] = cpu;
    let reading = Reading {
        seconds: workload.duration.as_secs_f64(),
        ..after?.since(before?)
    };
    let cpu_s = reading.broker_cpu_s.max(1e-9);
    testbed.notes.observed.add(&reading, false);
    let mut total = Tally::default();
    for tally in tallies.map_err(failed)? {
        total.commits += tally.commits;
        total.records += tally.records;
        total.commit.merge(&tally.commit);
        total.whole.merge(&tally.whole);
    }
    verify(topic, total.records, workload.timeout)?;

    let Some((commit, whole)) = total.commit.percentiles().zip(total.whole.percentiles()) else {
        return Err(Error::Broker("nothing committed within a run".to_owned()));
    };
    let (more, less) = (Target::RatioAtLeast(1.0), Target::RatioAtMost(1.0));
    let (commits, ms) = (total.commits as f64, |micros: u64| micros as f64 / 1e3);
    Ok(vec![
        (
            names[0],
            commits / workload.duration.as_secs_f64(),
            Some(more),
        ),
        (names[1], ms(commit.p50), Some(less)),
        (names[2], ms(commit.p99), Some(less)),
        (names[3], ms(whole.p50), None),
        (names[4], ms(whole.p99), None),
        (names[5], commits / cpu_s, None),
    ])
}

fn failed(error: TransactionError) -> Error {
    Error::Broker(format!("a transaction failed: {error}"))
}

fn produce(
    mut producer: Transactor,
    topic: &str,
    number: u32,
    workload: &Workload,
    start: Instant,
    stop: &AtomicBool,
) -> Result<Tally, TransactionError> {
    let mut value = vec![0; workload.record_size];
    fastrand::fill(&mut value);
    let (value, end, origin) = (
        Bytes::from(value),
        start + workload.duration,
        Instant::now(),
    );
    let now_ns = || origin.elapsed().as_nanos() as u64;
    let (mut tally, mut next) = (Tally::default(), number);
    while Instant::now() < end && !stop.load(Relaxed) {
        let partitions = (next..next + PARTITIONS_EACH).map(|index| index % workload.partitions);
        let records = Vec::from_iter(partitions.map(|index| (index as i32, value.clone())));
        next = (next + PARTITIONS_EACH) % workload.partitions;
        let began_ns = now_ns();
        producer.send(topic, &records)?;
        let written_ns = now_ns();
        producer.commit()?;
        let committed_ns = now_ns();
        tally.records += records.len() as u64;
        if (start..end).contains(&Instant::now()) {
            tally.commits += 1;
            tally.commit.record(written_ns, committed_ns, 1);
            tally.whole.record(began_ns, committed_ns, 1);
        }
    }
    Ok(tally)
}

/// A reader at `read_committed` must get as many records as were committed, each a batch.
fn verify(topic: &Topic, committed: u64, timeout: Duration) -> Result<(), Error> {
    let mut read = 0_u64;
    for leader in &topic.leaders {
        let mut client = Client::connect(&leader.address)?;
        for &index in &leader.partitions {
            let (mut offset, deadline) = (0, Instant::now() + timeout);
            loop {
                let request = fetch(topic, index, offset);
                let topics = client.call(leader.fetch_version, &request)?.responses;
                let fault = |what: &str| Error::Broker(format!("partition {index}: {what}"));
                let answer = topics.into_iter().flat_map(|it| it.partitions).next();
                let answer = answer.ok_or_else(|| fault("a fetch left it out"))?;
                if answer.error_code != 0 {
                    return Err(fault(&code_name(answer.error_code)));
                } else if answer.aborted_transactions.is_some_and(|it| !it.is_empty()) {
                    return Err(fault("a transaction was aborted"));
                }
                let mut bytes = answer.records.unwrap_or_default();
                while let Some(batch) =
                    Batch::split(&mut bytes).map_err(|error| fault(&error.to_string()))?
                {
                    read += u64::from(!batch.is_control());
                    offset = batch.next_offset().0;
                }
                if offset >= answer.high_watermark {
                    break;
                } else if Instant::now() > deadline {
                    return Err(fault("a transaction stayed open"));
                }
            }
        }
    }
    match (
        committed.saturating_sub(read),
        read.saturating_sub(committed),
    ) {
        (0, 0) => Ok(()),
        (lost, duplicated) => Err(Error::Unverified { lost, duplicated }),
    }
}

fn fetch(topic: &Topic, index: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_partition(index)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default()
        .with_topic(topic.name.clone())
        .with_partitions(vec![partition]);
    FetchRequest::default()
        .with_isolation_level(READ_COMMITTED)
        .with_max_wait_ms(20)
        .with_min_bytes(1)
        .with_topics(vec![topic])
}

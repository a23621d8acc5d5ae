//! `footprint` and `wide`: what a broker takes to start, and while it has nothing to do.
//!
//! Both brokers start cold here, with their default settings.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use penstock_client::Client;
use penstock_engine::format::{BatchBuilder, Compression};
use tempfile::TempDir;

use super::catalog::Shape;
use super::data_folder::sync_file_system;
use super::pause::pause;
use super::runner::Runner;
use super::sample::mib;
use super::side::Side;
use super::target::Target;
use crate::cluster::{Cluster, Launch, Topic};
use crate::error::{During, Error, code_name};
use crate::measure::{cpu_seconds, resident_bytes};
use crate::workload::Workload;

/// Kafka refuses to create 10,000 partitions in one request.
const TOPIC_PARTITIONS: u32 = 1000;
const PARTITIONS_PER_CONNECTION: usize = 5;
const IDLE_CPU: Option<Target> = Some(Target::AtMost(2.0));

struct IdleFigures {
    start_ms: f64,
    resident_mib: f64,
    cpu_percent: f64,
}

/// Lets the broker settle for half of the duration, then watches it for as long.
fn rest(runner: &Runner<'_>, cluster: &Cluster, start: Duration) -> Result<IdleFigures, Error> {
    let (pid, half) = (cluster.pids()[0], runner.plan.idle_duration() / 2);
    pause(half, runner.stop)?;
    let (began, before) = (Instant::now(), cpu_seconds(pid)?);
    pause(half, runner.stop)?;
    Ok(IdleFigures {
        start_ms: start.as_secs_f64() * 1e3,
        cpu_percent: (cpu_seconds(pid)? - before) / began.elapsed().as_secs_f64() * 100.0,
        resident_mib: mib(resident_bytes(pid)?),
    })
}

pub(super) fn footprint(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    for side in runner.plan.sides().repeat(runner.plan.repeats as usize) {
        let cluster = Cluster::start(&runner.launch(side), runner.stop)?;
        if !cluster.is_serving() {
            return Err(Error::Broker(format!(
                "{side} listens, but names no broker"
            )));
        }
        let rest = rest(runner, &cluster, cluster.age())?;
        let samples = [
            (
                "ms until serving",
                rest.start_ms,
                Some(Target::AtMost(300.0)),
            ),
            (
                "resident MiB",
                rest.resident_mib,
                Some(Target::AtMost(25.0)),
            ),
            ("idle CPU, % of a core", rest.cpu_percent, IDLE_CPU),
        ];
        runner.note(side, &samples)?;
    }
    Ok(())
}

/// Kafka has one run, since that takes minutes and no target depends on it.
pub(super) fn wide(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    for &side in runner.plan.sides() {
        let (mut narrow, mut wide) = (
            StoppedBroker::new(runner, side, 1)?,
            StoppedBroker::new(runner, side, 10)?,
        );
        let runs = if side == Side::Kafka {
            1
        } else {
            runner.plan.repeats
        };
        for left in (0..runs).rev() {
            let (narrow, wide) = (
                narrow.restart(runner, left > 0)?,
                wide.restart(runner, left > 0)?,
            );
            let tenfold = Some(Target::AtMost(10.0));
            let samples = [
                (
                    "memory, 10,000 partitions ÷ 1,000",
                    wide.resident_mib / narrow.resident_mib,
                    tenfold,
                ),
                (
                    "start time, 10,000 partitions ÷ 1,000",
                    wide.start_ms / narrow.start_ms,
                    tenfold,
                ),
                (
                    "resident MiB",
                    wide.resident_mib,
                    Some(Target::AtMost(512.0)),
                ),
                ("idle CPU, % of a core", wide.cpu_percent, IDLE_CPU),
                ("ms until serving", wide.start_ms, None),
                ("resident MiB, 1,000 partitions", narrow.resident_mib, None),
                ("ms until serving, 1,000 partitions", narrow.start_ms, None),
            ];
            runner.note(side, &samples)?;
        }
    }
    Ok(())
}

/// The folder of a broker that was stopped cleanly, with records in each of its partitions.
struct StoppedBroker {
    launch: Launch,
    workload: Workload,
    topics: Vec<Topic>,
    _folder: TempDir,
}

impl StoppedBroker {
    fn new(runner: &Runner<'_>, side: Side, topics: usize) -> Result<StoppedBroker, Error> {
        let mut launch = runner.launch(side);
        let folder = TempDir::with_prefix_in("penstock-", &launch.dir)
            .during(format_args!("make a folder in {}", launch.dir.display()))?;
        launch.dir = folder.path().to_owned();
        launch.keep_data = true;
        let mut workload = runner.load(1, 1).workload;
        workload.partitions = TOPIC_PARTITIONS;
        workload.timeout = Duration::from_secs(300);
        let cluster = Cluster::start(&launch, runner.stop)?;
        let mut topics = Vec::from_iter((0..topics).map(|_| Topic::new(&cluster.bootstrap())));
        for topic in &mut topics {
            topic.create(&workload, runner.stop)?;
        }
        connect_and_write(&topics, runner.stop)?;
        // One sync of everything spares the stop one for each file.
        sync_file_system(folder.path())?;
        cluster.stop(runner.stop)?;
        Ok(StoppedBroker {
            launch,
            workload,
            topics,
            _folder: folder,
        })
    }

    /// The start ends when every partition is served. The broker rests with its clients connected.
    fn restart(
        &mut self,
        runner: &Runner<'_>,
        is_needed_again: bool,
    ) -> Result<IdleFigures, Error> {
        let cluster = Cluster::start(&self.launch, runner.stop)?;
        for topic in &mut self.topics {
            topic.rejoin(&cluster.bootstrap(), &self.workload, runner.stop)?;
        }
        let start = cluster.age();
        let clients = connect_and_write(&self.topics, runner.stop)?;
        let rest = rest(runner, &cluster, start)?;
        drop(clients);
        if is_needed_again {
            sync_file_system(cluster.home())?;
            cluster.stop(runner.stop)?;
        }
        Ok(rest)
    }
}

/// Opens a connection for every five partitions, which writes a record to each.
fn connect_and_write(topics: &[Topic], stop: &AtomicBool) -> Result<Vec<Client>, Error> {
    let now_ms = std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis();
    let mut batch = BatchBuilder::new(Compression::None);
    batch.push(now_ms as i64, None, Some(&[0; 1024]));
    let batch = PartitionProduceData::default().with_records(Some(batch.finish()));
    let mut clients = Vec::new();
    for topic in topics {
        let leader = &topic.leaders[0];
        for partitions in leader.partitions.chunks(PARTITIONS_PER_CONNECTION) {
            pause(Duration::ZERO, stop)?;
            let data = partitions
                .iter()
                .map(|&index| batch.clone().with_index(index));
            let data = TopicProduceData::default()
                .with_name(topic.name.clone())
                .with_partition_data(data.collect());
            let request = ProduceRequest::default()
                .with_acks(1)
                .with_timeout_ms(30_000)
                .with_topic_data(vec![data]);
            let mut client = Client::connect(&leader.address)?;
            let response = client.call(leader.produce_version, &request)?;
            let mut answers = response
                .responses
                .iter()
                .flat_map(|topic| &topic.partition_responses);
            if let Some(refusal) = answers.find(|answer| answer.error_code != 0) {
                let cause = code_name(refusal.error_code);
                return Err(Error::Broker(format!("a record failed: {cause}")));
            }
            clients.push(client);
        }
    }
    Ok(clients)
}

//! Writes to one partition, a record at a time, and times the gaps between acknowledgements.
//!
//! An ordinary client's timeouts and back-off would be most of a pause. So this one looks for a new
//! leader after any error or a short silence, and gives a request up only once it has found one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use penstock_client::{ClientError, Connector, PartitionId, text};
use penstock_engine::format::{BatchBuilder, Compression};

use crate::compare::cluster_view::Informant;
use crate::error::Error;

/// How long an answer may take before the brokers are asked whether the leader has moved.
const SILENCE: Duration = Duration::from_millis(50);
const PACE: Duration = Duration::from_millis(5);

pub(super) struct Writer<'a> {
    /// Their addresses, in order of node id from 1.
    brokers: &'a [String],
    partition: PartitionId,
    is_finished: AtomicBool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Leadership {
    leader: Option<i32>,
    epoch: Option<i32>,
}

#[derive(Default)]
struct Progress {
    acknowledged: u64,
    last_at: Option<Instant>,
    longest_gap: Duration,
}

impl<'a> Writer<'a> {
    pub(super) fn new(brokers: &'a [String], partition: PartitionId) -> Writer<'a> {
        Writer {
            brokers,
            partition,
            is_finished: AtomicBool::new(false),
            progress: Mutex::default(),
        }
    }

    pub(super) fn acknowledged(&self) -> u64 {
        self.progress().acknowledged
    }

    /// The longest of the gaps that have ended since the last call.
    pub(super) fn take_longest_gap(&self) -> Duration {
        std::mem::take(&mut self.progress().longest_gap)
    }

    /// Makes [`Writer::run`] return.
    pub(super) fn finish(&self) {
        self.is_finished.store(true, Relaxed);
    }

    pub(super) fn run(&self) {
        let mut known = Leadership::default();
        while self.pace() {
            self.find_later_leader(&mut known);
            // Every failure has the same remedy, and shows as a gap.
            let _ = self.write_to_leader(&mut known);
        }
    }

    fn write_to_leader(&self, known: &mut Leadership) -> Result<(), Error> {
        let Some(leader) = known.leader else {
            return Ok(());
        };
        let connector = Connector::default().with_timeout(SILENCE);
        let mut client = connector.connect(&self.brokers[leader as usize - 1])?;
        while self.pace() {
            let pending = client.send(8, &self.request())?;
            while let Err(error) = client.await_response() {
                if !matches!(error, ClientError::TimedOut)
                    || self.find_later_leader(known)
                    || self.is_finished.load(Relaxed)
                {
                    return Err(error.into());
                }
            }
            let topics = client.receive(pending)?.responses;
            let mut answers = topics.iter().flat_map(|it| &it.partition_responses);
            if answers.next().is_none_or(|answer| answer.error_code != 0) {
                break;
            }
            self.progress().acknowledge(Instant::now());
        }
        Ok(())
    }

    /// Asks the brokers in turn until one knows of a later leader epoch, and says whether one did.
    fn find_later_leader(&self, known: &mut Leadership) -> bool {
        let ask = |address: &String| {
            let mut view = Informant::new(address, SILENCE).view().ok()?;
            view.partitions.remove(&self.partition)
        };
        let mut answers = self.brokers.iter().filter_map(ask);
        let Some(later) = answers.find(|it| Some(it.leader_epoch) > known.epoch) else {
            return false;
        };
        known.leader = later.leader;
        known.epoch = Some(later.leader_epoch);
        true
    }

    fn request(&self) -> ProduceRequest {
        let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let mut batch = BatchBuilder::new(Compression::None);
        batch.push(now_ms as i64, None, Some(b"v"));
        let partition = PartitionProduceData::default()
            .with_index(self.partition.partition)
            .with_records(Some(batch.finish()));
        let topic = TopicProduceData::default()
            .with_name(text(&self.partition.topic))
            .with_partition_data(vec![partition]);
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(60_000)
            .with_topic_data(vec![topic])
    }

    /// Waits until the next write is due, and says whether to make it.
    fn pace(&self) -> bool {
        thread::sleep(PACE);
        !self.is_finished.load(Relaxed)
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().expect("no writer panics")
    }
}

impl Progress {
    fn acknowledge(&mut self, now: Instant) {
        self.acknowledged += 1;
        if let Some(last_at) = self.last_at.replace(now) {
            self.longest_gap = self.longest_gap.max(now - last_at);
        }
    }
}

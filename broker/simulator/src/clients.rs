//! Producers and consumers, which reach every node and learn of leaders from any one of them.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use penstock_check::{Place, RecordId};
use penstock_engine::disk::Clock;
use penstock_engine::disk::sim::SimDisk;
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_engine::{AppendError, Error, LeaderEpoch, Offset, ReadLimit};
use penstock_metadata::NodeId;
use penstock_node::failure::Failure;
use penstock_node::partition::{Acks, Partition, Stored};

use super::cluster::Cluster;
use super::ms;
use super::plan::pick;
use super::quorum::partition_in;
use super::records::{self, records_in};

const MAX_IN_FLIGHT: usize = 5;
const REQUEST_TIMEOUT: Duration = ms(400);
pub(super) const ACKS_ALL: Acks = Acks::All { timeout: ms(300) };

/// The epoch of the node that answered, and the base offset.
type Answer = (i32, Result<Offset, Failure>);

/// A client's idea of who leads. It changes only after an error, and never to an older epoch.
#[derive(Clone, Default)]
struct CachedLeader {
    leader: Option<NodeId>,
    epoch: LeaderEpoch,
}

impl CachedLeader {
    fn leader(&mut self, cluster: &Cluster, topic: usize) -> Option<NodeId> {
        if self.leader.is_none() {
            let asked = cluster.rng().usize(..cluster.nodes.len());
            let image = cluster.nodes[asked].image()?;
            let partition = partition_in(&image, topic)
                .filter(|partition| partition.leader_epoch >= self.epoch)?;
            (self.leader, self.epoch) = (partition.leader, partition.leader_epoch);
        }
        self.leader
    }
}

/// An idempotent producer. When a leader has lost its sequence or its batch it gives up what is in flight, and
/// goes on in a new producer epoch.
#[derive(Clone)]
pub(super) struct Producer {
    cluster: Rc<Cluster>,
    topic: usize,
    id: u32,
    acks: Acks,
    cached_leader: CachedLeader,
    epoch: i16,
    sequence: i32,
    numbered: u64,
    /// The leader epoch of the last acknowledgement in this producer epoch.
    acknowledged_in: Option<i32>,
    in_flight: VecDeque<(Batch, Range<u64>)>,
}

impl Producer {
    pub fn new(cluster: &Rc<Cluster>, topic: usize, id: u32, acks: Acks) -> Producer {
        let (cached_leader, epoch, sequence, numbered, acknowledged_in, in_flight) =
            Default::default();
        Producer {
            cluster: cluster.clone(),
            topic,
            id,
            acks,
            cached_leader,
            epoch,
            sequence,
            numbered,
            acknowledged_in,
            in_flight,
        }
    }

    /// Produces until the faults are over, and then until nothing is in flight.
    pub async fn run(mut self) {
        while !self.cluster.is_healing.get() {
            let fresh = pick(&mut self.cluster.rng(), [1, 1, 2, 5]);
            self.round(fresh).await;
            self.cluster.sleep(self.cluster.some_millis(0..=300)).await;
        }
        self.write(0).await;
    }

    /// Adds batches, and returns once each has been acknowledged or given up.
    pub async fn write(&mut self, mut batches: usize) {
        let deadline = self.cluster.now() + Duration::from_secs(60);
        while batches > 0 || !self.in_flight.is_empty() {
            assert!(
                self.cluster.now() < deadline,
                "t{} takes no writes:\n{}",
                self.topic,
                self.cluster.describe()
            );
            batches -= self.round(batches).await;
            if !self.in_flight.is_empty() {
                self.cluster.sleep(ms(100)).await;
            }
        }
    }

    /// Sends all that is in flight and up to `fresh` new batches, whose number it gives.
    pub async fn round(&mut self, fresh: usize) -> usize {
        // A leader that knows nothing of a producer takes any sequence, so the first goes alone.
        let window = if self.acknowledged_in.is_some() {
            MAX_IN_FLIGHT
        } else {
            1
        };
        let fresh = fresh.min(window - self.in_flight.len());
        self.cluster.count("batches retried", self.in_flight.len());
        (0..fresh).for_each(|_| self.add_batch());
        let Some(leader) = self.cached_leader.leader(&self.cluster, self.topic) else {
            return fresh;
        };

        let (cluster, mut delay) = (self.cluster.clone(), Duration::ZERO);
        let mut requests = Vec::new();
        for (batch, numbers) in &self.in_flight {
            delay += cluster.client_delay();
            requests.push((self.request(leader, batch.clone(), delay), numbers.clone()));
        }
        let (deadline, mut is_oldest) = (cluster.now() + REQUEST_TIMEOUT, true);
        for (answer, numbers) in requests {
            let answer = cluster
                .within(deadline.saturating_sub(cluster.now()), answer)
                .await;
            let answer = answer.and_then(Result::ok);
            cluster.note(format_args!(
                "t{} producer {} {numbers:?} at {leader}: {answer:?}",
                self.topic, self.id
            ));
            is_oldest &= self.take(answer, numbers, is_oldest);
        }
        fresh
    }

    pub fn add_batch(&mut self) {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.producer(self.id.into(), self.epoch, self.sequence);
        let (count, padding) = pick(
            &mut self.cluster.rng(),
            [(1, 0), (1, 200), (2, 20), (3, 90)],
        );
        let numbers = self.numbered..self.numbered + count;
        for number in numbers.clone() {
            let producer = self.id;
            let record = RecordId { producer, number };
            self.cluster.ledger(self.topic).history.sent(record);
            records::push(&mut builder, record, self.cluster.clock.unix_ms(), padding);
        }
        (self.numbered, self.sequence) = (numbers.end, self.sequence + count as i32);
        let batch = Batch::split(&mut builder.finish()).unwrap().unwrap();
        self.in_flight.push_back((batch, numbers));
    }

    fn request(&self, node: NodeId, batch: Batch, delay: Duration) -> oneshot::Receiver<Answer> {
        let ((reply, answer), topic, acks) = (oneshot::channel(), self.topic, self.acks);
        let append = move |cluster: &Rc<Cluster>| {
            let Some(partition) = cluster.replica(topic, node) else {
                return;
            };
            cluster.sample(topic, node);
            let (cluster, leader_epoch) = (cluster.clone(), partition.leader_epoch().0);
            let acknowledge = move |stored: Result<Stored, Failure>| {
                // The partition is busy until this returns.
                cluster.after(Duration::ZERO, move |cluster| {
                    cluster.sample(topic, node);
                    if let (Ok(stored), Acks::All { .. }) = (&stored, acks) {
                        cluster.judge_commit(
                            topic,
                            Place {
                                leader_epoch,
                                offset: stored.place.next_offset.0,
                            },
                        );
                    }
                    let answer = (leader_epoch, stored.map(|stored| stored.place.base_offset));
                    cluster.after(cluster.client_delay(), |_| drop(reply.send(answer)));
                });
            };
            partition.append(batch, acks, Box::new(acknowledge));
        };
        self.cluster.after(delay, move |cluster| {
            cluster.on_node(node, |cluster, _| append(cluster))
        });
        answer
    }

    fn give_up(&mut self) {
        self.cluster.count("sequences given up", 1);
        self.in_flight.clear();
        (self.epoch, self.sequence, self.acknowledged_in) = (self.epoch + 1, 0, None);
    }

    /// Says whether the batch was acknowledged.
    fn take(&mut self, answer: Option<Answer>, numbers: Range<u64>, is_oldest: bool) -> bool {
        let (topic, producer) = (self.topic, self.id);
        match answer {
            Some((leader_epoch, Ok(base))) => {
                let is_alone = self.cluster.replica_nodes(topic).len() == 1;
                let acks = match self.acks {
                    Acks::Leader if !is_alone => penstock_check::Acks::Leader,
                    _ => penstock_check::Acks::All,
                };
                for (offset, number) in (base.0..).zip(numbers) {
                    let (record, place) = (
                        RecordId { producer, number },
                        Place {
                            leader_epoch,
                            offset,
                        },
                    );
                    self.cluster
                        .ledger(topic)
                        .history
                        .acknowledged(record, place, acks);
                }
                if is_oldest {
                    self.in_flight.pop_front();
                    self.acknowledged_in = self.acknowledged_in.max(Some(leader_epoch));
                }
                return true;
            }
            Some((leader_epoch, Err(Failure::Append(AppendError::Producer(error)))))
                if is_oldest =>
            {
                let is_excused = self.acks == Acks::Leader
                    || self.cluster.ledger(topic).has_allowance
                    || Some(leader_epoch) < self.acknowledged_in;
                assert!(
                    is_excused,
                    "t{topic} has lost its place in a sequence: {error}"
                );
                self.give_up();
            }
            // A batch that has no sound copy is never acknowledged, so its delivery times out.
            Some((_, Err(Failure::TimedOut))) if is_oldest => {
                let number = numbers.start;
                if self.cluster.is_gone(topic, RecordId { producer, number }) {
                    self.give_up();
                }
            }
            _ => {}
        }
        self.cached_leader.leader = None;
        false
    }
}

impl Cluster {
    /// Reads for as long as the run lasts, and now and then starts again from the beginning.
    pub async fn consume(self: Rc<Self>, topic: usize) {
        let (mut cached_leader, mut position) = (CachedLeader::default(), Offset(0));
        loop {
            self.sleep(self.some_millis(20..=300)).await;
            let Some(node) = cached_leader.leader(&self, topic) else {
                continue;
            };
            let ((reply, answer), cluster) = (oneshot::channel(), self.clone());
            if let Some(partition) = self.replica(topic, node) {
                let fetch = async move {
                    let _ = reply.send(cluster.fetch(topic, &partition, position).await);
                };
                self.spawn_on(node, Box::pin(fetch));
            }
            match self.within(REQUEST_TIMEOUT, answer).await {
                Some(Ok(Some(_))) if self.chance(0.03) => position = Offset(0),
                Some(Ok(Some(next))) => position = next,
                _ => cached_leader.leader = None,
            }
        }
    }

    /// Serves a fetch as the API does, and gives the offset to go on from.
    async fn fetch(
        &self,
        topic: usize,
        partition: &Partition<SimDisk>,
        from: Offset,
    ) -> Option<Offset> {
        let log = partition.log(-1).await.ok()?;
        let (leader_epoch, high_watermark) =
            (partition.leader_epoch().0, partition.high_watermark());
        let end = Place {
            leader_epoch,
            offset: high_watermark.0,
        };
        assert!(
            log.ends().start <= high_watermark,
            "t{topic} starts after its high watermark, {end}"
        );
        if !partition.is_unsettled() {
            self.ledger(topic).history.shown(end);
            self.judge_commit(topic, end);
        } else if partition.has_min_isr() {
            return None;
        }
        let strikes = self.ledger(topic).strikes;
        let slice = match log
            .read(from, high_watermark, ReadLimit::AtLeastOneBatch(1500))
            .await
        {
            Ok(Some(slice)) => slice,
            Ok(None) => return Some(from),
            Err(Error::OutOfRange) => return Some(log.ends().start),
            Err(Error::Corrupt { .. }) => {
                self.count("fetches refused as corrupt", 1);
                return log.damage_after(from).map(|range| range.until);
            }
            Err(_) => return None,
        };
        // A real disk that goes bad doesn't change the pages that were read from it a moment ago.
        if self.ledger(topic).strikes != strikes {
            return Some(from);
        }
        let mut bytes = slice.file.pages(slice.position, slice.length).into();
        let (mut records, mut next) = (Vec::new(), slice.base_offset);
        while let Ok(Some(batch)) = Batch::split(&mut bytes)
            && batch.base_offset() == next
        {
            self.judge_served(topic, &batch);
            records.extend(records_in(&batch));
            next = batch.next_offset();
        }
        let mut ledger = self.ledger(topic);
        self.note(format_args!(
            "t{topic} read {} from {from} below {end}",
            records.len()
        ));
        assert!(
            next >= slice.next_offset && Batch::split(&mut bytes).is_ok_and(|rest| rest.is_none()),
            "t{topic} served a corrupt batch at offset {next}"
        );
        self.count("records read", records.len());
        for (Offset(offset), record) in records {
            ledger.history.read(
                record,
                Place {
                    leader_epoch,
                    offset,
                },
            );
        }
        Some(next)
    }

    fn client_delay(&self) -> Duration {
        let is_late = self.chance(self.network.weather.get());
        self.some_millis(if is_late { 100..=900 } else { 0..=1 })
    }
}

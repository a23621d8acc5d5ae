//! An idempotent producer, and the checks of each acknowledgement that it gets.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use kafka_protocol::ResponseError as Code;
use penstock_check::{Place, RecordId};
use penstock_engine::disk::Clock;
use penstock_engine::format::{BatchBuilder, Compression};
use penstock_metadata::NodeId;
use penstock_node::partition::Acks;

use super::cluster::Cluster;
use super::leader_cache::LeaderCache;
use super::ms;
use super::node::Serving;
use super::plan::{partition_id, pick};
use super::records;
use super::requests::{self, PRODUCE_VERSION};
use super::session::Session;

const MAX_IN_FLIGHT: usize = 5;
const REQUEST_TIMEOUT: Duration = ms(400);
/// The errors that a valid batch may get, and after which it is sent again. The last two come to a
/// batch behind one that failed.
const RETRIED: [Code; 8] = [
    Code::KafkaStorageError,
    Code::NotEnoughReplicas,
    Code::NotEnoughReplicasAfterAppend,
    Code::NotLeaderOrFollower,
    Code::RequestTimedOut,
    Code::UnknownTopicOrPartition,
    Code::InvalidProducerEpoch,
    Code::OutOfOrderSequenceNumber,
];
pub(super) const ACKS_ALL: Acks = Acks::All { timeout: ms(300) };

#[derive(Debug)]
struct Answer {
    /// The leader epoch of the replica that answered.
    leader_epoch: i32,
    base_offset: i64,
    error: Option<Code>,
}

#[derive(Clone)]
struct InFlight {
    batch: Bytes,
    numbers: Range<u64>,
}

/// An idempotent producer. If a leader has lost its sequence or its batch, it gives up what is in
/// flight, and goes on in a new producer epoch.
#[derive(Clone)]
pub(super) struct Producer {
    cluster: Rc<Cluster>,
    topic: usize,
    id: u32,
    acks: Acks,
    cached_leader: LeaderCache,
    epoch: i16,
    sequence: i32,
    /// How many records it has made, which is the next one's number.
    numbered: u64,
    /// The leader epoch of the last acknowledgement in this producer epoch.
    acknowledged_in: Option<i32>,
    in_flight: VecDeque<InFlight>,
}

impl Producer {
    pub fn new(cluster: &Rc<Cluster>, topic: usize, id: u32, acks: Acks) -> Producer {
        Producer {
            cluster: cluster.clone(),
            topic,
            id,
            acks,
            cached_leader: LeaderCache::default(),
            epoch: 0,
            sequence: 0,
            numbered: 0,
            acknowledged_in: None,
            in_flight: VecDeque::new(),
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

    /// Resends what is in flight, adds up to `fresh` new batches, and waits for the answers.
    /// Returns how many it added.
    pub async fn round(&mut self, fresh: usize) -> usize {
        // A leader that doesn't know a producer accepts any sequence, so the first batch goes
        // alone.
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

        let cluster = self.cluster.clone();
        let mut delay = Duration::ZERO;
        let mut requests = Vec::new();
        // Each round has a new connection, so an earlier round's requests can overtake it.
        let connection = Rc::default();
        for in_flight in &self.in_flight {
            delay += cluster.client_delay();
            let answer = self.request(leader, Rc::clone(&connection), in_flight, delay);
            requests.push((answer, in_flight.numbers.clone()));
        }
        let deadline = cluster.now() + REQUEST_TIMEOUT;
        let mut is_oldest = true;
        for (answer, numbers) in requests {
            let answer = cluster
                .within(deadline.saturating_sub(cluster.now()), answer)
                .await;
            let answer = answer.and_then(Result::ok);
            cluster.trace(format_args!(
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
        self.numbered = numbers.end;
        self.sequence += count as i32;
        let batch = builder.finish();
        self.in_flight.push_back(InFlight { batch, numbers });
    }

    /// Sends a batch, which arrives after `delay`. An acknowledgement is checked at the moment when
    /// the broker sends it.
    fn request(
        &self,
        node: NodeId,
        connection: Rc<OnceCell<Session>>,
        in_flight: &InFlight,
        delay: Duration,
    ) -> oneshot::Receiver<Answer> {
        let (reply, answer) = oneshot::channel();
        let Producer { topic, acks, .. } = *self;
        let count = in_flight.numbers.end - in_flight.numbers.start;
        let request =
            requests::produce(self.cluster.plan.name(topic), acks, in_flight.batch.clone());
        let arrive = move |cluster: &Rc<Cluster>, serving: &Serving| {
            cluster.sample(topic, node);
            let session = connection.get_or_init(|| serving.accept(cluster));
            let response = session.ask(PRODUCE_VERSION, &request);
            let epoch = session.epoch_of_last_produce(partition_id(topic));
            let cluster = cluster.clone();
            cluster.clone().spawn(async move {
                let Some(response) = response.await else {
                    return;
                };
                let partition = &response.responses[0].partition_responses[0];
                let answer = Answer {
                    leader_epoch: epoch.await.map_or(-1, |epoch| epoch.0),
                    base_offset: partition.base_offset,
                    error: Code::try_from_code(partition.error_code),
                };
                assert!(
                    answer.error.is_none_or(|code| RETRIED.contains(&code)),
                    "t{topic} refused a valid batch: {answer:?}"
                );
                cluster.sample(topic, node);
                if answer.error.is_none() && acks != Acks::Leader {
                    let end = Place {
                        leader_epoch: answer.leader_epoch,
                        offset: answer.base_offset + count as i64,
                    };
                    cluster.check_commit(topic, end);
                }
                cluster.after(cluster.client_delay(), |_| drop(reply.send(answer)));
            });
        };
        self.cluster
            .after(delay, move |cluster| cluster.on_node(node, arrive));
        answer
    }

    fn give_up(&mut self) {
        self.cluster.count("sequences given up", 1);
        self.in_flight.clear();
        self.epoch += 1;
        self.sequence = 0;
        self.acknowledged_in = None;
    }

    /// Handles a batch's answer, or its timeout. Returns whether the batch was acknowledged.
    fn take(&mut self, answer: Option<Answer>, numbers: Range<u64>, is_oldest: bool) -> bool {
        let topic = self.topic;
        let producer = self.id;
        match answer {
            Some(Answer {
                leader_epoch,
                base_offset,
                error: None,
            }) => {
                // With one replica, `acks=1` is held to the same promise as `acks=all`.
                let is_alone = self.cluster.replica_nodes(topic).len() == 1;
                let acks = match self.acks {
                    Acks::Leader if !is_alone => penstock_check::Acks::Leader,
                    _ => penstock_check::Acks::All,
                };
                for (offset, number) in (base_offset..).zip(numbers) {
                    let record = RecordId { producer, number };
                    let place = Place {
                        leader_epoch,
                        offset,
                    };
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
            Some(Answer {
                leader_epoch,
                error: Some(error @ (Code::OutOfOrderSequenceNumber | Code::InvalidProducerEpoch)),
                ..
            }) if is_oldest => {
                // A leader may lack the sequence only if records could be lost, or if it is older
                // than the leader that last acknowledged.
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
            Some(Answer {
                error: Some(Code::RequestTimedOut),
                ..
            }) if is_oldest => {
                let number = numbers.start;
                if self.cluster.is_gone(topic, RecordId { producer, number }) {
                    self.give_up();
                }
            }
            _ => {}
        }
        self.cached_leader.forget();
        false
    }
}

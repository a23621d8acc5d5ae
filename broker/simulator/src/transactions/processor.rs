//! A transactional producer, and the loop that replaces it whenever it fails.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, TopicName};
use penstock_check::Output;
use penstock_coordinator::group::{self, Client, ClientRequest};
use penstock_coordinator::state_machine::Producer;
use penstock_coordinator::transaction::{self, Action};
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_metadata::NodeId;
use penstock_node::coordinator::ClaimedTransaction;
use penstock_node::partition::{Acknowledge, Acks};

use super::fixture::{Fixture, InputStream, OFFSETS, OUTPUTS, STATES};
use super::link::{Link, Request};
use super::reader;
use crate::ms;
use crate::plan::pick;

/// The position is kept as an offset of this topic.
const INPUT: &str = "t2";

pub(super) async fn run(fixture: Rc<Fixture>, stream: InputStream) {
    let (cluster, mut resuming) = (fixture.cluster.clone(), None);
    while !fixture.is_over.get() {
        let mut processor = Processor::new(&fixture, stream);
        if processor.start(resuming.take()).await.is_err() {
            continue;
        }
        while !fixture.is_over.get() {
            let longest = pick(&mut cluster.rng(), [0, 1, 150]);
            cluster.sleep(cluster.some_millis(0..=longest)).await;
            let Ok(transaction) = processor.write().await else {
                cluster.count("transactions refused", 1);
                resuming = Some(processor.producer);
                break;
            };
            let fate = cluster.rng().u8(..100);
            let goes_on = match fate {
                0..4 => {
                    cluster.count("producers that died", 1);
                    // Its successor may come before the transaction times out, or after.
                    cluster.sleep(cluster.some_millis(0..=1500)).await;
                    false
                }
                4..10 => {
                    cluster.count("zombies", 1);
                    cluster.spawn(processor.haunt(transaction));
                    break;
                }
                10..25 => {
                    resuming = processor.give_up().await.ok();
                    false
                }
                25..40 => processor.abort().await.is_ok(),
                _ => processor.commit(transaction).await.is_ok(),
            };
            if !goes_on {
                break;
            }
        }
    }
}

pub(super) struct Processor {
    fixture: Rc<Fixture>,
    pub link: Link,
    pub timeout_ms: i32,
    stream: u32,
    id: &'static str,
    /// Whether it speaks transaction version 2.
    is_new: bool,
    producer: Producer,
    position: i64,
    /// By output.
    pub sequences: [i32; 2],
}

impl Processor {
    pub fn new(fixture: &Rc<Fixture>, input: InputStream) -> Processor {
        let InputStream { number: stream, id } = input;
        let (cluster, address) = (fixture.cluster.clone(), NodeId(100 + stream as i32));
        Processor {
            fixture: fixture.clone(),
            link: Link {
                cluster,
                address,
                pinned: None,
            },
            timeout_ms: 1200,
            stream,
            id,
            is_new: stream == 0,
            producer: Producer { id: -1, epoch: -1 },
            position: 0,
            sequences: [0; 2],
        }
    }

    pub async fn start(&mut self, resuming: Option<Producer>) -> Result<(), Code> {
        self.fixture.last_producer_id.update(|last| last + 1);
        let init = Action::Init {
            timeout_ms: self.timeout_ms,
            resuming,
            spare_id: self.fixture.last_producer_id.get(),
        };
        self.producer = self.link.insist(self.action(init, true)).await?;
        self.position = self.position().await;
        Ok(())
    }

    pub async fn position(&self) -> i64 {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(TopicName(INPUT.into()))
            .with_partition_indexes(vec![0]);
        let fetch = OffsetFetchRequestGroup::default()
            .with_group_id(GroupId(self.id.into()))
            .with_topics(Some(vec![topic]));
        let request = Request::new(OFFSETS, false, move |coordinators, _, id, respond| {
            let respond = Box::new(|response| match response {
                group::Response::FetchOffsets(group) if group.error_code != 0 => {
                    respond(Err(group.error_code))
                }
                group::Response::FetchOffsets(group) => match &group.topics[0].partitions[0] {
                    one if one.error_code != 0 => respond(Err(one.error_code)),
                    one => respond(Ok(one.committed_offset.max(0))),
                },
                other => panic!("{other:?}"),
            });
            let asked = asked(group::Request::FetchStable(fetch.clone()));
            coordinators.groups.submit(id, asked, respond);
        });
        self.link
            .insist(request)
            .await
            .expect("a fetch isn't refused")
    }

    /// Does all of a transaction but end it, and gives its number.
    pub async fn write(&mut self) -> Result<usize, Code> {
        let transaction = (self.fixture.history.borrow_mut()).began(self.stream, self.position);
        if !self.is_new {
            let name = |topic| (self.link.cluster.plan.name(topic).into(), 0);
            let add = Action::Add {
                producer: self.producer,
                partitions: [OFFSETS, OUTPUTS[0], OUTPUTS[1]].map(name).into(),
            };
            self.link.insist(self.action(add, true)).await?;
        }
        let rounds = self.link.cluster.rng().u32(1..3);
        for number in 0..rounds {
            let batches = [0, 1].map(|output| self.batch(transaction, output, number));
            let outcomes = join_all(batches.map(|batch| self.link.insist(batch))).await;
            outcomes.into_iter().collect::<Result<(), _>>()?;
        }
        self.link.insist(self.offsets()).await?;
        Ok(transaction)
    }

    pub async fn commit(&mut self, transaction: usize) -> Result<(), Code> {
        self.fixture
            .history
            .borrow_mut()
            .asked_to_commit(transaction);
        self.end(true).await?;
        self.fixture.history.borrow_mut().committed(transaction);
        *self
            .fixture
            .commits
            .borrow_mut()
            .entry(self.stream)
            .or_default() += 1;
        self.link.cluster.count("commits", 1);
        self.position += 1;
        Ok(())
    }

    /// Asks to commit, and dies.
    pub fn commit_and_die(self, transaction: usize) {
        self.fixture
            .history
            .borrow_mut()
            .asked_to_commit(transaction);
        let (request, fixture) = (self.ending(true), self.fixture.clone());
        let answer = self.link.send(&request, ms(0));
        self.link.cluster.spawn(async move {
            if let Ok(Ok(_)) = answer.await {
                fixture.history.borrow_mut().committed(transaction);
            }
        });
    }

    pub async fn abort(&mut self) -> Result<(), Code> {
        self.end(false).await?;
        self.link.cluster.count("aborts", 1);
        Ok(())
    }

    /// Begins a transaction for the first output alone, and gives its number.
    pub async fn begin_on_one(&self) -> Result<usize, Code> {
        if !self.is_new {
            let (producer, partitions) = (self.producer, vec![(Arc::from(INPUT), 0)]);
            let add = self.action(
                Action::Add {
                    producer,
                    partitions,
                },
                true,
            );
            self.link.insist(add).await?;
        }
        Ok((self.fixture.history.borrow_mut()).began(self.stream, self.position))
    }

    /// Sends a batch to the first output, and doesn't wait for it.
    pub fn leave_batch(&mut self, transaction: usize, hold: Duration) {
        let batch = self.batch(transaction, 0, 0);
        drop(self.link.send(&batch, hold));
        self.link.cluster.count("batches left behind", 1);
    }

    /// Aborts a transaction, then another with a batch still on its way. The producer has lost its
    /// place in the sequence, and must take a new epoch.
    async fn give_up(&mut self) -> Result<Producer, Code> {
        self.abort().await?;
        let (cluster, transaction) = (self.link.cluster.clone(), self.begin_on_one().await?);
        let longest = pick(&mut cluster.rng(), [0, 0, 40]);
        self.leave_batch(transaction, cluster.some_millis(0..=longest));
        cluster.sleep(cluster.some_millis(0..=4)).await;
        self.abort().await?;
        cluster.sleep(cluster.some_millis(0..=60)).await;
        Ok(self.producer)
    }

    /// Goes on as if it had no successor, until it is refused.
    async fn haunt(mut self, transaction: usize) {
        let cluster = self.link.cluster.clone();
        cluster.sleep(cluster.some_millis(0..=20)).await;
        let outcome = async {
            self.commit(transaction).await?;
            let next = self.write().await?;
            self.commit(next).await
        };
        cluster.count("zombies fenced", usize::from(outcome.await.is_err()));
    }

    async fn end(&mut self, commit: bool) -> Result<(), Code> {
        self.producer = self.link.insist(self.ending(commit)).await?;
        if self.is_new {
            self.sequences = [0; 2];
        }
        Ok(())
    }

    fn ending(&self, commit: bool) -> Rc<Request<Producer>> {
        let end = Action::End {
            producer: self.producer,
            commit,
            bumps: self.is_new,
            spare_id: None,
        };
        self.action(end, self.is_new)
    }

    fn action(&self, action: Action, may_be_late: bool) -> Rc<Request<Producer>> {
        let request = transaction::Request::Act(self.id.into(), action);
        Request::new(STATES, may_be_late, move |coordinators, _, id, respond| {
            let respond = Box::new(|response| match response {
                transaction::Response::Done { producer, .. } => respond(Ok(producer)),
                transaction::Response::Failed(code) => respond(Err(code)),
                other => panic!("{other:?}"),
            });
            coordinators
                .transactions
                .submit(id, request.clone(), respond);
        })
    }

    fn claim(&self) -> ClaimedTransaction {
        ClaimedTransaction {
            transactional_id: self.id.into(),
            producer: self.producer,
            adds: self.is_new,
        }
    }

    fn batch(&mut self, transaction: usize, place: usize, number: u32) -> Rc<Request<()>> {
        let topic = OUTPUTS[place];
        let output = Output {
            transaction,
            partition: topic as u32,
            number,
        };
        self.fixture.history.borrow_mut().sent(output);
        let mut bytes = BatchBuilder::new(Compression::None)
            .producer(self.producer.id, self.producer.epoch, self.sequences[place])
            .transactional()
            .push(0, None, Some(&reader::encode(output)))
            .finish();
        self.sequences[place] += 1;
        let (batch, claim) = (Batch::split(&mut bytes).unwrap().unwrap(), self.claim());
        Request::new(topic, true, move |coordinators, partitions, id, respond| {
            let acknowledge: Acknowledge =
                Box::new(|outcome| respond(outcome.map(drop).map_err(|failure| failure.code())));
            let acks = Acks::All { timeout: ms(300) };
            coordinators.append(
                partitions,
                id,
                claim.clone(),
                batch.clone(),
                acks,
                acknowledge,
            );
        })
    }

    fn offsets(&self) -> Rc<Request<()>> {
        let partition = OffsetCommitRequestPartition::default();
        let topic = OffsetCommitRequestTopic::default()
            .with_name(TopicName(INPUT.into()))
            .with_partitions(vec![partition.with_committed_offset(self.position + 1)]);
        let commit = OffsetCommitRequest::default()
            .with_group_id(GroupId(self.id.into()))
            .with_topics(vec![topic]);
        let request = asked(group::Request::CommitInTransaction(commit, self.producer));
        let claim = self.claim();
        Request::new(
            OFFSETS,
            self.is_new,
            move |coordinators, partitions, id, respond| {
                let respond = Box::new(|response| match response {
                    group::Response::Commit(response) => {
                        let code = response.topics[0].partitions[0].error_code;
                        respond(if code == 0 { Ok(()) } else { Err(code) })
                    }
                    other => panic!("{other:?}"),
                });
                coordinators.commit_offsets(
                    partitions,
                    id,
                    claim.clone(),
                    request.clone(),
                    respond,
                );
            },
        )
    }
}

fn asked(request: group::Request) -> ClientRequest {
    ClientRequest {
        client: Client::default(),
        version: 9,
        request,
    }
}

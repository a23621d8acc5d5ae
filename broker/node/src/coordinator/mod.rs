//! Runs the group and transaction coordinators of one shard, and its partitions' part in
//! transactions. Like `partition`, it is generic over the disk and reaches the world through a
//! trait, [`PeerTransport`], so the simulator runs it as it is.
//!
//! | Module | Job |
//! |---|---|
//! | `seats`, `seat`, `load` | A state machine for each led partition of a coordinator's topic |
//! | `markers` | Takes a decision to every partition of its transaction |
//! | `gates` | Lets a batch or a marker into a partition only when it belongs there |
//! | `calls` | Carries the questions of the last two between shards and brokers |

mod calls;
mod gates;
mod load;
mod markers;
mod seat;
mod seats;

use std::rc::Rc;

use kafka_protocol::ResponseError as Code;
use penstock_config::Config;
use penstock_coordinator::group::{self, OFFSETS_TOPIC};
use penstock_coordinator::state_machine::{Producer, StateMachine};
use penstock_coordinator::transaction::{self, Action, TransactionSettings};
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::format::{Batch, Marker};
use penstock_metadata::{Image, PartitionId};

use self::calls::{Answer, Calls, Question};
pub use self::calls::{Caller, PeerMessage, PeerTransport};
pub use self::gates::Claim;
use self::gates::{Gates, Passage};
use self::seats::CoordinatorRuntime;
use crate::failure::Failure;
use crate::mailbox::ShardId;
use crate::partition::{Acknowledge, Acks, Partitions, Sequence, ShardEnv};

/// Is called exactly once, and must not call back.
pub type Respond<R> = Box<dyn FnOnce(R)>;

pub struct Coordinators<D: Disk> {
    pub groups: Rc<CoordinatorRuntime<group::Coordinator, D>>,
    pub transactions: CoordinatorRuntime<transaction::Coordinator, D>,
    settings: TransactionSettings,
    gates: Rc<Gates<D>>,
    calls: Rc<Calls<D>>,
}

impl<D: Disk + Clock> Coordinators<D> {
    /// `seed` makes member ids differ from those of any other cluster.
    pub fn new(
        (env, shard): (&Rc<ShardEnv<D>>, ShardId),
        peer_transport: Box<dyn PeerTransport>,
        config: &Config,
        seed: u64,
    ) -> Coordinators<D> {
        let (settings, patience) = (config.transactions.clone(), config.transactions.patience);
        let calls = Rc::new(Calls::new(env.clone(), shard, peer_transport));
        let carrier = calls.clone();
        let deliver = move |decision, tenure| {
            let delivery = markers::deliver(carrier.clone(), decision, tenure, patience);
            carrier.env.spawn(delivery);
        };
        let groups = CoordinatorRuntime::new(
            config.groups.clone(),
            seed,
            Rc::new(|never, _| match never {}),
        );
        Coordinators {
            groups: Rc::new(groups),
            transactions: CoordinatorRuntime::new(settings.clone(), seed, Rc::new(deliver)),
            gates: Rc::new(Gates::new(calls.clone(), patience)),
            settings,
            calls,
        }
    }

    /// Follows the leaderships in `image`, which `partitions` must just have adopted.
    pub fn update(&self, partitions: &Partitions<D>, image: &Image) {
        self.groups.update(partitions, image);
        self.transactions.update(partitions, image);
        self.calls.image_changed(image);
    }

    /// Sends every waiting client to look for its coordinator again.
    pub fn resign(&self) {
        self.groups.resign();
        self.transactions.resign();
    }

    /// Appends a validated batch if its producer's transaction is open on the partition.
    pub fn append(
        &self,
        (partitions, id): (&Partitions<D>, PartitionId),
        claim: Claim,
        (batch, acks): (Batch, Acks),
        acknowledge: Acknowledge,
    ) {
        let partition = match partitions.get(id) {
            Ok(partition) => partition,
            Err(failure) => return acknowledge(Err(failure)),
        };
        let (target, sequence) = (partition.clone(), Some(batch.base_sequence()));
        let enter = Box::new(move |verdict| match verdict {
            Ok(()) => target.append(batch, acks, acknowledge),
            Err(failure) => acknowledge(Err(target.refuse_batch(Sequence::of(&batch), failure))),
        });
        self.gates.admit((id, partition), claim, sequence, enter);
    }

    /// Passes a group's coordinator a commit of offsets, if its transaction is open there.
    pub fn commit_offsets(
        &self,
        (partitions, id): (&Partitions<D>, PartitionId),
        claim: Claim,
        request: group::ClientRequest,
        respond: Respond<group::Response>,
    ) {
        let groups = self.groups.clone();
        let enter = move |verdict: Result<(), Failure>| {
            let failure = match verdict {
                Ok(()) => return groups.submit(id, request, respond),
                Err(Failure::Unverified) => Failure::CoordinatorLoading,
                Err(refusal @ (Failure::Transaction(_) | Failure::Append(_))) => refusal,
                Err(_) => Failure::NotCoordinator,
            };
            respond(group::Coordinator::failure(&request, failure.code()));
        };
        match partitions.get(id) {
            Ok(partition) => self
                .gates
                .admit((id, partition), claim, None, Box::new(enter)),
            Err(failure) => enter(Err(failure)),
        }
    }

    /// Aborts a transaction in one partition on an operator's word, whatever its coordinator says.
    pub fn abort(
        &self,
        (partitions, id): (&Partitions<D>, PartitionId),
        (producer, coordinator_epoch): (Producer, i32),
        respond: Respond<i16>,
    ) {
        let checked = partitions.get(id).and_then(|partition| {
            self.gates
                .check_abort((id, &partition), producer, coordinator_epoch)
        });
        match checked {
            Ok(Some(marker)) => self.write_marker((partitions, id), producer, marker, respond),
            Ok(None) => respond(0),
            Err(failure) => respond(failure.code()),
        }
    }

    /// Takes a call for one of this shard's partitions, or the answer to one of its own.
    pub fn receive(&self, partitions: &Partitions<D>, note: PeerMessage) {
        let call = match note {
            PeerMessage::Call(call) => call,
            PeerMessage::Answer(to, answer) => return self.calls.answered(to, answer),
            PeerMessage::Inquiry(..) | PeerMessage::Watermarks(..) => {
                unreachable!("it is for no coordinator")
            }
        };
        let (calls, id, from) = (self.calls.clone(), call.partition, call.from);
        let answer = move |answer: Answer| calls.answer(from, answer);
        match call.question {
            Question::Join {
                transactional_id,
                producer,
                partition,
                adds,
            } => {
                // Markers go by name and by this image. One that is behind a topic's deletion would
                // find no topic later, and so send none.
                let image = self.calls.env.image();
                let Some(topic) = image.topic_by_id(partition.topic) else {
                    return answer(Err(Failure::UnknownTopicId.code()));
                };
                let partition = (topic.name.clone(), partition.index);
                let action = if adds {
                    let partitions = vec![partition];
                    Action::Add {
                        producer,
                        partitions,
                    }
                } else {
                    Action::Verify {
                        producer,
                        partition,
                    }
                };
                let respond = Box::new(move |response| {
                    answer(match response {
                        transaction::Response::Done {
                            coordinator_epoch, ..
                        } => Ok(coordinator_epoch),
                        transaction::Response::Failed(code) => Err(code),
                        _ => unreachable!("an action is done or fails"),
                    })
                });
                let request = transaction::Request::Act(transactional_id.into(), action);
                self.transactions.submit(id, request, respond);
            }
            Question::Mark(mark) => {
                let respond = Box::new(move |code| {
                    answer(match code {
                        0 => Ok(mark.coordinator_epoch),
                        code => Err(code),
                    })
                });
                let passage = partitions.get(id).and_then(|partition| {
                    if partition.leader_epoch() != call.leader_epoch {
                        return Err(Failure::NotLeader);
                    }
                    self.gates.check_mark((id, &partition), &mark, from.serial)
                });
                let marker = Marker {
                    commit: mark.commit,
                    coordinator_epoch: mark.coordinator_epoch,
                };
                match passage {
                    Ok(Passage::Write) => {
                        self.write_marker((partitions, id), mark.producer, marker, respond)
                    }
                    Ok(Passage::Needless) => respond(0),
                    Ok(Passage::Outdated) => {}
                    Err(failure) => respond(failure.code()),
                }
            }
        }
    }

    /// Answers a call for a partition of which this broker has no replica.
    pub fn refuse(&self, note: &PeerMessage) {
        if let PeerMessage::Call(call) = note {
            let code = Code::NotLeaderOrFollower.code();
            self.calls.answer(call.from, Err(code));
        }
    }

    /// Responds with 0 once the marker is committed.
    fn write_marker(
        &self,
        (partitions, id): (&Partitions<D>, PartitionId),
        producer: Producer,
        marker: Marker,
        respond: Respond<i16>,
    ) {
        let env = &partitions.env;
        let image = env.image();
        if (image.topic(OFFSETS_TOPIC)).is_some_and(|topic| topic.id == id.topic) {
            let asked = group::ClientRequest {
                client: group::Client::default(),
                version: 0,
                request: group::Request::Mark(producer, marker),
            };
            let respond = Box::new(move |response| match response {
                group::Response::Marked(code) => respond(code),
                _ => unreachable!("a marker is answered as one"),
            });
            return self.groups.submit(id, asked, respond);
        }
        let now_ms = env.disk().unix_ms();
        let batch = Batch::from_marker(producer.id, producer.epoch, marker, now_ms);
        let timeout = self.settings.write_timeout();
        let acknowledge: Acknowledge =
            Box::new(|outcome| respond(outcome.err().map_or(0, |failure| failure.code())));
        match partitions.get(id) {
            Ok(partition) => partition.append(batch, Acks::All { timeout }, acknowledge),
            Err(failure) => acknowledge(Err(failure)),
        }
    }
}

//! Questions for a partition's leader, on whichever broker and shard that is.
//!
//! A note may be lost, late or repeated. A call ends at its answer, its deadline or the end of the
//! leader epoch that it was meant for, and an answer that comes after that is dropped. Changing
//! these types changes the version of the protocol between brokers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::{Either, select};
use penstock_coordinator::state_machine::Producer;
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::{LeaderEpoch, Offset};
use penstock_metadata::{self as metadata, Image, NodeId, PartitionId};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::mailbox::ShardId;
use crate::partition::ShardEnv;

pub trait PeerTransport {
    /// Takes a note to a node, which may be this one. It neither waits nor calls back.
    fn send(&self, to: NodeId, note: PeerMessage);
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerMessage {
    /// For the shard that owns the call's partition.
    Call(Call),
    /// For the caller's shard.
    Answer(Caller, Answer),
    /// For the broker that leads these partitions, which is asked for their high watermarks.
    Inquiry(Caller, Vec<PartitionId>),
    /// For the inquirer's shard. It leaves out the partitions that the broker doesn't serve.
    Watermarks(Caller, Vec<(PartitionId, Offset)>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub from: Caller,
    pub question: Question,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub node: NodeId,
    pub broker_epoch: i64,
    pub shard: usize,
    /// Rises with each call that the shard makes.
    pub serial: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// For a transaction coordinator: is this partition in the transaction? If `adds`, put it in.
    Join {
        transactional_id: String,
        producer: Producer,
        partition: PartitionId,
        adds: bool,
    },
    Mark(Mark),
}

/// A marker to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub producer: Producer,
    pub commit: bool,
    /// Whether the transaction had the epoch before the marker's.
    pub bumps: bool,
    pub coordinator_epoch: i32,
}

/// The epoch of the transaction's coordinator, or one of Kafka's error codes.
pub type Answer = Result<i32, i16>;

pub(super) struct Calls<D: Disk> {
    pub env: Rc<ShardEnv<D>>,
    shard: ShardId,
    peer_transport: Box<dyn PeerTransport>,
    last_serial: Cell<u64>,
    open: RefCell<BTreeMap<u64, Open>>,
}

struct Open {
    partition: PartitionId,
    leader_epoch: LeaderEpoch,
    answer: oneshot::Sender<Answer>,
}

impl<D: Disk + Clock> Calls<D> {
    pub fn new(
        env: Rc<ShardEnv<D>>,
        shard: ShardId,
        peer_transport: Box<dyn PeerTransport>,
    ) -> Calls<D> {
        Calls {
            env,
            shard,
            peer_transport,
            last_serial: Cell::new(0),
            open: RefCell::default(),
        }
    }

    pub async fn ask(&self, partition: PartitionId, question: Question, limit: Duration) -> Answer {
        let leader = state_of(&self.env.image(), partition)
            .and_then(|state| Some((state.leader?, state.leader_epoch)));
        let (leader, leader_epoch) = leader.ok_or(Failure::NoLeader.code())?;
        self.last_serial.update(|last| last + 1);
        let from = Caller {
            node: self.env.node,
            broker_epoch: self.env.broker_epoch,
            shard: self.shard.0,
            serial: self.last_serial.get(),
        };
        let (answer, answered) = oneshot::channel();
        let open = Open {
            partition,
            leader_epoch,
            answer,
        };
        self.open.borrow_mut().insert(from.serial, open);
        let call = Call {
            partition,
            leader_epoch,
            from,
            question,
        };
        self.peer_transport.send(leader, PeerMessage::Call(call));
        match select(answered, pin!(self.env.disk().sleep(limit))).await {
            Either::Left((answer, _)) => answer.unwrap_or(Err(Failure::NotLeader.code())),
            Either::Right(_) => {
                self.open.borrow_mut().remove(&from.serial);
                Err(Failure::TimedOut.code())
            }
        }
    }

    pub fn answer(&self, to: Caller, answer: Answer) {
        self.peer_transport
            .send(to.node, PeerMessage::Answer(to, answer));
    }

    pub fn answered(&self, to: Caller, answer: Answer) {
        if (to.node, to.broker_epoch) == (self.env.node, self.env.broker_epoch)
            && let Some(open) = self.open.borrow_mut().remove(&to.serial)
        {
            let _ = open.answer.send(answer);
        }
    }

    /// Ends the calls to leaders that have been replaced.
    pub fn image_changed(&self, image: &Image) {
        self.open.borrow_mut().retain(|_, open| {
            state_of(image, open.partition).is_some_and(|it| it.leader_epoch == open.leader_epoch)
        });
    }
}

fn state_of(image: &Image, id: PartitionId) -> Option<&metadata::Partition> {
    let topic = image.topic_by_id(id.topic)?;
    topic.partitions.get(usize::try_from(id.index).ok()?)
}

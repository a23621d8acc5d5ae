//! Sends a request to a partition's leader, on whichever broker and shard, and awaits the response.
//!
//! A message may be lost, late or repeated. A call ends at its response, its deadline or the end of
//! the leader epoch that it was meant for, and a response that comes after that is dropped.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::{Either, select};
use penstock_engine::LeaderEpoch;
use penstock_engine::disk::Clock;
use penstock_metadata::{self as metadata, Image, NodeId, PartitionId};

use crate::env::Env;
use crate::failure::Failure;
use crate::mailbox::ShardId;
use crate::partition::SharedState;
use crate::peer_message::{Call, CallRequest, CallResponse, Caller, PeerMessage};

pub trait PeerTransport {
    /// Sends a message to a node, which may be this one. It neither waits nor calls back.
    fn send(&self, to: NodeId, message: PeerMessage);
}

pub(super) struct Calls<E: Env> {
    pub shared: Rc<SharedState<E>>,
    shard: ShardId,
    peer_transport: Box<dyn PeerTransport>,
    last_serial: Cell<u64>,
    /// Keyed by serial.
    pending: RefCell<BTreeMap<u64, PendingCall>>,
}

struct PendingCall {
    partition: PartitionId,
    leader_epoch: LeaderEpoch,
    sender: oneshot::Sender<CallResponse>,
}

impl<E: Env> Calls<E> {
    pub fn new(
        shared: Rc<SharedState<E>>,
        shard: ShardId,
        peer_transport: Box<dyn PeerTransport>,
    ) -> Calls<E> {
        Calls {
            shared,
            shard,
            peer_transport,
            last_serial: Cell::new(0),
            pending: RefCell::default(),
        }
    }

    pub async fn call(
        &self,
        partition: PartitionId,
        request: CallRequest,
        timeout: Duration,
    ) -> CallResponse {
        let leader = state_of(&self.shared.image(), partition)
            .and_then(|state| Some((state.leader?, state.leader_epoch)));
        let Some((leader, leader_epoch)) = leader else {
            return CallResponse::failed(Failure::NoLeader.code());
        };
        self.last_serial.update(|last| last + 1);
        let from = Caller {
            node: self.shared.node,
            broker_epoch: self.shared.broker_epoch,
            shard: self.shard.0,
            serial: self.last_serial.get(),
        };
        let (sender, receiver) = oneshot::channel();
        let pending = PendingCall {
            partition,
            leader_epoch,
            sender,
        };
        self.pending.borrow_mut().insert(from.serial, pending);
        let call = Call {
            partition,
            leader_epoch,
            from,
            request,
        };
        self.peer_transport.send(leader, PeerMessage::Call(call));
        match select(receiver, pin!(self.shared.disk().sleep(timeout))).await {
            Either::Left((response, _)) => {
                response.unwrap_or(CallResponse::failed(Failure::NotLeader.code()))
            }
            Either::Right(_) => {
                self.pending.borrow_mut().remove(&from.serial);
                CallResponse::failed(Failure::TimedOut.code())
            }
        }
    }

    pub fn respond(&self, to: Caller, response: CallResponse) {
        self.peer_transport
            .send(to.node, PeerMessage::CallResponse(to, response));
    }

    /// Ends a call with its response, unless that is for another incarnation of this broker.
    pub fn receive_response(&self, to: Caller, response: CallResponse) {
        if (to.node, to.broker_epoch) == (self.shared.node, self.shared.broker_epoch)
            && let Some(pending) = self.pending.borrow_mut().remove(&to.serial)
        {
            let _ = pending.sender.send(response);
        }
    }

    /// Ends the calls to leaders that have been replaced.
    pub fn image_changed(&self, image: &Image) {
        self.pending.borrow_mut().retain(|_, pending| {
            state_of(image, pending.partition)
                .is_some_and(|it| it.leader_epoch == pending.leader_epoch)
        });
    }
}

fn state_of(image: &Image, id: PartitionId) -> Option<&metadata::Partition> {
    let topic = image.topic_by_id(id.topic)?;
    topic.partitions.get(usize::try_from(id.index).ok()?)
}

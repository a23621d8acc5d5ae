//! Takes the messages that reach this node from its peers to the shards that they are for.

use bytes::Bytes;
use penstock_replication::Envelope;

use super::shard::Context;
use crate::env::Env;
use crate::peer_message::PeerMessage;

impl<E: Env> Context<E> {
    /// Takes a replication message that has reached this node to the shard that owns its partition.
    /// One that comes before its partition's metadata is dropped, and its sender repeats it.
    pub fn receive(&self, envelope: Envelope, records: Bytes) {
        let id = envelope.partition;
        let view = self.view();
        match (view.route_by_id(id.topic)).and_then(|route| route.locate(id.index)) {
            Ok((owner, _)) if owner == self.shard_sender.here => {
                self.partitions.receive(&envelope, records)
            }
            Ok((owner, _)) => self.shard_sender.send(owner, move |owner| {
                owner.partitions.receive(&envelope, records)
            }),
            Err(_) => {}
        }
    }

    /// Takes a peer message that has reached this node to the shard that it is for.
    pub fn route(&self, message: PeerMessage) {
        let shard = match &message {
            PeerMessage::WatermarksRequest(from, partitions) => {
                return self.answer_watermark_request(*from, partitions);
            }
            PeerMessage::WatermarksResponse(to, found) => {
                return self.receive_watermarks(*to, found.clone());
            }
            PeerMessage::CallResponse(to, _) => self.shard_sender.mailboxes.shards().nth(to.shard),
            PeerMessage::Call(call) => {
                let id = call.partition;
                let view = self.view();
                let place = (view.route_by_id(id.topic)).and_then(|route| route.locate(id.index));
                place.ok().map(|(owner, _)| owner)
            }
        };
        match shard {
            Some(shard) => self.shard_sender.send(shard, move |there| {
                there.coordinators.receive(&there.partitions, message)
            }),
            None => self.coordinators.refuse(&message),
        }
    }
}

//! Answers the calls that reach a shard's coordinators and partitions from any shard or broker.

use kafka_protocol::ResponseError as Code;
use penstock_coordinator::transaction::{self, Action};
use penstock_engine::LeaderEpoch;
use penstock_engine::format::Marker;
use penstock_metadata::PartitionId;

use super::coordinators::Coordinators;
use super::verifier::MarkerVerdict;
use crate::env::Env;
use crate::failure::Failure;
use crate::partition::Replicas;
use crate::peer_message::{
    CallRequest, CallResponse, Caller, PeerMessage, VerifyPartition, WriteMarker,
};

impl<E: Env> Coordinators<E> {
    /// Takes a call for one of this shard's partitions, or the response to one of its own calls.
    pub fn receive(&self, partitions: &Replicas<E>, message: PeerMessage) {
        let call = match message {
            PeerMessage::Call(call) => call,
            PeerMessage::CallResponse(to, response) => {
                return self.calls.receive_response(to, response);
            }
            PeerMessage::WatermarksRequest(..) | PeerMessage::WatermarksResponse(..) => {
                unreachable!("it is for no coordinator")
            }
        };
        let id = call.partition;
        match call.request {
            CallRequest::VerifyPartition(request) => {
                self.handle_verify_partition(id, call.from, request)
            }
            CallRequest::WriteMarker(request) => {
                self.handle_write_marker(partitions, id, call.leader_epoch, call.from, request)
            }
        }
    }

    /// Answers a call for a partition of which this broker has no replica.
    pub fn refuse(&self, message: &PeerMessage) {
        if let PeerMessage::Call(call) = message {
            let code = Code::NotLeaderOrFollower.code();
            self.calls.respond(call.from, CallResponse::failed(code));
        }
    }

    /// Passes a leader's request to the transaction coordinator of the partition `id`.
    fn handle_verify_partition(&self, id: PartitionId, from: Caller, request: VerifyPartition) {
        // Markers find their topic by name, in this shard's image. If a topic that the image lacks
        // joined a transaction, its marker might find no topic later, and so never be sent.
        let image = self.calls.shared.image();
        let Some(topic) = image.topic_by_id(request.partition.topic) else {
            let code = Failure::UnknownTopicId.code();
            return self.calls.respond(from, CallResponse::failed(code));
        };
        let producer = request.producer;
        let partition = (topic.name.clone(), request.partition.index);
        let action = if request.adds {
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
        let calls = self.calls.clone();
        let respond = Box::new(move |response| {
            let response = match response {
                transaction::Response::Done {
                    coordinator_epoch, ..
                } => CallResponse::Done { coordinator_epoch },
                transaction::Response::Failed(code) => CallResponse::failed(code),
                _ => unreachable!("an action is done or fails"),
            };
            calls.respond(from, response)
        });
        let request = transaction::Request::Act(request.transactional_id.into(), action);
        self.transactions.submit(id, request, respond);
    }

    /// Writes a coordinator's marker to the partition `id`, if that is still in `leader_epoch`.
    fn handle_write_marker(
        &self,
        partitions: &Replicas<E>,
        id: PartitionId,
        leader_epoch: LeaderEpoch,
        from: Caller,
        request: WriteMarker,
    ) {
        let calls = self.calls.clone();
        let coordinator_epoch = request.coordinator_epoch;
        let respond = Box::new(move |code: i16| {
            let response = match code {
                0 => CallResponse::Done { coordinator_epoch },
                code => CallResponse::failed(code),
            };
            calls.respond(from, response)
        });
        let verdict = partitions.get(id).and_then(|partition| {
            if partition.leader_epoch() != leader_epoch {
                return Err(Failure::NotLeader);
            }
            self.verifier
                .check_marker(id, &partition, &request, from.serial)
        });
        let marker = Marker {
            commit: request.commit,
            coordinator_epoch,
        };
        match verdict {
            Ok(MarkerVerdict::Write) => {
                self.write_marker(partitions, id, request.producer, marker, respond)
            }
            Ok(MarkerVerdict::Needless) => respond(0),
            Ok(MarkerVerdict::Outdated) => {}
            Err(failure) => respond(failure.code()),
        }
    }
}

//! The messages that brokers exchange for transactions and for consumer lag.
//!
//! These aren't replication, whose messages are [`penstock_replication::Message`]s. They go by
//! `Transport::send_peer_message`.
//!
//! They travel in postcard, so a change to the order or the types of their fields or variants
//! changes the version of the protocol between brokers. A message may be lost, late or repeated.

use penstock_coordinator::state_machine::Producer;
use penstock_engine::{LeaderEpoch, Offset};
use penstock_metadata::{NodeId, PartitionId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerMessage {
    /// For the shard that owns the call's partition.
    Call(Call),
    /// For the caller's shard.
    CallResponse(Caller, CallResponse),
    /// Asks the broker that leads these partitions for their high watermarks.
    WatermarksRequest(Caller, Vec<PartitionId>),
    /// For the caller's shard. It leaves out the partitions that the broker doesn't serve.
    WatermarksResponse(Caller, Vec<(PartitionId, Offset)>),
}

/// A request for a partition's leader in one leader epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub from: Caller,
    pub request: CallRequest,
}

/// Who made a request, and so where its response goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub node: NodeId,
    pub broker_epoch: i64,
    pub shard: usize,
    /// Rises with each call that the shard makes.
    pub serial: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallRequest {
    /// From a partition's leader to a transaction coordinator.
    VerifyPartition(VerifyPartition),
    /// From a transaction coordinator to a partition's leader.
    WriteMarker(WriteMarker),
}

/// Asks whether a partition is in a producer's transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerifyPartition {
    pub transactional_id: String,
    pub producer: Producer,
    pub partition: PartitionId,
    /// Whether to add the partition to the transaction, rather than only check.
    pub adds: bool,
}

/// Asks for a transaction's commit or abort marker to be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteMarker {
    pub producer: Producer,
    pub commit: bool,
    /// Whether the transaction had the producer epoch before the marker's.
    pub bumps: bool,
    pub coordinator_epoch: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallResponse {
    /// With the epoch of the transaction's coordinator.
    Done { coordinator_epoch: i32 },
    /// With one of Kafka's error codes.
    Failed { code: i16 },
}

impl CallResponse {
    pub(crate) fn failed(code: i16) -> CallResponse {
        CallResponse::Failed { code }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARTITION: PartitionId = PartitionId {
        topic: uuid::Uuid::from_bytes(*b"0123456789abcdef"),
        index: 1,
    };
    const PARTITION_BYTES: &[u8] = b"\x100123456789abcdef\x02";
    const CALLER: Caller = Caller {
        node: NodeId(2),
        broker_epoch: 3,
        shard: 5,
        serial: 7,
    };
    const CALLER_BYTES: &[u8] = b"\x04\x06\x05\x07";
    const PRODUCER: Producer = Producer { id: 8, epoch: 9 };
    const PRODUCER_BYTES: &[u8] = b"\x10\x12";

    /// In postcard, a variant is its index and a signed number `n` from 0 to 63 is the byte `2n`.
    #[track_caller]
    fn assert_bytes(message: PeerMessage, parts: &[&[u8]]) {
        let bytes = parts.concat();
        assert_eq!(
            postcard::to_extend(&message, Vec::<u8>::new()).unwrap(),
            bytes
        );
        assert_eq!(
            postcard::from_bytes::<PeerMessage>(&bytes).unwrap(),
            message
        );
    }

    #[track_caller]
    fn assert_call_bytes(request: CallRequest, parts: &[&[u8]]) {
        let call = Call {
            partition: PARTITION,
            leader_epoch: LeaderEpoch(4),
            from: CALLER,
            request,
        };
        let request_bytes = parts.concat();
        assert_bytes(
            PeerMessage::Call(call),
            &[
                b"\0",
                PARTITION_BYTES,
                b"\x08",
                CALLER_BYTES,
                &request_bytes,
            ],
        );
    }

    #[test]
    fn calls_have_the_bytes_of_version_2() {
        let verify = VerifyPartition {
            transactional_id: "t".into(),
            producer: PRODUCER,
            partition: PARTITION,
            adds: true,
        };
        assert_call_bytes(
            CallRequest::VerifyPartition(verify),
            &[b"\0\x01t", PRODUCER_BYTES, PARTITION_BYTES, b"\x01"],
        );
        let marker = WriteMarker {
            producer: PRODUCER,
            commit: true,
            bumps: false,
            coordinator_epoch: 10,
        };
        assert_call_bytes(
            CallRequest::WriteMarker(marker),
            &[b"\x01", PRODUCER_BYTES, b"\x01\0\x14"],
        );
    }

    #[test]
    fn responses_to_calls_have_the_bytes_of_version_2() {
        let done = CallResponse::Done {
            coordinator_epoch: 10,
        };
        assert_bytes(
            PeerMessage::CallResponse(CALLER, done),
            &[b"\x01", CALLER_BYTES, b"\0\x14"],
        );
        assert_bytes(
            PeerMessage::CallResponse(CALLER, CallResponse::failed(6)),
            &[b"\x01", CALLER_BYTES, b"\x01\x0c"],
        );
    }

    #[test]
    fn messages_about_watermarks_have_the_bytes_of_version_2() {
        assert_bytes(
            PeerMessage::WatermarksRequest(CALLER, vec![PARTITION]),
            &[b"\x02", CALLER_BYTES, b"\x01", PARTITION_BYTES],
        );
        assert_bytes(
            PeerMessage::WatermarksResponse(CALLER, vec![(PARTITION, Offset(11))]),
            &[b"\x03", CALLER_BYTES, b"\x01", PARTITION_BYTES, b"\x16"],
        );
    }
}

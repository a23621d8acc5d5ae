//! The bytes of the two protocols between brokers, at each [version](super::protocol).
//!
//! Like Kafka's requests, frames have a four-byte size before them. The first is the hello:
//!
//! | Bytes | Field |
//! |---|---|
//! | 6 | `FF FF` where a request has its API key, then `PSRP` for replication or `PSTX` for transactions |
//! | 4 | the caller's range of versions |
//! | … | [`Hello`], in postcard's encoding. A later version may only add to its end. |
//!
//! The [proofs](super::proof) follow. Every later frame is an [`Envelope`] in postcard's encoding,
//! and then any record batches verbatim; or for transactions and consumer lag, a [`PeerMessage`].

use bytes::{BufMut, Bytes, BytesMut};
use penstock_metadata::{Image, NodeId};
use penstock_replication::{Envelope, Records};
use serde::{Deserialize, Serialize};

use super::proof::Nonce;
use super::protocol::{Protocol, ProtocolKind, RANGE_BYTES, own_range};
use crate::connection::{Closing, Part, Reply};
use crate::peer_message::PeerMessage;

const SIZE_BYTES: usize = 4;

/// The first frame from the broker that opened the connection.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub cluster_id: String,
    pub from: NodeId,
    pub to: NodeId,
    /// The sender's shard.
    pub shard: usize,
    pub nonce: Nonce,
}

impl Hello {
    /// `None` if the frame is no hello, and so may be a client's request.
    pub fn decode(frame: &[u8]) -> Option<Result<(Hello, Protocol), Closing>> {
        let (kind, rest) = ProtocolKind::split(frame)?;
        Some(Protocol::settle(kind, rest).and_then(|protocol| {
            let hello = postcard::from_bytes(&rest[RANGE_BYTES..]);
            Ok((hello.map_err(|cause| protocol.malformed(cause))?, protocol))
        }))
    }

    /// Refuses a connection that isn't from another broker of this cluster to `me`.
    pub fn check(&self, me: NodeId, image: &Image) -> Result<(), Closing> {
        let Hello {
            cluster_id,
            from,
            to,
            ..
        } = self;
        let problem = if *cluster_id != image.cluster_id {
            format!("node {from} is in another cluster, {cluster_id:.30?}")
        } else if *to != me {
            format!("node {from} took this node for node {to}: check advertised.listeners")
        } else if *from == me || !image.brokers.contains_key(from) {
            format!("node {from} is not a known peer")
        } else {
            return Ok(());
        };
        Err(Closing::BadRequest(problem))
    }

    /// The frame, without its size.
    pub fn encode(&self, kind: ProtocolKind) -> Vec<u8> {
        let head = [kind.magic(), &own_range()].concat();
        postcard::to_extend(self, head).expect("plain data serializes")
    }
}

/// Prefixes a frame with its size.
pub fn sized<F>(frame: &[u8]) -> Reply<F> {
    Reply::Bytes([&(frame.len() as u32).to_be_bytes(), frame].concat().into())
}

/// A message that waits for its connection, since the version decides its bytes.
pub enum Outgoing<F> {
    Envelope(Envelope, Records<F>),
    Message(PeerMessage),
}

impl Protocol {
    pub fn encode<F>(self, outgoing: Outgoing<F>) -> Reply<F> {
        match outgoing {
            Outgoing::Envelope(envelope, records) => encode(&envelope, records),
            Outgoing::Message(message) => encode_message(&message),
        }
    }

    /// Splits a frame into its envelope and its records.
    pub fn decode(self, frame: &Bytes) -> Result<(Envelope, Bytes), Closing> {
        let taken = postcard::take_from_bytes(frame);
        let (envelope, records) = taken.map_err(|cause| self.malformed(cause))?;
        Ok((envelope, frame.slice_ref(records)))
    }

    pub fn decode_message(self, frame: &[u8]) -> Result<PeerMessage, Closing> {
        postcard::from_bytes(frame).map_err(|cause| self.malformed(cause))
    }

    fn malformed(self, cause: postcard::Error) -> Closing {
        let version = self.version;
        Closing::BadRequest(format!(
            "malformed replication frame of version {version}: {cause}"
        ))
    }
}

/// Frames an envelope and its records. Only the batches' headers are copied.
fn encode<F>(envelope: &Envelope, records: Records<F>) -> Reply<F> {
    let mut frame = BytesMut::with_capacity(256);
    frame.put_i32(0);
    let mut frame = finish(frame, envelope, records.size());
    match records {
        Records::Memory(batches) if batches.is_empty() => Reply::Bytes(frame.freeze()),
        Records::Memory(batches) => {
            let parts = batches.iter().flat_map(|batch| {
                let (header, records) = batch.parts();
                frame.put_slice(header);
                [
                    Part::Bytes(frame.split().freeze()),
                    Part::Bytes(records.clone()),
                ]
            });
            Reply::Parts(parts.collect())
        }
        Records::Stored(slice) => {
            Reply::Parts(vec![Part::Bytes(frame.freeze()), Part::Stored(slice)])
        }
    }
}

fn encode_message<F>(message: &PeerMessage) -> Reply<F> {
    let mut frame = BytesMut::with_capacity(128);
    frame.put_i32(0);
    Reply::Bytes(finish(frame, message, 0).freeze())
}

/// Adds `value` to a frame that `more` bytes will follow, and sets its size.
fn finish(frame: BytesMut, value: &impl Serialize, more: usize) -> BytesMut {
    let mut frame = postcard::to_extend(value, frame).expect("plain data serializes");
    let size = (frame.len() - SIZE_BYTES + more) as u32;
    frame[..SIZE_BYTES].copy_from_slice(&size.to_be_bytes());
    frame
}

#[cfg(test)]
mod tests {
    use penstock_engine::{LeaderEpoch, Offset};
    use penstock_metadata::PartitionId;
    use penstock_replication::Message;

    use super::*;

    fn bytes(reply: Reply<()>) -> Bytes {
        let Reply::Bytes(bytes) = reply else {
            panic!("expected plain bytes")
        };
        bytes
    }

    #[test]
    fn frames_have_the_bytes_of_version_2() {
        let hello = Hello {
            cluster_id: "c".into(),
            from: NodeId(1),
            to: NodeId(2),
            shard: 3,
            nonce: [7; 32],
        };
        let kind = ProtocolKind::Replication;
        let protocol = Protocol { kind, version: 2 };
        let frame = bytes(sized(&hello.encode(kind)));
        let head = b"\0\0\0\x2f\xff\xffPSRP\0\x02\0\x02\x01c\x02\x04\x03";
        assert_eq!(frame, [&head[..], &[7; 32]].concat());
        assert_eq!(
            Hello::decode(&frame[4..]).unwrap().unwrap(),
            (hello, protocol)
        );

        let envelope = Envelope {
            partition: PartitionId {
                topic: uuid::Uuid::from_bytes(*b"0123456789abcdef"),
                index: 1,
            },
            leader_epoch: LeaderEpoch(2),
            from: NodeId(3),
            from_epoch: 4,
            to_epoch: 5,
            stream: 6,
            message: Message::Ack { held: Offset(7) },
        };
        let outgoing = Outgoing::Envelope(envelope.clone(), Records::Memory(Vec::new()));
        let frame = bytes(protocol.encode(outgoing));
        assert_eq!(
            &frame[..],
            b"\0\0\0\x19\x100123456789abcdef\x02\x04\x06\x08\x0a\x06\x05\x0e"
        );
        assert_eq!(
            protocol.decode(&frame.slice(4..)).unwrap(),
            (envelope, Bytes::new())
        );
    }

    #[test]
    fn a_later_protocol_is_refused_by_number() {
        let refusal = Hello::decode(b"\xff\xffPSRP\0\x03\0\x04")
            .unwrap()
            .unwrap_err();
        assert!(refusal.to_string().contains("versions 3 to 4"), "{refusal}");
    }
}

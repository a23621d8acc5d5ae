//! Lets `tools/fuzz` reach the frames and the follower that reads them. No other build has this.

use bytes::Bytes;
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::format::Batch;
use penstock_engine::{Log, Offset};
use penstock_metadata::{NodeId, Partition};
use penstock_replication::{Records, Step, Truncation};

use super::frames::{self, Hello, Outgoing};
use super::protocol::{Protocol, ProtocolKind};
use crate::connection::Reply;

const PROTOCOL: Protocol = Protocol {
    kind: ProtocolKind::Replication,
    version: 2,
};

/// What one decoder made of a frame.
#[derive(Debug, PartialEq, Eq)]
pub struct Reading {
    /// The value, as `Debug` shows it.
    pub value: String,
    /// The value encoded again, with its size prefix.
    pub encoded: Bytes,
    /// The bytes after the value, which the decoder takes for record batches.
    pub records: Bytes,
}

/// Reads a frame as a hello, as an envelope and as a `PeerMessage`.
pub fn read(frame: &Bytes) -> [Option<Reading>; 3] {
    let reading = |value, reply: Reply<()>, records| match reply {
        Reply::Bytes(encoded) => Reading {
            value,
            encoded,
            records,
        },
        _ => unreachable!("a frame without records is in one piece"),
    };
    [
        (Hello::decode(frame).and_then(Result::ok)).map(|it| {
            reading(
                format!("{it:?}"),
                frames::sized(&it.0.encode(it.1.kind)),
                Bytes::new(),
            )
        }),
        PROTOCOL.decode(frame).ok().map(|(it, records)| {
            let reply =
                PROTOCOL.encode(Outgoing::Envelope(it.clone(), Records::Memory(Vec::new())));
            reading(format!("{it:?}"), reply, records)
        }),
        (PROTOCOL.decode_message(frame).ok()).map(|it| {
            reading(
                format!("{it:?}"),
                PROTOCOL.encode(Outgoing::Message(it)),
                Bytes::new(),
            )
        }),
    ]
}

/// What a follower wants done to its log.
pub enum Order {
    /// Append these batches.
    Append(Vec<Batch>),
    /// Truncate the log to this offset.
    Truncate(Offset),
    /// Empty the log and restart it at this offset, with this state of its producers.
    Reset(Offset, Bytes),
}

/// A follower that takes every frame for its leader's.
pub struct Follower(penstock_replication::Follower, Partition);

impl Default for Follower {
    fn default() -> Follower {
        let partition = r#"{"leader": 1, "leader_epoch": 3, "partition_epoch": 5, "min_isr": 1,
            "replicas": [1, 2], "isr": [1], "eligible": {}, "reports": {}, "may_have_lost": true}"#;
        let partition = serde_json::from_str(partition).expect("a partition");
        Follower(penstock_replication::Follower::default(), partition)
    }
}

impl Follower {
    /// Passes a frame to the follower, and gives the change that it asks for.
    pub fn receive<D: Disk + Clock>(&mut self, frame: &Bytes, log: &Log<D>) -> Option<Order> {
        let (envelope, records) = PROTOCOL.decode(frame).ok()?;
        match self.0.receive(&envelope, records, log, &self.1, NodeId(2)) {
            Step::Nothing => None,
            Step::Append(batches) => Some(Order::Append(batches)),
            Step::Truncate(Truncation::Truncate(end)) => Some(Order::Truncate(end)),
            Step::Truncate(Truncation::Reset(start, producers)) => {
                Some(Order::Reset(start, producers))
            }
        }
    }

    /// Ends the stream, as a refused append does.
    pub fn give_up(&mut self) {
        self.0.give_up(None);
    }

    /// Takes every answer that is due, and gives the most that one acknowledges.
    pub fn acknowledged<D: Disk + Clock>(&mut self, log: &Log<D>) -> Option<Offset> {
        let held = |answer| match answer {
            penstock_replication::Message::Ack { held } => Some(held),
            _ => None,
        };
        std::iter::from_fn(|| self.0.poll(log, false))
            .filter_map(held)
            .max()
    }
}

//! The messages between replicas. They travel in postcard, so a change to the order or the types of
//! their fields or variants changes the protocol's version.

use bytes::Bytes;
use penstock_engine::format::{Batch, BatchBuilder, Compression, Scratch};
use penstock_engine::{Cleanup, LeaderEpoch, Offset, Slice};
use penstock_metadata::{LogEnd, NodeId, PartitionId};
use serde::{Deserialize, Serialize};

/// Each kind of traffic has connections of its own, so that none queues behind another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// Handshakes, and pushes to followers that are at or near the end.
    Live,
    CatchUp,
    /// All that followers send.
    Answers,
}

/// A message, with all that tells whether it is still meant for its receiver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub from: NodeId,
    /// The broker epochs of the sender and of the receiver.
    pub from_epoch: i64,
    pub to_epoch: i64,
    pub stream: u64,
    pub message: Message,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// Asks where the follower's log ends. The follower answers only once it knows of this
    /// partition epoch.
    Probe {
        partition_epoch: i32,
    },
    /// The leader's newest epoch that the follower may share, and where it ends.
    Truncate {
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// Tells the follower to discard its log, and begin again at `start`. The log's producer state
    /// follows, from [`wrap_bytes`]. Without it, a replica that began after retention had deleted a
    /// batch would take that batch's retry for a new one.
    Reset {
        start: Offset,
    },
    Push(Push),

    /// The answer to each of the three handshake messages.
    Position(LogEnd),
    /// The follower holds the leader's records below this.
    Ack {
        held: Offset,
    },
    /// How far the follower's cleaning has come. Within a stream, that only moves on.
    Cleaned(Cleanup),
    /// The stream can't go on. `corrupt` is where records stopped being what they should.
    Broken {
        corrupt: Option<Offset>,
    },
    /// Whether the follower's disk keeps it from serving. While it does, this comes first on every
    /// stream.
    Impaired(bool),

    /// Asks for a copy of offsets that are damaged in the sender's log. Any replica may send it to
    /// any other.
    WantCopy {
        from: Offset,
        until: Offset,
    },
    /// The answer to `WantCopy`. If a copy is found, a batch from [`wrap_bytes`] follows.
    Copy {
        from: Offset,
        until: Offset,
        outcome: CopyOutcome,
    },
}

/// A [`CopyReply`](penstock_engine::CopyReply) without its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CopyOutcome {
    Found,
    Damaged,
    Absent,
    Unknown,
}

/// The header of a push, which zero or more batches of one leader epoch follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Push {
    /// Where the stream's previous push, or its handshake, ended.
    pub base: Offset,
    pub next: Offset,
    /// A batch's checksum doesn't cover its epoch. With this, a follower also refuses pages that
    /// were truncated and written again while `sendfile` still referred to them.
    pub epoch: LeaderEpoch,
    pub high_watermark: Offset,
    pub cleanup: Cleanup,
}

/// The batches that follow a message.
pub enum Records<F> {
    /// Still in the buffers that they arrived in.
    Memory(Vec<Batch>),
    Stored(Slice<F>),
}

impl<F> Records<F> {
    pub fn size(&self) -> usize {
        match self {
            Records::Memory(batches) => batches.iter().map(Batch::size).sum(),
            Records::Stored(slice) => slice.length as usize,
        }
    }
}

/// Puts bytes in a batch of one record, which is never stored, so that they can follow a message.
pub fn wrap_bytes(value: &[u8]) -> Vec<Batch> {
    let mut bytes = BatchBuilder::new(Compression::None)
        .push(0, None, Some(value))
        .finish();
    Vec::from_iter(Batch::split(&mut bytes).ok().flatten())
}

/// Undoes [`wrap_bytes`]. Gives no bytes if `records` is not such a batch.
pub fn unwrap_bytes(mut records: Bytes) -> Bytes {
    let mut value = Bytes::new();
    if let Ok(Some(batch)) = Batch::split(&mut records)
        && batch.compression() == Ok(Compression::None)
    {
        let _ = batch.for_each_record(&mut Scratch::default(), |record| {
            value = Bytes::copy_from_slice(record.value.unwrap_or_default());
        });
    }
    value
}

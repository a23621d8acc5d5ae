//! The records that a coordinator writes to its topic, and finds there in a replay.

use serde::{Deserialize, Serialize};

/// A producer id at one of its epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// A record of a coordinator's topic. A record without a value is a tombstone for its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// What a replay finds in the log.
#[derive(Clone, Copy, Debug)]
pub enum Stored<'a> {
    Record {
        key: &'a [u8],
        value: Option<&'a [u8]>,
        /// The producer whose transaction it is in.
        producer_id: Option<i64>,
    },
    Marker {
        producer_id: i64,
        commit: bool,
    },
}

/// Why a stored record can't be replayed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record ends before its last field")]
    Truncated,
    #[error("the record is of type {0}, which this release doesn't know")]
    UnknownType(i16),
    #[error("the record's value is at version {0}, which this release doesn't know")]
    UnknownVersion(i16),
    #[error("the record has a malformed {0}")]
    Malformed(&'static str),
}

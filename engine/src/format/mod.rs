//! Kafka's version 2 record batch: parsing, validation and building.
//!
//! A batch is a 61-byte header and then its records, compressed as a whole or not at all. The
//! checksum covers everything after itself, so the base offset, length and leader epoch can be
//! set without touching it, and damage to them has to be caught by other means.
//!
//! Nothing here trusts its input: any bytes give a value or a [`BatchError`].

mod batch;
mod builder;
mod compression;
mod header;
mod marker;
mod record;
mod rewrite;
mod stand_in;
mod syndrome;
mod validate;

pub use batch::Batch;
pub use builder::BatchBuilder;
pub use compression::{Compression, Scratch};
pub(crate) use header::{HEADER_BYTES, Header, UNCOUNTED_BYTES};
pub use marker::Marker;
pub use record::Record;
pub(crate) use syndrome::{ByteChange, SECTOR_BYTES};
pub use validate::Rules;

/// Why bytes are not an acceptable batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The batch isn't in format version 2.
    #[error("record batch has magic {0}, and only 2 is supported")]
    Magic(i8),
    /// The length field is less than a header.
    #[error("record batch gives its length as {0}, which is less than its header")]
    Length(i32),
    /// The bytes changed after the checksum was taken.
    #[error("record batch has checksum {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum {
        /// The value in the header.
        stored: u32,
        /// The value of the bytes that are there.
        computed: u32,
    },
    /// The records can't be decompressed.
    #[error("records can't be decompressed: {0}")]
    Compression(String),
    /// The records are larger than the limit once decompressed.
    #[error("records decompress to more than the limit of {0} bytes")]
    Inflated(usize),
    /// The batch is intact, but breaks a rule of the format.
    #[error("invalid record batch: {0}")]
    Invalid(&'static str),
    /// A record's timestamp is further from the present than the topic allows.
    #[error("timestamp {timestamp} of record {index} is out of range")]
    Timestamp {
        /// The record's place in the batch.
        index: i32,
        /// Its timestamp.
        timestamp: i64,
    },
    /// A record for a compacted topic has no key.
    #[error("record {index} has no key, which a compacted topic needs")]
    NullKey {
        /// The record's place in the batch.
        index: i32,
    },
    /// A producer marked its batch as stamped by the broker.
    #[error("a producer must not set the timestamp type to LogAppendTime")]
    TimestampType,
}

//! What the group and transaction coordinators have in common.
//!
//! Each is a [`StateMachine`] that serves one partition of its topic. It reads no clock, socket, file
//! or random source: each call is given a [`Output`], makes its change at once, and leaves records,
//! replies and orders there. Its caller appends a turn's records as one batch, and lets no reply
//! or order out until every record so far is committed. After a failed write or a crash, a new
//! machine replays the partition.

mod codec;
mod timers;

use std::time::Duration;

use penstock_engine::LeaderEpoch;
use penstock_engine::format::Marker;
use penstock_metadata::Image;
use serde::{Deserialize, Serialize};

pub use self::codec::{Reader, Writer};
pub use self::timers::Timers;

pub trait StateMachine: Sized + 'static {
    const TOPIC: &str;

    type Settings: Clone;
    type Request;
    type Response;
    /// Work that it has its caller do.
    type Effect;

    /// No two machines of a partition may share a `seed`.
    fn create(settings: Self::Settings, epoch: LeaderEpoch, seed: u64) -> Self;

    /// How long its records may take to be committed.
    fn write_timeout(settings: &Self::Settings) -> Duration;

    /// The answer when the whole request fails.
    fn failure(request: &Self::Request, code: i16) -> Self::Response;

    /// Applies a piece of the log. After an error the machine must not be started.
    fn restore(&mut self, stored: Stored<'_>) -> Result<(), RecordError>;

    /// Ends the replay.
    fn start(&mut self, output: &mut OutputOf<Self>);

    /// Gives `token` exactly one reply, in this turn or a later one.
    fn handle(&mut self, token: Token, request: Self::Request, output: &mut OutputOf<Self>);

    /// When [`Self::tick`] next has something to do.
    fn deadline(&self) -> Option<Duration>;

    fn tick(&mut self, output: &mut OutputOf<Self>);

    /// Takes note of a new image.
    fn topics_changed(&mut self, _turn: &mut OutputOf<Self>) {}

    /// Leaves a record that changes nothing.
    fn write_barrier(&mut self, output: &mut OutputOf<Self>);
}

/// The partition of a coordinator's topic that holds a key, by Java's hash of it.
pub fn partition_for(key: &str, partitions: usize) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = key.encode_utf16().fold(0, step);
    (hash.checked_abs().unwrap_or(0) as usize % partitions.max(1)) as i32
}

/// The caller's name for a request, which its reply carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub usize);

/// A producer id at one of its epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// A record of a coordinator's topic. One without a value deletes its key.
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

pub type OutputOf<'a, M> = Output<'a, <M as StateMachine>::Response, <M as StateMachine>::Effect>;

/// What a machine knows of the world during one call, and what it leaves for its caller.
pub struct Output<'a, Response, Effect> {
    /// A clock that never goes back, from any origin.
    pub now: Duration,
    pub unix_ms: i64,
    pub image: &'a Image,
    pub records: Vec<Record>,
    /// The producer whose transaction the records are in.
    pub producer: Option<Producer>,
    /// A marker to append after the records.
    pub marker: Option<(Producer, Marker)>,
    pub replies: Vec<(Token, Response)>,
    pub effects: Vec<Effect>,
    /// Whether the replies would mislead if this coordinator had been replaced without knowing it.
    /// They then wait for a batch that is written in this turn or later.
    pub needs_proof: bool,
}

impl<'a, Response, Effect> Output<'a, Response, Effect> {
    pub fn new(now: Duration, unix_ms: i64, image: &'a Image) -> Self {
        Output {
            now,
            unix_ms,
            image,
            records: Vec::new(),
            producer: None,
            marker: None,
            replies: Vec::new(),
            effects: Vec::new(),
            needs_proof: false,
        }
    }
}

//! What the group and transaction coordinators have in common.
//!
//! Each is a [`StateMachine`] that serves one partition of its topic. It reads no clock, socket,
//! file or random source: each call is given an [`Output`], makes its change at once, and leaves
//! records, replies and effects there. The runtime appends a call's records as one batch, and
//! releases no reply or effect until every record so far is committed. After a failed write or a
//! crash, a new state machine replays the partition.

pub(crate) mod codec;
pub(crate) mod output;
pub(crate) mod record;
pub(crate) mod timers;

use std::time::Duration;

use penstock_engine::LeaderEpoch;

pub use self::codec::{Reader, Writer};
pub use self::output::{Output, Token};
pub use self::record::{Producer, Record, RecordError, Stored};
pub use self::timers::Timers;

pub trait StateMachine: Sized + 'static {
    const TOPIC: &str;

    type Settings: Clone;
    type Request;
    type Response;
    /// Work that the state machine asks the runtime to do.
    type Effect;

    /// No two state machines of a partition may share a `seed`.
    fn create(settings: Self::Settings, epoch: LeaderEpoch, seed: u64) -> Self;

    /// How long the state machine's records may take to be committed.
    fn write_timeout(settings: &Self::Settings) -> Duration;

    /// The answer when the whole request fails.
    fn failure(request: &Self::Request, code: i16) -> Self::Response;

    /// Replays a record or a marker. After an error the state machine must not be started.
    fn restore(&mut self, stored: Stored<'_>) -> Result<(), RecordError>;

    /// Ends the replay.
    fn start(&mut self, output: &mut OutputOf<Self>);

    /// Gives `token` exactly one reply, in this call or a later one.
    fn handle(&mut self, token: Token, request: Self::Request, output: &mut OutputOf<Self>);

    /// When [`Self::tick`] next has something to do.
    fn deadline(&self) -> Option<Duration>;

    fn tick(&mut self, output: &mut OutputOf<Self>);

    /// Reacts to a new metadata image.
    fn topics_changed(&mut self, _output: &mut OutputOf<Self>) {}

    /// Writes a record that changes nothing. Its commit proves that this coordinator still leads.
    fn write_barrier(&mut self, output: &mut OutputOf<Self>);
}

/// The partition of a coordinator's topic that holds a key, by Java's hash of it.
pub fn partition_for(key: &str, partitions: usize) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = key.encode_utf16().fold(0, step);
    (hash.checked_abs().unwrap_or(0) as usize % partitions.max(1)) as i32
}

pub type OutputOf<'a, M> = Output<'a, <M as StateMachine>::Response, <M as StateMachine>::Effect>;

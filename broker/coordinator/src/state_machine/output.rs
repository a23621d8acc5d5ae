//! What one call of a state machine is given, and what it returns to the runtime.

use std::time::Duration;

use penstock_engine::format::Marker;
use penstock_metadata::Image;

use super::record::{Producer, Record};

/// The runtime's id for a request, which the reply carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub usize);

/// The time and the metadata for one call of a state machine, and the results of that call.
pub struct Output<'a, Response, Effect> {
    /// The time on a monotonic clock, with any origin.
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
    /// They then wait for the commit of a batch that is written in this call or later.
    pub needs_barrier: bool,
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
            needs_barrier: false,
        }
    }
}

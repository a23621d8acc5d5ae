//! What a coordinator is asked, what it answers, and what it has its caller do.

use kafka_protocol::messages::{describe_transactions_response, list_transactions_response};

use super::{Filter, Name};
use crate::state_machine::Producer;

#[derive(Clone, Debug)]
pub enum Request {
    /// About one transactional id.
    Act(Name, Action),
    Describe(Name),
    List(Filter),
}

/// A `spare_id` is a producer id that nobody has. It is used if the transactional id is new, or
/// its epochs have run out.
#[derive(Clone, Debug)]
pub enum Action {
    /// Fences whoever holds the id. A producer that is `resuming` must itself be that holder.
    Init {
        timeout_ms: i32,
        resuming: Option<Producer>,
        spare_id: i64,
    },
    Add {
        producer: Producer,
        partitions: Vec<(Name, i32)>,
    },
    /// Is this partition in the producer's open transaction?
    Verify {
        producer: Producer,
        partition: (Name, i32),
    },
    End {
        producer: Producer,
        commit: bool,
        /// Whether the producer takes a new epoch for its next transaction.
        bumps: bool,
        /// Needed only at [`LAST_EPOCH`](super::LAST_EPOCH).
        spare_id: Option<i64>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Response {
    Failed(i16),
    Done {
        /// What the producer goes on as.
        producer: Producer,
        coordinator_epoch: i32,
    },
    Described(describe_transactions_response::TransactionState),
    Listed(Vec<list_transactions_response::TransactionState>),
}

/// The markers that end a transaction. Once all are committed, the caller says so with
/// [`Coordinator::marked`](super::Coordinator::marked).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub id: Name,
    pub producer: Producer,
    pub commit: bool,
    /// Whether the transaction had the epoch before the markers'.
    pub bumps: bool,
    pub coordinator_epoch: i32,
    pub partitions: Vec<(Name, i32)>,
}

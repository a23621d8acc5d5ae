//! The transaction coordinator's requests, responses and effects.

use kafka_protocol::messages::{describe_transactions_response, list_transactions_response};

use super::admin::Filter;
use super::entry::Name;
use crate::state_machine::record::Producer;

#[derive(Clone, Debug)]
pub enum Request {
    /// About one transactional id.
    Act(Name, Action),
    Describe(Name),
    List(Filter),
}

/// A request about one transactional id. A `spare_id` is an unused producer id, which is taken if
/// the transactional id is new or its epochs have run out.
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
        /// The producer id and epoch that the producer uses from now on.
        producer: Producer,
        coordinator_epoch: i32,
    },
    Described(describe_transactions_response::TransactionState),
    Listed(Vec<list_transactions_response::TransactionState>),
}

/// The markers that end a transaction. Once all are committed, the runtime calls
/// [`Coordinator::marked`](super::Coordinator::marked).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub id: Name,
    pub producer: Producer,
    pub commit: bool,
    /// Whether the markers' epoch is one above the transaction's.
    pub bumps: bool,
    pub coordinator_epoch: i32,
    pub partitions: Vec<(Name, i32)>,
}
